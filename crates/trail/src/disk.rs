//! File handling that crashes and other processes cannot upset.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use crate::entry::MAX_BYTES;

/// Puts a file in place so that, after any crash, it is either whole or as it was.
pub fn publish(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let directory = path.parent().ok_or(ErrorKind::InvalidInput)?;
    make_private(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    drop(file.persist(path)?);
    File::open(directory)?.sync_all()
}

/// Makes the directory if need be, and holds it for as long as the result lives.
pub(crate) fn lock_directory(directory: &Path) -> io::Result<File> {
    make_private(directory)?;
    let lock = File::open(directory)?;
    lock.lock().map(|()| lock)
}

/// Makes a directory, with any above it, for this account alone.
pub fn make_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The next line without its line feed. Nothing at the end, or at an unfinished line.
pub(crate) fn read_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = reader.take(MAX_BYTES as u64).read_until(b'\n', &mut line)?;
    Ok((line.pop_if(|last| *last == b'\n').is_some() || length == MAX_BYTES).then_some(line))
}

/// A block that never reached the disk reads as zeros, which no entry contains.
pub(crate) fn is_torn(line: &[u8]) -> bool {
    line.contains(&0)
}
