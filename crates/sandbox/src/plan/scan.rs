//! Finds the forbidden files within grants.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use sentinel_policy::{Access, Node, Policy};

/// Dependencies and build output: large, and full of certificates and sample keys that must work.
const SKIPPED: &[&str] = &["node_modules", "site-packages", "target", "__pycache__", ".tox"];

pub(super) struct Scan<'a, Filter> {
    policy: &'a Policy,
    suspicious: Filter,
    exposed: &'a [PathBuf],
    hide_sockets: bool,
    pub hidden: BTreeSet<PathBuf>,
    pub frozen: BTreeSet<PathBuf>,
}

pub(super) fn start<'a>(
    policy: &'a Policy,
    exposed: &'a [PathBuf],
    hide_sockets: bool,
) -> Scan<'a, impl Fn(&OsStr) -> bool> {
    let (hidden, frozen) = Default::default();
    Scan { policy, suspicious: policy.name_filter(), exposed, hide_sockets, hidden, frozen }
}

impl<Filter: Fn(&OsStr) -> bool> Scan<'_, Filter> {
    /// Judges `root` and everything beneath it.
    pub(super) fn tree(&mut self, root: &Path) {
        let Ok(metadata) = fs::symlink_metadata(root) else { return };
        if !self.judge(root.to_owned(), metadata.file_type()) || !metadata.is_dir() {
            return;
        }
        let unlisted = walk(root, |entry, name, kind| {
            if self.hide_sockets && kind.is_socket() {
                self.hidden.insert(entry.path());
            }
            if (self.suspicious)(name) && !self.judge(entry.path(), kind) {
                return false;
            }
            if name == ".git" {
                for control in ["config", "hooks"].map(|it| entry.path().join(it)) {
                    if let Ok(metadata) = fs::symlink_metadata(&control) {
                        self.judge(control, metadata.file_type());
                    }
                }
            }
            true
        });
        // Its owner could make it listable again from inside, so what cannot be checked is hidden.
        self.hidden.extend(unlisted);
    }

    /// Notes what the policy says of one path. False if it is hidden.
    fn judge(&mut self, path: PathBuf, kind: fs::FileType) -> bool {
        let node = if kind.is_dir() { Node::Directory } else { Node::File };
        let forbids = |access| self.policy.forbids(&path, node, access).is_some();
        if !forbids(Access::Write) {
            return true;
        }
        let hide = forbids(Access::Read) && !self.exposed.iter().any(|it| path.starts_with(it));
        // A mount cannot cover a symlink, so it covers what the symlink leads to.
        let path = if kind.is_symlink() { fs::canonicalize(&path).ok() } else { Some(path) };
        if hide { &mut self.hidden } else { &mut self.frozen }.extend(path);
        !hide
    }

    /// Gives the same treatment to every other name, beneath `roots`, of a file already found.
    pub(super) fn hard_links(&mut self, roots: &[&Path]) {
        for found in [&mut self.hidden, &mut self.frozen] {
            let mut linked = HashSet::new();
            let mut note = |metadata: fs::Metadata| {
                if metadata.is_file() && metadata.nlink() > 1 {
                    linked.insert(metadata.ino());
                }
            };
            for path in found.iter() {
                fs::metadata(path).map(&mut note).unwrap_or_default();
                walk(path, |entry, _, _| entry.metadata().map(&mut note).is_ok());
            }
            for root in roots.iter().filter(|_| !linked.is_empty()) {
                walk(root, |entry, _, _| {
                    found.extend(linked.contains(&entry.ino()).then(|| entry.path()));
                    true
                });
            }
        }
    }
}

/// Visits each entry beneath `root`, following no symlink and entering a directory only if `visit`
/// says so. Returns the directories that could not be listed.
fn walk(
    root: &Path,
    mut visit: impl FnMut(&DirEntry, &OsStr, fs::FileType) -> bool,
) -> Vec<PathBuf> {
    let (mut pending, mut unlisted) = (vec![root.to_owned()], Vec::new());
    while let Some(directory) = pending.pop() {
        let listed = fs::read_dir(&directory).and_then(|mut entries| {
            entries.try_for_each(|entry| {
                let entry = entry?;
                let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else {
                    return Ok(());
                };
                let skipped = || name == ".git" || SKIPPED.iter().any(|skipped| name == *skipped);
                if visit(&entry, &name, kind) && kind.is_dir() && !skipped() {
                    pending.push(entry.path());
                }
                Ok(())
            })
        });
        if listed
            .is_err_and(|it| !matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
        {
            unlisted.push(directory);
        }
    }
    unlisted
}
