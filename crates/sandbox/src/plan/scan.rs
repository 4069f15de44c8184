//! Finds the forbidden files and the controls within grants.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use sentinel_policy::{Access, Node, Policy};

use super::controls::{self, Control};
use super::walk;

pub(super) struct Scan<'a, Filter> {
    policy: &'a Policy,
    suspicious: Filter,
    exposed: &'a [PathBuf],
    hide_sockets: bool,
    pub hidden: BTreeSet<PathBuf>,
    pub frozen: BTreeSet<PathBuf>,
    pub controls: Vec<(PathBuf, Control)>,
}

pub(super) fn start<'a>(
    policy: &'a Policy,
    exposed: &'a [PathBuf],
    hide_sockets: bool,
) -> Scan<'a, impl Fn(&OsStr) -> bool> {
    let (hidden, frozen, controls) = Default::default();
    Scan {
        policy,
        suspicious: policy.name_filter(),
        exposed,
        hide_sockets,
        hidden,
        frozen,
        controls,
    }
}

impl<Filter: Fn(&OsStr) -> bool> Scan<'_, Filter> {
    /// Judges `root` and everything beneath it.
    pub(super) fn tree(&mut self, root: &Path) {
        let Ok(metadata) = fs::symlink_metadata(root) else { return };
        controls::find(
            root.file_name().unwrap_or_default(),
            metadata.file_type(),
            || root.to_owned(),
            &mut self.controls,
        );
        if !self.judge(root.to_owned(), metadata.file_type()) || !metadata.is_dir() {
            return;
        }
        let unlisted = walk::beneath(root, |entry, name, kind| {
            if self.hide_sockets && kind.is_socket() {
                self.hidden.insert(entry.path());
            }
            if (self.suspicious)(name) && !self.judge(entry.path(), kind) {
                return false;
            }
            controls::find(name, kind, || entry.path(), &mut self.controls);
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
                walk::beneath(path, |entry, _, _| entry.metadata().map(&mut note).is_ok());
            }
            for root in roots.iter().filter(|_| !linked.is_empty()) {
                walk::beneath(root, |entry, _, _| {
                    found.extend(linked.contains(&entry.ino()).then(|| entry.path()));
                    true
                });
            }
        }
    }
}
