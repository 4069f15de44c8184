use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error(
        "cannot start `{}`: {cause}\n help: keep `sentinel-executor` in the same directory as `sentinel`; `cargo build --release` makes both",
        path.display()
    )]
    NoExecutor { path: PathBuf, cause: io::Error },
    #[error(
        "the sandbox did not start, so nothing ran: {0}\n help: it needs Linux 5.13 or later, with Landlock and seccomp; `sentinel doctor` checks each layer"
    )]
    Setup(String),
    #[error("cannot {verb} `{}`: {cause}\n help: {help}", path.display())]
    Grant { verb: &'static str, path: PathBuf, cause: String, help: &'static str },
    #[error(
        "more than {0} forbidden files would have to be hidden\n help: forbid their directory as a whole, or work in a smaller one"
    )]
    TooManyHidden(usize),
    #[error(
        "without user namespaces the sandbox cannot hide {}, so nothing ran\n help: `--expose {}` lets programs read it, and is remembered for this project; or move it away; or get the full mode, as `sentinel doctor` explains",
        name_files(.0),
        .0.first().map(|it| sentinel_policy::text::shell_word(&it.to_string_lossy()).into_owned()).unwrap_or_default()
    )]
    CannotHide(Vec<PathBuf>),
    #[error("`{}` is not a variable\n help: write `NAME` or `NAME=VALUE`", .0.escape_debug())]
    Variable(String),
    /// A request failed, and the sandbox carries on.
    #[error("{0}")]
    Request(String),
    #[error("the sandbox stopped answering: {0}")]
    Lost(io::Error),
}

fn name_files(files: &[PathBuf]) -> String {
    let named: Vec<_> = files.iter().take(10).map(|file| format!("`{}`", file.display())).collect();
    named.join(", ") + if files.len() > 10 { " and more" } else { "" }
}

impl From<io::Error> for SandboxError {
    fn from(cause: io::Error) -> Self {
        Self::Lost(cause)
    }
}

impl From<rustix::io::Errno> for SandboxError {
    fn from(cause: rustix::io::Errno) -> Self {
        Self::Lost(cause.into())
    }
}
