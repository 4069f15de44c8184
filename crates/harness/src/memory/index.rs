//! `index.db` and `index.md`, which are both made from the notes and may be deleted at any time.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;

use jiff::Timestamp;
use rusqlite::types::FromSql;
use rusqlite::{Connection, Params, params};
use sentinel_policy::text;

use super::folder::{self, Folder, Stamp};
use super::{Bank, Note, rank};
use crate::HarnessError;

/// Raise it with any change to the tables, the words or their grades.
const VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE bank (notes INTEGER NOT NULL, surveyed INTEGER NOT NULL) STRICT;
    INSERT INTO bank VALUES (0, 0);
    CREATE TABLE folders (path TEXT PRIMARY KEY, stamp INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE notes (
        id INTEGER PRIMARY KEY,
        path TEXT NOT NULL UNIQUE,
        folder TEXT NOT NULL,
        stamp INTEGER NOT NULL,
        modified INTEGER NOT NULL,
        title TEXT NOT NULL
    ) STRICT;
    CREATE INDEX by_folder ON notes (folder);
    CREATE INDEX by_age ON notes (modified);
    CREATE VIRTUAL TABLE words USING fts5 (
        graded, content = '', contentless_delete = 1, detail = none, tokenize = 'porter ascii'
    );
";

/// A bank of up to this many notes has every file looked at on every use.
const SMALL_BANK: usize = 1000;
/// A larger one has that done in the background, this often while it is in use.
const SURVEY_SECONDS: u64 = 30;
const LISTED_NOTES: usize = 500;

/// The bank is locked, and a transaction is open, for as long as this lives.
pub(super) struct Index<'a> {
    bank: &'a Bank,
    database: Connection,
}

/// The stamp of each note in each folder.
type Stamps = HashMap<String, HashMap<String, Stamp>>;

/// How the files differ from the index.
#[derive(Default)]
pub(super) struct Survey {
    /// One that has gone has no stamp.
    folders: Vec<(String, Option<Stamp>)>,
    /// Added, changed or gone.
    notes: Vec<String>,
}

impl<'a> Index<'a> {
    /// Gives the default if there is no bank. `work` runs again if the index had to be discarded.
    pub(super) fn with<T: Default>(
        bank: &'a Bank,
        mut work: impl FnMut(&Self) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        let _lock = match File::open(&bank.directory).and_then(|it| it.lock().map(|()| it)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(T::default()),
            lock => lock.map_err(HarnessError::at(&bank.directory))?,
        };
        let file = bank.directory.join("index.db");
        let mut attempt = || {
            let _ = File::options().write(true).create_new(true).mode(0o600).open(&file);
            let index = Self { bank, database: Connection::open(&file)? };
            index.begin()?;
            let result = work(&index)?;
            index.database.execute_batch("COMMIT")?;
            Ok(result)
        };
        let result = match attempt() {
            Err(HarnessError::Database(_)) => {
                let _ = fs::remove_file(file.with_extension("db-journal"));
                let _ = fs::remove_file(&file);
                attempt()
            }
            result => result,
        };
        result.map_err(|error| match error {
            HarnessError::Database(cause) => HarnessError::at(&file)(std::io::Error::other(cause)),
            error => error,
        })
    }

    fn begin(&self) -> Result<(), HarnessError> {
        self.database.execute_batch("PRAGMA synchronous = NORMAL; BEGIN")?;
        match self.value("PRAGMA user_version", [])? {
            VERSION => Ok(()),
            0 => {
                self.database.execute_batch(SCHEMA)?;
                Ok(self.database.pragma_update(None, "user_version", VERSION)?)
            }
            other => Err(HarnessError::Database(format!("it has format version {other}"))),
        }
    }

    /// Takes in what can be noticed quickly. True if a look at every file is due.
    pub(super) fn catch_up(&self) -> Result<bool, HarnessError> {
        let vault = &self.bank.vault;
        if self.count()? <= SMALL_BANK {
            return self.adopt(&survey(vault, self.stamps()?)).map(|()| false);
        }
        let folders = self.pairs("SELECT path, stamp FROM folders", [])?;
        let mut changed = Stamps::new();
        for (path, _) in folders.iter().filter(|(path, stamp)| vault.stamp(path) != Some(**stamp)) {
            let notes = self.pairs("SELECT path, stamp FROM notes WHERE folder = ?", [path])?;
            changed.insert(path.clone(), notes);
        }
        self.apply(&compare(vault, changed, &folders.into_keys().collect()))?;
        let surveyed: i64 = self.value("SELECT surveyed FROM bank", [])?;
        Ok(Timestamp::now().as_second().abs_diff(surveyed) >= SURVEY_SECONDS)
    }

    pub(super) fn stamps(&self) -> Result<Stamps, HarnessError> {
        let folders = self.column("SELECT path FROM folders", [])?;
        let mut stamps: Stamps = folders.into_iter().map(|path| (path, HashMap::new())).collect();
        for (path, stamp) in self.pairs("SELECT path, stamp FROM notes", [])? {
            stamps.entry(folder::parent(&path).to_owned()).or_default().insert(path, stamp);
        }
        Ok(stamps)
    }

    /// Applies a survey of the whole bank.
    pub(super) fn adopt(&self, survey: &Survey) -> Result<(), HarnessError> {
        self.apply(survey)?;
        if self.count()? > SMALL_BANK {
            self.execute("UPDATE bank SET surveyed = ?", [Timestamp::now().as_second()])?;
        }
        Ok(())
    }

    /// Spares the next use from listing the folder, which would make adding a note cost them all.
    pub(super) fn follow_own_change(&self, path: &str) -> Result<(), HarnessError> {
        let folder = folder::parent(path);
        let folders = vec![(folder.to_owned(), self.bank.vault.stamp(folder))];
        self.apply(&Survey { folders, notes: vec![path.to_owned()] })
    }

    /// Reads the files that `choose` names. If any has changed, the choice is made once more.
    pub(super) fn notes(
        &self,
        choose: impl Fn(&Self) -> Result<Vec<String>, HarnessError>,
    ) -> Result<Vec<Note>, HarnessError> {
        let read = |path: &String| Note::read(&self.bank.vault, path);
        let (mut notes, mut stale) = (Vec::new(), Vec::new());
        for path in choose(self)? {
            let known = self.value("SELECT stamp FROM notes WHERE path = ?", [&path])?;
            match read(&path).filter(|note| note.stamp == Some(known)) {
                Some(note) => notes.push(note),
                None => stale.push(path),
            }
        }
        if stale.is_empty() {
            return Ok(notes);
        }
        self.apply(&Survey { folders: Vec::new(), notes: stale })?;
        Ok(choose(self)?.iter().filter_map(read).collect())
    }

    pub(super) fn best(&self, query: &str, count: usize) -> Result<Vec<String>, HarnessError> {
        let ids = rank::best(&self.database, self.count()?, query, count)?;
        ids.into_iter().map(|id| self.value("SELECT path FROM notes WHERE id = ?", [id])).collect()
    }

    pub(super) fn newest(&self, skip: usize, count: usize) -> Result<Vec<String>, HarnessError> {
        let sql = "SELECT path FROM notes ORDER BY modified DESC, id DESC LIMIT ? OFFSET ?";
        self.column(sql, [count, skip].map(|it| i64::try_from(it).unwrap_or(i64::MAX)))
    }

    pub(super) fn count(&self) -> Result<usize, HarnessError> {
        self.value("SELECT notes FROM bank", []).map(|count: u32| count as usize)
    }

    /// Each note is read anew, so a survey that has been overtaken does no harm.
    fn apply(&self, survey: &Survey) -> Result<(), HarnessError> {
        for (path, stamp) in &survey.folders {
            let set = "INSERT INTO folders VALUES (?1, ?2) ON CONFLICT DO UPDATE SET stamp = ?2 WHERE stamp != ?2";
            match stamp {
                Some(stamp) => self.execute(set, params![path, stamp])?,
                None => self.execute("DELETE FROM folders WHERE path = ?", [path])?,
            };
        }
        if survey.notes.is_empty() {
            return Ok(());
        }
        // FTS5 writes a segment whenever ids go backwards, so all removals come first, in order.
        let mut gone: Vec<i64> = Vec::new();
        for path in &survey.notes {
            gone.extend(self.column::<i64>("SELECT id FROM notes WHERE path = ?", [path])?);
        }
        gone.sort_unstable();
        for id in &gone {
            self.execute("DELETE FROM notes WHERE id = ?", [id])?;
            self.execute("DELETE FROM words WHERE rowid = ?", [id])?;
        }
        let mut added = -(gone.len() as i64);
        for note in survey.notes.iter().filter_map(|path| Note::read(&self.bank.vault, path)) {
            let (folder, modified) = (folder::parent(&note.path), note.modified.as_microsecond());
            let row = params![note.path, folder, note.stamp, modified, note.title];
            self.execute("INSERT INTO notes VALUES (NULL, ?, ?, ?, ?, ?)", row)?;
            let row = params![self.database.last_insert_rowid(), rank::graded_words(&note)];
            self.execute("INSERT INTO words (rowid, graded) VALUES (?, ?)", row)?;
            added += 1;
        }
        self.execute("UPDATE bank SET notes = notes + ?", [added])?;
        if survey.notes.len() > SMALL_BANK {
            self.execute("INSERT INTO words (words) VALUES ('optimize')", [])?;
        }
        // Before the commit, so that a crash in between has it written again.
        self.write_page()
    }

    fn write_page(&self) -> Result<(), HarnessError> {
        let total = self.count()?;
        let mut page = format!(
            "# {}\n\nThe newest {} of {total} notes. Sentinel rewrites this page; edit the notes in `vault/`.\n\n",
            self.bank.name,
            total.min(LISTED_NOTES)
        );
        let escape = |text: &str| {
            let text = text::one_line(text);
            ["\\", "[", "]", "<", ">"]
                .iter()
                .fold(text.into_owned(), |text, it| text.replace(it, &format!("\\{it}")))
        };
        let sql = "SELECT date(modified / 1000000, 'unixepoch'), title, path FROM notes
            ORDER BY modified DESC, id DESC LIMIT ?";
        let mut statement = self.database.prepare(sql)?;
        for row in statement.query_map([LISTED_NOTES as i64], |row| row.try_into())? {
            let (date, title, path): (Option<String>, String, String) = row?;
            let (date, title) = (date.unwrap_or_default(), escape(&text::shorten(&title, 200)));
            page += &format!("- {date} [{title}](<vault/{}>)\n", escape(&path));
        }
        let file = self.bank.directory.join("index.md");
        sentinel_trail::publish(&file, page.as_bytes(), 0o600).map_err(HarnessError::at(&file))
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<usize, HarnessError> {
        Ok(self.database.prepare_cached(sql)?.execute(values)?)
    }

    fn value<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<T, HarnessError> {
        Ok(self.database.prepare_cached(sql)?.query_row(values, |row| row.get(0))?)
    }

    fn column<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Vec<T>, HarnessError> {
        let mut statement = self.database.prepare_cached(sql)?;
        Ok(statement.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn pairs(
        &self,
        sql: &str,
        values: impl Params,
    ) -> Result<HashMap<String, Stamp>, HarnessError> {
        let mut statement = self.database.prepare_cached(sql)?;
        Ok(statement.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

/// Looks at every file.
pub(super) fn survey(vault: &Folder, mut known: Stamps) -> Survey {
    known.entry(String::new()).or_default();
    let folders = known.keys().cloned().collect();
    compare(vault, known, &folders)
}

/// Looks at the folders in `known`, and at any beneath them that are not among `folders`.
fn compare(vault: &Folder, known: Stamps, folders: &HashSet<String>) -> Survey {
    let (mut survey, mut pending) = (Survey::default(), Vec::from_iter(known));
    while let Some((path, mut known)) = pending.pop() {
        // The stamp comes first, so that a change during the listing is seen next time.
        let stamp = vault.stamp(&path);
        let listing = stamp.and_then(|_| vault.list(&path).ok()).unwrap_or_default();
        let notes = listing.notes.into_iter();
        let changed = notes.filter(|(note, stamp)| known.remove(note) != Some(*stamp));
        survey.notes.extend(changed.map(|(note, _)| note));
        survey.notes.extend(known.into_keys());
        let new = listing.folders.into_iter().filter(|folder| !folders.contains(folder));
        pending.extend(new.map(|folder| (folder, HashMap::new())));
        survey.folders.push((path, stamp));
    }
    survey.notes.sort_unstable();
    survey
}
