//! PID 1 of every sandbox. `sentinel` starts it; people never do.

#![forbid(unsafe_code)]

use std::net::TcpStream;
use std::process::ExitCode;

use sentinel_leash::client::{self, Fetched};
use sentinel_sandbox::{Excerpt, Page, executor};

fn main() -> ExitCode {
    let Err(error) = executor::serve(fetch) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn fetch(url: &str, connection: TcpStream) -> Result<Page, String> {
    let fetched =
        client::fetch(url, connection).map_err(|cause| format!("the request failed: {cause}"))?;
    let Fetched { status, location, body, more } = fetched;
    Ok(Page { status, location, body: Excerpt { bytes: body, more } })
}
