//! `sentinel memory`.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::memory::{self, Author, Bank, Emptied, MAX_NOTE_BYTES, Note, Synced};
use sentinel_harness::{HarnessError, Name, Settings};
use sentinel_policy::text;
use serde_json::json;

use crate::output;

const EXCERPT_BYTES: usize = 240;

#[derive(Args)]
pub struct Memory {
    #[command(subcommand)]
    verb: Verb,
    /// An agent's name, or a shared bank's [default: the head agent's bank]
    #[arg(long, global = true, visible_alias = "agent", value_name = "NAME")]
    bank: Option<Name>,
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List the banks
    Banks,
    /// List a bank's notes, newest first
    List {
        #[arg(long, default_value_t = 50)]
        limit: usize,
        /// Leave out this many of the newest
        #[arg(long, default_value_t = 0)]
        skip: usize,
    },
    /// Find notes, as an agent's `recall` does
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        #[arg(long, default_value_t = 10)]
        limit: usize,
    },
    /// Print a note
    Show { note: String },
    /// Add a note
    Add {
        title: String,
        /// [default: standard input]
        #[arg(allow_hyphen_values = true)]
        content: Option<String>,
    },
    /// Move a note to the bank's trash
    Forget { note: String },
    /// Link a bank with an Obsidian vault, or with one folder of it, and sync them
    Link { folder: PathBuf },
    /// End the link. Both sides keep their notes
    Unlink,
    /// Carry changes both ways between a bank and its vault
    Sync {
        /// Go on although one side has lost all of its notes
        #[arg(long)]
        allow_empty: bool,
    },
}

impl Memory {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let name = self.bank.clone().map_or_else(|| memory::default_bank(&settings), Ok)?;
        let bank = Bank::open(&settings.places, &name)?;
        let needs_bank = !matches!(self.verb, Verb::Banks | Verb::Add { .. } | Verb::Link { .. });
        if self.bank.is_some() && needs_bank && !bank.exists() {
            return Err(HarnessError::NotFound { what: "bank", id: name.to_string() }.into());
        }
        match &self.verb {
            Verb::Banks => self.banks(&settings)?,
            Verb::List { limit, skip } => self.list(&bank, *skip, *limit)?,
            Verb::Search { words, limit } => self.search(&bank, &words.join(" "), *limit)?,
            Verb::Show { note } => {
                let note = bank.read(note)?;
                self.print(&note, format!("{}\n\n{}", heading(&note), note.content))?;
            }
            Verb::Add { title, content } => {
                let content = content.clone().map_or_else(read_input, Ok)?;
                let note = bank.remember(title, &content, &Author::default())?;
                self.print(&note, bank.vault().join(&note.path).display().to_string())?;
            }
            Verb::Forget { note } => {
                let kept = bank.forget(note)?.display().to_string();
                self.print(&json!({"trash": kept}), format!("Moved to {kept}"))?;
            }
            Verb::Link { folder } => {
                let folder = bank.link(&settings.places, folder)?;
                output::note(format_args!("Linked `{name}` with {}", folder.display()));
                return self.report(&bank.sync(Emptied::Accident)?);
            }
            Verb::Unlink => {
                let unlinked = bank.unlink()?;
                let what = if unlinked { "is no longer" } else { "was not" };
                self.print(&json!({"unlinked": unlinked}), format!("`{name}` {what} linked."))?;
            }
            Verb::Sync { allow_empty } => {
                let emptied = if *allow_empty { Emptied::Intended } else { Emptied::Accident };
                return self.report(&bank.sync(emptied)?);
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn banks(&self, settings: &Settings) -> anyhow::Result<()> {
        let banks = memory::overview(&settings.places)?;
        if self.json {
            return Ok(output::json(&banks)?);
        }
        let rows = banks.into_iter().map(|it| {
            [
                it.name.to_string(),
                it.notes.to_string(),
                it.link.unwrap_or_default().display().to_string(),
            ]
        });
        Ok(output::table(["BANK", "NOTES", "LINKED WITH"], rows)?)
    }

    fn list(&self, bank: &Bank, skip: usize, limit: usize) -> anyhow::Result<()> {
        bank.refresh()?;
        let page = bank.list(skip, limit)?;
        if self.json {
            return Ok(output::json(&page)?);
        }
        let shown = skip.saturating_add(page.notes.len());
        let rows = page.notes.into_iter().map(|Note { modified, author, path, .. }| {
            let [agent, run] = [author.agent, author.run].map(Option::unwrap_or_default);
            [output::local_time(modified), agent, run, path]
        });
        output::table(["CHANGED", "AGENT", "RUN", "NOTE"], rows)?;
        if shown < page.total {
            output::note(format_args!("{} more: add `--skip {shown}`", page.total - shown));
        }
        Ok(())
    }

    fn search(&self, bank: &Bank, query: &str, limit: usize) -> anyhow::Result<()> {
        bank.refresh()?;
        let notes = bank.recall(query, limit)?;
        if self.json {
            return Ok(output::json(&notes)?);
        }
        if notes.is_empty() {
            output::note("No note has any of those words.");
        }
        for note in &notes {
            let excerpt = note.excerpt(query, EXCERPT_BYTES).replace('\n', " ");
            output::line(format_args!("{}\n    {excerpt}", text::one_line(&note.path)))?;
        }
        Ok(())
    }

    fn report(&self, synced: &Synced) -> anyhow::Result<ExitCode> {
        let mut summary = format!(
            "{} copied to the bank, {} to the vault; {} removed from the bank, {} from the vault",
            synced.to_bank.len(),
            synced.to_vault.len(),
            synced.removed_from_bank.len(),
            synced.removed_from_vault.len()
        );
        for copy in &synced.conflicts {
            summary += &format!("\nconflict: the bank's version is now {}", text::one_line(copy));
        }
        for (path, why) in &synced.skipped {
            summary += &format!("\nskipped {}: {why}", text::one_line(path));
        }
        if let Some(trash) = &synced.trash {
            summary += &format!("\nWhat was removed or replaced is in {}", trash.display());
        }
        self.print(synced, summary)?;
        Ok(u8::from(!synced.skipped.is_empty()).into())
    }

    fn print(&self, value: &impl serde::Serialize, text: String) -> io::Result<()> {
        if self.json { output::json(value) } else { output::line(text) }
    }
}

fn heading(note: &Note) -> String {
    let Author { agent, run } = &note.author;
    let origin = [("by", agent), ("in run", run)].into_iter();
    let origin: String =
        origin.filter_map(|(label, value)| Some(format!(" {label} {}", value.as_ref()?))).collect();
    let time = output::local_time(note.created.unwrap_or(note.modified));
    format!("{}\nWritten {time}{}", text::one_line(&note.title), text::one_line(&origin))
}

fn read_input() -> io::Result<String> {
    if io::stdin().is_terminal() {
        output::note("Type the note, and end it with Ctrl-D.");
    }
    let mut bytes = Vec::new();
    // UTF-16 may take twice the bytes of the note that it becomes.
    io::stdin().take(2 * MAX_NOTE_BYTES as u64 + 4).read_to_end(&mut bytes)?;
    Ok(memory::decode(&bytes))
}
