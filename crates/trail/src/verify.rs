//! Checks every entry of a trail, on all cores and in bounded memory. It changes nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::num::NonZeroUsize;
use std::thread;

use crate::entry::{Chain, Entry};
use crate::error::AtPath;
use crate::head::Head;
use crate::trail::{Lock, is_torn, read_line};
use crate::{Checkpoint, Flaw, Keyring, Trail, TrailError};

/// Lines read ahead of the check, in bytes.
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

impl Trail {
    pub fn verify(&self, keyring: &Keyring) -> Result<Verification, TrailError> {
        let (path, head_path) = (self.path(), self.head_path());
        let entries = if_present(File::open(&path)).at(&path)?;
        // The head and the length are read under one lock, so that writers may carry on after it.
        let lock = entries.as_ref().map(Lock::shared).transpose().at(&path)?;
        let head =
            if_present(File::open(&head_path).and_then(|it| Head::read(&it))).at(&head_path)?;
        let length =
            entries.as_ref().map_or(Ok(0), |it| it.metadata().map(|it| it.len())).at(&path)?;
        drop(lock);

        if head.is_none() && length == 0 {
            return Ok(Verification::default());
        }
        let mut checkpoints = head.map(|head| head.checkpoints(keyring)).unwrap_or_default();
        checkpoints.retain(|it| it.origin.rsplit('/').next() == Some(self.name()));
        match &entries {
            Some(file) => verify(BufReader::new(file.take(length)), length, &checkpoints, keyring),
            None => verify(io::empty(), 0, &checkpoints, keyring),
        }
        .at(&path)
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn verify(
    mut reader: impl BufRead,
    length: u64,
    checkpoints: &[Checkpoint],
    keyring: &Keyring,
) -> io::Result<Verification> {
    let Some(newest) = checkpoints.iter().max_by_key(|checkpoint| checkpoint.size) else {
        return Ok(Verification { flaw: Some(Flaw::NoCheckpoint), ..Verification::default() });
    };
    let mut chain = Chain::start(&newest.origin);
    let mut flaw = None;
    let mut more = true;
    while more && flaw.is_none() {
        let first = chain.tree.size();
        let (mut lines, mut bytes, mut line) = (Vec::new(), 0, Vec::new());
        while more && bytes < ROUND_BYTES {
            let unanchored = first + lines.len() as u64 >= newest.size;
            more = read_line(&mut reader, &mut line)? && !(unanchored && is_torn(&line));
            bytes += line.len() + size_of::<Entry<'_>>();
            lines.extend(more.then(|| line.clone()));
        }
        let follow = |entry: Result<Entry<'_>, Flaw>| {
            chain.follow(&entry?)?;
            let size = chain.tree.size();
            let differs = |it: &Checkpoint| it.size == size && it.root != chain.tree.root();
            if checkpoints.iter().any(differs) { Err(Flaw::WrongRoot(size)) } else { Ok(()) }
        };
        flaw = check_in_parallel(&lines, first, keyring).try_for_each(follow).err();
    }
    let (entries, signed) = (chain.tree.size(), newest.size);
    let flaw = flaw.or((entries < signed).then_some(Flaw::Truncated { found: entries, signed }));
    let torn_bytes = if flaw.is_none() { length - chain.bytes } else { 0 };
    Ok(Verification { entries, checkpoint: Some(newest.clone()), torn_bytes, flaw })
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
