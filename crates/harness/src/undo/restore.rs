//! Puts one path back as it was. No symlink is followed, since a run could have planted one.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use sentinel_sandbox::make_directories;

use super::snapshot::{Node, Objects};

/// A directory must be empty.
pub(super) fn remove(path: &Path, node: &Node) -> io::Result<()> {
    let (parent, name) = locate(path)?;
    let flags =
        if matches!(node, Node::Directory { .. }) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    Ok(rustix::fs::unlinkat(parent, name, flags)?)
}

/// `replaces` says that a file or a link is known to be there.
pub(super) fn put(path: &Path, node: &Node, replaces: bool, objects: &Objects) -> io::Result<()> {
    let ((parent, name), draft) = (locate(path)?, format!(".sentinel-undo-{}", std::process::id()));
    match node {
        Node::Directory { mode } => {
            let directory = open(path)?;
            return fs::set_permissions(
                format!("/proc/self/fd/{}", directory.as_raw_fd()),
                Permissions::from_mode(*mode),
            );
        }
        Node::Link(target) => rustix::fs::symlinkat(target, &parent, &draft)?,
        Node::File { content, mode } => {
            let (bytes, flags) = (
                objects.get(content)?,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            );
            let mut file = File::from(rustix::fs::openat(&parent, &draft, flags, Mode::RUSR)?);
            let written = file
                .write_all(&bytes)
                .and_then(|()| file.set_permissions(Permissions::from_mode(*mode)));
            written.inspect_err(|_| _ = rustix::fs::unlinkat(&parent, &draft, AtFlags::empty()))?;
        }
        Node::Unkept { .. } | Node::Skipped => return Err(io::Error::other("no copy was kept")),
    }
    let flags = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    let renamed = rustix::fs::renameat_with(&parent, &draft, &parent, name, flags);
    Ok(renamed.inspect_err(|_| _ = rustix::fs::unlinkat(&parent, &draft, AtFlags::empty()))?)
}

fn locate(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open(parent)?, name))
}

fn open(directory: &Path) -> io::Result<OwnedFd> {
    make_directories(File::open("/")?.as_fd(), directory, 0o777)
}
