//! Prints entries as they are verified, in words or as JSON.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};

use sentinel_guard::Client;
use sentinel_guard::record::{self, Decision, Entry, Event, PolicyFile, Ran};
use sentinel_policy::text;

use crate::output;

const MAX_SUBJECT_BYTES: usize = 200;

pub struct Listing {
    output: BufWriter<StdoutLock<'static>>,
    result: io::Result<()>,
    json: bool,
    printed: u64,
    trail: String,
    /// A hook client's calls that were asked about and have not run, with their entries.
    asked: BTreeMap<(String, String), u64>,
}

impl Listing {
    pub fn new(json: bool) -> Self {
        Self {
            output: BufWriter::new(io::stdout().lock()),
            result: Ok(()),
            json,
            printed: 0,
            trail: String::new(),
            asked: BTreeMap::new(),
        }
    }

    pub fn entry(&mut self, trail: &str, entry: &Entry, line: &[u8]) {
        if !self.json && self.trail != trail {
            self.end_trail();
            self.trail = trail.to_owned();
            self.write(&format!("# {}\n", text::one_line(trail)));
        }
        let text = if self.json {
            format!(
                "{}\n{}",
                if self.printed == 0 { "[" } else { "," },
                text::inert_json(&String::from_utf8_lossy(line))
            )
        } else {
            let words = self.describe(entry);
            let Entry { seq, record } = entry;
            let words: Vec<_> = words.iter().map(|line| text::one_line(line)).collect();
            format!(
                "{seq:>5}  {}  {}  {}\n",
                output::local_time(record.time),
                text::one_line(&record.agent),
                words.join("\n         ")
            )
        };
        self.printed += 1;
        self.write(&text);
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_trail();
        if self.json {
            self.write(if self.printed == 0 { "[]\n" } else { "\n]\n" });
        }
        match self.result.and(self.output.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }

    /// A client tells of a call that ran, and of none that a person declined.
    fn end_trail(&mut self) {
        let mut entries: Vec<_> = std::mem::take(&mut self.asked).into_values().collect();
        entries.sort_unstable();
        if !entries.is_empty() {
            let entries = entries.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
            self.write(&format!(
                "asked and not run within this listing, so declined or still open: entries {entries}\n"
            ));
        }
    }

    fn write(&mut self, text: &str) {
        if self.result.is_ok() {
            self.result = self.output.write_all(text.as_bytes());
        }
    }

    /// One or more lines.
    fn describe(&mut self, Entry { seq, record }: &Entry) -> Vec<String> {
        let subject = |subject| text::shorten(subject, MAX_SUBJECT_BYTES);
        let line = match &record.event {
            Event::Decision(call) => {
                if call.decision == Decision::Asked && Client::named(&record.agent).is_some() {
                    self.asked.insert((record.run.clone(), call.call.clone()), *seq);
                }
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
            Event::Outcome { call, status, ran: Some(Ran { tool, arguments }), .. } => {
                let asked = self
                    .asked
                    .remove(&(record.run.clone(), call.clone()))
                    .map(|seq| format!(", approved after entry {seq} asked"));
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
                format!("{} by {}: approval {approval}", text::word(decision), record.user)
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
                format!("accept by {}: {file} may grant {grants}", record.user)
            }
            Event::Init { settings } => {
                format!("init by {}: hook registered in {settings}", record.user)
            }
            Event::Disable { settings } => {
                format!("disable by {}: hook removed from {settings}", record.user)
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
            Event::Change { what } => format!("{what}, by {}", record.user),
            Event::SetAside { what } => what.clone(),
            Event::Release => format!("release by {}", record.user),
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
