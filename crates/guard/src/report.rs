//! Compares each agent's recent calls with its own past. It informs, and never blocks anything.

mod baseline;
mod history;
mod html;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use sentinel_trail::{Keyring, Summary, Trail, TrailError};
use serde::Serialize;

pub use self::baseline::{Deviation, Dimension, MIN_CALLS};
pub use self::history::{History, Incident, Period};
pub use self::html::{html, section};
use crate::record::Entry;
use crate::{Level, Standing};

/// One agent in one trail.
#[derive(Debug, Serialize)]
pub struct Report {
    pub trail: String,
    pub agent: String,
    /// Where it last worked.
    pub directory: Option<String>,
    pub level: Level,
    /// Why the trail does not verify. Only the entries before that point are used.
    pub flaw: Option<String>,
    pub total: Period,
    /// The two are absent while there is too little history to compare.
    pub baseline: Option<Period>,
    pub recent: Option<Period>,
    /// What else cannot be judged yet.
    pub notes: Vec<String>,
    pub deviations: Vec<Deviation>,
    /// The latest calls that were denied or asked about, and changes of level.
    pub incidents: Vec<Incident>,
    /// Calls over time, in equal steps.
    pub timeline: Vec<Period>,
}

/// A report for each agent that has made a call. Calls from `since` on are the recent ones.
pub fn read(
    trail: &Trail,
    keyring: &Keyring,
    since: Option<Timestamp>,
    zone: &TimeZone,
) -> Result<Vec<Report>, TrailError> {
    let (mut histories, mut standing) = (BTreeMap::<String, History>::new(), Standing::default());
    let verification = trail.verify(keyring, &[], |line| {
        standing.absorb(line);
        if let Some(entry) = Entry::parse(line) {
            histories.entry(entry.record.agent.clone()).or_default().absorb(&entry);
        }
    })?;
    let report = |(agent, history): (String, History)| {
        let flaw = verification.flaw.as_ref().map(ToString::to_string);
        Some(Report {
            trail: trail.name().to_owned(),
            level: standing.level(&agent),
            agent,
            flaw,
            ..history.report(since, zone)?
        })
    };
    match (histories.into_iter().filter_map(report).collect::<Vec<_>>(), verification.flaw.clone())
    {
        (reports, Some(flaw)) if reports.is_empty() => {
            Err(TrailError::Unsound { path: trail.path(), flaw })
        }
        (reports, _) => Ok(reports),
    }
}

impl Report {
    /// The outcome in one sentence.
    pub fn headline(&self) -> String {
        let (Some(baseline), Some(recent)) = (&self.baseline, &self.recent) else {
            return format!(
                "Too little history to compare: {} calls so far. A baseline needs {MIN_CALLS}, and recent calls after them.",
                self.total.calls()
            );
        };
        let compared = format!(
            "the last {} calls, compared with the {} before",
            recent.calls(),
            baseline.calls()
        );
        match self.deviations.len() {
            0 => format!("Nothing unusual in {compared}."),
            1 => format!("1 deviation in {compared}."),
            count => format!("{count} deviations in {compared}."),
        }
    }
}
