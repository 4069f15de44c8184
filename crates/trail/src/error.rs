use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum TrailError {
    #[error(
        "cannot use `{}`: {cause}\n help: free some disk space or correct its permissions, then try again",
        path.display()
    )]
    Io { path: PathBuf, cause: io::Error },
    #[error("`{}` is not a Sentinel key\n help: restore it from a backup, or move it away; without its signing key a trail is kept and a new one starts", .0.display())]
    BadKey(PathBuf),
    #[error(
        "the trail `{}` cannot be extended: {flaw}\n help: run `sentinel audit verify`, then move the file and its `.head` elsewhere as evidence; a new trail starts",
        path.display()
    )]
    Damaged { path: PathBuf, flaw: Flaw },
    #[error("there is no signing key at `{}` to hand over from\n help: the next entry makes one", .0.display())]
    NoKey(PathBuf),
    #[error("the trail `{}` does not verify: {flaw}\n help: `sentinel audit verify` checks every trail", path.display())]
    Unsound { path: PathBuf, flaw: Flaw },
    #[error(
        "the checkpoint covers {size} entries, counted from 0, so there is no proof for entry {index}\n help: `sentinel audit log` lists them"
    )]
    NoSuchEntry { index: u64, size: u64 },
    #[error("the bundle does not verify: {0}\n help: check the key, or ask for a fresh export")]
    BadBundle(&'static str),
    #[error("an entry cannot be written: {0}")]
    Unwritable(String),
}

/// Why a trail does not verify. Entries count from 0.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("entry {0} is not a well-formed entry")]
    Malformed(u64),
    #[error("entry {index} has format version {version}, which needs a newer Sentinel")]
    Newer { index: u64, version: u32 },
    #[error("entry {index} is numbered {found}: entries were removed, inserted or reordered")]
    Misplaced { index: u64, found: u64 },
    #[error("entry {0} does not follow from the one before it")]
    BrokenChain(u64),
    #[error("entry {0} is signed by a key that is not trusted")]
    UnknownKey(u64),
    #[error("entry {0} is signed by another key than the one before it, with no handover")]
    NoHandover(u64),
    #[error("entry {0} does not match its signature")]
    BadSignature(u64),
    #[error("entry {found} is missing: the checkpoint covers {signed} entries")]
    Truncated { found: u64, signed: u64 },
    #[error("its checkpoint is missing or is not signed by a trusted key")]
    NoCheckpoint,
    #[error("its first {0} entries are not those that the checkpoint signed")]
    WrongRoot(u64),
}

impl Flaw {
    /// The first bad entry, where one can be named.
    pub fn entry(&self) -> Option<u64> {
        match *self {
            Self::Malformed(index)
            | Self::Newer { index, .. }
            | Self::Misplaced { index, .. }
            | Self::BrokenChain(index)
            | Self::UnknownKey(index)
            | Self::NoHandover(index)
            | Self::BadSignature(index)
            | Self::Truncated { found: index, .. } => Some(index),
            Self::NoCheckpoint | Self::WrongRoot(_) => None,
        }
    }
}

pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, TrailError>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, TrailError> {
        self.map_err(|cause| TrailError::Io { path: path.to_owned(), cause })
    }
}
