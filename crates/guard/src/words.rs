//! A trail's entries in words.

use sentinel_policy::text;

use crate::record::{self, Event, PolicyFile, Ran, Record};

const MAX_SUBJECT_BYTES: usize = 200;

impl Record {
    /// One or more lines. `asked` is the entry that held the call whose outcome this is.
    pub fn words(&self, asked: Option<u64>) -> Vec<String> {
        let (record, person) = (self, self.by.as_ref().unwrap_or(&self.user));
        let subject = |subject| text::shorten(subject, MAX_SUBJECT_BYTES);
        let line = match &record.event {
            Event::Decision(call) => {
                let why = call
                    .findings
                    .first()
                    .map(|it| format!("  [{}: {}]", text::word(&it.reason), it.rule));
                format!(
                    "{} {} {}{}",
                    text::word(&call.decision),
                    call.tool,
                    subject(call.subject()),
                    why.unwrap_or_default()
                )
            }
            Event::Outcome { status, ran: Some(Ran { tool, arguments }), .. } => {
                let asked = asked.map(|seq| format!(", approved after entry {seq} asked"));
                format!(
                    "ran {tool} {} ({status}{})",
                    subject(record::subject(arguments).unwrap_or_default()),
                    asked.unwrap_or_default()
                )
            }
            Event::Outcome { call, status, .. } => format!("call {call} ended: {status}"),
            Event::Attestation { workspace, .. } => {
                format!("sandbox for {} in {workspace}", record.run)
            }
            Event::Approval { approval, decision, .. } => {
                format!("{} by {}: approval {approval}", text::word(decision), person)
            }
            Event::Egress { destination, decision, .. } => {
                format!("{} connection to {destination}", text::word(decision))
            }
            Event::Inspection { model, direction, category, kind, action } => {
                format!("{action} {category} ({kind}) in a {direction} of {model}")
            }
            Event::RunStatus { status } => format!("run {} is {status}", record.run),
            Event::Policy { files } => {
                let digest = record.policy.map(|it| it.short()).unwrap_or_default();
                return [format!("policy {digest} in force, over the built-in floor")]
                    .into_iter()
                    .chain(files.iter().flat_map(policy_text))
                    .collect();
            }
            Event::Accept { file, grants } => {
                format!("accept by {}: {file} may grant {grants}", person)
            }
            Event::Init { settings } => {
                format!("init by {}: hook registered in {settings}", person)
            }
            Event::Disable { settings } => {
                format!("disable by {}: hook removed from {settings}", person)
            }
            Event::Session { source, directory } => {
                format!("session {} ({source}) in {directory}", record.run)
            }
            Event::Settings { file, decision } => {
                format!("{} change of {file}", text::word(decision))
            }
            Event::Escalation { level, violations } => {
                format!("{} after {violations} violations", text::word(level))
            }
            Event::Change { what } => format!("{what}, by {}", person),
            Event::SetAside { what } => what.clone(),
            Event::Release => format!("release by {}", person),
            Event::KeyRotation { from, to } => format!("key {from} handed over to key {to}"),
            Event::Unknown => "an event from a later release".to_owned(),
        };
        vec![if record.reported { line + " (reported by the client)" } else { line }]
    }
}

fn policy_text(PolicyFile { path, rules, text }: &PolicyFile) -> Vec<String> {
    let text = text.clone().unwrap_or_else(|| rules.to_string());
    [path.clone()].into_iter().chain(text.lines().map(|line| format!("│ {line}"))).collect()
}
