//! How a tree stands. Content is stored once, by digest, and a file is read only if its stamp moved.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, FileType, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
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
type Stamp = (u64, u64, (i64, i64));

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Snapshot(HashMap<OsString, (Node, Option<Stamp>)>);

/// What a snapshot covers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Area {
    pub roots: Vec<OsString>,
    /// Forbidden files, of which no copy is made.
    pub secret: HashSet<OsString>,
    pub home: OsString,
}

#[derive(Clone, Copy)]
struct Stat {
    kind: FileType,
    mode: u32,
    inode: u64,
    size: u64,
    changed: (i64, i64),
    modified: (i64, i64),
}

pub(super) struct Objects(pub PathBuf);

impl Snapshot {
    /// Nothing if it is the same as `earlier`.
    pub(super) fn take(area: &Area, earlier: &Self, objects: &Objects) -> io::Result<Option<Self>> {
        // A file system's clock may be coarse, so a file this fresh could change again unnoticed.
        let settled =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed() - 2;
        let differs = AtomicBool::new(false);
        let entry = |(path, stat): &(PathBuf, Option<Stat>)| {
            let known = earlier.0.get(path.as_os_str());
            let compared = |entry| {
                differs.fetch_or(known != Some(&entry), Ordering::Relaxed);
                Ok(entry)
            };
            let Some(stat) = stat else { return compared((Node::Skipped, None)) };
            let stamp = (stat.inode, stat.size, stat.changed);
            let node = match known {
                Some((node, Some(known))) if *known == stamp => node.clone(),
                _ => Node::read(path, stat, objects)?,
            };
            compared((node, (stat.changed.0 < settled).then_some(stamp)))
        };
        let found = area.walk()?;
        let entries: Vec<_> = in_parallel(&found, entry).into_iter().collect::<io::Result<_>>()?;
        let is_new = differs.into_inner() || found.len() != earlier.0.len();
        Ok(is_new.then(|| Self(found.into_iter().map(|it| it.0.into()).zip(entries).collect())))
    }

    pub(super) fn into_nodes(self) -> Vec<Node> {
        self.0.into_values().map(|it| it.0).collect()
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
        let paths = self.0.keys().chain(added);
        paths
            .map(both)
            .filter(|(_, [old, new])| old != new)
            .map(|(path, nodes)| (path, nodes.map(Option::<&Node>::cloned)))
    }
}

impl Area {
    /// What is skipped comes without a [`Stat`].
    fn walk(&self) -> io::Result<Vec<(PathBuf, Option<Stat>)>> {
        // Secrets also appear after the start, and the floor knows those by name.
        let home = PathBuf::from(&self.home);
        let floor = Policy::new(
            Vec::new(),
            Locations { project: home.clone(), home, writable: Vec::new(), private: Vec::new() },
        );
        let may_be_secret = floor.name_filter();
        let count = AtomicUsize::new(0);
        let list = |directory: &PathBuf| {
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            let mut found = Vec::new();
            for entry in entries.take_while(|_| count.fetch_add(1, Ordering::Relaxed) < MAX_ENTRIES)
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
                    found.push((path, (!is_left_out).then(|| Stat::of(&metadata))));
                }
            }
            found
        };
        let roots = self.roots.iter().map(PathBuf::from).filter(|root| !root.ends_with(".git"));
        let mut level: Vec<_> = roots
            .filter_map(|root| Some((root.clone(), Some(Stat::of(&root.symlink_metadata().ok()?)))))
            .collect();
        let mut found = Vec::new();
        while !level.is_empty() {
            let directories = level.iter().filter(|it| it.1.is_some_and(|it| it.kind.is_dir()));
            let directories: Vec<_> = directories.map(|it| it.0.clone()).collect();
            found.append(&mut level);
            level = in_parallel(&directories, list).into_iter().flatten().collect();
        }
        let sizes =
            found.iter().filter_map(|it| Some(it.1?.size)).filter(|size| *size <= MAX_FILE_BYTES);
        if count.into_inner() > MAX_ENTRIES || sizes.sum::<u64>() > MAX_TOTAL_BYTES {
            return Err(io::Error::other(
                "it may write more than 250,000 files or 2 GiB of them; work in a smaller directory",
            ));
        }
        Ok(found)
    }
}

impl Stat {
    fn of(it: &Metadata) -> Self {
        let (changed, modified) = ((it.ctime(), it.ctime_nsec()), (it.mtime(), it.mtime_nsec()));
        Self {
            kind: it.file_type(),
            mode: it.mode() & 0o777,
            inode: it.ino(),
            size: it.len(),
            changed,
            modified,
        }
    }
}

/// The time goes into system calls, which the cores can share.
fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let cores = if items.len() < 32 {
        1
    } else {
        thread::available_parallelism().map_or(1, usize::from).min(8)
    };
    let (mut shares, work) = (items.chunks(items.len().div_ceil(cores).max(1)), &work);
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let others = Vec::from_iter(
            shares.map(|share| scope.spawn(move || Vec::from_iter(share.iter().map(work)))),
        );
        let others = others
            .into_iter()
            .flat_map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        own.iter().map(work).chain(others).collect()
    })
}

impl Node {
    fn read(path: &Path, stat: &Stat, objects: &Objects) -> io::Result<Self> {
        let Stat { kind, mode, size, modified, .. } = *stat;
        let unkept = Self::Unkept { size, modified };
        Ok(match (kind.is_file() && size <= MAX_FILE_BYTES).then(|| content(path, size)) {
            Some(Ok(bytes)) => Self::File { content: objects.put(&bytes)?, mode },
            _ if kind.is_dir() => Self::Directory { mode },
            _ => fs::read_link(path).map_or(unkept, |target| Self::Link(target.into())),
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
