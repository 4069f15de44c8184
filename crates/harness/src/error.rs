use std::io;
use std::path::{Path, PathBuf};

use sentinel_guard::GuardError;
use sentinel_muzzle::MuzzleError;
use sentinel_policy::Finding;
use sentinel_sandbox::SandboxError;
use sentinel_trail::TrailError;

use crate::BadName;

#[derive(Debug, thiserror::Error)]
pub enum HarnessError {
    #[error(transparent)]
    Guard(#[from] GuardError),
    #[error(transparent)]
    Trail(#[from] TrailError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Muzzle(#[from] MuzzleError),
    #[error(transparent)]
    Source(#[from] sentinel_datasource::SourceError),
    #[error("{}: {problem}\n help: {help}", file.display())]
    Config { file: PathBuf, problem: String, help: String },
    #[error("{problem}\n help: {help}")]
    Invalid { problem: String, help: String },
    #[error(transparent)]
    BadName(#[from] BadName),
    #[error("{0}")]
    Refused(Finding),
    #[error(
        "Leash did not start, so nothing ran: {0}\n help: check that no two granted ports collide, and the limit on open files"
    )]
    Leash(io::Error),
    #[error(
        "no model is available: {0}\n help: run `sentinel setup`; or set `ANTHROPIC_API_KEY`, `OPENAI_API_KEY` or `GEMINI_API_KEY`; or install Ollama from https://ollama.com, start it and run `ollama pull qwen2.5:7b`; or list `models:` in `~/.sentinel/sentinel.yaml`"
    )]
    NoModel(String),
    #[error(
        "the model `{model}` needs a key\n help: set `{variable}`, or store a key with `sentinel setup`"
    )]
    NoKey { model: String, variable: String },
    #[error("there is no model `{}`\n help: `sentinel model list` lists them", .0.escape_debug())]
    NoAlias(String),
    #[error("cannot use `{}`: {cause}\n help: free some disk space or correct its permissions", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "cannot use `sentinel.db`: {0}\n help: check the disk's free space and the state directory's permissions"
    )]
    Database(String),
    #[error(
        "`sentinel.db` has format version {0}, which is newer than this program\n help: update Sentinel"
    )]
    NewerDatabase(u32),
    #[error("there is no {what} `{}`\n help: {}", id.escape_debug(), lister(what))]
    NotFound { what: &'static str, id: String },
    #[error("the {what} `{name}` exists already\n help: choose another name, or change that one")]
    Exists { what: &'static str, name: String },
    #[error("`{0}` is the start of more than one run's id\n help: give more of the id")]
    Ambiguous(String),
    #[error(
        "approval `{id}` {}\n help: `sentinel resume {run}` carries the run on",
        by.as_ref().map_or("has lapsed".to_owned(), |by| format!("was already answered by {by}"))
    )]
    Answered { id: String, run: String, by: Option<String> },
    #[error(
        "run `{0}` is being driven by another process\n help: wait until it parks or ends, or use `sentinel steer` or `sentinel cancel`"
    )]
    Busy(String),
    #[error(
        "this service is driving {0} runs, which is its limit\n help: try again when some have ended"
    )]
    Full(usize),
    #[error("cannot start a thread: {0}\n help: raise the limit on processes, or run less at once")]
    Thread(io::Error),
    #[error(
        "run `{run}` did not answer: {cause}\n help: `sentinel leash list` shows the sandboxes that are running"
    )]
    NotRunning { run: String, cause: io::Error },
    #[error(
        "cannot publish port {port}: {cause}\n help: stop the program that has it, or use another"
    )]
    Publish { port: u16, cause: io::Error },
    #[error(
        "`--unattended` is for an agent CLI\n help: give `claude` or `codex` as the program, and check that it is on your `PATH`"
    )]
    NoClient,
    #[error("cannot take a snapshot: {0}")]
    Undo(io::Error),
    #[error("no changes are recorded for `{}`\n help: `sentinel runs` lists runs; `exec` records them for agent CLIs, and with `--undo`", .0.escape_debug())]
    NoChanges(String),
}

impl HarnessError {
    pub fn invalid(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Invalid { problem: problem.into(), help: help.into() }
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }
}

/// Where things of this kind are listed.
fn lister(what: &str) -> String {
    let command = match what {
        "file" => return "list its folder".to_owned(),
        "trail" => return "`sentinel audit verify` lists them".to_owned(),
        "run" | "approval" | "chat" | "grant" => format!("{what}s"),
        "job" => "cron list".to_owned(),
        "MCP server" => "mcp list".to_owned(),
        "bank" => "memory banks".to_owned(),
        "note" => "memory list".to_owned(),
        _ => format!("{what} list"),
    };
    format!("`sentinel {command}` lists them")
}

impl From<rusqlite::Error> for HarnessError {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Database(cause.to_string())
    }
}

impl From<serde_json::Error> for HarnessError {
    fn from(cause: serde_json::Error) -> Self {
        Self::Database(cause.to_string())
    }
}
