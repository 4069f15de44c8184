//! `sentinel status` and `sentinel usage`.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use sentinel_harness::{Grouping, Settings, Store, UsageSummary};
use serde_json::Value;

use crate::output;

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Usage {
    /// What each row stands for
    #[arg(long, value_enum, default_value = "model")]
    by: By,
    /// How many days to cover, today included. Days are in UTC
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Model,
    Agent,
    Run,
    Day,
}

impl Status {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let (status, no_model) =
            sentinel_host::status::of(&settings, &Store::open(&settings.places.state)?)?;
        if self.json {
            output::json(&status)?;
            return Ok(ExitCode::SUCCESS);
        }
        for (name, value) in status.as_object().into_iter().flatten() {
            let value = match value {
                Value::Null => "none".to_owned(),
                Value::Bool(is_on) => if *is_on { "on" } else { "off" }.to_owned(),
                Value::String(text) => text.clone(),
                Value::Number(cost) if cost.is_f64() => {
                    format!("{:.4}", cost.as_f64().unwrap_or_default())
                }
                other => other.to_string(),
            };
            output::line(format_args!("{:18} {value}", name.replace('_', " ")))?;
        }
        no_model.into_iter().for_each(output::note);
        Ok(ExitCode::SUCCESS)
    }
}

impl Usage {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (grouping, heading) = match self.by {
            By::Model => (Grouping::Model, "MODEL"),
            By::Agent => (Grouping::Agent, "AGENT"),
            By::Run => (Grouping::Run, "RUN"),
            By::Day => (Grouping::Day, "DAY"),
        };
        let rows = Store::open(&Settings::load()?.places.state)?.usage(grouping, self.days)?;
        if self.json {
            output::json(&rows)?;
        } else if rows.is_empty() {
            output::note("no model was called in that time");
        } else {
            let row = |UsageSummary { name, calls, usage, cost }| {
                let [calls, input, cached, output] =
                    [calls, usage.input_tokens, usage.cached_tokens, usage.output_tokens]
                        .map(|it| it.to_string());
                let name = if name.is_empty() { "-".to_owned() } else { name };
                [
                    name,
                    calls,
                    input,
                    cached,
                    output,
                    if cost > 0.0 { format!("{cost:.4}") } else { "-".to_owned() },
                ]
            };
            output::table(
                [heading, "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"],
                rows.into_iter().map(row),
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
