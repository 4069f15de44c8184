//! Stops a run from another thread, so that the thread which drives it can close it in order.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use sentinel_leash::client;

/// Ends the waits of the thread that made it. For a process that is about to exit.
pub struct Interrupter {
    thread: Pid,
}

impl Interrupter {
    pub fn of_this_thread() -> Self {
        Self { thread: rustix::thread::gettid() }
    }

    pub fn interrupt(&self) {
        client::stop();
        // A sandbox cannot leave its thread, but its executor is that thread's child.
        let children =
            fs::read_to_string(format!("/proc/self/task/{}/children", self.thread.as_raw_pid()));
        for child in children.unwrap_or_default().split_whitespace() {
            let _ =
                child.parse().ok().and_then(Pid::from_raw).map(|it| kill_process(it, Signal::KILL));
        }
    }

    pub fn has_interrupted() -> bool {
        client::is_stopped()
    }
}
