//! Keeps the newest of what a program has written, so that a talkative one never blocks.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::sync::{Arc, Mutex};
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, poll};

use crate::interrupt::lock;

pub(crate) struct Tail {
    pipe: PipeReader,
    limit: usize,
    unread: Mutex<(VecDeque<u8>, bool)>,
}

impl Tail {
    pub(crate) fn follow(pipe: PipeReader, limit: usize) -> io::Result<Arc<Self>> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let tail = Arc::new(Self { pipe, limit, unread: Mutex::default() });
        let drained = tail.clone();
        thread::Builder::new().spawn(move || {
            while drained.drain() {
                let _ = poll(&mut [PollFd::new(&drained.pipe, PollFlags::IN)], None);
            }
        })?;
        Ok(tail)
    }

    /// What was written since the last call, and whether its start was dropped.
    pub(crate) fn take(&self) -> (Vec<u8>, bool) {
        self.drain();
        let (unread, is_cut) = mem::take(&mut *lock(&self.unread));
        (unread.into(), is_cut)
    }

    /// Takes what the pipe holds now. False once every writer has gone.
    fn drain(&self) -> bool {
        let ((unread, is_cut), mut bytes) = (&mut *lock(&self.unread), Vec::new());
        let read = (&self.pipe).take(1 << 20).read_to_end(&mut bytes);
        unread.extend(bytes);
        *is_cut |= unread.drain(..unread.len().saturating_sub(self.limit)).len() > 0;
        read.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |count| count > 0)
    }
}
