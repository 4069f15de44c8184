//! `sentinel report`.

use std::process::ExitCode;

use clap::Args;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use sentinel_guard::Level;
use sentinel_guard::audit;
use sentinel_guard::report::{self, Period, Report};
use sentinel_policy::text;

use crate::{output, trails};

/// The text shows this many of the latest objections.
const MAX_INCIDENTS: usize = 5;

#[derive(Args, Default)]
pub struct ReportCommand {
    /// Only this agent
    #[arg(long, value_name = "ID")]
    pub agent: Option<String>,
    /// Every project, and not just this one
    #[arg(long)]
    all: bool,
    /// Compare the calls from this time on with those before
    #[arg(long, value_name = "TIME", value_parser = trails::start)]
    since: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print a self-contained page with a timeline, or write it to a file
    #[arg(long, value_name = "FILE", conflicts_with = "json", num_args = 0..=1)]
    html: Option<Option<std::path::PathBuf>>,
}

impl ReportCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (places, zone) = (trails::places()?, TimeZone::system());
        let here = trails::of_this_project(&places)?.filter(|_| !self.all);
        let (keyring, mut reports) = (places.keys().keyring()?, Vec::new());
        for trail in here.map_or_else(|| audit::live(&places), |trail| Ok(vec![trail]))? {
            reports.extend(report::read(&trail, &keyring, self.since, &zone)?);
        }
        reports.retain(|report| self.agent.as_ref().is_none_or(|agent| *agent == report.agent));
        match &self.html {
            Some(Some(file)) => std::fs::write(file, report::html(&reports, &zone))
                .map_err(|cause| anyhow::anyhow!("cannot write `{}`: {cause}", file.display()))?,
            Some(None) => output::line(report::html(&reports, &zone))?,
            None if self.json => output::json(&reports)?,
            None if reports.is_empty() => {
                output::line("Too little history to compare: no calls are on record yet.")?
            }
            None => output::line(reports.iter().map(in_words).collect::<Vec<_>>().join("\n\n"))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn in_words(report: &Report) -> String {
    let Period { from, to, allowed, asked, denied } = &report.total;
    let mut lines = vec![
        format!("{} in {}", report.agent, report.directory.as_ref().unwrap_or(&report.trail)),
        format!(
            "  {allowed} allowed, {asked} asked and {denied} denied, from {} to {}.",
            output::local_time(*from),
            output::local_time(*to)
        ),
    ];
    lines.extend(report.flaw.iter().map(|flaw| {
        format!("  The trail does not verify: {flaw}. Only the entries before that are used.")
    }));
    if report.level != Level::Normal {
        lines.push(format!(
            "  It is {}, until `sentinel release --agent={}`.",
            text::word(&report.level),
            report.agent
        ));
    }
    lines.push(format!("  {}", report.headline()));
    lines.extend(
        report.deviations.iter().map(|it| format!("  - {} (entry {})", it.message, it.seq)),
    );
    lines.extend(report.notes.iter().map(|note| format!("  {note}")));
    lines.extend(report.incidents.first().map(|_| "  Latest objections:".to_owned()));
    let latest = report.incidents.iter().rev().take(MAX_INCIDENTS);
    lines.extend(
        latest.map(|it| format!("    {}  {} {}", output::local_time(it.time), it.kind, it.what)),
    );
    lines.iter().map(|line| text::one_line(line)).collect::<Vec<_>>().join("\n")
}
