//! Replays a hook client's recorded calls against another policy.

use std::path::Path;

use sentinel_policy::inspect::{self, ToolUse};
use sentinel_policy::{Finding, Policy, Reason, Verdict};
use serde::Serialize;

use crate::record::{Decision, Entry, Event};
use crate::{Client, DiskFacts};

/// A call that the two policies judge differently.
#[derive(Debug, Serialize)]
pub struct Change {
    pub seq: u64,
    pub tool: String,
    pub subject: String,
    pub before: Decision,
    pub after: Decision,
    /// The objection that is new or, where there is none, the one that is gone.
    pub finding: Option<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct Simulation {
    pub calls: u64,
    pub changes: Vec<Change>,
}

impl Simulation {
    /// Compares what was decided about one entry's call with what `proposed` would decide.
    pub fn replay(&mut self, Entry { seq, record }: &Entry, present: &Policy, proposed: &Policy) {
        let (Event::Decision(call), Some(client)) = (&record.event, Client::named(&record.agent))
        else {
            return;
        };
        let Some(cwd) = call.cwd.as_deref().map(Path::new) else { return };
        let replayed = ToolUse {
            tool: &call.tool,
            input: &call.arguments,
            cwd,
            provider_host: client.provider_host(),
        };
        let [present, proposed] =
            [present, proposed].map(|it| it.decide(&inspect::action(&replayed, it, &DiskFacts)));
        self.calls += 1;
        // Where escalation, the client or masking shaped the record, the present policy stands in.
        let recorded = call.findings.first().filter(|_| call.decision != Decision::Allowed);
        let is_comparable = recorded
            .is_none_or(|it| !matches!(it.reason, Reason::Restricted | Reason::Quarantined))
            && (client.can_ask() || !matches!(proposed, Verdict::Ask(_)));
        let (before, old_finding) = match is_comparable && !call.arguments.to_string().contains('«')
        {
            true => (call.decision, recorded),
            false => (Decision::of(&present), present.findings().first()),
        };
        let after = Decision::of(&proposed);
        if before != after {
            let finding =
                if after == Decision::Allowed { old_finding } else { proposed.findings().first() };
            self.changes.push(Change {
                seq: *seq,
                tool: call.tool.clone(),
                subject: call.subject().to_owned(),
                before,
                after,
                finding: finding.cloned(),
            });
        }
    }
}
