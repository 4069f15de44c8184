//! `sentinel service`, and what a service writes to its log.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use sentinel_harness::{Answer, Carrier, Event, Frontend, Need, Observer, Run, Settings};
use sentinel_host::user_service;
use sentinel_policy::text;

use crate::output;

#[derive(Subcommand)]
pub enum ServiceCommand {
    /// Have your own systemd keep a service running
    Install {
        #[command(flatten)]
        _whose: Whose,
        /// Serve the console too
        #[arg(long)]
        web: bool,
    },
    /// Stop it and remove its unit
    Uninstall(Whose),
    /// Say whether any service is running
    Status,
}

#[derive(Args)]
pub struct Whose {
    /// For this user, without root
    #[arg(long, required = true)]
    user: bool,
}

/// Logs how runs begin and end. It holds nothing that an agent wrote.
pub struct Journal;

impl ServiceCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        match self {
            Self::Install { web, .. } => {
                let (unit, warnings) =
                    user_service::install(&settings, if web { "web" } else { "cron serve" })?;
                warnings
                    .iter()
                    .for_each(|warning| output::note(format_args!("warning: {warning}")));
                output::done(format_args!("started {}", unit.display()))
            }
            Self::Uninstall(_) => output::done(format_args!(
                "removed {}",
                user_service::uninstall(&settings)?.display()
            )),
            Self::Status if Carrier::is_running(&settings.places) => {
                output::done("a service is running")
            }
            Self::Status => anyhow::bail!(
                "no service is running\n help: `sentinel service install --user`, or `sentinel cron serve`"
            ),
        }
    }
}

impl Frontend for Journal {
    fn event(&self, run: &Run, event: &Event) {
        let is_change = matches!(
            event,
            Event::FsSandbox(_)
                | Event::ApprovalRequested(_)
                | Event::QuestionAsked { .. }
                | Event::BudgetReached { .. }
                | Event::RunDone { .. }
                | Event::RunFailed { .. }
                | Event::RunCancelled
        );
        if is_change {
            output::note(format_args!(
                "run {} of {}: {}",
                run.id,
                run.state.task.speaker(),
                text::word(&run.state.status())
            ));
        }
    }

    fn text(&self, _: &Run, _: &str) {}

    fn retrying(&self, _: &Run, _: &str, _: Duration) {}

    fn is_attended(&self) -> bool {
        false
    }

    fn attend(&self, _: &Need, _: &dyn Fn() -> bool) -> Option<Answer> {
        None
    }
}

impl Observer for Journal {
    fn trouble(&self, text: &str) {
        output::note(format_args!("warning: {text}"));
    }
}
