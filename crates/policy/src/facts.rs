//! What judging needs to know about the machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Answers questions about names, never about a file's content. Paths are absolute.
pub trait Facts {
    /// What is at `path`, without following a symlink there.
    fn kind(&self, path: &Path) -> Option<FileKind>;

    fn read_link(&self, path: &Path) -> Option<PathBuf>;

    /// At most `limit` entries of a directory, in any order. None if it cannot be read.
    fn list(&self, directory: &Path, limit: usize) -> Vec<(OsString, FileKind)>;

    /// A variable of the environment that commands will inherit.
    fn variable(&self, name: &str) -> Option<String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// Anything that is neither of the others.
    File,
    Directory,
    Symlink,
}
