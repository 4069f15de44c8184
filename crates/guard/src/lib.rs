//! The gate that every tool call passes, and the policy files and trails behind it.

#![forbid(unsafe_code)]

mod error;
mod facts;
mod gate;
mod places;
mod project;
pub mod record;
mod recorder;

pub use error::GuardError;
pub use facts::DiskFacts;
pub use gate::{Admission, Approval, Clearance, Gate, Permit};
pub use places::Places;
pub use project::{Project, read_yaml};
pub use recorder::{Identity, Recorder};
