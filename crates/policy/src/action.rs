use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Digest, Endpoint};

/// One tool call, from any way in, with what it would do.
#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub tool: String,
    pub arguments: Value,
    pub effects: Vec<Effect>,
}

impl Action {
    /// What an approval is bound to. It covers resolved paths, so repointing a symlink voids one.
    pub fn digest(&self) -> Digest {
        let reached = self.effects.iter().filter_map(Effect::target);
        let reached: Vec<_> = reached.map(|target| target.resolved.as_os_str()).collect();
        Digest::of(json!([self.tool, self.arguments, reached]).to_string())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Read(Target),
    Write(Target),
    Fetch(Endpoint),
    /// Starts a program or a shell.
    Execute,
    /// Calls a tool that is none of the above.
    Invoke,
}

impl Effect {
    pub fn kind(&self) -> ActionKind {
        match self {
            Self::Read(_) => ActionKind::FileRead,
            Self::Write(_) => ActionKind::FileWrite,
            Self::Fetch(_) => ActionKind::NetworkRequest,
            Self::Execute => ActionKind::CommandExec,
            Self::Invoke => ActionKind::ToolInvocation,
        }
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Read(target) | Self::Write(target) => Some(target),
            Self::Fetch(_) | Self::Execute | Self::Invoke => None,
        }
    }
}

/// Both ends of a path. A rule that forbids either one applies.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// Absolute and free of `.` and `..`, with symlinks left alone.
    pub spelled: PathBuf,
    /// The file that is reached.
    pub resolved: PathBuf,
}

/// The words of `policy.allow.actions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    FileRead,
    FileWrite,
    ToolInvocation,
    NetworkRequest,
    CommandExec,
}
