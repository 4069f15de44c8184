//! Does one search of files or one fetch, confined. `sentinel` starts it; people never do.

#![forbid(unsafe_code)]

use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = sentinel_worker::serve() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
