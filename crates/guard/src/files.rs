//! Reading the files that people write, and replacing them whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use sentinel_policy::{path, text, yaml};
use serde::de::DeserializeOwned;

use crate::GuardError;

pub fn read_yaml<T: DeserializeOwned + Default>(file: &Path) -> Result<T, GuardError> {
    Ok(yaml::parse(file, &read(file).map_err(GuardError::reading(file))?)?)
}

/// UTF-8 without any byte-order mark, or nothing if there is no such file. This is for files that
/// other programs read too, and would not understand in UTF-16.
pub fn read_text(file: &Path) -> Result<Option<String>, GuardError> {
    read_as(file, |bytes| String::from_utf8(bytes).map_err(io::Error::other))
}

/// Like [`read_text`], for Sentinel's own files, which may be in UTF-16 too.
pub fn read_written(file: &Path) -> Result<Option<String>, GuardError> {
    read_as(file, |bytes| text::decode(&bytes).map(String::from).map_err(io::Error::other))
}

fn read_as(
    file: &Path,
    decode: fn(Vec<u8>) -> io::Result<String>,
) -> Result<Option<String>, GuardError> {
    let text = read(file).and_then(|bytes| match bytes.len() as u64 {
        ..=yaml::MAX_BYTES => decode(bytes),
        _ => Err(io::Error::other("it is larger than 1 MiB")),
    });
    match text {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(GuardError::reading(file)(cause)),
    }
}

/// Never waits and never reads without end, whatever has been put in the file's place.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::NONBLOCK.bits().cast_signed();
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity(8192);
    file.take(yaml::MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Replaces a file in one step, keeping its mode and any symlink that leads to it.
pub fn replace(file: &Path, content: impl AsRef<[u8]>) -> Result<(), GuardError> {
    let file = real(file)?;
    let mode = fs::metadata(&file).map_or(0o644, |metadata| metadata.permissions().mode());
    let content = content.as_ref();
    let shrinks =
        || fs::metadata(&file).is_ok_and(|metadata| metadata.len() >= content.len() as u64);
    match sentinel_trail::publish(&file, content, mode) {
        // `disable` must work on a full disk, where only the file's own blocks can be had.
        Err(error)
            if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
                && shrinks() =>
        {
            File::options().write(true).open(&file).and_then(|mut it| {
                it.write_all(content).and_then(|()| it.set_len(content.len() as u64))
            })
        }
        published => published,
    }
    .map_err(GuardError::writing(&file))
}

/// Where a path leads, whether or not its last names exist yet.
pub(crate) fn real(path: &Path) -> Result<PathBuf, GuardError> {
    let absolute = std::path::absolute(path).map_err(GuardError::reading(path))?;
    Ok(path::resolve(&absolute, |link| fs::read_link(link).ok())?.path)
}
