//! The real disk and environment, as the policy sees them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use sentinel_policy::{Facts, FileKind};

#[derive(Clone, Copy, Debug)]
pub struct DiskFacts;

impl Facts for DiskFacts {
    fn kind(&self, path: &Path) -> Option<FileKind> {
        fs::symlink_metadata(path).ok().map(|metadata| kind(metadata.file_type()))
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        fs::read_link(path).ok()
    }

    fn list(&self, directory: &Path, limit: usize) -> Vec<(OsString, FileKind)> {
        let entries = fs::read_dir(directory).into_iter().flatten().take(limit).flatten();
        let describe = |entry: fs::DirEntry| {
            (entry.file_name(), entry.file_type().map_or(FileKind::File, kind))
        };
        entries.map(describe).collect()
    }

    fn variable(&self, name: &str) -> Option<String> {
        env::var(name).ok()
    }
}

fn kind(file_type: fs::FileType) -> FileKind {
    match (file_type.is_symlink(), file_type.is_dir()) {
        (true, _) => FileKind::Symlink,
        (false, true) => FileKind::Directory,
        (false, false) => FileKind::File,
    }
}
