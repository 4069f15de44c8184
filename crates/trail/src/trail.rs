//! Finding trails and appending to them.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::entry::{Chain, Entry, MAX_BYTES};
use crate::error::AtPath;
use crate::head::{Head, Slot};
use crate::key::publish;
use crate::{Flaw, Keyring, Signer, TrailError};

/// A trail on disk: `NAME.jsonl` and `NAME.head`.
#[derive(Clone, Debug)]
pub struct Trail {
    directory: PathBuf,
    name: String,
}

/// Appends to one trail. Any number of processes may hold one at the same time.
pub struct Writer {
    trail: Trail,
    entries: File,
    head: File,
    signer: Signer,
    /// After a failed write or sync, nothing says which bytes reached the disk.
    failed: bool,
}

impl Trail {
    pub fn new(directory: &Path, name: &str) -> Self {
        Self { directory: directory.to_owned(), name: name.to_owned() }
    }

    /// Every trail of which either file is in `directory`.
    pub fn all(directory: &Path) -> Result<Vec<Self>, TrailError> {
        let listing = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing.at(directory)?,
        };
        let mut names = BTreeSet::new();
        for entry in listing {
            let file = entry.at(directory)?.file_name();
            if let Some((name, "jsonl" | "head")) = file.to_string_lossy().rsplit_once('.') {
                names.insert(name.to_owned());
            }
        }
        Ok(names.iter().map(|name| Self::new(directory, name)).collect())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(format!("{}.jsonl", self.name))
    }

    pub(crate) fn head_path(&self) -> PathBuf {
        self.directory.join(format!("{}.head", self.name))
    }

    /// Opens the trail for appending, and starts it if it is new.
    pub fn writer(&self, signer: Signer) -> Result<Writer, TrailError> {
        let (path, head_path) = (self.path(), self.head_path());
        let mut options = File::options();
        options.read(true).write(true).mode(0o600);
        let (entries, head) = match (options.open(&path), options.open(&head_path)) {
            (Ok(entries), Ok(head)) => (entries, head),
            _ => {
                let mut builder = DirBuilder::new();
                builder.recursive(true).mode(0o700).create(&self.directory).at(&self.directory)?;
                let entries = options.clone().create(true).open(&path).at(&path)?;
                self.start(&entries, &signer)?;
                (entries, options.open(&head_path).at(&head_path)?)
            }
        };
        Ok(Writer { trail: self.clone(), entries, head, signer, failed: false })
    }

    /// The head is on disk before the first entry, so entries without one are never a crash.
    fn start(&self, entries: &File, signer: &Signer) -> Result<(), TrailError> {
        let head_path = self.head_path();
        let _lock = Lock::exclusive(entries).at(&head_path)?;
        if head_path.exists() {
            return Ok(());
        }
        if entries.metadata().at(&head_path)?.len() > 0 {
            return Err(self.damaged(Flaw::NoCheckpoint));
        }
        let create = || {
            let origin = format!("sentinel/{:016x}/{}", getrandom::u64()?, self.name);
            let slot = Slot::new(&origin, Chain::start(&origin), signer).to_bytes(signer)?;
            publish(&self.directory, &format!("{}.head", self.name), &slot.repeat(2))
        };
        create().at(&head_path)
    }

    fn damaged(&self, flaw: Flaw) -> TrailError {
        TrailError::Damaged { path: self.path(), flaw }
    }
}

impl Writer {
    /// Signs and stores `bodies` with one sync, and returns the trail's new size.
    /// When this returns, the entries survive a power cut.
    pub fn append<Body: Serialize>(&mut self, bodies: &[Body]) -> Result<u64, TrailError> {
        let (path, head_path) = (self.trail.path(), self.trail.head_path());
        if self.failed {
            return Err(io::Error::other("an earlier write failed")).at(&path);
        }
        let _lock = Lock::exclusive(&self.entries).at(&path)?;
        let newest = Head::read(&self.head).at(&head_path)?.newest(&self.signer);
        let (place, slot) = newest.ok_or_else(|| self.trail.damaged(Flaw::NoCheckpoint))?;
        let mut chain = self.recover(slot.chain.clone())?;

        let start = chain.bytes;
        let mut lines = Vec::new();
        for body in bodies {
            chain.write(body, &self.signer, &mut lines)?;
        }
        self.failed = true;
        self.entries.write_all_at(&lines, start).at(&path)?;
        // Sync before signing: a checkpoint must never cover entries that could be lost.
        self.entries.sync_data().at(&path)?;
        self.failed = false;

        let size = chain.tree.size();
        let slot = Slot::new(slot.origin(), chain, &self.signer);
        slot.store(&self.head, 1 - place, &self.signer).at(&head_path)?;
        Ok(size)
    }

    /// Catches up with entries that a crash left beyond the slot, and drops a torn tail.
    fn recover(&self, mut chain: Chain) -> Result<Chain, TrailError> {
        let path = self.trail.path();
        let length = self.entries.metadata().at(&path)?.len();
        if length == chain.bytes {
            return Ok(chain);
        }
        let mut reader = BufReader::new(&self.entries);
        if length < chain.bytes {
            reader.rewind().at(&path)?;
            let found = reader.split(b'\n').count() as u64;
            let signed = chain.tree.size();
            let flaw = if found < signed {
                Flaw::Truncated { found, signed }
            } else {
                Flaw::WrongRoot(signed)
            };
            return Err(self.trail.damaged(flaw));
        }
        reader.seek(SeekFrom::Start(chain.bytes)).at(&path)?;
        let keyring = Keyring::from(self.signer.public().clone());
        let mut line = Vec::new();
        while read_line(&mut reader, &mut line).at(&path)? {
            let index = chain.tree.size();
            let followed = Entry::parse(&line, index, &keyring).and_then(|entry| {
                if entry.is_signed() {
                    chain.follow(&entry)
                } else {
                    Err(Flaw::BadSignature(index))
                }
            });
            match followed {
                Ok(()) => {}
                Err(_) if is_torn(&line) => break,
                Err(flaw) => return Err(self.trail.damaged(flaw)),
            }
        }
        if chain.bytes < length && !starts_line(&self.entries, chain.bytes).at(&path)? {
            return Err(self.trail.damaged(Flaw::WrongRoot(chain.tree.size())));
        }
        self.entries.set_len(chain.bytes).at(&path)?;
        Ok(chain)
    }
}

/// Reads one line into `line`, without its line feed. False at the end or at an unfinished line.
pub(crate) fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    let length = reader.take(MAX_BYTES as u64).read_until(b'\n', line)?;
    Ok(line.pop_if(|last| *last == b'\n').is_some() || length == MAX_BYTES)
}

/// A block that never reached the disk reads as zeros, which no entry contains.
pub(crate) fn is_torn(line: &[u8]) -> bool {
    line.contains(&0)
}

/// False when an edit has moved the lines, so that cutting at `offset` would destroy evidence.
fn starts_line(file: &File, offset: u64) -> io::Result<bool> {
    let Some(before) = offset.checked_sub(1) else { return Ok(true) };
    let mut byte = [0];
    file.read_exact_at(&mut byte, before)?;
    Ok(byte == *b"\n")
}

pub(crate) struct Lock<'a>(&'a File);

impl<'a> Lock<'a> {
    fn exclusive(file: &'a File) -> io::Result<Self> {
        file.lock().map(|()| Self(file))
    }

    pub(crate) fn shared(file: &'a File) -> io::Result<Self> {
        file.lock_shared().map(|()| Self(file))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // Should this fail, closing the file releases the lock.
        let _ = self.0.unlock();
    }
}
