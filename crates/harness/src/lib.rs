//! Puts the layers together: confined programs, and agents with their runs, tools and approvals.

#![forbid(unsafe_code)]

pub mod agent;
mod answer;
pub mod authored;
mod budget;
mod bundle;
mod carrier;
mod cast;
mod config;
mod confined;
pub mod control;
pub mod cron;
pub mod datasource;
mod definition;
pub mod describe;
mod egress;
mod error;
mod event;
pub mod exec;
pub mod gateway;
pub mod gc;
mod hints;
mod interrupt;
mod journal;
mod kept;
mod listening;
pub mod live;
pub mod mcp;
pub mod memory;
pub mod models;
mod name;
mod notify;
pub mod probe;
mod remembered;
pub mod review;
mod run;
mod schema;
mod search;
mod service;
pub mod skill;
pub mod soul;
mod state;
mod store;
mod tail;
mod task;
mod team;
mod tools;
pub mod undo;
pub mod workflow;
pub mod workspace;
pub mod yaml_file;

pub use agent::Agent;
pub use answer::{Answer, Reach};
pub use bundle::Bundle;
pub use carrier::{Carrier, Observer};
pub use config::{PhoneHome, Profile, Settings, ToolName};
pub use confined::Perimeter;
pub use cron::Job;
pub use definition::{Blank, Broken, Definition, Draft, Flaw, Listing};
pub use error::HarnessError;
pub use event::{Event, Logged, Outcome, PendingApproval, Rule, Status, ToolResult};
pub use interrupt::Interrupter;
pub use journal::Journal;
pub use listening::{Face, Listening};
pub use name::{BadName, Name};
pub use remembered::{Remembered, Secret};
pub use run::{Frontend, Run, Session, TRAIL};
pub use skill::Skill;
pub use state::State;
pub use store::{
    Grant, Grouping, History, Need, News, Request, RunFilter, RunSummary, Settled, Spending, Store,
    UsageSummary,
};
pub use task::{Kind, Role, Scope, Task};
pub use team::Team;
pub use workflow::Workflow;
