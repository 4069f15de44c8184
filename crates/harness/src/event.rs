//! A run is a log of these events. Everything that shows or drives a run reads the same log.

use jiff::Timestamp;
use sentinel_muzzle::{Provider, Reply, ToolCall};
use sentinel_policy::{Digest, Finding};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Task;

/// Calls are numbered from 1 within a run, because a provider's ids need not be unique.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStarted(Box<Task>),
    /// A process has taken up a run that another had left.
    RunResumed,
    /// A person's next message. It opens a run that has ended.
    UserMessage {
        text: String,
        by: String,
    },
    /// A person's word to a busy run.
    Steered {
        text: String,
        by: String,
    },
    ModelChosen {
        name: String,
        provider: Provider,
        model: String,
        endpoint: String,
        source: String,
    },
    /// A person has chosen this model for the run.
    ModelPinned {
        name: String,
    },
    FsSandbox(Value),
    SecurityAttestation(Value),
    Warning {
        text: String,
    },
    /// The system prompt from here on.
    Briefed {
        system: String,
    },
    ModelReplied(Reply),
    /// A call that no reply of a model holds: an agent CLI's, or a workflow's step.
    Called(ToolCall),
    /// The agent CLI may carry this call out itself.
    Permitted {
        call: u32,
    },
    /// The agent CLI has this many more of the person's messages, in this session of its own.
    /// An empty session is one that it has lost.
    ClientHeard {
        client: String,
        session: String,
        messages: usize,
    },
    /// Its `reasoning` or its `text`.
    ClientStep {
        kind: String,
        text: String,
    },
    StepFinished {
        step: String,
        output: String,
    },
    /// A person has cancelled this child, and not the whole tree.
    ChildDismissed {
        child: String,
    },
    /// For the model, `text` replaces all but the last `kept` messages.
    Compacted {
        text: String,
        kept: usize,
    },
    /// The next model call does not fit a budget, so the run waits for a person.
    BudgetReached {
        #[serde(default)]
        id: String,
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
        #[serde(default)]
        id: String,
        call: u32,
        question: String,
    },
    QuestionAnswered {
        id: String,
        answer: String,
        by: String,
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
    /// The trail shows that these calls were permitted, and this log had lost them.
    IntentsFound {
        intents: Vec<Intent>,
    },
    /// Stored before the child exists, so that it is started exactly once.
    Delegated {
        call: u32,
        child: String,
        task: Box<Task>,
    },
    ChildEnded {
        call: u32,
        child: String,
        status: Status,
    },
    /// The call has this result, and ends once `request` has been dealt with too.
    FollowUp {
        call: u32,
        result: ToolResult,
        request: ToolCall,
    },
    /// Every child that has not ended waits for a person.
    AwaitingChildren {
        status: Status,
    },
    RunDone {
        answer: String,
    },
    RunFailed {
        reason: String,
    },
    RunCancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct PendingApproval {
    pub id: String,
    pub call: u32,
    pub tool: String,
    /// The command, path or URL.
    pub subject: String,
    /// Where it would run: the run's workspace, or its checkout.
    pub directory: String,
    /// The whole command, or the diff.
    pub preview: String,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub finding: Finding,
    /// The approval holds for the action with this digest and no other.
    #[schemars(with = "String")]
    pub digest: Digest,
    #[schemars(with = "String")]
    pub policy: Digest,
    /// What `always` would allow. Absent when the call can only be approved once.
    #[serde(default)]
    pub rule: Option<Rule>,
}

/// Calls that need no approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Rule {
    pub tool: String,
    /// The exact command or file. Without one, every call of the tool.
    pub subject: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub call: u32,
    pub tool: String,
    pub subject: String,
    pub digest: Digest,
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
    /// The tool reads something that changes, so getting this again is no sign of a loop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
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

impl PendingApproval {
    /// The call would write the file of an agent, a team or a job.
    pub fn changes_a_definition(&self) -> bool {
        ["create_agent", "update_agent", "save_subagent", "create_team", "schedule_job"]
            .contains(&&*self.tool)
    }
}

impl Event {
    /// The id under which a person answers it.
    pub(crate) fn need(&self) -> Option<&str> {
        match self {
            Self::ApprovalRequested(PendingApproval { id, .. })
            | Self::QuestionAsked { id, .. }
            | Self::BudgetReached { id, .. } => Some(id),
            _ => None,
        }
    }
}

impl Status {
    pub const ALL: [Self; 6] = [
        Self::Running,
        Self::WaitingApproval,
        Self::WaitingInput,
        Self::Done,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.subject {
            Some(subject) => write!(formatter, "{} with exactly `{subject}`", self.tool),
            None => write!(formatter, "every call of {}", self.tool),
        }
    }
}

impl ToolResult {
    pub(crate) fn new(outcome: Outcome, output: impl Into<String>) -> Self {
        Self { outcome, output: output.into(), refused: None, saved: None, repeatable: false }
    }

    /// Adds a line of Sentinel's own to the output.
    pub(crate) fn remark(&mut self, remark: &str) {
        let separator =
            if self.output.is_empty() || self.output.ends_with('\n') { "" } else { "\n" };
        self.output += &format!("{separator}[{remark}]");
    }
}
