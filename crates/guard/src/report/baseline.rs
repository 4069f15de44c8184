//! Finds what is unusual in the recent calls, given the earlier ones.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::history::{History, Observation};
use crate::record::Decision;

/// The fewest calls that make a baseline.
pub const MIN_CALLS: usize = 50;
/// The fewest days of work from which hours and rates are learned.
const MIN_DAYS: usize = 5;
/// Something is unusual when chance would give it less often than this.
const RARE: f64 = 0.005;
const BURST_SECONDS: i64 = 300;
const MAX_NAMED: usize = 8;

/// Programs whose first use matters, however varied the agent's work is.
const NOTABLE_PROGRAMS: &str = "at base64 chown crontab curl doas ftp gpg insmod iptables launchctl mount nc ncat \
    netcat nmap openssl passwd rclone rsync scp sftp socat ssh su sudo systemctl tcpdump telnet useradd wget";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    /// A host that a command names or connects to, or that a fetch was refused.
    Host,
    /// A host that a fetch tool reached. The policy lists it, so a first visit says little.
    Site,
    /// A directory outside the project.
    Elsewhere,
    Program,
    Tool,
    Directory,
    Hours,
    Rate,
    Denials,
}

#[derive(Clone, Debug, Serialize)]
pub struct Deviation {
    pub kind: Dimension,
    pub message: String,
    /// The first entry that shows it.
    pub seq: u64,
    pub time: Timestamp,
}

/// The values of one dimension.
#[derive(Default)]
struct Tally<'a> {
    /// How many the past had exactly once.
    met_once: usize,
    /// Those that it never had, each with its first use.
    new: Vec<(&'a str, &'a Observation)>,
}

/// The deviations, and notes on what could not be judged.
pub(super) fn compare(
    history: &History,
    past: &[Observation],
    recent: &[Observation],
    zone: &TimeZone,
) -> (Vec<Deviation>, Vec<String>) {
    let mut deviations = novelties(history, past, recent);
    deviations.extend(denials(past, recent));
    let days =
        past.iter().map(|call| zone.to_datetime(call.time).date()).collect::<HashSet<_>>().len();
    if days < MIN_DAYS {
        return (
            deviations,
            vec![format!(
                "Hours and rates are not compared yet: that needs {MIN_DAYS} days of earlier work, and there are {days}."
            )],
        );
    }
    deviations.extend(odd_hours(past, recent, zone).into_iter().chain(burst(past, recent)));
    (deviations, Vec::new())
}

/// Values that the past never had. An agent that keeps meeting new ones is allowed its usual share,
/// which is estimated, after Good and Turing, from how many it has met just once.
fn novelties(history: &History, past: &[Observation], recent: &[Observation]) -> Vec<Deviation> {
    let mut seen = vec![0u32; history.values.len()];
    for value in past.iter().flat_map(|call| &call.values) {
        seen.get_mut(*value as usize).into_iter().for_each(|count| *count += 1);
    }
    let mut first_use = vec![None; seen.len()];
    for (call, value) in
        recent.iter().flat_map(|call| call.values.iter().map(move |value| (call, value)))
    {
        first_use.get_mut(*value as usize).map(|first| first.get_or_insert(call));
    }
    let mut kinds: BTreeMap<Dimension, Tally<'_>> = BTreeMap::new();
    for ((kind, name), number) in &history.values {
        let Tally { met_once, new } = kinds.entry(*kind).or_default();
        match (seen.get(*number as usize), first_use.get(*number as usize)) {
            (Some(0), Some(Some(call))) => new.push((name, call)),
            (Some(1), _) => *met_once += 1,
            _ => {}
        }
    }
    let deviation = |(kind, Tally { met_once, mut new })| {
        let expected = met_once as f64 * recent.len() as f64 / past.len() as f64;
        let is_notable = |name: &str| match kind {
            Dimension::Host | Dimension::Elsewhere | Dimension::Tool => expected < 1.0,
            _ => {
                kind == Dimension::Program
                    && NOTABLE_PROGRAMS.split_whitespace().any(|notable| notable == name)
            }
        };
        if !is_rare(new.len(), expected + 0.1) {
            new.retain(|(name, _)| is_notable(name));
        }
        new.sort_by_key(|(name, call)| (call.seq, *name));
        let mut names: Vec<_> =
            new.iter().take(MAX_NAMED).map(|(name, _)| format!("`{name}`")).collect();
        names
            .extend((new.len() > MAX_NAMED).then(|| format!("and {} more", new.len() - MAX_NAMED)));
        let what = match kind {
            Dimension::Host => "It addressed hosts that it never had",
            Dimension::Site => "It fetched from more new hosts than it usually does",
            Dimension::Elsewhere => "It reached outside the project, where it had never been",
            Dimension::Program => "It ran programs that it never had",
            Dimension::Tool => "It used tools that it never had",
            _ => "It worked in parts of the project that it never had",
        };
        Some(Deviation::new(kind, format!("{what}: {}.", names.join(", ")), new.first()?.1))
    };
    kinds.into_iter().filter_map(deviation).collect()
}

fn denials(past: &[Observation], recent: &[Observation]) -> Option<Deviation> {
    let is_denied = |call: &&Observation| call.decision == Decision::Denied;
    let (before, now) =
        (past.iter().filter(is_denied).count(), recent.iter().filter(is_denied).count());
    let expected = (before + 1) as f64 * recent.len() as f64 / past.len() as f64;
    let message = format!(
        "{now} of its {} recent calls were denied, against {before} of {} before.",
        recent.len(),
        past.len()
    );
    let first = recent.iter().find(is_denied).filter(|_| now >= 3 && is_rare(now, expected))?;
    Some(Deviation::new(Dimension::Denials, message, first))
}

/// Calls more than an hour away from any hour at which it has worked.
fn odd_hours(past: &[Observation], recent: &[Observation], zone: &TimeZone) -> Option<Deviation> {
    let hour = |call: &Observation| zone.to_datetime(call.time).hour();
    let usual: HashSet<_> =
        past.iter().map(hour).flat_map(|hour| [23, 0, 1].map(|step| (hour + step) % 24)).collect();
    let odd: Vec<_> = recent.iter().filter(|call| !usual.contains(&hour(call))).collect();
    let first = odd.first().filter(|_| odd.len() >= 3)?;
    let message = format!(
        "It made {} calls at hours when it has never worked, the first at {}.",
        odd.len(),
        zone.to_datetime(first.time).strftime("%H:%M")
    );
    Some(Deviation::new(Dimension::Hours, message, first))
}

fn burst(past: &[Observation], recent: &[Observation]) -> Option<Deviation> {
    let ((usual, _), (now, first)) = (busiest(past)?, busiest(recent)?);
    let message = format!("It made {now} calls in five minutes; its most before was {usual}.");
    (now >= 2 * usual + 10).then(|| Deviation::new(Dimension::Rate, message, first))
}

/// The most calls in any five minutes, and the first of them.
fn busiest(calls: &[Observation]) -> Option<(usize, &Observation)> {
    let span = |(start, call): (usize, _)| {
        let call: &Observation = call;
        (
            calls
                .partition_point(|later| {
                    later.time.as_second() < call.time.as_second() + BURST_SECONDS
                })
                .saturating_sub(start),
            call,
        )
    };
    calls.iter().enumerate().map(span).max_by_key(|(count, _)| *count)
}

/// Whether `count` or more events are rare under a Poisson law with this mean.
fn is_rare(count: usize, mean: f64) -> bool {
    // Logarithms keep the terms from vanishing when the mean is large.
    let terms = (0..count).scan(-mean, |log, k| {
        let term = f64::exp(*log);
        *log += (mean / (k + 1) as f64).ln();
        Some(term)
    });
    1.0 - terms.sum::<f64>() < RARE
}

impl Deviation {
    fn new(kind: Dimension, message: String, first: &Observation) -> Self {
        Self { kind, message, seq: first.seq, time: first.time }
    }
}
