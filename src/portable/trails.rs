//! Choosing trails and periods, for the commands that read them.

use std::path::Path;

use anyhow::{anyhow, bail};
use clap::Args;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use sentinel_guard::audit;
use sentinel_guard::{Places, Project, install};
use sentinel_trail::Trail;

use crate::output;

#[derive(Args)]
pub struct Which {
    /// This trail, such as `harness`, and not the current project's
    #[arg(long, value_name = "NAME")]
    trail: Option<String>,
}

#[derive(Args)]
pub struct Several {
    #[command(flatten)]
    one: Which,
    /// Every trail
    #[arg(long, conflicts_with = "trail")]
    all: bool,
}

#[derive(Args)]
pub struct Period {
    /// From this time on: 2027-01-31, 2027-01-31T09:00, or a length of time ago, such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = start)]
    pub since: Option<Timestamp>,
    /// Up to this time. A date alone includes that day
    #[arg(long, value_name = "TIME", value_parser = end)]
    pub until: Option<Timestamp>,
}

/// The places, with installed hooks brought up to date. A broken policy section is no obstacle:
/// these commands are how people get out of trouble.
pub fn places() -> anyhow::Result<Places> {
    let mut places = Places::discover()?;
    if let Err(error) = places.configure() {
        output::note(format_args!("warning: the configuration is ignored: {error}"));
    }
    if let Err(error) = install::refresh(&places) {
        output::note(format_args!("warning: the installed hook was not updated: {error}"));
    }
    Ok(places)
}

pub fn of_this_project(places: &Places) -> anyhow::Result<Option<Trail>> {
    let trail = places.trail(&Project::containing(Path::new("."))?.id()?);
    Ok(trail.path().exists().then_some(trail))
}

impl Which {
    /// The named trail, else this project's, else the only one that there is.
    pub fn trail(&self, places: &Places) -> anyhow::Result<Trail> {
        let all = places.trails()?;
        let found = match (&self.trail, all.as_slice()) {
            (_, []) => bail!(
                "there are no trails in `{}`\n help: `sentinel init`, `exec` and `run` start one",
                places.state.display()
            ),
            (Some(name), _) => all.iter().find(|trail| trail.name() == name).cloned(),
            (None, [only]) if !only.name().starts_with("project-") => Some(only.clone()),
            (None, _) => of_this_project(places)?,
        };
        let names = all.iter().map(Trail::name).collect::<Vec<_>>().join("`, `");
        let problem = self.trail.as_ref().map_or("this project has no trail".to_owned(), |name| {
            format!("there is no trail `{name}`")
        });
        found.ok_or_else(|| anyhow!("{problem}\n help: pass `--trail` one of `{names}`"))
    }
}

impl Several {
    pub fn trails(&self, places: &Places) -> anyhow::Result<Vec<Trail>> {
        Ok(if self.all { places.trails()? } else { vec![self.one.trail(places)?] })
    }
}

impl Period {
    pub fn checked(&self) -> anyhow::Result<audit::Period> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            bail!("the period ends before it starts\n help: swap `--since` and `--until`");
        }
        Ok(audit::Period { since: self.since, until: self.until })
    }
}

/// A time without an offset is local.
pub fn start(text: &str) -> Result<Timestamp, &'static str> {
    let zone = TimeZone::system();
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || {
        Some(
            Timestamp::now()
                .to_zoned_datetime(zone.clone())
                .checked_sub(text.parse::<Span>().ok()?.abs())
                .ok()?
                .timestamp(),
        )
    };
    text.parse()
        .ok()
        .or_else(local)
        .or_else(ago)
        .ok_or("write it like 2027-01-31, 2027-01-31T09:00 or 7d")
}

fn end(text: &str) -> Result<Timestamp, &'static str> {
    let next_day = text
        .parse::<Date>()
        .ok()
        .filter(|date| date.to_string() == text)
        .and_then(|date| date.tomorrow().ok());
    start(&next_day.map_or(text.to_owned(), |date| date.to_string()))
}
