//! What a trail's entries say. `docs/trail.md` describes each field.

use jiff::Timestamp;
use sentinel_policy::{Digest, Finding};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub time: Timestamp,
    pub user: String,
    pub host: String,
    pub agent: String,
    pub run: String,
    pub policy: Digest,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The confinement that a sandbox really had.
    Attestation { workspace: String, confinement: Value },
    /// The gate's answer to a tool call. When it allows, this is the intent that precedes the effect.
    Decision {
        call: String,
        tool: String,
        decision: Decision,
        arguments: Value,
        digest: Digest,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        targets: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        findings: Vec<Finding>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approval: Option<String>,
    },
    /// A person's answer to a call that was held.
    Approval { approval: String, call: String, digest: Digest, decision: Decision },
    /// How an allowed call ended, with the digest of what it gave back.
    Outcome {
        call: String,
        status: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Digest>,
    },
    /// Leash's first answer about a destination in this run.
    Egress {
        destination: String,
        decision: Decision,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        findings: Vec<Finding>,
    },
    /// A run has finished or parked.
    RunStatus { status: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allowed,
    Denied,
    Asked,
}
