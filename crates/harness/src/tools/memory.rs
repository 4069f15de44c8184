//! `remember` and `recall`, on the agent's own bank. The model names no file.

use std::fmt::Write;

use sentinel_guard::Permit;
use sentinel_policy::text;
use serde::{Deserialize, Serialize};

use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::memory::{Author, Bank};

const RECALLED_NOTES: usize = 8;
/// Shared among the notes. Each takes up to half of what is left, so the best is shown most fully.
const RECALLED_BYTES: usize = 20 << 10;
const MIN_EXCERPT_BYTES: usize = 400;
const MAX_TITLE_BYTES: usize = 200;

#[derive(Serialize, Deserialize)]
struct Remember {
    title: String,
    content: String,
}

#[derive(Serialize, Deserialize)]
struct Recall {
    query: String,
}

pub(super) fn tools() -> Vec<Tool> {
    let fields = [("title", "string", ""), ("content", "string", "")];
    let remember =
        Tool::of::<Remember>("remember", Nature::Effect, "Save a lasting note.", &fields);
    let fields = [("query", "string", "")];
    let recall = Tool::of::<Recall>("recall", Nature::Read, "Search your notes.", &fields);
    vec![
        remember.asking(Asks::IfConfigured).routed_by("note memory memorize save forget future"),
        recall.routed_by("note memory remember earlier previous last know told"),
    ]
}

impl Bench<'_> {
    fn bank(&self) -> Result<Bank, Failure> {
        Bank::open(&self.settings.places, self.agent.bank()).map_err(Failure::told)
    }
}

impl Call for Remember {
    fn subject(&self) -> &str {
        &self.title
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let masker = bench.confined.gate.recorder().masker();
        let (title, content) = (masker.text(&self.title), masker.text(&self.content));
        let author =
            Author { agent: Some(bench.cast.task.speaker()), run: Some(bench.run.to_owned()) };
        let note = bench.bank()?.remember(&title, &content, &author).map_err(Failure::told)?;
        let is_whole = title == self.title && content == self.content;
        let masked = if is_whole { "" } else { ", with what looked like secrets masked" };
        Ok(format!("saved as `{}`{masked}", note.title).into())
    }
}

impl Call for Recall {
    fn subject(&self) -> &str {
        &self.query
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let notes = bench.bank()?.recall(&self.query, RECALLED_NOTES).map_err(Failure::told)?;
        if notes.is_empty() {
            return Ok("[no note has any of those words; try others]".to_owned().into());
        }
        let mut shown = String::new();
        for note in &notes {
            let room = (RECALLED_BYTES.saturating_sub(shown.len()) / 2).max(MIN_EXCERPT_BYTES);
            let title = text::shorten(&note.title, MAX_TITLE_BYTES);
            let by = note.author.agent.as_ref().map(|it| format!(", by {}", text::shorten(it, 64)));
            let (date, by) = (note.modified.strftime("%F"), by.unwrap_or_default());
            let _ =
                write!(shown, "## {title} ({date}{by})\n{}\n\n", note.excerpt(&self.query, room));
        }
        Ok(shown.trim_end().to_owned().into())
    }
}
