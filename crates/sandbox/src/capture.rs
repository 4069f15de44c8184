//! Runs a command inside the sandbox and collects what it prints, within limits.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;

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
        input: &[u8],
        limits: Limits,
    ) -> Result<Captured, SandboxError> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let input = source(input)?;
        let job = self.start(arguments, [input.as_fd(), writer.as_fd(), writer.as_fd()])?;

        // Our end of `writer` stays open, so the pipe never reports an end and needs no state.
        let reader = File::from(OwnedFd::from(reader));
        let deadline = Instant::now() + limits.time;
        let mut output = Vec::new();
        let limit = loop {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            let mut waits = [PollFd::new(&job, PollFlags::IN), PollFd::new(&reader, PollFlags::IN)];
            retry_on_intr(|| poll(&mut waits, left.as_ref()))?;
            let ending = (!waits[0].revents().is_empty()).then(|| job.ending()).transpose()?;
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
        job.kill()?;
        Ok(Captured { output, ending: limit })
    }
}

/// A stream that gives `input` and then ends, with no writer to wait for.
fn source(input: &[u8]) -> io::Result<OwnedFd> {
    if input.is_empty() {
        return Ok(io::pipe()?.0.into());
    }
    let file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    file.write_all_at(input, 0).map(|()| file.into())
}

/// A server left in the background would die of its next message if nobody read it.
fn keep_draining(mut reader: File) -> io::Result<()> {
    if reader.read(&mut [0]).is_ok_and(|count| count == 0) {
        return Ok(());
    }
    rustix::io::ioctl_fionbio(&reader, false)?;
    thread::Builder::new().spawn(move || io::copy(&mut reader, &mut io::sink())).map(drop)
}
