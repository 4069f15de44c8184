//! Walking a grant, following no symlink.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, FileType};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// Dependencies and build output: large, and full of certificates and sample keys that must work.
pub(crate) const SKIPPED_DIRECTORIES: &[&str] =
    &["node_modules", "site-packages", "target", "__pycache__", ".tox"];

/// True for a repository's own directory too. `target` is also a name for sources, so it must look built.
pub fn is_skipped(name: &OsStr, path: impl FnOnce() -> PathBuf) -> bool {
    if name != "target" {
        return name == ".git" || SKIPPED_DIRECTORIES.iter().any(|skipped| name == *skipped);
    }
    let path = path();
    ["CACHEDIR.TAG", "../Cargo.toml", "../pom.xml", "../build.sbt"]
        .iter()
        .any(|sign| path.join(sign).exists())
}

/// Visits each entry beneath `root`, entering a directory only if `visit` says so.
/// Returns the directories that could not be listed.
pub(crate) fn beneath(
    root: &Path,
    mut visit: impl FnMut(&DirEntry, &OsStr, FileType) -> bool,
) -> Vec<PathBuf> {
    let (mut pending, mut unlisted) =
        (Vec::from_iter((!root.ends_with(".git")).then(|| root.to_owned())), Vec::new());
    while let Some(directory) = pending.pop() {
        let listed = fs::read_dir(&directory).and_then(|mut entries| {
            entries.try_for_each(|entry| {
                let entry = entry?;
                let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else {
                    return Ok(());
                };

                if visit(&entry, &name, kind)
                    && kind.is_dir()
                    && !is_skipped(&name, || entry.path())
                {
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

/// Like [`beneath`], for everything and for `root` itself too. The path is made only on demand.
pub(crate) fn with_root(
    root: &Path,
    mut visit: impl FnMut(&OsStr, FileType, &dyn Fn() -> PathBuf),
) -> Vec<PathBuf> {
    if let Some((name, metadata)) = root.file_name().zip(root.symlink_metadata().ok()) {
        visit(name, metadata.file_type(), &|| root.to_owned());
    }
    beneath(root, |entry, name, kind| {
        visit(name, kind, &|| entry.path());
        true
    })
}
