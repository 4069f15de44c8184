//! One agent's calls, kept small enough that a million of them fit.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use sentinel_policy::text;
use serde::Serialize;

use super::Report;
use super::baseline::{self, Dimension, MIN_CALLS};
use crate::Level;
use crate::record::{Call, Decision, Entry, Event};

const DAY_SECONDS: i64 = 24 * 3600;
const MAX_INCIDENTS: usize = 50;
const TIMELINE_STEPS: i64 = 60;

#[derive(Default)]
pub struct History {
    pub(super) calls: Vec<Observation>,
    /// Every value seen, with its number.
    pub(super) values: HashMap<(Dimension, String), u32>,
    /// Where in `calls` the latest session began, and its id.
    session: (usize, String),
    directory: Option<String>,
    incidents: VecDeque<Incident>,
}

pub(super) struct Observation {
    pub seq: u64,
    pub time: Timestamp,
    pub decision: Decision,
    pub values: Box<[u32]>,
}

/// Some calls, counted.
#[derive(Clone, Debug, Serialize)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
    pub allowed: usize,
    pub asked: usize,
    pub denied: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Incident {
    pub seq: u64,
    pub time: Timestamp,
    /// A decision or a level.
    pub kind: String,
    pub what: String,
}

impl History {
    pub fn absorb(&mut self, Entry { seq, record }: &Entry) {
        let incident = |kind: String, what: String| {
            Some(Incident { seq: *seq, time: record.time, kind, what })
        };
        let incident = match &record.event {
            Event::Session { directory, .. } | Event::Attestation { workspace: directory, .. } => {
                self.directory = Some(directory.clone());
                None
            }
            Event::Decision(call) => {
                if self.session.1 != record.run {
                    self.session = (self.calls.len(), record.run.clone());
                }
                self.directory = self.directory.take().or_else(|| call.cwd.clone());
                let values =
                    self.describe(call).into_iter().map(|value| self.number(value)).collect();
                self.calls.push(Observation {
                    seq: *seq,
                    time: record.time,
                    decision: call.decision,
                    values,
                });
                let finding = call.findings.first().filter(|_| call.decision != Decision::Allowed);
                let what = |it: &sentinel_policy::Finding| {
                    format!("{} {}: {}", call.tool, text::shorten(call.subject(), 200), it.message)
                };
                finding.and_then(|it| incident(text::word(&call.decision), what(it)))
            }
            Event::Egress { destination, decision, findings } => {
                // A connection belongs to the command that was running.
                let host = self.number((Dimension::Host, host_of(destination)));
                self.calls
                    .last_mut()
                    .into_iter()
                    .for_each(|last| last.values = [&last.values[..], &[host]].concat().into());
                findings.first().and_then(|it| incident(text::word(decision), it.message.clone()))
            }
            Event::Escalation { level, violations } => {
                incident(text::word(level), format!("after {violations} violations"))
            }
            Event::Release => incident("released".to_owned(), format!("by {}", record.user)),
            _ => None,
        };
        self.incidents.extend(incident);
        if self.incidents.len() > MAX_INCIDENTS {
            self.incidents.pop_front();
        }
    }

    /// Nothing if there were no calls. The fields that name the trail are left blank.
    pub fn report(self, since: Option<Timestamp>, zone: &TimeZone) -> Option<Report> {
        let total = Period::of(&self.calls)?;
        let halves = self.split(since).map(|at| self.calls.split_at(at));
        let (deviations, notes) = halves
            .map(|(past, recent)| baseline::compare(&self, past, recent, zone))
            .unwrap_or_default();
        Some(Report {
            trail: String::new(),
            agent: String::new(),
            level: Level::Normal,
            flaw: None,
            baseline: halves.and_then(|(past, _)| Period::of(past)),
            recent: halves.and_then(|(_, recent)| Period::of(recent)),
            timeline: self.timeline(&total),
            total,
            notes,
            deviations,
            directory: self.directory,
            incidents: self.incidents.into(),
        })
    }

    /// Where the recent calls begin: a day before the last call, else at the last session, else at
    /// the last fifth, whichever is the first to leave enough for a baseline.
    fn split(&self, since: Option<Timestamp>) -> Option<usize> {
        let before =
            |second: i64| self.calls.partition_point(|call| call.time.as_second() < second);
        let last_day = before(self.calls.last()?.time.as_second() - DAY_SECONDS);
        let choices = match since {
            Some(since) => vec![before(since.as_second())],
            None => vec![last_day, self.session.0, self.calls.len() * 4 / 5],
        };
        choices.into_iter().find(|at| (MIN_CALLS..self.calls.len()).contains(at))
    }

    fn timeline(&self, total: &Period) -> Vec<Period> {
        let start = total.from.as_second();
        let step = (total.to.as_second() - start) / TIMELINE_STEPS + 1;
        let same_step = |left: &Observation, right: &Observation| {
            (left.time.as_second() - start) / step == (right.time.as_second() - start) / step
        };
        self.calls.chunk_by(same_step).filter_map(Period::of).collect()
    }

    fn describe(&self, call: &Call) -> Vec<(Dimension, String)> {
        let mut values = vec![(Dimension::Tool, call.tool.clone())];
        values.extend(call.programs.iter().map(|program| (Dimension::Program, program.clone())));
        for (verb, target) in call.targets.iter().filter_map(|target| target.split_once(' ')) {
            values.extend(match verb {
                "read" | "write" => area(Path::new(target), self.directory.as_deref()),
                "fetch" if call.decision == Decision::Allowed => {
                    Some((Dimension::Site, host_of(target)))
                }
                _ => Some((Dimension::Host, host_of(target))),
            });
        }
        values.sort();
        values.dedup();
        values
    }

    fn number(&mut self, value: (Dimension, String)) -> u32 {
        let next = self.values.len() as u32;
        *self.values.entry(value).or_insert(next)
    }
}

/// The part of the disk that a path stands for: a top directory of the project, or a place beyond.
fn area(path: &Path, project: Option<&str>) -> Option<(Dimension, String)> {
    if let Some(inside) = project.and_then(|project| path.strip_prefix(project).ok()) {
        let top = inside.parent()?.iter().next()?;
        return Some((Dimension::Directory, format!("{}/", top.display())));
    }
    let depth = match path.iter().nth(1)?.to_str()? {
        "dev" | "tmp" => return None,
        "home" | "Users" => 4,
        "root" | "var" => 3,
        _ => 2,
    };
    Some((
        Dimension::Elsewhere,
        path.iter().take(depth).collect::<std::path::PathBuf>().display().to_string(),
    ))
}

fn host_of(destination: &str) -> String {
    destination.trim_end_matches(":443").trim_end_matches(":80").to_owned()
}

impl Period {
    fn of(calls: &[Observation]) -> Option<Self> {
        let count = |decision| calls.iter().filter(|call| call.decision == decision).count();
        let times = || calls.iter().map(|call| call.time);
        let (allowed, asked, denied) =
            (count(Decision::Allowed), count(Decision::Asked), count(Decision::Denied));
        Some(Self { from: times().min()?, to: times().max()?, allowed, asked, denied })
    }

    pub fn calls(&self) -> usize {
        self.allowed + self.asked + self.denied
    }
}
