//! `sentinel runs` and `sentinel show`.

use std::process::ExitCode;

use clap::Args;
use sentinel_harness::{Event, Outcome, RunFilter, Settings, Store, describe};
use sentinel_policy::text;

use crate::output;

#[derive(Args)]
pub struct List {
    /// How many to list
    #[arg(long, default_value_t = 50)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Show {
    /// The run's id, or the start of it
    id: String,
    /// Print JSON, with every message and event
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let runs = Store::open(&Settings::load()?.places.state)?
            .runs(&RunFilter::default(), self.limit)?;
        output::listing(
            self.json,
            &runs,
            "no runs yet; start one with `sentinel run TASK`",
            ["ID", "AGENT", "STATUS", "STARTED", "TASK"],
            |run| {
                let hint = if run.awaits_resume { " (answered: resume it)" } else { "" };
                let agent = run
                    .parent
                    .as_ref()
                    .map_or(run.agent.clone(), |parent| format!("{} for {parent}", run.agent));
                [
                    run.id.clone(),
                    agent,
                    text::word(&run.status) + hint,
                    output::local_time(run.created),
                    run.task.clone(),
                ]
            },
        )
    }
}

impl Show {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let store = Store::open(&Settings::load()?.places.state)?;
        let id = store.find_run(&self.id)?;
        let history = store.history(&id)?;
        if self.json {
            output::json(&history)?;
            return Ok(ExitCode::SUCCESS);
        }
        output::line(format_args!("run {id}: {}", text::word(&history.summary.status)))?;
        for logged in &history.events {
            let detail = match &logged.event {
                Event::ToolFinished { result, .. } if result.outcome == Outcome::Ok => {
                    Some(format!("  {}", text::shorten(result.output.trim_end(), 400)))
                }
                _ => None,
            };
            for entry in detail.into_iter().chain(describe::event(&logged.event)) {
                // Indenting keeps a model's text from passing for an entry of its own.
                output::line(format_args!(
                    "{}  {}",
                    output::local_time(logged.time),
                    entry.replace('\n', &format!("\n{:23}", ""))
                ))?;
            }
        }
        for entry in history.queued.iter().filter_map(describe::event) {
            output::line(format_args!("{:19}  {}", "queued", text::one_line(&entry)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
