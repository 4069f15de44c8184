//! `sentinel service`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::{Carrier, Settings};
use sentinel_host::user_service;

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
