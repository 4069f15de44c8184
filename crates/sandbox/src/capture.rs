//! Runs a command inside the sandbox and collects what it prints, within limits.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::Signal;

use crate::protocol::{Change, Request};
use crate::{Sandbox, SandboxError};

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub output_bytes: usize,
}

pub struct Captured {
    /// Standard output and standard error, in the order of writing.
    pub output: Vec<u8>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    TimeLimit,
    OutputLimit,
}

impl Sandbox {
    /// Returns when the program has ended, even if something that it started runs on.
    pub fn capture(
        &self,
        arguments: Vec<OsString>,
        limits: Limits,
    ) -> Result<Captured, SandboxError> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let nothing = io::pipe()?.0;
        let streams = [nothing.as_fd(), writer.as_fd(), writer.as_fd()];
        self.channel.send(&Request::Spawn { arguments, foreground: false }, &streams)?;

        // Our end of `writer` stays open, so the pipe never reports an end and needs no state.
        let reader = File::from(std::os::fd::OwnedFd::from(reader));
        let deadline = Instant::now() + limits.time;
        let mut output = Vec::new();
        let limit = loop {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            let mut waits =
                [PollFd::new(&self.channel, PollFlags::IN), PollFd::new(&reader, PollFlags::IN)];
            retry_on_intr(|| poll(&mut waits, left.as_ref()))?;
            let changed = !waits[0].revents().is_empty();
            let ending = if changed { self.next_ending()? } else { None };
            let room = limits.output_bytes.saturating_sub(output.len());
            match (&reader).take(room as u64).read_to_end(&mut output) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => {}
            }
            match ending {
                Some(ending) => {
                    drop(writer);
                    keep_draining(reader)?;
                    return Ok(Captured { output, ending });
                }
                None if output.len() >= limits.output_bytes => break Ending::OutputLimit,
                None if Instant::now() >= deadline => break Ending::TimeLimit,
                None => {}
            }
        };
        self.signal(Signal::KILL, true)?;
        while self.next_ending()?.is_none() {}
        Ok(Captured { output, ending: limit })
    }

    fn next_ending(&self) -> Result<Option<Ending>, SandboxError> {
        match self.channel.receive()?.0 {
            Change::Exited(code) => Ok(Some(Ending::Exited(code))),
            Change::Killed(signal) => Ok(Some(Ending::Killed(signal))),
            Change::Stopped(_) => Ok(None),
            Change::Failed(errno) => {
                let cause = io::Error::from_raw_os_error(errno);
                Err(SandboxError::Request(format!("the command did not start: {cause}")))
            }
        }
    }

    pub(crate) fn signal(&self, signal: Signal, whole_group: bool) -> io::Result<()> {
        self.channel.send(&Request::Signal { number: signal.as_raw(), whole_group }, &[])
    }
}

/// A server left in the background would die of its next message if nobody read it.
fn keep_draining(mut reader: File) -> io::Result<()> {
    if reader.read(&mut [0]).is_ok_and(|count| count == 0) {
        return Ok(());
    }
    rustix::io::ioctl_fionbio(&reader, false)?;
    thread::Builder::new().spawn(move || io::copy(&mut reader, &mut io::sink())).map(drop)
}
