//! A run is a log of these events. Everything that shows or drives a run reads the same log.

use jiff::Timestamp;
use sentinel_muzzle::{Provider, Reply};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Digest, Finding};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Scope;

/// Calls are numbered from 1 within a run, because a provider's ids need not be unique.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStarted(Task),
    /// A process has taken up a run that another had left.
    RunResumed,
    ModelChosen {
        name: String,
        provider: Provider,
        model: String,
        endpoint: String,
        source: String,
    },
    FsSandbox(Value),
    SecurityAttestation(Value),
    Warning {
        text: String,
    },
    ModelReplied(Reply),
    /// The next model call does not fit a budget, so the run waits for a person.
    BudgetReached {
        message: String,
    },
    /// A person has allowed the run its budget once more.
    BudgetExtended {
        by: String,
    },
    ApprovalRequested(PendingApproval),
    ApprovalAnswered {
        id: String,
        approved: bool,
        by: String,
        note: Option<String>,
    },
    QuestionAsked {
        call: u32,
        question: String,
    },
    /// Stored before the effect. With no `ToolFinished` after it, the outcome is unknown.
    ToolStarted {
        call: u32,
        tool: String,
        subject: String,
    },
    ToolFinished {
        call: u32,
        tool: String,
        result: ToolResult,
    },
    RunDone {
        answer: String,
    },
    RunFailed {
        reason: String,
    },
    RunCancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub task: String,
    pub agent: String,
    #[serde(flatten)]
    pub scope: Scope,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingApproval {
    pub id: String,
    pub call: u32,
    pub tool: String,
    /// The command, path or URL.
    pub subject: String,
    /// The whole command, or the diff.
    pub preview: String,
    pub finding: Finding,
    /// The approval holds for the action with this digest and no other.
    pub digest: Digest,
    pub policy: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub outcome: Outcome,
    /// What the model is told.
    pub output: String,
    /// What the sandbox withheld meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// The file that holds all of an output that was cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Error,
    /// Policy, a setting or a person said no, and nothing ran.
    Denied,
    /// The call made no sense or was made in a loop, and nothing ran.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    WaitingApproval,
    WaitingInput,
    Done,
    Failed,
    Cancelled,
}

/// An event as the store holds it.
#[derive(Clone, Debug, Serialize)]
pub struct Logged {
    pub seq: u32,
    pub time: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

impl Event {
    /// The status that a run has after this event, if the event settles it.
    pub(crate) fn status(&self) -> Option<Status> {
        match self {
            Self::RunStarted(_)
            | Self::RunResumed
            | Self::ToolStarted { .. }
            | Self::ToolFinished { .. } => Some(Status::Running),
            Self::ApprovalRequested(_) => Some(Status::WaitingApproval),
            Self::QuestionAsked { .. } | Self::BudgetReached { .. } => Some(Status::WaitingInput),
            Self::RunDone { .. } => Some(Status::Done),
            Self::RunFailed { .. } => Some(Status::Failed),
            Self::RunCancelled => Some(Status::Cancelled),
            Self::ModelChosen { .. }
            | Self::FsSandbox(_)
            | Self::SecurityAttestation(_)
            | Self::Warning { .. }
            | Self::ModelReplied(_)
            | Self::BudgetExtended { .. }
            | Self::ApprovalAnswered { .. } => None,
        }
    }
}

impl Task {
    /// As it is stored. Of a secret variable only the name stays, and `resume` reads it from its
    /// own environment.
    pub(crate) fn without_secrets(&self) -> Self {
        let mut task = self.clone();
        for grant in &mut task.scope.grants.env {
            let name = grant.split('=').next().unwrap_or_default();
            if Masker::is_secret_name(name) || Masker::default().text(grant) != *grant {
                grant.truncate(name.len());
            }
        }
        task
    }
}

impl ToolResult {
    pub(crate) fn new(outcome: Outcome, output: impl Into<String>) -> Self {
        Self { outcome, output: output.into(), refused: None, saved: None }
    }
}
