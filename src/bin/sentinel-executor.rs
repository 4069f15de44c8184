//! PID 1 of every sandbox. `sentinel` starts it; people never do.

#![forbid(unsafe_code)]

use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = sentinel_sandbox::executor::serve() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
