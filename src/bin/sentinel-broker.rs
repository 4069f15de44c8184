//! The one service of an installed host that runs as root.

#![forbid(unsafe_code)]

use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = sentinel_host::broker::serve();
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
