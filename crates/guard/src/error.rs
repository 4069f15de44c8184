use std::io;
use std::path::PathBuf;

use sentinel_policy::path::LinkLoop;
use sentinel_policy::yaml::YamlError;

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("there is no home directory\n help: set `HOME` to an absolute path")]
    NoHome,
    #[error(
        "cannot read `{}`: {cause}\n help: check that it exists and that you may read it",
        path.display()
    )]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error(transparent)]
    LinkLoop(#[from] LinkLoop),
}
