//! A program that runs inside the sandbox alongside others.

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::channel::Channel;
use crate::protocol::{Change, Request};
use crate::{Ending, Sandbox, SandboxError};

/// Dropping it before the program has ended kills the program's process group.
/// Its descriptor becomes readable when there is an ending to collect.
pub struct Job(Channel);

impl Sandbox {
    /// Starts a program with these three standard streams.
    pub fn start(
        &self,
        arguments: Vec<OsString>,
        [input, output, error]: [BorrowedFd<'_>; 3],
    ) -> Result<Job, SandboxError> {
        let (ours, theirs) = UnixStream::pair()?;
        let _turn = self.take_turn();
        self.channel.send(&Request::Start(arguments), &[input, output, error, theirs.as_fd()])?;
        Ok(Job(Channel(ours)))
    }
}

impl Job {
    /// Gives the ending once, or nothing if the program is still running after `time`.
    pub fn wait(&self, time: Duration) -> Result<Option<Ending>, SandboxError> {
        let (time, waits) =
            (Timespec::try_from(time).ok(), &mut [PollFd::new(self, PollFlags::IN)]);
        match retry_on_intr(|| poll(waits, time.as_ref()))? {
            0 => Ok(None),
            _ => self.ending().map(Some),
        }
    }

    /// Kills the program's process group and waits for the program.
    pub fn kill(&self) -> Result<Ending, SandboxError> {
        self.0.0.shutdown(Shutdown::Write)?;
        self.ending()
    }

    pub(crate) fn ending(&self) -> Result<Ending, SandboxError> {
        match self.0.receive()?.0 {
            Change::Exited(code) => Ok(Ending::Exited(code)),
            Change::Killed(signal) | Change::Stopped(signal) => Ok(Ending::Killed(signal)),
            Change::Failed(errno) => {
                let cause = io::Error::from_raw_os_error(errno);
                Err(SandboxError::Request(format!("the command did not start: {cause}")))
            }
        }
    }
}

impl AsFd for Job {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
