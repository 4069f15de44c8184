//! `sentinel steer`, `cancel` and `stop`.

use std::process::ExitCode;

use anyhow::bail;
use clap::Args;
use sentinel_harness::control::{self, Stopped};
use sentinel_harness::{Settings, Store};

use crate::output;

#[derive(Args)]
pub struct Steer {
    /// The run's id, or the start of it
    id: String,
    #[arg(required = true)]
    message: Vec<String>,
}

#[derive(Args)]
pub struct Stop {
    /// The run's id, or the start of it
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    id: Option<String>,
    /// Every run that has not ended, and every other sandbox
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Steer {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let store = Store::open(&settings.places.state)?;
        let id = store.find_run(&self.id)?;
        let steering = control::steer(&settings, &store, &id, &self.message.join(" "))?;
        if steering.waiting_input {
            bail!("run {id} has asked a question\n help: `sentinel resume {id} --answer TEXT`");
        } else if !steering.queued {
            bail!("run {id} has ended\n help: `sentinel restore {id}` goes on with it as a chat");
        }
        output::line("queued for the run's next step")?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Stop {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let store = Store::open(&settings.places.state)?;
        let outcome = match &self.id {
            Some(id) => control::cancel(&store, &store.find_run(id)?)?,
            None => control::stop_all(&settings, &store)?,
        };
        let Stopped { stopped, pending } = &outcome;
        if self.json {
            output::json(&outcome)?;
        } else if stopped.is_empty() && pending.is_empty() {
            output::note("nothing was running");
        } else {
            stopped.iter().try_for_each(|run| output::line(format_args!("stopped {run}")))?;
        }
        if !pending.is_empty() {
            bail!(
                "the process of {} does not answer\n help: it may be suspended; the run stops as soon as it goes on",
                pending.join(", ")
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
