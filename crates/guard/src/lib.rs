//! The gate that every tool call passes, the hook that brings agent CLIs to it, and what can be
//! read from the trails behind it. Nothing here is particular to Linux.

#![forbid(unsafe_code)]

mod acceptance;
pub mod audit;
mod check;
mod client;
mod error;
mod facts;
mod files;
mod gate;
pub mod hook;
pub mod install;
mod places;
mod project;
pub mod record;
mod recorder;
pub mod report;
pub mod rules;
pub mod simulate;
mod standing;
mod starter;
mod words;

pub use check::{Check, Status};
pub use client::Client;
pub use error::GuardError;
pub use facts::DiskFacts;
pub use files::{read_text, read_written, read_yaml, replace};
pub use gate::{Admission, Approval, Clearance, Gate, Permit};
pub use places::{Places, SYSTEM_DIRECTORY};
pub use project::{Extra, Project};
pub use recorder::{Identity, Recorder};
pub use standing::{Level, Standing};
pub use starter::Workload;
