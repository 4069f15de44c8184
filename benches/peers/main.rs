//! Times Sentinel, with its defaults, beside its peers. `scripts/bench` installs them and runs this.
//!
//! Everything runs in a network of its own that has only loopback, with a scratch home.
#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a benchmark stops at its first problem"
)]

mod agents;
mod datasource;
mod exec;
mod hook;
mod leash;
mod mcp;
mod measure;
mod memory;
mod muzzle;
mod run;
mod service;
mod trail;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use sentinel_testkit::{Machine, User, network};

const GROUPS: &[(&str, fn())] = &[
    ("agents", agents::rows),
    ("build", exec::build_rows),
    ("datasource", datasource::rows),
    ("exec", exec::rows),
    ("hook", hook::rows),
    ("leash", leash::rows),
    ("mcp", mcp::rows),
    ("memory", memory::rows),
    ("muzzle", muzzle::rows),
    ("run", run::rows),
    ("service", service::rows),
    ("trail", trail::rows),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    if let ["client", rest @ ..] = arguments.as_slice() {
        leash::client(rest);
        return ExitCode::SUCCESS;
    }
    if !network::is_isolated() {
        let (mut again, _files) = network::again(&arguments);
        return if again.status().unwrap().success() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
    }
    measure::heading();
    let chosen = GROUPS.iter().filter(|(name, _)| arguments.is_empty() || arguments.contains(name));
    chosen.for_each(|(_, rows)| rows());
    ExitCode::SUCCESS
}

/// A scratch machine whose workspace holds this many files, twenty to a directory.
fn machine(files: usize) -> Machine {
    let machine = Machine::new(Path::new(env!("CARGO_BIN_EXE_sentinel")), User::Current);
    for file in 0..files {
        machine
            .write(format!("src/{}/{}/module_{file}.rs", file / 400, file / 20), "fn main() {}\n");
    }
    machine
}
