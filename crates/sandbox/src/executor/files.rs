//! The file tools. Each takes a path that was resolved and judged, and follows no symlink.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{CWD, Dir, FallocateFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use sentinel_policy::path::{self, LinkLoop};

use crate::protocol::RawPath;
use crate::{Excerpt, Listing};

const MAX_NAMES: usize = 10_000;
/// How far into a file a read may go in search of its first line.
const MAX_SKIPPED_BYTES: u64 = 4 << 30;

pub(super) fn resolve(path: &Path) -> Result<RawPath, LinkLoop> {
    Ok(path::resolve(path, |link| fs::read_link(link).ok())?.path.into())
}

pub(super) fn read(
    path: &Path,
    skip_lines: u64,
    max_lines: u64,
    max_bytes: u64,
) -> io::Result<Excerpt> {
    let mut reader = BufReader::new(open(path)?.take(MAX_SKIPPED_BYTES));
    for _ in 0..skip_lines {
        if reader.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let (mut bytes, mut part) = (Vec::new(), reader.by_ref().take(max_bytes));
    for _ in 0..max_lines {
        if part.read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
    }
    Ok(Excerpt { bytes, more: !reader.fill_buf()?.is_empty() })
}

/// Writes in place, which keeps the file's mode and links.
pub(super) fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    let parent = make_directories(File::open("/")?.as_fd(), parent, 0o777)?;
    let flags =
        OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = regular(rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(0o666))?)?;
    // Claim the space first: a full disk must fail before the old content is touched.
    let claimed = rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, content.len() as u64);
    if let Err(errno @ (Errno::NOSPC | Errno::DQUOT)) = claimed {
        return Err(errno.into());
    }
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)
}

pub(super) fn list(path: &Path) -> io::Result<Listing> {
    let mut names = Vec::new();
    for entry in Dir::new(open_exactly(path, OFlags::DIRECTORY)?)?.take(MAX_NAMES + 2) {
        let entry = entry?;
        let mark = if entry.file_type() == FileType::Directory { "/" } else { "" };
        names.push(format!("{}{mark}", entry.file_name().to_string_lossy()));
    }
    names.retain(|name| !matches!(name.trim_end_matches('/'), "." | ".."));
    names.sort();
    Ok(Listing { more: names.len() >= MAX_NAMES, names })
}

/// Opens a regular file. A pipe or a device could block the executor or never end.
pub fn open(path: &Path) -> io::Result<File> {
    regular(open_exactly(path, OFlags::NONBLOCK | OFlags::NOCTTY)?)
}

fn open_exactly(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn regular(file: OwnedFd) -> io::Result<File> {
    match FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) {
        FileType::RegularFile => Ok(file.into()),
        FileType::Directory => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// Opens the directory at `path` beneath `root`, making what is missing and following no symlink.
pub fn make_directories(root: BorrowedFd<'_>, path: &Path, mode: u32) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
    let open = || rustix::fs::openat2(root, path, flags, Mode::empty(), resolve);
    match (open(), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            rustix::fs::mkdirat(
                make_directories(root, parent, mode)?,
                name,
                Mode::from_raw_mode(mode),
            )?;
            Ok(open()?)
        }
        (opened, _) => Ok(opened?),
    }
}
