//! Decides what an agent may do. Nothing here performs I/O: callers pass in the facts.

#![forbid(unsafe_code)]

mod action;
mod digest;
pub mod document;
mod facts;
mod floor;
mod host;
pub mod inspect;
pub mod mask;
pub mod path;
mod pattern;
mod policy;
pub mod text;
mod verdict;
pub mod yaml;

pub use action::{Action, ActionKind, Effect, Program, Target};
pub use digest::Digest;
pub use facts::{Facts, FileKind};
pub use floor::groups as floor_groups;
pub use host::{Endpoint, Host, HostError, HostRule, WEB_PORTS};
pub use pattern::Pattern;
pub use policy::{Access, Layer, Locations, Node, Policy, Trust};
pub use verdict::{Finding, Reason, Verdict};

/// The same cases on every run, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
