//! The `sentinel` command. Each module parses one group of commands, calls a crate and prints.

#![forbid(unsafe_code)]

mod approvals;
mod audit;
mod exec;
mod output;
mod run;
mod runs;
mod scope;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Runs AI agents so that they can do only what you allowed, and proves what they did.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The same as `sentinel audit verify`
    #[arg(long)]
    verify_audit: bool,
    /// With --verify-audit: print JSON
    #[arg(long, requires = "verify_audit")]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program in the sandbox, with the current directory as its workspace
    Exec(exec::Exec),
    /// Give an agent a task in the current directory
    Run(run::Start),
    /// Carry on a run that is parked, has failed or was interrupted
    Resume(run::Resume),
    /// List runs, newest first
    Runs(runs::List),
    /// Show one run's history
    Show(runs::Show),
    /// List the tool calls that wait for a person
    Approvals(approvals::List),
    /// Allow a waiting tool call
    Approve(approvals::Approve),
    /// Refuse a waiting tool call
    Deny(approvals::Deny),
    /// Work with the signed trails
    #[command(subcommand)]
    Audit(audit::Audit),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // `exec` passes its program's status on, so its own failure needs one that programs avoid.
    let failure = if matches!(cli.command, Some(Command::Exec(_))) { 125 } else { 1 };
    let result = match cli.command {
        Some(Command::Exec(command)) => command.run(),
        Some(Command::Run(command)) => command.run(),
        Some(Command::Resume(command)) => command.run(),
        Some(Command::Runs(command)) => command.run(),
        Some(Command::Show(command)) => command.run(),
        Some(Command::Approvals(command)) => command.run(),
        Some(Command::Approve(command)) => command.run(),
        Some(Command::Deny(command)) => command.run(),
        Some(Command::Audit(command)) => command.run(),
        None if cli.verify_audit => audit::Verify { json: cli.json }.run(),
        None => Cli::command().print_help().map(|()| ExitCode::from(2)).map_err(Into::into),
    };
    result.unwrap_or_else(|error| {
        output::note(format_args!("error: {error}"));
        ExitCode::from(failure)
    })
}
