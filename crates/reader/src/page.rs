//! The answer as it grows: within its limits, and with credentials masked before anything is cut,
//! since half of one would not be recognised.

use std::borrow::Cow;

use sentinel_datasource::{Limits, SourceError};
use sentinel_policy::mask::{Masker, REDACTED};
use sentinel_policy::text;
use serde_json::Value;

use crate::Answer;

/// Kept free for the line that says what was left out.
const NOTE_BYTES: usize = 200;
const MAX_ERROR_BYTES: usize = 2000;

pub(crate) struct Page {
    pub limits: Limits,
    pub masker: Masker,
    text: String,
    rows: usize,
}

impl Page {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, masker: Masker::default(), text: String::new(), rows: 0 }
    }

    /// How many more bytes fit.
    pub(crate) fn room(&self) -> usize {
        self.limits.bytes.saturating_sub(self.text.len() + NOTE_BYTES)
    }

    /// Adds a line, if it fits.
    #[must_use]
    pub(crate) fn fits(&mut self, line: &str) -> bool {
        let fits = line.len() < self.room();
        self.text.extend([line, "\n"].into_iter().filter(|_| fits));
        fits
    }

    /// Adds a line, or else says that the answer is cut and how to get the rest.
    pub(crate) fn line(&mut self, line: &str, remedy: &str) -> bool {
        let fits = self.fits(line);
        if !fits {
            self.note(&format!("cut at the limit of {} bytes; {remedy}", self.limits.bytes));
        }
        fits
    }

    /// Like [`Self::line`], for one that counts as a row.
    pub(crate) fn counted(&mut self, line: &str, remedy: &str) -> bool {
        if self.rows == self.limits.rows {
            self.note(&format!("cut at the limit of {} rows; {remedy}", self.rows));
            return false;
        }
        self.rows += 1;
        self.line(line, remedy)
    }

    pub(crate) fn note(&mut self, note: &str) {
        self.text.extend(["[", note, "]\n"]);
    }

    /// Says `note` if no row was added.
    pub(crate) fn or_note(&mut self, note: &str) {
        if self.rows == 0 {
            self.note(note);
        }
    }

    pub(crate) fn columns(&mut self, names: &[String]) -> bool {
        self.line(&Value::from(names).to_string(), "select fewer columns")
    }

    pub(crate) fn row(&mut self, names: &[String], mut cells: Vec<Value>) -> bool {
        cells.iter_mut().zip(names).for_each(|(cell, name)| self.mask_value(name, cell));
        self.record(&cells.into())
    }

    pub(crate) fn document(&mut self, mut document: Value) -> bool {
        self.mask_value("", &mut document);
        self.record(&document)
    }

    fn record(&mut self, record: &Value) -> bool {
        let line = record.to_string();
        // A first row that is too long is shown in part, where a later one is left for another query.
        if self.rows == 0 && line.len() >= self.room() {
            let _ = self.fits(&text::shorten(&line, self.room().saturating_sub(4)));
        }
        self.counted(&line, "narrow the query, or page through it")
    }

    fn mask_value(&self, name: &str, value: &mut Value) {
        match value {
            Value::String(it) if Masker::is_secret_field(name, it) => *it = REDACTED.into(),
            Value::String(it) => *it = self.masked(it).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|it| self.mask_value(name, it)),
            Value::Object(fields) => fields.iter_mut().for_each(|it| self.mask_value(it.0, it.1)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Every line keeps its number.
    pub(crate) fn masked<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found = self.masker.find(text);
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|(range, _)| range.start);
        let (mut masked, mut done) = (String::new(), 0);
        for (range, _) in found {
            masked.extend(text.get(done..range.start).into_iter().flat_map(|it| [it, REDACTED]));
            for _ in text.get(done.max(range.start)..range.end).unwrap_or_default().matches('\n') {
                masked.extend(["\n", REDACTED]);
            }
            done = done.max(range.end);
        }
        (masked + text.get(done..).unwrap_or_default()).into()
    }

    /// Names, schemas and servers' messages are masked here.
    pub(crate) fn finish(self, answered: Answer) -> Answer<String> {
        let shown = |it: &str| text::shorten(&self.masked(it), MAX_ERROR_BYTES).into_owned();
        answered.map_err(|it| SourceError::new(shown(&it.problem), shown(&it.help)))?;
        Ok(self.masked(self.text.trim_end()).into_owned())
    }
}
