//! Puts the layers together: confined programs, and agent runs with their tools and approvals.

#![forbid(unsafe_code)]

mod approval;
mod budget;
mod config;
mod confined;
mod egress;
mod error;
mod event;
pub mod exec;
pub mod gateway;
mod hints;
mod interrupt;
pub mod live;
pub mod memory;
pub mod models;
mod name;
pub mod probe;
mod remembered;
mod run;
mod service;
mod state;
mod store;
mod tools;
pub mod undo;

pub use approval::{Answer, answer_approval};
pub use config::Settings;
pub use confined::Scope;
pub use error::HarnessError;
pub use event::{Event, Logged, Outcome, PendingApproval, Status, Task};
pub use interrupt::Interrupter;
pub use name::{BadName, Name};
pub use remembered::{Remembered, Secret};
pub use run::{Frontend, Resumption, Run};
pub use state::State;
pub use store::{ApprovalSummary, Grouping, RunSummary, Store, UsageSummary};
