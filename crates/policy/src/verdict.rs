use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// No objection. The findings are advisory and only recorded.
    Allow(Vec<Finding>),
    /// A person must decide.
    Ask(Finding),
    Deny(Finding),
}

impl Verdict {
    pub fn findings(&self) -> &[Finding] {
        match self {
            Self::Allow(notes) => notes,
            Self::Ask(finding) | Self::Deny(finding) => std::slice::from_ref(finding),
        }
    }
}

/// An objection: what is wrong, the rule that says so, and what would lift it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    pub rule: String,
    pub message: String,
    pub remedy: String,
}

impl Finding {
    pub fn new(
        reason: Reason,
        rule: impl Into<String>,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { reason, rule: rule.into(), message: message.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} (rule: {})\n help: {}", self.message, self.rule, self.remedy)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    UnauthorizedTarget,
    UnauthorizedAction,
    ScopeViolation,
    UnlistedHost,
    ForbiddenHost,
    /// An allowed name led to a loopback, private or link-local address.
    InternalAddress,
    /// A connection to one host carried a request for another.
    HostMismatch,
    OutsideSandbox,
    /// `tools:` denies the tool or wants a person's approval.
    ToolSetting,
    DeniedByPerson,
    /// An earlier attempt started and left no result.
    OutcomeUnknown,
    /// An unknown tool, unusable arguments or a call made in a loop.
    InvalidCall,
    /// A command that cannot be undone.
    Destructive,
    /// What the call would do could not be worked out.
    NotUnderstood,
    /// The call covers a whole directory, and something protected lies within.
    BroadReach,
    UnknownTool,
    /// After repeated violations, whatever is not a read needs a person.
    Restricted,
    /// After still more violations, nothing runs.
    Quarantined,
}

impl Reason {
    /// Whether a denial for this reason counts towards restricting and quarantining an agent.
    pub fn is_violation(self) -> bool {
        self == Self::UnauthorizedTarget
    }
}
