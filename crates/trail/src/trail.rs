//! A trail's two files, and reading them. Nothing here changes either.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::checker::Checker;
use crate::disk::if_present;
use crate::entry::Chain;
use crate::error::AtPath;
use crate::head::Head;
use crate::{Checkpoint, Flaw, Keyring, TrailError, Verification};

/// In the origin of a trail that had to start anew, before the id of the key that was lost.
pub(crate) const AFTER_LOST_KEY: &str = "after-lost-key-";

/// A trail on disk: `NAME.jsonl` and `NAME.head`.
#[derive(Clone, Debug)]
pub struct Trail {
    pub(crate) directory: PathBuf,
    name: String,
}

/// A trail as it stood at one moment. Writers may carry on meanwhile.
pub(crate) struct Snapshot {
    pub entries: Box<dyn BufRead>,
    length: u64,
    /// Oldest first. Absent when there is no head.
    checkpoints: Option<Vec<Checkpoint>>,
}

impl Trail {
    pub fn new(directory: &Path, name: &str) -> Self {
        Self { directory: directory.to_owned(), name: name.to_owned() }
    }

    /// Every trail of which either file is in `directory`.
    pub fn all(directory: &Path) -> Result<Vec<Self>, TrailError> {
        let mut names = BTreeSet::new();
        for entry in if_present(fs::read_dir(directory)).at(directory)?.into_iter().flatten() {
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

    /// The name that it was started under, which a retired trail's name extends.
    pub fn family(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(format!("{}.jsonl", self.name))
    }

    pub(crate) fn head_path(&self) -> PathBuf {
        self.directory.join(format!("{}.head", self.name))
    }

    /// The newest checkpoint, with no look at the entries.
    pub fn checkpoint(&self, keyring: &Keyring) -> Result<Option<Checkpoint>, TrailError> {
        Ok(self.snapshot(keyring)?.newest().cloned())
    }

    /// Checks every entry, and hands each good one to `visit`. Those of the `kept` checkpoints
    /// that are this log's must hold too, which shows a rollback.
    pub fn verify(
        &self,
        keyring: &Keyring,
        kept: &[Checkpoint],
        mut visit: impl FnMut(&[u8]),
    ) -> Result<Verification, TrailError> {
        self.snapshot(keyring)?.verify(keyring, kept, &mut visit).at(&self.path())
    }

    pub(crate) fn snapshot(&self, keyring: &Keyring) -> Result<Snapshot, TrailError> {
        let (path, head_path) = (self.path(), self.head_path());
        let file = if_present(File::open(&path)).at(&path)?;
        // The head and the length are read under one lock, so that they belong together.
        file.as_ref().map(File::lock_shared).transpose().at(&path)?;
        let head =
            if_present(File::open(&head_path).and_then(|it| Head::read(&it))).at(&head_path)?;
        let length =
            file.as_ref().map_or(Ok(0), |it| it.metadata().map(|it| it.len())).at(&path)?;
        file.as_ref().map(File::unlock).transpose().at(&path)?;

        let checkpoints = head
            .map(|head| self.own_checkpoints(&head, keyring).into_iter().map(|it| it.1).collect());
        let entries: Box<dyn BufRead> = match file {
            Some(file) => Box::new(BufReader::with_capacity(1 << 16, file.take(length))),
            None => Box::new(io::empty()),
        };
        Ok(Snapshot { entries, length, checkpoints })
    }

    /// Oldest first, with their places. Another trail's files cannot be passed off as this one's.
    pub(crate) fn own_checkpoints(
        &self,
        head: &Head,
        keyring: &Keyring,
    ) -> Vec<(usize, Checkpoint)> {
        let mut checkpoints = head.checkpoints(keyring);
        checkpoints.retain(|(_, it)| it.origin.rsplit('/').next() == Some(self.family()));
        checkpoints.sort_by_key(|(_, it)| it.size);
        checkpoints
    }

    pub(crate) fn unsound(&self, flaw: Flaw) -> TrailError {
        TrailError::Unsound { path: self.path(), flaw }
    }
}

impl Snapshot {
    pub(crate) fn newest(&self) -> Option<&Checkpoint> {
        self.checkpoints.as_ref()?.last()
    }

    pub(crate) fn verify(
        self,
        keyring: &Keyring,
        kept: &[Checkpoint],
        visit: &mut dyn FnMut(&[u8]),
    ) -> io::Result<Verification> {
        let Some(newest) = self.newest().cloned() else {
            // A crash while a trail is being started leaves an empty file and no head.
            let is_unstarted = self.checkpoints.is_none() && self.length == 0;
            return Ok(Verification {
                flaw: (!is_unstarted).then_some(Flaw::NoCheckpoint),
                ..Verification::default()
            });
        };
        let kept = kept.iter().filter(|it| it.origin == newest.origin).cloned();
        let checkpoints: Vec<_> = self.checkpoints.into_iter().flatten().chain(kept).collect();
        let mut checker = Checker::new(Chain::start(&newest.origin), keyring, &checkpoints, visit);
        checker.read(self.entries)?;
        let flaw = checker.finish();
        let torn_bytes = if flaw.is_none() { self.length - checker.chain.bytes } else { 0 };
        Ok(Verification {
            entries: checker.chain.tree.size(),
            checkpoint: Some(newest),
            torn_bytes,
            flaw,
        })
    }
}

impl Checkpoint {
    /// The key whose loss made this log replace an earlier one.
    pub fn lost_key(&self) -> Option<&str> {
        self.origin.split('/').find_map(|part| part.strip_prefix(AFTER_LOST_KEY))
    }
}
