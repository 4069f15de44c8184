//! Banks of notes. The Markdown files are the record, and people may change them at any time.

mod folder;
mod index;
mod link;
mod note;
mod rank;
mod words;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread;

use jiff::Timestamp;
use sentinel_guard::Places;
use sentinel_policy::Digest;
use serde::Serialize;

use self::folder::Folder;
use self::index::Index;
pub use self::link::{Emptied, Synced};
pub use self::note::{Author, MAX_NOTE_BYTES, Note, decode};
use crate::store::make_private;
use crate::{HarnessError, Name, Settings};

/// It holds nothing open, and its folder is made by the first note or link.
#[derive(Clone)]
pub struct Bank {
    name: Name,
    directory: PathBuf,
    vault: Folder,
}

#[derive(Default, Serialize)]
pub struct Page {
    /// In the whole bank.
    pub total: usize,
    pub notes: Vec<Note>,
}

/// The notes that were last written or changed, newest first.
pub fn latest(places: &Places, bank: &Name, count: usize) -> Result<Vec<Note>, HarnessError> {
    if !root(places).join(bank).try_exists().unwrap_or(true) {
        return Ok(Vec::new());
    }
    Ok(Bank::open(places, bank)?.list(0, count)?.notes)
}

pub fn banks(places: &Places) -> Vec<Name> {
    let root = root(places);
    Name::all_in(&root, "").into_iter().filter(|name| root.join(name).is_dir()).collect()
}

#[derive(Serialize)]
pub struct Overview {
    pub name: Name,
    pub notes: usize,
    pub link: Option<PathBuf>,
}

pub fn overview(places: &Places) -> Result<Vec<Overview>, HarnessError> {
    let of = |name: Name| {
        let bank = Bank::open(places, &name)?;
        Ok(Overview { notes: bank.list(0, 0)?.total, link: bank.linked()?, name })
    };
    banks(places).into_iter().map(of).collect()
}

/// The head agent's bank.
pub fn default_bank(settings: &Settings) -> Result<Name, HarnessError> {
    Ok(crate::Agent::find(settings, &settings.head())?.bank().clone())
}

fn root(places: &Places) -> PathBuf {
    places.state.join("memory")
}

impl Bank {
    pub fn open(places: &Places, name: &Name) -> Result<Self, HarnessError> {
        let named = root(places).join(name);
        let directory = match fs::canonicalize(&named) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                fs::canonicalize(root(places)).map_or(named, |root| root.join(name))
            }
            real => real.map_err(HarnessError::at(&named))?,
        };
        Ok(Self { name: name.clone(), vault: Folder(directory.join("vault")), directory })
    }

    pub fn exists(&self) -> bool {
        self.directory.try_exists().unwrap_or(true)
    }

    /// The folder of its notes.
    pub fn vault(&self) -> &Path {
        &self.vault.0
    }

    /// Adds a note, and never replaces one. Repeating a title with its content adds nothing.
    pub fn remember(
        &self,
        title: &str,
        content: &str,
        author: &Author,
    ) -> Result<Note, HarnessError> {
        let draft = Note::new(title, content, author)?;
        let (stem, text) = (draft.file_stem(), draft.to_markdown());
        let suffix = Digest::of(format!("{}\n{}", draft.title, draft.content)).short();
        make_private(self.vault())?;
        let mut written = None;
        self.indexed(|index| {
            let alike = (2..).map(|count| format!("{stem} {suffix} {count}.md"));
            let mut paths =
                [format!("{stem}.md"), format!("{stem} {suffix}.md")].into_iter().chain(alike);
            while let (None, Some(path)) = (&written, paths.next()) {
                let is_same = |it: &Note| it.title == draft.title && it.content == draft.content;
                match self.vault.create(&path, text.as_bytes()) {
                    Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                        written = Note::read(&self.vault, &path).filter(is_same);
                    }
                    created => {
                        created.map_err(HarnessError::at(&self.vault().join(&path)))?;
                        written = Some(Note { path: path.clone(), ..draft.clone() });
                        index.follow_own_change(&path)?;
                    }
                }
            }
            Ok(())
        })?;
        written.ok_or_else(|| HarnessError::NotFound { what: "bank", id: self.name.to_string() })
    }

    /// The notes that best match the words of `query`, best first. No text is a syntax error.
    pub fn recall(&self, query: &str, count: usize) -> Result<Vec<Note>, HarnessError> {
        self.indexed(|index| index.notes(|index| index.best(query, count)))
    }

    /// Newest first.
    pub fn list(&self, skip: usize, count: usize) -> Result<Page, HarnessError> {
        self.indexed(|index| {
            let notes = index.notes(|index| index.newest(skip, count))?;
            Ok(Page { total: index.count()?, notes })
        })
    }

    /// `path` is a [`Note::path`], with or without its `.md`.
    pub fn read(&self, path: &str) -> Result<Note, HarnessError> {
        let mut paths = [path.to_owned(), format!("{path}.md")].into_iter();
        paths
            .find_map(|path| Note::read(&self.vault, &path))
            .ok_or_else(|| HarnessError::NotFound { what: "note", id: path.to_owned() })
    }

    /// Moves a note to the bank's trash, and says where it is now.
    pub fn forget(&self, path: &str) -> Result<PathBuf, HarnessError> {
        let (path, trash) = (self.read(path)?.path, self.trash());
        self.indexed(|index| {
            let moved = self.vault.move_to(&trash, &path);
            moved.map_err(HarnessError::at(&self.vault().join(&path)))?;
            index.follow_own_change(&path)
        })?;
        Ok(trash.0.join(path))
    }

    /// Looks at every file now. The other methods do that only for a small bank.
    pub fn refresh(&self) -> Result<(), HarnessError> {
        // The files are looked at with the index unlocked, so that nobody waits for it.
        let known = Index::with(self, |index| index.stamps())?;
        let survey = index::survey(&self.vault, known);
        Index::with(self, |index| index.adopt(&survey))
    }

    /// A folder for what is deleted or replaced from now on.
    fn trash(&self) -> Folder {
        let now = Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S%.6fZ");
        Folder(self.directory.join("trash").join(now.to_string()))
    }

    fn indexed<T: Default>(
        &self,
        mut work: impl FnMut(&Index<'_>) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        let (result, is_due) = Index::with(self, |index| {
            let is_due = index.catch_up()?;
            Ok((work(index)?, is_due))
        })?;
        if is_due {
            let bank = self.clone();
            // If this fails, or the process ends first, the next call starts another.
            let _ = thread::Builder::new().spawn(move || {
                let turn = fs::File::open(bank.vault()).ok().filter(|it| it.try_lock().is_ok());
                turn.map(|_turn| bank.refresh())
            });
        }
        Ok(result)
    }
}
