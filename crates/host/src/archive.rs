//! Unpacking a gzipped tar that may be damaged or hostile.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use tar::EntryType;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    /// Files and folders that all may read, and nobody else may change.
    Programs,
    /// Private, and symlinks too.
    State,
}

/// `into` is a new directory. It reads to the very end, where the checksum is.
pub(crate) fn unpack(
    packed: impl Read,
    into: &Path,
    contents: Contents,
    mut room: u64,
) -> io::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(packed));
    archive.set_overwrite(false);
    let mut links = Vec::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let refusal = |what| {
            io::Error::other(format!(
                "`{}` in it {what}",
                name.display().to_string().escape_debug()
            ))
        };
        if !name.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
            return Err(refusal("leads outside"));
        }
        room = room
            .checked_sub(entry.size() + 512)
            .ok_or_else(|| refusal("takes it past its limit of size"))?;
        let (path, mode) = (into.join(&name), entry.header().mode()?);
        match kind {
            // They come last, so that nothing is written through one.
            EntryType::Symlink if contents == Contents::State => {
                links.push((entry.link_name()?.unwrap_or_default().into_owned(), path))
            }
            EntryType::Directory => fs::create_dir_all(&path)?,
            EntryType::Regular => {
                path.parent().map(fs::create_dir_all).transpose()?;
                entry.unpack(&path)?;
                let mode = if contents == Contents::State {
                    mode & 0o777
                } else if mode & 0o100 == 0 {
                    0o644
                } else {
                    0o755
                };
                fs::set_permissions(&path, Permissions::from_mode(mode))?;
            }
            _ => return Err(refusal("is neither a file nor a folder")),
        }
    }
    io::copy(&mut archive.into_inner().take(1 << 20), &mut io::sink())?;
    for (target, path) in links {
        let parent = path.parent().unwrap_or(into);
        if parent.canonicalize()?
            != into.canonicalize()?.join(parent.strip_prefix(into).unwrap_or(parent))
        {
            return Err(io::Error::other("a link in it lies behind another"));
        }
        std::os::unix::fs::symlink(target, path)?;
    }
    let folders = walkdir::WalkDir::new(into)
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_dir() && contents == Contents::Programs);
    folders
        .into_iter()
        .try_for_each(|it| fs::set_permissions(it.path(), Permissions::from_mode(0o755)))
}
