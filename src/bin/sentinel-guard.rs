//! `sentinel` with only the hook's commands. On macOS it is installed under that name.

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use clap::{CommandFactory, Parser, Subcommand};
use sentinel::{GuardCommand, Spellings, checks, guard, output, trails};
use sentinel_guard::Project;

/// Checks each tool call of Claude Code and Codex, and proves what they did.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    spellings: Spellings,
}

#[derive(Subcommand)]
enum Command {
    /// Guard Claude Code or Codex in this project: write a policy and register the hook
    Init(guard::Init),
    #[command(flatten)]
    Guard(GuardCommand),
    /// Check the policy and the hooks
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    #[command(external_subcommand)]
    Other(Vec<OsString>),
}

fn main() -> ExitCode {
    dispatch(Cli::parse()).unwrap_or_else(|error| {
        output::note(format_args!("error: {error}"));
        ExitCode::FAILURE
    })
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Some(Command::Init(command)) => command.run(),
        Some(Command::Guard(command)) => command.run(),
        Some(Command::Doctor { json }) => {
            let project = Project::containing(Path::new("."))?;
            checks::report(checks::of_guard(&trails::places()?, &project), json)
        }
        Some(Command::Other(words)) => bail!(
            "this program has no command `{}`\n help: `--help` lists the hook's; the others need Linux, where `sentinel-runtime cli COMMAND` runs them",
            words.first().map(|it| it.to_string_lossy()).unwrap_or_default()
        ),
        None => cli.spellings.run(Cli::command),
    }
}
