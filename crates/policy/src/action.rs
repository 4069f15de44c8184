use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Access, Digest, Endpoint, Finding, Node};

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

    /// True when the call plainly changes nothing and sends nothing anywhere.
    pub fn only_reads(&self) -> bool {
        // A program that nobody looked into could do anything.
        let is_inspected = self.effects.iter().any(|effect| matches!(effect, Effect::Run(_)));
        self.effects.iter().all(|effect| match effect {
            Effect::Read(_) | Effect::Consult => true,
            Effect::Touch(_, _, access) => *access == Access::Read,
            Effect::Run(program) => program.only_reads,
            Effect::Execute => is_inspected,
            Effect::Write(_)
            | Effect::Fetch(_)
            | Effect::FetchGranted(_)
            | Effect::Contact(_)
            | Effect::MayContact(_)
            | Effect::Invoke
            | Effect::InvokeUnknown
            | Effect::Concern(_) => false,
        })
    }

    /// The base names of the programs that a command runs, each once, in order.
    pub fn programs(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let names = self.effects.iter().filter_map(|effect| match effect {
            Effect::Run(program) => Some(program.name.as_str()),
            _ => None,
        });
        names.filter(|name| seen.insert(*name)).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Read(Target),
    Write(Target),
    /// A command or a search reaches this path. Forbids apply; the allowed targets do not.
    Touch(Target, Node, Access),
    Fetch(Endpoint),
    /// A request that a grant allows in place of a listed host. Forbids still apply.
    FetchGranted(Endpoint),
    /// A command connects to this host.
    Contact(Endpoint),
    /// Code given to an interpreter names this host.
    MayContact(Endpoint),
    /// Starts a program or a shell.
    Execute,
    /// One of the programs in a command.
    Run(Program),
    /// Calls a tool that is none of the above.
    Invoke,
    /// Calls a tool that only looks at the client's own session.
    Consult,
    /// Calls a tool that Sentinel does not know.
    InvokeUnknown,
    /// Something that inspection found. Its reason decides which setting weighs it.
    Concern(Finding),
}

impl Effect {
    /// The word that `policy.allow.actions` must list. None for a detail of another effect.
    pub fn kind(&self) -> Option<ActionKind> {
        match self {
            Self::Read(_) => Some(ActionKind::FileRead),
            Self::Write(_) => Some(ActionKind::FileWrite),
            Self::Fetch(_) | Self::FetchGranted(_) => Some(ActionKind::NetworkRequest),
            Self::Execute => Some(ActionKind::CommandExec),
            Self::Invoke | Self::Consult | Self::InvokeUnknown => Some(ActionKind::ToolInvocation),
            Self::Touch(..)
            | Self::Contact(_)
            | Self::MayContact(_)
            | Self::Run(_)
            | Self::Concern(_) => None,
        }
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Read(target) | Self::Write(target) | Self::Touch(target, ..) => Some(target),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub name: String,
    /// Whether, with these arguments, it is known to change nothing.
    pub only_reads: bool,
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
