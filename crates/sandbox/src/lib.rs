//! Rootless kernel confinement.
//!
//! The supervisor works out a [`Plan`] and starts `sentinel-executor` as PID 1 of new namespaces.
//! The executor builds its root, locks itself down, and then serves requests over a socket.
//! Where namespaces are withheld, it runs without them in the [`Mode::Reduced`] mode.
//! All `unsafe` in Sentinel is in `sys`.

mod capture;
mod cgroup;
mod channel;
mod dock;
mod environment;
mod errand;
mod error;
pub mod executor;
mod foreground;
pub mod git;
mod job;
mod launch;
mod leftovers;
mod mediator;
mod plan;
mod process;
mod protocol;
mod sandbox;
#[expect(unsafe_code, reason = "the one layer that calls the kernel directly")]
mod sys;
mod watch;
pub mod worker;

pub use capture::{Captured, Ending, Limits};
pub use cgroup::{Cgroup, Quota};
pub use dock::Dock;
pub use environment::Environment;
pub use error::SandboxError;
pub use executor::files::make_directories;
pub use foreground::{Exit, Streams};
pub use job::Job;
pub use launch::{Confinement, Launch, Options};
pub use plan::controls::is_control;
pub use plan::{Plan, Reach, is_skipped};
pub use protocol::{Excerpt, Listing, Match, Matches, Mode, Page, Search};
pub use sandbox::Sandbox;
pub use watch::Watch;
