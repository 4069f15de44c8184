//! `sentinel audit`.

mod keys;
mod listing;
mod verify;

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::{Args, Subcommand};
use sentinel_guard::audit;
use sentinel_guard::record::Entry;
use sentinel_trail::TrailError;

use self::listing::Listing;
pub use self::verify::Verify;
use crate::output;
use crate::trails::{self, Period, Several, Which};

#[derive(Subcommand)]
pub enum Audit {
    /// Check every entry and signature of every trail, or of a bundle
    Verify(Verify),
    /// List a trail's entries
    Log(Log),
    /// Make a bundle that someone else can verify with the public key
    Export(Export),
    /// Print a signed checkpoint. Kept elsewhere, it shows a later rollback
    Checkpoint(Checkpoint),
    /// Prove that one entry is in a trail, without disclosing the others
    Prove(Prove),
    /// Show or replace the signing key
    #[command(subcommand)]
    Key(keys::Key),
}

#[derive(Args)]
pub struct Log {
    #[command(flatten)]
    which: Several,
    #[command(flatten)]
    period: Period,
    /// Only this agent's entries
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Print the entries as they are stored, in a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    which: Several,
    #[command(flatten)]
    period: Period,
    /// Write to a new file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Checkpoint {
    #[command(flatten)]
    which: Several,
}

#[derive(Args)]
pub struct Prove {
    /// The entry's number, from 0
    index: u64,
    #[command(flatten)]
    which: Which,
    /// Also write the entry itself to this file
    #[arg(long, value_name = "FILE")]
    entry: Option<PathBuf>,
    /// Print the proof, the entry and the key as JSON
    #[arg(long)]
    json: bool,
}

impl Audit {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Verify(command) => return command.run(),
            Self::Log(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Checkpoint(command) => command.run(),
            Self::Prove(command) => command.run(),
            Self::Key(command) => command.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

impl Log {
    fn run(self) -> anyhow::Result<()> {
        let period = self.period.checked()?;
        let places = trails::places()?;
        let (keyring, mut listing) = (places.keys().keyring()?, Listing::new(self.json));
        let mut flaws = Vec::new();
        for trail in self.which.trails(&places)? {
            let verification = trail.verify(&keyring, &[], |line| {
                let wanted = |it: &Entry| {
                    period.contains(it.record.time)
                        && self.agent.as_ref().is_none_or(|agent| *agent == it.record.agent)
                };
                Entry::parse(line)
                    .filter(wanted)
                    .inspect(|entry| listing.entry(trail.name(), entry, line));
            })?;
            flaws.extend(
                verification.flaw.map(|flaw| TrailError::Unsound { path: trail.path(), flaw }),
            );
        }
        listing.finish()?;
        flaws.into_iter().next().map_or(Ok(()), |flaw| Err(flaw.into()))
    }
}

impl Export {
    fn run(self) -> anyhow::Result<()> {
        let period = self.period.checked()?;
        let places = trails::places()?;
        let trails = self.which.trails(&places)?;
        let writer: Box<dyn Write> = match &self.output {
            Some(path) => Box::new(File::create_new(path).map_err(|cause| {
                anyhow!("cannot create `{}`: {cause}\n help: choose another name", path.display())
            })?),
            None if io::stdout().is_terminal() => {
                bail!("a bundle is not for reading on a terminal\n help: add `--output FILE`")
            }
            None => Box::new(io::stdout().lock()),
        };
        let exported = audit::export(&places, trails, period, BufWriter::new(writer));
        let entries = exported.inspect_err(|_| _ = self.output.as_ref().map(fs::remove_file))?;
        output::note(format_args!(
            "exported {entries} entries. Send the key by another route; the reviewer runs\n  sentinel audit verify BUNDLE --key {}",
            places.keys().current()?
        ));
        Ok(())
    }
}

impl Checkpoint {
    fn run(self) -> anyhow::Result<()> {
        let places = trails::places()?;
        for trail in self.which.trails(&places)? {
            audit::replay(&places, &trail, drop)?
                .checkpoint
                .iter()
                .try_for_each(|checkpoint| output::line(checkpoint.note.trim_end()))?;
        }
        Ok(())
    }
}

impl Prove {
    fn run(self) -> anyhow::Result<()> {
        let places = trails::places()?;
        let receipt = audit::receipt(&places, &self.which.trail(&places)?, self.index)?;
        if let Some(path) = &self.entry {
            fs::write(path, &receipt.entry)
                .map_err(|cause| anyhow!("cannot write `{}`: {cause}", path.display()))?;
        }
        Ok(if self.json { output::json(&receipt) } else { output::line(receipt.proof.trim_end()) }?)
    }
}
