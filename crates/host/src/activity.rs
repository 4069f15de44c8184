//! What sandboxes and guarded projects have done lately, as their trails tell it.
//!
//! This is for display. It reads a bounded part of each trail, and checks no signature.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use jiff::Timestamp;
use sentinel_guard::audit;
use sentinel_guard::record::{Call, Decision, Entry, Event};
use sentinel_guard::{Client, Places, Project};
use sentinel_harness::{Logged, TRAIL};
use sentinel_policy::{Finding, Reason};
use sentinel_trail::{Trail, TrailError};
use serde::Serialize;
use serde_json::Value;

/// How far back in a trail a listing looks.
const MAX_BYTES: u64 = 8 << 20;

/// What the trail holds about one run or one `exec`.
#[derive(Default, Serialize)]
pub struct Activity {
    pub run: String,
    pub trail: String,
    pub agent: String,
    pub started: Timestamp,
    pub workspace: String,
    pub attestation: Value,
    /// Of an `exec`.
    pub command: String,
    pub exit: Option<String>,
    /// The last decision about each call.
    pub decisions: BTreeMap<String, Decided>,
    pub reached: Vec<String>,
    pub blocked: Vec<Blocked>,
}

#[derive(Serialize)]
pub struct Decided {
    pub trail: String,
    pub seq: u64,
    #[serde(flatten)]
    pub call: Call,
}

#[derive(Serialize)]
pub struct Blocked {
    pub host: String,
    pub finding: Finding,
}

/// A project that has a trail.
#[derive(Serialize)]
pub struct Seen {
    pub trail: String,
    /// Where it was last worked on, if it is still there.
    pub directory: Option<String>,
    /// The agent CLIs and other agents of its latest entries.
    pub agents: Vec<String>,
    pub last: Timestamp,
}

impl Activity {
    /// A run's attestations say where in the trail each stretch of it begins.
    pub fn of_run(places: &Places, run: &str, events: &[Logged]) -> Result<Self, TrailError> {
        let mut activity = Self { run: run.to_owned(), trail: TRAIL.to_owned(), ..Self::default() };
        let start = |it: &Logged| match &it.event {
            sentinel_harness::Event::SecurityAttestation(fields) => {
                Some((it.time, fields.get("trail_bytes")?.as_u64()?))
            }
            _ => None,
        };
        let mark = memchr::memmem::Finder::new(run);
        for (time, start) in events.iter().filter_map(start) {
            let trail = places.trail(TRAIL).as_of(time.as_second())?;
            trail.name().clone_into(&mut activity.trail);
            trail.browse_from(start, |line| {
                match mark
                    .find(line)
                    .and_then(|_| Entry::parse(line))
                    .filter(|it| it.record.run == run)
                {
                    Some(entry) if matches!(entry.record.event, Event::RunStatus { .. }) => {
                        return ControlFlow::Break(());
                    }
                    entry => entry.into_iter().for_each(|it| activity.absorb(it)),
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(activity)
    }

    /// The latest runs of `sentinel exec`, newest first.
    pub fn of_execs(places: &Places, limit: usize) -> Result<Vec<Self>, TrailError> {
        let mut all = Vec::new();
        for trail in of_projects(places)? {
            let (mut later, mut found) = (BTreeMap::<String, Vec<Entry>>::new(), 0);
            recent(&trail, |entry| {
                let run = entry.record.run.clone();
                if matches!(entry.record.event, Event::Attestation { .. }) {
                    let mut activity = Self {
                        trail: trail.name().to_owned(),
                        run: run.clone(),
                        ..Self::default()
                    };
                    let rest = later.remove(&run).unwrap_or_default().into_iter().rev();
                    [entry].into_iter().chain(rest).for_each(|it| activity.absorb(it));
                    all.push(activity);
                    found += 1;
                } else if !entry.record.reported {
                    later.entry(run).or_default().push(entry);
                }
                found < limit
            })?;
        }
        all.sort_by_key(|it| std::cmp::Reverse(it.started));
        all.truncate(limit);
        Ok(all)
    }

    fn absorb(&mut self, Entry { seq, record }: Entry) {
        let mut block = |host: String, finding: Option<&Finding>| {
            let is_new = self.blocked.iter().all(|it| it.host != host);
            self.blocked
                .extend(finding.filter(|_| is_new).map(|it| Blocked { host, finding: it.clone() }));
        };
        match record.event {
            Event::Attestation { workspace, confinement } => {
                (self.agent, self.started) = (record.agent, record.time);
                (self.workspace, self.attestation) = (workspace, confinement);
            }
            Event::Egress { destination, decision: Decision::Denied, findings } => {
                block(destination, findings.first())
            }
            Event::Egress { destination, .. } if !self.reached.contains(&destination) => {
                self.reached.push(destination)
            }
            Event::Decision(call) => {
                let unlisted = call.findings.iter().find(|it| it.reason == Reason::UnlistedHost);
                let endpoint = sentinel_policy::Endpoint::of_url(call.subject()).ok();
                endpoint.into_iter().for_each(|it| block(it.0.rule().to_string(), unlisted));
                if call.tool == "exec" {
                    call.subject().clone_into(&mut self.command);
                }
                self.decisions
                    .insert(call.call.clone(), Decided { trail: self.trail.clone(), seq, call });
            }
            Event::Outcome { status, .. } if !self.command.is_empty() => self.exit = Some(status),
            _ => {}
        }
    }
}

impl Seen {
    /// The one last active first.
    pub fn all(places: &Places) -> Result<Vec<Self>, TrailError> {
        let mut all = of_projects(places)?.iter().map(Self::of).collect::<Result<Vec<_>, _>>()?;
        all.sort_by_key(|it| std::cmp::Reverse(it.last));
        Ok(all)
    }

    pub fn of(trail: &Trail) -> Result<Self, TrailError> {
        const ENOUGH: usize = 50;
        let (name, mut count) = (trail.name().to_owned(), 0);
        let mut seen =
            Self { trail: name, directory: None, agents: Vec::new(), last: Timestamp::default() };
        recent(trail, |Entry { record, .. }| {
            seen.last = seen.last.max(record.time);
            let is_agent = Client::named(&record.agent).is_some() || !record.run.is_empty();
            seen.agents
                .extend((is_agent && !seen.agents.contains(&record.agent)).then_some(record.agent));
            let place = match record.event {
                Event::Attestation { workspace: place, .. }
                | Event::Session { directory: place, .. } => Some(place),
                Event::Init { settings } => {
                    Path::new(&settings).parent().map(|it| it.display().to_string())
                }
                Event::Decision(call) => call.cwd,
                _ => None,
            };
            let project = place
                .filter(|_| seen.directory.is_none())
                .and_then(|it| Project::containing(Path::new(&it)).ok());
            let project = project.filter(|it| it.id().is_ok_and(|id| id == trail.name()));
            seen.directory =
                seen.directory.take().or(project.map(|it| it.root.display().to_string()));
            count += 1;
            count < if seen.directory.is_some() { ENOUGH } else { ENOUGH * 20 }
        })?;
        Ok(seen)
    }
}

/// Up to `limit` entries from before the byte `before`, newest first, each with its first byte.
pub fn entries(trail: &Trail, before: u64, limit: usize) -> Result<Vec<(u64, Entry)>, TrailError> {
    let mut found = Vec::new();
    trail.browse_back(before, |start, line| {
        found.extend(Entry::parse(line).map(|entry| (start, entry)));
        if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(found)
}

fn of_projects(places: &Places) -> Result<Vec<Trail>, TrailError> {
    Ok(audit::live(places)?.into_iter().filter(|it| it.name().starts_with("project-")).collect())
}

/// Hands the entries over, newest first, for as long as `wants_more`.
fn recent(trail: &Trail, mut wants_more: impl FnMut(Entry) -> bool) -> Result<(), TrailError> {
    let mut newest = None;
    trail.browse_back(u64::MAX, |start, line| {
        let is_recent = *newest.get_or_insert(start) - start < MAX_BYTES;
        if is_recent && Entry::parse(line).is_none_or(&mut wants_more) {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })
}
