//! Fixtures for black-box tests and benchmarks. Everything here lives on loopback or in a scratch
//! directory, and a fixture that cannot be set up panics.

#![forbid(unsafe_code)]
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "test support"
)]

pub mod clients;
mod hook;
mod machine;
mod model;
pub mod network;
mod provider;
mod served;
mod server;
mod terminal;
mod web;

pub use hook::Hooked;
pub use machine::{Kernel, Machine, Ran, Run, User};
pub use model::{ScriptedModel, Turn};
pub use provider::provider;
pub use served::Served;
pub use server::{Request, Server, respond};
pub use terminal::Terminal;
pub use web::{Answered, Stream, Web};

use std::time::{Duration, Instant};

/// How long anything that is bound to happen may take on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for a state that sends no event, such as a process having gone.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Says that a test cannot run here. In CI that is a failure.
pub fn cannot_run(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "a test cannot run: {why}");
    // The test runner captures `eprintln!`, but not this.
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("NOT RUN: {why}\n").as_bytes());
}
