//! The supervisor's half of a datasource: where it is, what can be asked of it, and starting
//! `sentinel-reader`, which holds the drivers and answers one question.

#![forbid(unsafe_code)]

mod address;
mod ask;
mod protocol;

pub use address::{Database, Place, Remote, split_login};
pub use ask::ask;
pub use protocol::{
    Aggregation, Folder, Kind, Limits, Log, Map, Query, Read, Request, Search, Source, Tree,
};
use serde::{Deserialize, Serialize};

/// It never quotes a location, which may hold a password.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{problem}\n help: {help}")]
pub struct SourceError {
    pub problem: String,
    pub help: String,
}

impl SourceError {
    pub fn new(problem: impl ToString, help: impl ToString) -> Self {
        Self { problem: problem.to_string(), help: help.to_string() }
    }
}
