//! Rootless kernel confinement.
//!
//! The supervisor works out a [`Plan`] and starts `sentinel-executor` as PID 1 of new namespaces.
//! The executor builds its root, locks itself down, and then serves requests over a socket.
//! All `unsafe` in Sentinel is in `sys`.

mod capture;
mod channel;
mod environment;
mod error;
pub mod executor;
mod foreground;
mod plan;
mod process;
mod protocol;
mod sandbox;
#[expect(unsafe_code, reason = "the one layer that calls the kernel directly")]
mod sys;

pub use capture::{Captured, Ending, Limits};
pub use environment::Environment;
pub use error::SandboxError;
pub use foreground::{Exit, Streams};
pub use plan::{Plan, Reach};
pub use protocol::{Excerpt, Listing, Match, Matches, Page, Search};
pub use sandbox::{Confinement, Dock, Launch, Options, Sandbox};
