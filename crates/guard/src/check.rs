//! One line of `doctor`.

use std::fmt::Display;

use serde::Serialize;

#[derive(Serialize, schemars::JsonSchema)]
pub struct Check {
    pub name: String,
    pub status: Status,
    /// For anything but `Ok`, this ends with the fix.
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, schemars::JsonSchema)]
#[schemars(rename = "Health")]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Not in use, or working in a way that a person should know of.
    Note,
    Fail,
}

impl Check {
    pub fn of(name: &str, result: Result<(Status, String), impl Display>) -> Self {
        let (status, detail) = result.unwrap_or_else(|error| (Status::Fail, error.to_string()));
        Self { name: name.to_owned(), status, detail }
    }

    pub fn new(name: &str, status: Status, detail: impl Into<String>) -> Self {
        Self { name: name.to_owned(), status, detail: detail.into() }
    }
}
