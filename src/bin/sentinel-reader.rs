//! Answers one question about a datasource, confined. `sentinel` starts it; people never do.

#![forbid(unsafe_code)]

use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = sentinel_reader::serve() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
