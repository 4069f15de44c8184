//! Bounds the memory of the requests in flight, because a hostile sandbox may be their sender.

use std::sync::atomic::{AtomicU64, Ordering};

use super::reply::Refusal;

const MAX_BYTES: u64 = 512 << 20;

#[derive(Default)]
pub(super) struct Memory(AtomicU64);

/// One request's share, which is given back when this is dropped.
pub(super) struct Share<'a> {
    memory: &'a Memory,
    bytes: u64,
}

impl Memory {
    pub(super) fn share(&self) -> Share<'_> {
        Share { memory: self, bytes: 0 }
    }
}

impl Share<'_> {
    pub(super) fn grow(&mut self, bytes: u64) -> Result<(), Refusal> {
        self.bytes += bytes;
        if self.memory.0.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BYTES {
            return Err(Refusal::new(
                503,
                "Muzzle holds 512 MiB of requests already\n help: try again when some have been answered",
            ));
        }
        Ok(())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.memory.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
