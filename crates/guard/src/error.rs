use std::io;
use std::path::{Path, PathBuf};

use sentinel_policy::path::LinkLoop;
use sentinel_policy::yaml::YamlError;
use sentinel_trail::TrailError;

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("there is no home directory\n help: set `HOME` to an absolute path")]
    NoHome,
    #[error(
        "cannot read `{}`: {cause}\n help: check that it exists and that you may read it",
        path.display()
    )]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "cannot write `{}`: {cause}\n help: free some disk space or correct its permissions",
        path.display()
    )]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("`{}` cannot be understood, so it was left alone: {cause}\n help: correct it, then try again", path.display())]
    BadSettings { path: PathBuf, cause: String },
    #[error(
        "the client's message cannot be read: {0}\n help: try the call again; if this persists, update Sentinel"
    )]
    Payload(String),
    #[error(
        "this is your home directory, not a project\n help: change to a project, or add `--user` to guard them all"
    )]
    HomeIsNoProject,
    #[error("there is no trail `{0}`\n help: `sentinel audit verify` lists them")]
    NoSuchTrail(String),
    #[error("this project has no trail to replay\n help: `sentinel init claude-code` starts one")]
    NothingToReplay,
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error(transparent)]
    LinkLoop(#[from] LinkLoop),
    #[error(transparent)]
    Trail(#[from] TrailError),
}

impl GuardError {
    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Unreadable { path: path.to_owned(), cause }
    }

    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Unwritable { path: path.to_owned(), cause }
    }
}
