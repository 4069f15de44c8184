//! How a tree stands. Content is stored once, by digest, and a file is read only if its stamp moved.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use sentinel_policy::{Access, Digest, Locations, Policy};
use sentinel_sandbox::is_skipped;
use serde::{Deserialize, Serialize};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TOTAL_BYTES: u64 = 2 << 30;
const MAX_ENTRIES: usize = 250_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Node {
    File {
        content: Digest,
        mode: u32,
    },
    Link(OsString),
    Directory {
        mode: u32,
    },
    /// Too large, unreadable or special. Its change is noticed and cannot be undone.
    Unkept {
        size: u64,
        modified: (i64, i64),
    },
    /// A repository, dependencies, build output or a forbidden file. Only its presence is noted.
    Skipped,
}

/// Inode, size and time of the last change, which no program can set back.
type Stamp = (u64, u64, i64, i64);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot(BTreeMap<OsString, (Node, Option<Stamp>)>);

/// What a snapshot covers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Area {
    pub roots: Vec<OsString>,
    /// Forbidden files, of which no copy is made.
    pub secret: HashSet<OsString>,
    pub home: OsString,
}

pub(super) struct Objects(pub PathBuf);

impl Snapshot {
    pub(super) fn take(area: &Area, earlier: &Self, objects: &Objects) -> io::Result<Self> {
        // A file system's clock may be coarse, so a file this fresh could change again unnoticed.
        let settled =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed() - 2;
        let entry = |(path, metadata): (PathBuf, Option<Metadata>)| {
            let Some(metadata) = metadata else { return Ok((path.into(), (Node::Skipped, None))) };
            let stamp = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
            let node = match earlier.0.get(path.as_os_str()) {
                Some((node, Some(known))) if *known == stamp => node.clone(),
                _ => Node::read(&path, &metadata, objects)?,
            };
            Ok((path.into(), (node, (metadata.ctime() < settled).then_some(stamp))))
        };
        area.walk()?.into_iter().map(entry).collect::<io::Result<_>>().map(Self)
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path.as_os_str()).map(|entry| &entry.0)
    }

    /// Each path that differs, with what it was and what it is in `later`.
    pub(super) fn differences<'a>(
        &'a self,
        later: &'a Self,
    ) -> impl Iterator<Item = (&'a OsString, [Option<Node>; 2])> {
        let both =
            move |path: &'a OsString| (path, [self, later].map(|it| it.get(Path::new(path))));
        let added = later.0.keys().filter(|path| !self.0.contains_key(*path));
        let paths = (self != later).then(|| self.0.keys().chain(added)).into_iter().flatten();
        paths
            .map(both)
            .filter(|(_, [old, new])| old != new)
            .map(|(path, nodes)| (path, nodes.map(Option::<&Node>::cloned)))
    }
}

impl Area {
    /// What is skipped comes without metadata.
    fn walk(&self) -> io::Result<Vec<(PathBuf, Option<Metadata>)>> {
        // Secrets also appear after the start, and the floor knows those by name.
        let home = PathBuf::from(&self.home);
        let floor = Policy::new(
            Vec::new(),
            Locations { project: home.clone(), home, writable: Vec::new(), private: Vec::new() },
        );
        let may_be_secret = floor.name_filter();
        let roots = self.roots.iter().map(PathBuf::from).filter(|root| !root.ends_with(".git"));
        let mut found: Vec<_> = roots
            .filter_map(|root| Some((root.clone(), Some(root.symlink_metadata().ok()?))))
            .collect();
        let (mut next, mut bytes) = (0, 0);
        while let Some((path, metadata)) = found.get(next) {
            next += 1;
            let Some(metadata) = metadata else { continue };
            bytes += Some(metadata.len()).filter(|size| *size <= MAX_FILE_BYTES).unwrap_or(0);
            for entry in metadata
                .is_dir()
                .then(|| fs::read_dir(path))
                .into_iter()
                .flatten()
                .flatten()
                .flatten()
            {
                let (name, path, Ok(metadata)) =
                    (entry.file_name(), entry.path(), entry.metadata())
                else {
                    continue;
                };
                let node = if metadata.is_dir() {
                    sentinel_policy::Node::Directory
                } else {
                    sentinel_policy::Node::File
                };
                if name == ".git" && metadata.is_dir() {
                    // A repository is as good as gone without this.
                    found.extend(
                        Some(path.join("objects")).filter(|it| it.exists()).map(|it| (it, None)),
                    );
                }
                let is_left_out = name == ".git"
                    || metadata.is_dir() && is_skipped(&name, || path.clone())
                    || self.secret.contains(path.as_os_str())
                    || may_be_secret(&name) && floor.forbids(&path, node, Access::Read).is_some();
                if name != "__pycache__" {
                    found.push((path, (!is_left_out).then_some(metadata)));
                }
            }
            if found.len() > MAX_ENTRIES || bytes > MAX_TOTAL_BYTES {
                return Err(io::Error::other(
                    "it may write more than 250,000 files or 2 GiB of them; work in a smaller directory",
                ));
            }
        }
        Ok(found)
    }
}

impl Node {
    fn read(path: &Path, metadata: &Metadata, objects: &Objects) -> io::Result<Self> {
        let mode = metadata.mode() & 0o777;
        let unkept = Self::Unkept {
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        };
        Ok(match metadata.file_type() {
            kind if kind.is_dir() => Self::Directory { mode },
            kind if kind.is_symlink() => {
                fs::read_link(path).map_or(unkept, |target| Self::Link(target.into()))
            }
            kind if kind.is_file() && metadata.len() <= MAX_FILE_BYTES => {
                match content(path, metadata.len()) {
                    Ok(bytes) => Self::File { content: objects.put(&bytes)?, mode },
                    Err(_) => unkept,
                }
            }
            _ => unkept,
        })
    }
}

/// Another sandbox may be at work in the same tree, so no symlink is followed.
fn content(path: &Path, size: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat2(
        CWD,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?);
    let mut bytes = Vec::with_capacity(size as usize + 1);
    let mut limited = file.take(MAX_FILE_BYTES + 1);
    limited.read_to_end(&mut bytes)?;
    (limited.limit() > 0).then_some(bytes).ok_or(io::ErrorKind::FileTooLarge.into())
}

impl Objects {
    fn put(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(bytes);
        let path = self.0.join(digest.to_string());
        if !path.metadata().is_ok_and(|it| it.len() == bytes.len() as u64) {
            super::save(&path, bytes)?;
        }
        Ok(digest)
    }

    pub(super) fn get(&self, digest: &Digest) -> io::Result<Vec<u8>> {
        let bytes =
            fs::read(self.0.join(digest.to_string())).ok().filter(|it| Digest::of(it) == *digest);
        bytes.ok_or_else(|| io::Error::other("its saved copy is missing or damaged"))
    }
}
