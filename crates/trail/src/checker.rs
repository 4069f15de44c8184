//! Checks entries in order, on all cores and in bounded memory.

use std::io::{self, BufRead};
use std::num::NonZeroUsize;
use std::{mem, thread};

use crate::disk::{is_torn, read_line};
use crate::entry::{Chain, Entry};
use crate::tree::Subtree;
use crate::{Checkpoint, Flaw, Keyring};

/// Lines held ahead of the check, in bytes.
const ROUND_BYTES: usize = 6 << 20;
/// Signatures checked as one sum. Larger batches gain little and need more memory.
const BATCH: usize = 1024;

#[derive(Debug, Default, PartialEq)]
pub struct Verification {
    /// Entries that are signed and in order, before any flaw.
    pub entries: u64,
    /// The newest checkpoint. Entries beyond it are signed, but their removal would not show.
    pub checkpoint: Option<Checkpoint>,
    /// The length of an unfinished write at the end, which nobody was told had succeeded.
    pub torn_bytes: u64,
    pub flaw: Option<Flaw>,
}

pub(crate) struct Checker<'a> {
    pub chain: Chain,
    keyring: &'a Keyring,
    /// The tree must pass through each of these.
    checkpoints: &'a [Checkpoint],
    /// Given each entry once it is known to be good.
    visit: &'a mut dyn FnMut(&[u8]),
    waiting: Vec<Vec<u8>>,
    waiting_bytes: usize,
    flaw: Option<Flaw>,
}

impl<'a> Checker<'a> {
    pub(crate) fn new(
        chain: Chain,
        keyring: &'a Keyring,
        checkpoints: &'a [Checkpoint],
        visit: &'a mut dyn FnMut(&[u8]),
    ) -> Self {
        Self {
            chain,
            keyring,
            checkpoints,
            visit,
            waiting: Vec::new(),
            waiting_bytes: 0,
            flaw: None,
        }
    }

    /// Takes every line up to the end, a flaw, or a torn write that no checkpoint covers.
    pub(crate) fn read(&mut self, mut reader: impl BufRead) -> io::Result<()> {
        while let Some(line) = read_line(&mut reader)? {
            let index = self.chain.tree.size() + self.waiting.len() as u64;
            if self.flaw.is_some() || index >= self.signed_size() && is_torn(&line) {
                break;
            }
            self.push(line);
        }
        Ok(())
    }

    pub(crate) fn push(&mut self, line: Vec<u8>) {
        self.waiting_bytes += line.capacity() + size_of::<Entry<'_>>();
        self.waiting.push(line);
        if self.waiting_bytes >= ROUND_BYTES {
            self.check_waiting();
        }
    }

    /// Passes over entries that a bundle leaves out. No checkpoint may be passed over with them.
    pub(crate) fn skip(&mut self, subtree: Subtree) {
        self.check_waiting();
        if self.flaw.is_none() {
            let start = self.chain.tree.size();
            let fits = self.chain.skip(subtree).is_some();
            let within = start + 1..self.chain.tree.size();
            let is_sound = fits && !self.checkpoints.iter().any(|it| within.contains(&it.size));
            self.flaw = if is_sound { self.compare().err() } else { Some(Flaw::Malformed(start)) };
        }
    }

    /// The first flaw, now that there are no more lines.
    pub(crate) fn finish(&mut self) -> Option<Flaw> {
        self.check_waiting();
        let (found, signed) = (self.chain.tree.size(), self.signed_size());
        self.flaw.clone().or((found < signed).then_some(Flaw::Truncated { found, signed }))
    }

    fn check_waiting(&mut self) {
        let lines = mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        if self.flaw.is_some() {
            return;
        }
        let entries = check_in_parallel(&lines, self.chain.tree.size(), self.keyring);
        let followed = entries.zip(&lines).try_for_each(|(entry, line)| {
            self.chain.follow(&entry?)?;
            (self.visit)(line);
            self.compare()
        });
        self.flaw = followed.err();
    }

    /// A checkpoint counts only from the key of its time, so a replaced key can sign no new one.
    fn compare(&self) -> Result<(), Flaw> {
        let Chain { tree, key, .. } = &self.chain;
        let agrees = |it: &Checkpoint| {
            it.root == tree.root() && key.as_ref().is_none_or(|key| key == it.signer.id())
        };
        match self.checkpoints.iter().filter(|it| it.size == tree.size()).all(agrees) {
            true => Ok(()),
            false => Err(Flaw::WrongRoot(tree.size())),
        }
    }

    fn signed_size(&self) -> u64 {
        self.checkpoints.iter().map(|checkpoint| checkpoint.size).max().unwrap_or(0)
    }
}

/// Each line's entry, in order, with its signature checked.
fn check_in_parallel<'a>(
    lines: &'a [Vec<u8>],
    first: u64,
    keyring: &'a Keyring,
) -> impl Iterator<Item = Result<Entry<'a>, Flaw>> {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let share = lines.len().div_ceil(cores).max(64);
    let shares: Vec<_> = thread::scope(|scope| {
        let spawn = |(lines, first)| scope.spawn(move || check(lines, first, keyring));
        let workers: Vec<_> =
            lines.chunks(share).zip((first..).step_by(share)).map(spawn).collect();
        let join = |worker: thread::ScopedJoinHandle<'_, _>| worker.join();
        workers
            .into_iter()
            .map(|it| join(it).unwrap_or_else(|it| std::panic::resume_unwind(it)))
            .collect()
    });
    shares.into_iter().flatten()
}

fn check<'a>(
    lines: &'a [Vec<u8>],
    first: u64,
    keyring: &'a Keyring,
) -> Vec<Result<Entry<'a>, Flaw>> {
    let parse = |(line, index): (&'a Vec<u8>, u64)| Entry::parse(line, index, keyring);
    let mut entries: Vec<_> = lines.iter().zip(first..).map(parse).collect();
    for (batch, first) in entries.chunks_mut(BATCH).zip((first..).step_by(BATCH)) {
        let parsed = || batch.iter().flatten();
        let messages: Vec<_> = parsed().map(|entry| entry.message).collect();
        let signatures: Vec<_> = parsed().map(|entry| entry.signature).collect();
        let keys: Vec<_> = parsed().map(|entry| entry.key.key).collect();
        if ed25519_dalek::verify_batch(&messages, &signatures, &keys).is_ok() {
            continue;
        }
        for (entry, index) in batch.iter_mut().zip(first..) {
            if entry.as_ref().is_ok_and(|entry| !entry.is_signed()) {
                *entry = Err(Flaw::BadSignature(index));
            }
        }
    }
    entries
}
