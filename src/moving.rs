//! `sentinel import` and `sentinel package`.

use std::fs::File;
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Args, Subcommand};
use sentinel_harness::{Name, Scope, Settings};
use sentinel_host::moving::{Assistant, Import, Report, package};
use sentinel_policy::text;

use crate::output;

#[derive(Subcommand)]
pub enum ImportCommand {
    /// Bring in OpenClaw's agents, notes, skills, models, jobs and MCP servers
    Openclaw(Origin),
    /// The same, from Hermes Agent and its profiles
    Hermes(Origin),
}

#[derive(Args)]
pub struct Origin {
    /// Its state, like ~/.openclaw or ~/.hermes
    path: PathBuf,
    /// For its main agent, and the start of the others' names [default: the program's]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    manner: Manner,
}

#[derive(Args)]
pub struct Manner {
    /// Show what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
pub enum PackageCommand {
    /// Pack an agent or a team with its skills and tools
    Export {
        /// Its name, with `agent:` or `team:` in front if both exist
        name: String,
        /// A new file [default: NAME.sentinelpkg]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Add what a package holds, without any grant that it asks for
    Import {
        file: PathBuf,
        /// Overwrite agents, teams, skills and tools of the same names
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        manner: Manner,
    },
}

impl ImportCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (from, Origin { path, name, manner }) = match self {
            Self::Openclaw(origin) => (Assistant::OpenClaw, origin),
            Self::Hermes(origin) => (Assistant::Hermes, origin),
        };
        let import = Import { from, path: path::absolute(path)?, name, dry_run: manner.dry_run };
        manner.print(&import.run(&Settings::load()?)?)
    }
}

impl PackageCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        match self {
            Self::Export { name, output } => {
                let package = package::export(settings, &Scope::named(settings, &name)?)?;
                let file = output.unwrap_or_else(|| package.name.into());
                output::new_file(&file, &package.bytes)?;
                package.files.iter().try_for_each(|it| output::line(text::one_line(it)))?;
                output::done(format_args!("wrote `{}`", file.display()))
            }
            Self::Import { file, replace, manner } => {
                let opened = File::open(&file).map_err(|cause| {
                    anyhow!("cannot read `{}`: {cause}\n help: check the path", file.display())
                })?;
                manner.print(&package::import(settings, opened, replace, manner.dry_run)?)
            }
        }
    }
}

impl Manner {
    fn print(&self, report: &Report) -> anyhow::Result<ExitCode> {
        if self.json {
            output::json(report)?;
            return Ok(ExitCode::SUCCESS);
        }
        for it in &report.items {
            let (fate, kind) = (text::word(&it.fate), text::word(&it.kind));
            let note = if it.note.is_empty() { String::new() } else { format!(": {}", it.note) };
            output::line(text::one_line(&format!("{fate:9} {kind:8} {}{note}", it.name)))?;
        }
        if !report.asks.is_empty() {
            output::line(
                "\nIt asks for this too. None of it is granted until you edit the profile:",
            )?;
            report
                .asks
                .iter()
                .try_for_each(|it| output::line(format_args!("  {}", text::one_line(it))))?;
        }
        if report.dry_run {
            output::note("this was a dry run, and nothing was written");
        }
        Ok(ExitCode::SUCCESS)
    }
}
