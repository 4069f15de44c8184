//! Bringing agents in, from a package or from another assistant's state, and packing them up.
//!
//! A source is first read whole into [`Piece`]s. Nothing is written before each has been checked.

mod archive;
mod assistant;
mod hermes;
mod openclaw;
pub mod package;
mod piece;
mod source;

use schemars::JsonSchema;
use sentinel_harness::Settings;
use serde::Serialize;

pub use self::assistant::{Assistant, Import};
pub use self::piece::Kind;
use self::piece::{Body, Piece, Shelves};
use crate::HostError;

#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "ImportReport")]
pub struct Report {
    /// Nothing was written.
    pub dry_run: bool,
    pub items: Vec<Item>,
    /// What a package asks for, and was not given.
    pub asks: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ImportItem")]
pub struct Item {
    pub kind: Kind,
    pub name: String,
    pub fate: Fate,
    pub note: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ImportFate")]
pub enum Fate {
    Added,
    Changed,
    Unchanged,
    /// Something else has its name, and stays.
    Conflict,
    Skipped,
}

/// What an import is going to do.
struct Plan<'a> {
    shelves: Shelves<'a>,
    report: Report,
    /// Each with what it replaces.
    writes: Vec<(Piece, Option<Body>)>,
}

impl<'a> Plan<'a> {
    fn new(settings: &'a Settings, dry_run: bool) -> Self {
        let report = Report { dry_run, ..Report::default() };
        Self { shelves: Shelves::new(settings), report, writes: Vec::new() }
    }

    /// Fails if the piece is unusable.
    fn add(&mut self, piece: Piece, note: &str, replaces: bool) -> Result<Fate, HostError> {
        self.shelves.check(&piece)?;
        let current = self.shelves.read(&piece)?;
        let (fate, note) = match &current {
            None => (Fate::Added, note),
            Some(body) if *body == piece.body => (Fate::Unchanged, ""),
            Some(_) if replaces => (Fate::Changed, note),
            Some(_) => (Fate::Conflict, "another of this name is here, and is kept"),
        };
        self.tell(piece.kind, &piece.name, fate, note);
        if matches!(fate, Fate::Added | Fate::Changed) {
            self.writes.push((piece, current));
        }
        Ok(fate)
    }

    /// An agent that was here first gets neither the notes nor the jobs of its namesake.
    fn spare_namesakes(&mut self) {
        let taken = self
            .report
            .items
            .iter()
            .filter(|it| it.kind == Kind::Agent && it.fate == Fate::Conflict);
        for agent in Vec::from_iter(taken.map(|it| it.name.clone())) {
            for (piece, _) in self.writes.extract_if(.., |it| it.0.belongs_to(&agent)) {
                let items = self.report.items.iter_mut();
                for item in items.filter(|it| it.kind == piece.kind && it.name == piece.name) {
                    item.fate = Fate::Skipped;
                    item.note = format!("`{agent}` is another agent here; choose a `--name`");
                }
            }
        }
    }

    fn tell(&mut self, kind: Kind, name: &str, fate: Fate, note: &str) {
        self.report.items.push(Item { kind, name: name.to_owned(), fate, note: note.to_owned() });
    }

    /// If one write fails, those before it are taken back.
    fn carry_out(mut self) -> Result<Report, HostError> {
        self.writes.sort_by_key(|it| it.0.kind);
        self.report.items.sort_by_key(|it| (it.fate == Fate::Skipped, it.kind));
        for (done, (piece, _)) in self.writes.iter().enumerate().filter(|_| !self.report.dry_run) {
            let Err(error) = self.shelves.write(piece, &piece.body) else { continue };
            for (piece, before) in self.writes.iter().take(done).rev() {
                let _ = match before {
                    Some(body) => self.shelves.write(piece, body),
                    None => self.shelves.remove(piece),
                };
            }
            return Err(error);
        }
        Ok(self.report)
    }
}
