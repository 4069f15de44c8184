//! A tree of Markdown files. No symlink is followed, and no path leads out of it.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use sentinel_sandbox::make_directories;
use tempfile::NamedTempFile;

/// Absolute and free of symlinks. Paths within it are relative, and its own is empty.
#[derive(Clone)]
pub(super) struct Folder(pub PathBuf);

/// Changes whenever a file's content or a folder's list of names does.
pub(super) type Stamp = i64;

#[derive(Default)]
pub(super) struct Listing {
    pub notes: Vec<(String, Stamp)>,
    pub folders: Vec<String>,
}

/// A file's first bytes.
pub(super) struct Content {
    pub bytes: Vec<u8>,
    pub metadata: Metadata,
}

impl Folder {
    /// Nothing unless there is a folder at `path`.
    pub(super) fn stamp(&self, path: &str) -> Option<Stamp> {
        let path = if path.is_empty() { self.0.clone() } else { self.0.join(path) };
        path.symlink_metadata().ok().filter(Metadata::is_dir).as_ref().map(stamp)
    }

    pub(super) fn list(&self, path: &str) -> io::Result<Listing> {
        let mut listing = Listing::default();
        for entry in fs::read_dir(self.0.join(path))? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(name) = name.to_str().filter(|name| !name.starts_with('.')) else { continue };
            let child = if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") };
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_dir() {
                listing.folders.push(child);
            } else if kind.is_file() && is_markdown(name) {
                listing.notes.extend(entry.metadata().map(|it| (child, stamp(&it))));
            }
        }
        Ok(listing)
    }

    /// Nothing if there is no such file, and an error if something else has its name.
    pub(super) fn read(&self, path: &str, limit: usize) -> io::Result<Option<Content>> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (path, resolve) = (self.locate(path)?, ResolveFlags::NO_SYMLINKS);
        let file = match rustix::fs::openat2(CWD, &path, flags, Mode::empty(), resolve) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            Err(rustix::io::Errno::LOOP) => return Err(invalid("a symlink is in its place")),
            opened => File::from(opened?),
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(invalid("it is not a regular file"));
        }
        let mut bytes = Vec::with_capacity(limit.min(metadata.len() as usize));
        file.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(Some(Content { bytes, metadata }))
    }

    /// Fails if the name is taken.
    pub(super) fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.put(path, bytes, None, |draft, target| Ok(draft.persist_noclobber(target)?))
    }

    /// Writes a copy with the same date. It fails unless `path` still holds `earlier`.
    pub(super) fn copy_in(
        &self,
        path: &str,
        content: &Content,
        earlier: Option<&Content>,
    ) -> io::Result<()> {
        self.put(path, &content.bytes, Some(&content.metadata), |draft, target| {
            let Some(earlier) = earlier else { return Ok(draft.persist_noclobber(target)?) };
            draft.as_file().set_permissions(earlier.metadata.permissions())?;
            check_unchanged(target, earlier)?;
            Ok(draft.persist(target)?)
        })
    }

    /// Fails unless `path` still holds `earlier`.
    pub(super) fn remove(&self, path: &str, earlier: &Content) -> io::Result<()> {
        let (_parent, target) = self.pin(path)?;
        check_unchanged(&target, earlier)?;
        fs::remove_file(target)
    }

    pub(super) fn move_to(&self, other: &Self, path: &str) -> io::Result<()> {
        let ((_here, from), (_there, to)) = (self.pin(path)?, other.pin(path)?);
        fs::rename(from, to)
    }

    /// After any crash the file is whole or as it was. A draft that is left over is a dot file.
    fn put(
        &self,
        path: &str,
        bytes: &[u8],
        like: Option<&Metadata>,
        finish: impl FnOnce(NamedTempFile, &Path) -> io::Result<File>,
    ) -> io::Result<()> {
        let (_parent, target) = self.pin(path)?;
        let directory = target.parent().ok_or(ErrorKind::InvalidInput)?;
        let mut draft = NamedTempFile::with_prefix_in(".sentinel-", directory)?;
        draft.write_all(bytes)?;
        if let Some(like) = like {
            // Some shared drives keep no dates, and the text matters more.
            let _ = like.modified().and_then(|time| draft.as_file().set_modified(time));
        }
        draft.as_file().sync_all()?;
        finish(draft, &target)?;
        File::open(directory)?.sync_all()
    }

    /// Makes the file's folder, and names the file so that no later symlink can redirect it.
    fn pin(&self, path: &str) -> io::Result<(OwnedFd, PathBuf)> {
        let path = self.locate(path)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let parent = make_directories(File::open("/")?.as_fd(), parent, 0o777)?;
        let pinned = Path::new("/proc/self/fd").join(parent.as_raw_fd().to_string()).join(name);
        Ok((parent, pinned))
    }

    fn locate(&self, path: &str) -> io::Result<PathBuf> {
        let is_plain = |name: &str| !name.is_empty() && !name.starts_with('.');
        if path.split('/').all(is_plain) && is_markdown(path) && !path.contains('\0') {
            return Ok(self.0.join(path));
        }
        Err(invalid("it is not the name of a note"))
    }
}

pub(super) fn stamp(it: &Metadata) -> Stamp {
    let mut hasher = DefaultHasher::new();
    (it.ino(), it.len(), it.ctime(), it.ctime_nsec()).hash(&mut hasher);
    hasher.finish().cast_signed()
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn is_markdown(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("md"))
}

fn check_unchanged(file: &Path, earlier: &Content) -> io::Result<()> {
    if stamp(&file.symlink_metadata()?) == stamp(&earlier.metadata) {
        return Ok(());
    }
    Err(io::Error::other("it changed during the sync"))
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why)
}
