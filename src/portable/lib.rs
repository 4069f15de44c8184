//! The commands of the hook and its trails. They need nothing of Linux.

#![forbid(unsafe_code)]

mod audit;
pub mod checks;
pub mod guard;
pub mod output;
mod policy;
mod report;
pub mod trails;

use std::process::ExitCode;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum GuardCommand {
    /// Remove the hook again
    Disable(guard::Target),
    /// Return a restricted or quarantined agent to normal
    Release(guard::Release),
    /// Work with the signed trails
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Check, explain and try out policy
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// Say where an agent's recent calls differ from its past
    Report(report::ReportCommand),
}

#[derive(Args)]
pub struct Spellings {
    /// The same as `sentinel audit verify`
    #[arg(long)]
    verify_audit: bool,
    /// The same as `sentinel report`
    #[arg(long, conflicts_with = "verify_audit")]
    report: bool,
    #[command(
        flatten,
        next_help_heading = "Options of --report; --verify-audit takes the first and --json"
    )]
    options: report::ReportCommand,
}

impl GuardCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Disable(command) => command.disable(),
            Self::Release(command) => command.run(),
            Self::Audit(command) => command.run(),
            Self::Policy(command) => command.run(),
            Self::Report(command) => command.run(),
        }
    }
}

impl Spellings {
    /// With neither flag, prints the help of `whole`.
    pub fn run(self, whole: fn() -> clap::Command) -> anyhow::Result<ExitCode> {
        match self {
            Self { report: true, options, .. } => options.run(),
            Self { verify_audit: true, options, .. } => {
                audit::Verify::of_agent(options.agent, options.json).run()
            }
            _ => Ok(whole().print_help().map(|()| ExitCode::from(2))?),
        }
    }
}
