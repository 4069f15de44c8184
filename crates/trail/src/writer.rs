//! Appending to a trail, and starting, recovering or retiring it on the way.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::marker::PhantomData;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checker::Checker;
use crate::disk::{if_present, lock_directory, publish};
use crate::entry::Chain;
use crate::error::AtPath;
use crate::head::{Head, Slot};
use crate::key::{Handover, Signer};
use crate::trail::AFTER_LOST_KEY;
use crate::{Flaw, Keyring, Keystore, Trail, TrailError};

/// What a trail's entries add up to. It is kept with the checkpoint, in at most 4 KiB of JSON,
/// and can always be made again from the entries.
pub trait Summary: Default + Serialize + DeserializeOwned {
    fn absorb(&mut self, entry: &[u8]);
}

impl Summary for () {
    fn absorb(&mut self, _: &[u8]) {}
}

/// Appends to one trail. Any number of processes may hold one at the same time.
pub struct Writer<S> {
    trail: Trail,
    keys: Keystore,
    signer: Signer,
    entries: File,
    head: File,
    /// After a failed write or sync, nothing says which bytes reached the disk.
    failed: bool,
    summary: PhantomData<S>,
}

/// The end of the trail, found under its lock.
struct End<S> {
    origin: String,
    chain: Chain,
    summary: S,
    /// The slot to leave alone, because it holds the newest checkpoint.
    place: usize,
    /// Empty unless the last entry may be from an earlier key.
    lineage: Vec<Handover>,
}

impl Trail {
    /// Opens the trail for appending, and starts it if it is new.
    pub fn writer<S: Summary>(&self, keys: &Keystore) -> Result<Writer<S>, TrailError> {
        let signer = keys.signer()?;
        let (entries, head) = self.open_files().or_else(|_| self.prepare::<S>(keys, &signer))?;
        Ok(Writer {
            trail: self.clone(),
            keys: keys.clone(),
            signer,
            entries,
            head,
            failed: false,
            summary: PhantomData,
        })
    }

    fn open_files(&self) -> Result<(File, File), TrailError> {
        let open =
            |path: std::path::PathBuf| File::options().read(true).write(true).open(&path).at(&path);
        Ok((open(self.path())?, open(self.head_path())?))
    }

    /// Makes sure that there are files which `signer` may write to.
    fn prepare<S: Summary>(
        &self,
        keys: &Keystore,
        signer: &Signer,
    ) -> Result<(File, File), TrailError> {
        let (path, head_path) = (self.path(), self.head_path());
        let _lock = lock_directory(&self.directory).at(&self.directory)?;
        let head =
            if_present(File::open(&head_path).and_then(|it| Head::read(&it))).at(&head_path)?;
        let claimed = head.as_ref().map(Head::claimed_keys).unwrap_or_default();
        let ours = own_keys(signer, &keys.lineage(signer.public())?);
        let is_key_id =
            |id: &&String| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let lost = claimed
            .iter()
            .find(is_key_id)
            .filter(|_| claimed.iter().all(|id| ours.find(id).is_none()));
        if let Some(lost) = lost {
            self.retire(lost).at(&path)?;
        }
        let entries =
            File::options().append(true).create(true).mode(0o600).open(&path).at(&path)?;
        if head.is_none() && entries.metadata().at(&path)?.len() > 0 {
            return Err(self.damaged(Flaw::NoCheckpoint));
        }
        // The head is on disk before the first entry, so entries without one are never a crash.
        if head.is_none() || lost.is_some() {
            let start = || {
                let label = lost.map(|lost| format!("{AFTER_LOST_KEY}{lost}/")).unwrap_or_default();
                let origin = format!("sentinel/{:016x}/{label}{}", getrandom::u64()?, self.name());
                let slot = Slot::new(&origin, Chain::start(&origin), S::default(), signer);
                publish(&head_path, &slot.to_bytes(signer)?.repeat(2), 0o600)
            };
            start().at(&head_path)?;
        }
        self.open_files()
    }

    /// Keeps a trail whose key is gone under another name. Its head stays until a new one replaces
    /// it, so after a crash this runs again.
    fn retire(&self, lost: &str) -> io::Result<()> {
        let retired = Self::new(&self.directory, &format!("{}.retired-{lost}", self.name()));
        let length = if_present(fs::metadata(self.path()))?.map_or(0, |metadata| metadata.len());
        if retired.path().exists() {
            return if length == 0 { Ok(()) } else { Err(ErrorKind::AlreadyExists.into()) };
        }
        publish(&retired.head_path(), &fs::read(self.head_path())?, 0o600)?;
        if_present(fs::rename(self.path(), retired.path())).map(drop)
    }

    fn damaged(&self, flaw: Flaw) -> TrailError {
        TrailError::Damaged { path: self.path(), flaw }
    }
}

impl<S: Summary> Writer<S> {
    /// Signs and stores `bodies` with one sync. When this returns, they survive a power cut.
    pub fn append<Body: Serialize>(&mut self, bodies: &[Body]) -> Result<(), TrailError> {
        self.transact(|_| (bodies.iter().collect(), ()))
    }

    /// Like [`Self::append`], for entries that depend on those before. No other writer comes between.
    pub fn transact<Body: Serialize, T>(
        &mut self,
        decide: impl FnOnce(&S) -> (Vec<Body>, T),
    ) -> Result<T, TrailError> {
        if self.failed {
            return Err(io::Error::other("an earlier write failed")).at(&self.trail.path());
        }
        let end = match self.lock_end() {
            // The key may have been replaced or lost since this writer was made.
            Err(TrailError::Damaged { .. }) => {
                self.signer = self.keys.signer()?;
                (self.entries, self.head) = self.trail.prepare::<S>(&self.keys, &self.signer)?;
                self.lock_end()?
            }
            end => end?,
        };
        let (bodies, result) = decide(&end.summary);
        let written = if bodies.is_empty() { Ok(()) } else { self.write(end, &bodies) };
        self.entries.unlock().at(&self.trail.path())?;
        written.map(|()| result)
    }

    fn write(
        &mut self,
        End { origin, mut chain, mut summary, place, lineage }: End<S>,
        bodies: &[impl Serialize],
    ) -> Result<(), TrailError> {
        let (start, mut lines) = (chain.bytes, String::new());
        for body in bodies {
            let line = chain.write(body, &self.signer, &lineage)?;
            summary.absorb(line.as_bytes());
            lines.extend([&line, "\n"]);
        }
        self.failed = true;
        // Sync before signing: a checkpoint must never cover entries that could be lost.
        self.entries
            .write_all_at(lines.as_bytes(), start)
            .and_then(|()| self.entries.sync_data())
            .at(&self.trail.path())?;
        self.failed = false;
        Slot::new(&origin, chain, summary, &self.signer)
            .store(&self.head, 1 - place, &self.signer)
            .at(&self.trail.head_path())
    }

    /// On success the lock is still held.
    fn lock_end(&self) -> Result<End<S>, TrailError> {
        self.entries.lock().at(&self.trail.path())?;
        self.find_end().inspect_err(|_| _ = self.entries.unlock())
    }

    /// Usually the newest slot says it all. After a crash there are entries beyond it to catch up
    /// with, and after a change of key no slot is ours and the whole trail is checked.
    fn find_end(&self) -> Result<End<S>, TrailError> {
        let path = self.trail.path();
        let head = Head::read(&self.head).at(&self.trail.head_path())?;
        let length = self.entries.metadata().at(&path)?.len();
        let (mut end, keyring, checkpoints) = match head.newest::<S>(&self.signer) {
            Some((place, slot)) if self.is_line_start(slot.chain.bytes, length) => {
                let end = End {
                    origin: slot.origin().to_owned(),
                    chain: slot.chain,
                    summary: slot.summary,
                    place,
                    lineage: Vec::new(),
                };
                if end.chain.bytes == length {
                    return Ok(end);
                }
                (end, own_keys(&self.signer, &[]), Vec::new())
            }
            _ => {
                let lineage = self.keys.lineage(self.signer.public())?;
                let keyring = own_keys(&self.signer, &lineage);
                let checkpoints = self.trail.own_checkpoints(&head, &keyring);
                let (place, newest) =
                    checkpoints.last().ok_or_else(|| self.trail.damaged(Flaw::NoCheckpoint))?;
                let (origin, chain) = (newest.origin.clone(), Chain::start(&newest.origin));
                let end = End { origin, chain, summary: S::default(), place: *place, lineage };
                (end, keyring, checkpoints.into_iter().map(|it| it.1).collect())
            }
        };
        let mut absorb = |entry: &[u8]| end.summary.absorb(entry);
        let mut checker = Checker::new(end.chain, &keyring, &checkpoints, &mut absorb);
        self.reader_at(checker.chain.bytes).and_then(|reader| checker.read(reader)).at(&path)?;
        if let Some(flaw) = checker.finish() {
            return Err(self.trail.damaged(flaw));
        }
        end.chain = checker.chain;
        // What is left is a write that never finished, and that nobody was told of.
        self.entries.set_len(end.chain.bytes).at(&path)?;
        Ok(end)
    }

    /// False when the file is shorter, or when an edit has moved its lines.
    fn is_line_start(&self, offset: u64, length: u64) -> bool {
        let mut byte = [0];
        offset == length
            || offset == 0
            || self.entries.read_exact_at(&mut byte, offset - 1).is_ok() && byte == *b"\n"
    }

    fn reader_at(&self, offset: u64) -> io::Result<impl BufRead> {
        let mut reader = BufReader::new(&self.entries);
        reader.seek(SeekFrom::Start(offset)).map(|_| reader)
    }
}

fn own_keys(signer: &Signer, lineage: &[Handover]) -> Keyring {
    let earlier = lineage.iter().rev().take_while(|it| it.is_genuine()).map(|it| it.from.clone());
    Keyring([signer.public().clone()].into_iter().chain(earlier).collect())
}
