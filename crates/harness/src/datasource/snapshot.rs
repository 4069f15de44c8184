//! What agents read of a `git` source: one commit's files and log, which never change. A sync
//! builds a new snapshot and then names it in `synced.json`, so a reader sees the old or the new.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sentinel_datasource::{Kind, Log};
use sentinel_guard::Places;
use serde::{Deserialize, Serialize};

use super::mirror::{FETCHED, Git};
use super::{Datasource, Mirror, Origin, folder};
use crate::confined::new_id;
use crate::store::make_private;
use crate::{HarnessError, Settings, kept};

const MAX_FILES: usize = 1_000_000;
const MAX_BYTES: u64 = 8 << 30;
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Synced {
    pub commit: String,
    pub at: Timestamp,
    pub files: usize,
    pub history: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The snapshot's folder.
    id: String,
    location: String,
    branch: Option<String>,
    synced: Synced,
}

/// No sync removes it while this is held.
pub(super) struct Snapshot {
    pub synced: Synced,
    folder: PathBuf,
    _lock: File,
}

impl Datasource {
    /// Fetches a `git` source. If that fails, agents go on reading what they did.
    pub fn sync(&self, settings: &Settings) -> Result<Synced, HarnessError> {
        if self.kind != Kind::Git {
            let problem = format!("`{}` is read live, so there is nothing to sync", self.name);
            return Err(HarnessError::invalid(problem, "only `git` sources are synced"));
        }
        let (places, id) = (&settings.places, new_id()?);
        let all = snapshots(places, self);
        Mirror::of(settings, self)?.with_git(Origin::Readable, |git| {
            settings.record_change(format!("sync the datasource {}", self.name))?;
            let (commit, next) = (git.fetch(self.history)?, git.workspace.join("next"));
            let built = kept::discard(&next).and_then(|()| build(git, &next, self.history));
            let files = built.inspect_err(|_| _ = kept::discard(&next))?;
            make_private(&all)?;
            // The files are on the disk before anything names them.
            fs::rename(&next, all.join(&id))
                .and_then(|()| Ok(rustix::fs::syncfs(File::open(&all)?)?))
                .map_err(HarnessError::at(&all))?;
            let synced = Synced { commit, at: Timestamp::now(), files, history: self.history };
            let (location, branch) = (self.location.clone(), self.branch.clone());
            let record = Record { version: VERSION, id, location, branch, synced };
            let file = record_file(places, self);
            sentinel_trail::publish(&file, &serde_json::to_vec(&record)?, 0o600)
                .map_err(HarnessError::at(&file))?;
            remove_others(&all, &record.id);
            Ok(record.synced)
        })
    }

    /// The last sync of this location and branch.
    pub fn synced(&self, places: &Places) -> Option<Synced> {
        self.record(places).map(|it| it.synced)
    }

    /// One that is damaged counts as none, and the next sync replaces it.
    fn record(&self, places: &Places) -> Option<Record> {
        let record: Record =
            serde_json::from_slice(&fs::read(record_file(places, self)).ok()?).ok()?;
        (record.version == VERSION
            && record.location == self.location
            && record.branch == self.branch)
            .then_some(record)
    }
}

/// Gives the number of files. A symlink becomes a file that holds its target's name.
fn build(git: &Git<'_>, next: &Path, with_history: bool) -> Result<usize, HarnessError> {
    let listed = git.output(&["ls-tree", "-r", "--long", "-z", FETCHED])?;
    let (mut names, mut files, mut bytes) = (Vec::new(), 0, 0_u64);
    for (size, name) in listed.split_inclusive(|it| *it == 0).filter_map(size_and_name) {
        names.extend_from_slice(name);
        (files, bytes) = (files + 1, bytes.saturating_add(size));
    }
    if files > MAX_FILES || bytes > MAX_BYTES {
        let problem = format!("the commit has {files} files with {bytes} bytes");
        return Err(HarnessError::invalid(problem, "a source may have a million files and 8 GiB"));
    }
    make_private(&next.join("tree"))?;
    fs::write(next.join("names"), names).map_err(HarnessError::at(next))?;
    let check_out = ["--work-tree=next/tree", "read-tree", "--reset", "-u", FETCHED];
    git.run(&[&["-c", "core.symlinks=false"][..], &check_out].concat())?;
    if with_history {
        let count = format!("--max-count={}", Log::MAX_COMMITS);
        let list = ["--name-only", "--no-renames", "-z", "--output=next/log"];
        git.run(&[&["log", Log::FORMAT, &count][..], &list, &[FETCHED, "--"]].concat())?;
    }
    Ok(files)
}

/// A submodule has no size.
fn size_and_name(entry: &[u8]) -> Option<(u64, &[u8])> {
    let (about, name) = entry.split_at(memchr::memchr(b'\t', entry)? + 1);
    Some((str::from_utf8(about).ok()?.split_whitespace().nth(3)?.parse().ok()?, name))
}

/// While anyone reads, they are left for the next sync.
fn remove_others(all: &Path, id: &str) {
    let Some(_lock) = File::open(all).ok().filter(|it| it.try_lock().is_ok()) else { return };
    let others =
        fs::read_dir(all).into_iter().flatten().flatten().filter(|it| it.file_name() != id);
    others.for_each(|it| _ = kept::discard(&it.path()));
}

impl Snapshot {
    pub(super) fn hold(places: &Places, source: &Datasource) -> Result<Option<Self>, HarnessError> {
        let all = snapshots(places, source);
        if !all.exists() {
            return Ok(None);
        }
        let lock = File::open(&all).and_then(|it| it.lock_shared().map(|()| it));
        let _lock = lock.map_err(HarnessError::at(&all))?;
        Ok(source.record(places).map(|it| Self {
            synced: it.synced,
            folder: all.join(it.id),
            _lock,
        }))
    }

    pub(super) fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }

    pub(super) fn names(&self) -> PathBuf {
        self.folder.join("names")
    }

    pub(super) fn log(&self) -> Option<PathBuf> {
        self.synced.history.then(|| self.folder.join("log"))
    }

    pub(super) fn maps(&self) -> PathBuf {
        self.folder.join("maps")
    }
}

impl fmt::Display for Synced {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commit, at, history, .. } = self;
        let history = if *history { "with" } else { "without" };
        write!(formatter, "commit {commit:.12}, {history} history, synced at {at:.0}")
    }
}

fn snapshots(places: &Places, source: &Datasource) -> PathBuf {
    folder(places, &source.name).join("snapshots")
}

fn record_file(places: &Places, source: &Datasource) -> PathBuf {
    folder(places, &source.name).join("synced.json")
}
