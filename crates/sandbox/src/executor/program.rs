//! The program that the supervisor is waiting for, and the terminal that it may have.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};

use crate::protocol::Change;
use crate::sys;

#[derive(Default)]
pub(super) struct Program {
    running: Option<Pid>,
    terminal: Option<OwnedFd>,
}

impl Program {
    pub(super) fn spawn(
        &mut self,
        arguments: &[OsString],
        streams: Vec<OwnedFd>,
        foreground: bool,
    ) -> Result<(), Change> {
        let (Some((program, arguments)), Ok([input, output, error])) =
            (arguments.split_first(), <[OwnedFd; 3]>::try_from(streams))
        else {
            return Err(Change::Failed(libc::EINVAL));
        };
        let mut command = Command::new(program);
        command.args(arguments).stdin(input).stdout(output).stderr(error).process_group(0);
        if foreground {
            sys::start_in_foreground(&mut command);
        }
        let child = command
            .spawn()
            .map_err(|it| Change::Failed(it.raw_os_error().unwrap_or(libc::EINVAL)))?;
        self.running = Some(Pid::from_child(&child));
        Ok(())
    }

    /// Reaps orphans, as PID 1 must, until the program itself has changed or nothing is left.
    pub(super) fn reap(&mut self) -> Option<Change> {
        loop {
            let (pid, status) =
                process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()??;
            if Some(pid) != self.running {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                return Some(Change::Stopped(signal));
            }
            self.running = None;
            return status
                .exit_status()
                .map(Change::Exited)
                .or(status.terminating_signal().map(Change::Killed));
        }
    }

    pub(super) fn signal(&self, number: i32, whole_group: bool) {
        let (Some(pid), Some(signal)) = (self.running, Signal::from_named_raw(number)) else {
            return;
        };
        let reached_group = whole_group && process::kill_process_group(pid, signal).is_ok();
        // The program may have moved itself to another group.
        if !reached_group || signal == Signal::KILL {
            let _ = process::kill_process(pid, signal);
        }
    }

    /// Makes a terminal, controlling this session, and returns its master side.
    pub(super) fn open_terminal(&mut self) -> io::Result<OwnedFd> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        process::ioctl_tiocsctty(self.terminal.insert(pty::ioctl_tiocgptpeer(&master, flags)?))?;
        Ok(master)
    }

    pub(super) fn take_foreground(&self) {
        if let (Some(terminal), Some(pid)) = (&self.terminal, self.running) {
            let _ = sys::set_foreground(terminal.as_fd(), pid);
        }
    }
}
