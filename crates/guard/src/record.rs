//! What a trail's entries say. `docs/trail.md` describes each field.

use jiff::Timestamp;
use sentinel_policy::{Digest, Finding};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Level;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub time: Timestamp,
    pub user: String,
    pub host: String,
    pub agent: String,
    /// A run's id, or a hook client's session.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub run: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Digest>,
    /// It came from inside a sandbox, where any program could have sent it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reported: bool,
    /// The token with which a person did this through the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(flatten)]
    pub event: Event,
}

/// A record as it is read back, with its place in the trail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub seq: u64,
    #[serde(flatten)]
    pub record: Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The confinement that a sandbox really had.
    Attestation {
        workspace: String,
        confinement: Value,
    },
    /// The gate's answer to a tool call. When it allows, this is the intent that precedes the effect.
    Decision(Call),
    /// A person's answer to a call that was held.
    Approval {
        approval: String,
        call: String,
        digest: Digest,
        decision: Decision,
    },
    /// How a call ended, with the digest of what it gave back.
    Outcome {
        call: String,
        status: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Digest>,
        /// What a hook client says that it ran, which another hook may have changed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ran: Option<Ran>,
    },
    /// Leash's first answer about a destination in this run.
    Egress {
        destination: String,
        decision: Decision,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        findings: Vec<Finding>,
    },
    /// Muzzle found something in a request to a model or in its reply. The text is not kept.
    Inspection {
        model: String,
        direction: String,
        category: String,
        kind: String,
        action: String,
    },
    /// A person has granted, revoked or undone something.
    Change {
        what: String,
    },
    /// A file that would have run later, outside the sandbox, was kept from doing so.
    SetAside {
        what: String,
    },
    /// A run has finished or parked.
    RunStatus {
        status: String,
    },
    /// The rules that this agent is under from here on.
    Policy {
        files: Vec<PolicyFile>,
    },
    /// A person has accepted what a project's policy file asks for.
    Accept {
        file: String,
        grants: Value,
    },
    Init {
        settings: String,
    },
    Disable {
        settings: String,
    },
    Session {
        source: String,
        directory: String,
    },
    /// A hook client's settings changed while it ran.
    Settings {
        file: String,
        decision: Decision,
    },
    Escalation {
        level: Level,
        violations: u32,
    },
    Release,
    /// The entry's envelope holds the handover itself.
    KeyRotation {
        from: String,
        to: String,
    },
    /// From a later release. It is signed like any other, and means nothing here.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub call: String,
    pub tool: String,
    pub decision: Decision,
    pub arguments: Value,
    pub digest: Digest,
    /// Where a hook client stood. Relative paths start here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Each a verb and then a path or a host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// It counts towards escalation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub violation: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ran {
    pub tool: String,
    pub arguments: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyFile {
    pub path: String,
    /// The rules in force from it.
    pub rules: Value,
    /// The file as written. Absent for the configuration, which holds more than policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allowed,
    Denied,
    Asked,
}

impl Entry {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }
}

/// What a call is about: its command, else its path, URL or query.
pub fn subject(arguments: &Value) -> Option<&str> {
    let keys =
        ["command", "file_path", "notebook_path", "url", "pattern", "query", "path", "question"];
    keys.into_iter().find_map(|key| arguments.get(key)?.as_str())
}

impl Call {
    pub fn subject(&self) -> &str {
        subject(&self.arguments).or(self.targets.first().map(String::as_str)).unwrap_or_default()
    }
}
