//! Keeps a bank and a folder of an Obsidian vault the same. Each note is compared on both sides
//! with what the last sync left, which tells an edit from a deletion without trusting any clock.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sentinel_guard::Places;
use sentinel_policy::Digest;
use serde::{Deserialize, Serialize};

use super::Bank;
use super::folder::{Content, Folder};
use crate::HarnessError;
use crate::store::make_private;

const VERSION: u32 = 1;
const MAX_FILE_BYTES: usize = 16 << 20;
const MARKER: &str = ".obsidian";

/// What a sync did, by the notes' paths.
#[derive(Default, Serialize)]
pub struct Synced {
    pub to_bank: Vec<String>,
    pub to_vault: Vec<String>,
    pub removed_from_bank: Vec<String>,
    pub removed_from_vault: Vec<String>,
    /// The bank's versions of notes that changed on both sides, under their new names.
    pub conflicts: Vec<String>,
    /// What was left as it is, and why.
    pub skipped: BTreeMap<String, String>,
    /// Holds whatever was removed or replaced.
    pub trash: Option<PathBuf>,
}

/// What it means when one side has none of the notes that the last sync left.
#[derive(Clone, Copy, PartialEq)]
pub enum Emptied {
    Accident,
    Intended,
}

#[derive(Serialize, Deserialize)]
struct Link {
    version: u32,
    folder: PathBuf,
    /// The vault's settings. A mount point without its disk lacks them.
    marker: Option<PathBuf>,
    notes: BTreeMap<String, Digest>,
}

struct Sync<'a> {
    bank: &'a Folder,
    vault: Folder,
    trash: Folder,
    done: Synced,
}

impl Bank {
    /// The folder that it is linked with.
    pub fn linked(&self) -> Result<Option<PathBuf>, HarnessError> {
        Ok(self.read_link()?.map(|link| link.folder))
    }

    /// `folder` is a vault or a folder in one. Nothing is copied until [`Self::sync`].
    pub fn link(&self, places: &Places, folder: &Path) -> Result<PathBuf, HarnessError> {
        let refuse = |why: &str, help: &str| {
            Err(HarnessError::invalid(format!("cannot link `{}`: {why}", folder.display()), help))
        };
        let help = "name an Obsidian vault, or a folder in one";
        let folder = match fs::canonicalize(folder) {
            Ok(folder) if folder.is_dir() && folder.to_str().is_some() => folder,
            Ok(_) => return refuse("it is not a folder with a UTF-8 name", help),
            Err(cause) => return refuse(&cause.to_string(), help),
        };
        let overlaps = |it: &PathBuf| it.starts_with(&folder) || folder.starts_with(it);
        if places.private().iter().chain([&self.directory]).any(overlaps) {
            return refuse("it holds Sentinel's own files, or is among them", help);
        }
        make_private(self.vault())?;
        let _turn = self.take_turn()?;
        match self.linked()? {
            Some(linked) if linked == folder => {}
            Some(linked) => {
                let why = format!("`{}` is linked with `{}`", self.name, linked.display());
                return refuse(&why, &format!("run `{}` first", self.command("unlink")));
            }
            None => {
                let marker = folder.ancestors().map(|it| it.join(MARKER)).find(|it| it.is_dir());
                let (folder, notes) = (folder.clone(), BTreeMap::new());
                self.write_link(&Link { version: VERSION, folder, marker, notes })?;
            }
        }
        Ok(folder)
    }

    /// Both sides keep their notes. False if there was no link.
    pub fn unlink(&self) -> Result<bool, HarnessError> {
        if !self.link_file().exists() {
            return Ok(false);
        }
        let (_turn, file) = (self.take_turn()?, self.link_file());
        fs::remove_file(&file).map(|()| true).map_err(HarnessError::at(&file))
    }

    /// A sync that is cut short loses nothing, and the next one finishes it.
    pub fn sync(&self, emptied: Emptied) -> Result<Synced, HarnessError> {
        let _turn = self.exists().then(|| self.take_turn()).transpose()?;
        let mut link = self.read_link()?.ok_or_else(|| {
            let problem = format!("the bank `{}` is not linked with a vault", self.name);
            HarnessError::invalid(problem, format!("run `{} FOLDER`", self.command("link")))
        })?;
        self.check_present(&link)?;
        make_private(self.vault())?;
        let (vault, trash) = (Folder(link.folder.clone()), self.trash());
        let mut sync = Sync { bank: &self.vault, vault, trash, done: Synced::default() };
        let mut paths: BTreeSet<_> = link.notes.keys().cloned().collect();
        for (side, other) in [(&sync.vault, sync.bank), (sync.bank, &sync.vault)] {
            let notes = walk(side, &mut sync.done.skipped)?;
            if emptied == Emptied::Accident && link.is_lost_from(side, &notes, other) {
                return Err(HarnessError::invalid(
                    format!(
                        "`{}` has none of the notes that the last sync left there, so nothing was changed",
                        side.0.display()
                    ),
                    format!(
                        "mount or restore it; or unlink and link again to copy them back; or, if you deleted them, run `{} --allow-empty`",
                        self.command("sync")
                    ),
                ));
            }
            paths.extend(notes);
        }
        for path in paths {
            if let Err(cause) = sync.note(&path, &mut link) {
                sync.done.skipped.insert(path, cause.to_string());
            }
        }
        self.write_link(&link)?;
        self.refresh()?;
        Ok(Synced { trash: Some(sync.trash.0).filter(|trash| trash.exists()), ..sync.done })
    }

    fn check_present(&self, link: &Link) -> Result<(), HarnessError> {
        let is_there = |it: &&PathBuf| it.is_dir() && it.canonicalize().is_ok_and(|to| to == **it);
        let marker = link.marker.as_ref().filter(|marker| !marker.is_dir());
        let Some(missing) = Some(&link.folder).filter(|it| !is_there(it)).or(marker) else {
            return Ok(());
        };
        Err(HarnessError::invalid(
            format!("`{}` is missing, so nothing was changed", missing.display()),
            format!(
                "mount the vault; if it has moved, run `{}` and link again",
                self.command("unlink")
            ),
        ))
    }

    fn command(&self, verb: &str) -> String {
        format!("sentinel memory {verb} --bank {}", self.name)
    }

    fn take_turn(&self) -> Result<File, HarnessError> {
        let file = self.directory.join("link.lock");
        let lock = File::options().append(true).create(true).open(&file);
        lock.and_then(|it| it.lock().map(|()| it)).map_err(HarnessError::at(&file))
    }

    fn link_file(&self) -> PathBuf {
        self.directory.join("link.json")
    }

    fn read_link(&self) -> Result<Option<Link>, HarnessError> {
        let file = self.link_file();
        let bytes = match fs::read(&file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(HarnessError::at(&file))?,
        };
        let link = serde_json::from_slice(&bytes).ok().filter(|it: &Link| it.version == VERSION);
        link.map(Some).ok_or_else(|| HarnessError::Config {
            file,
            problem: "it is damaged, or from a later release".to_owned(),
            help: format!("run `{}` and link again, which deletes nothing", self.command("unlink")),
        })
    }

    fn write_link(&self, link: &Link) -> Result<(), HarnessError> {
        let (file, json) = (self.link_file(), serde_json::to_vec(link)?);
        sentinel_trail::publish(&file, &json, 0o600).map_err(HarnessError::at(&file))
    }
}

impl Link {
    /// True if a sync would delete from `other` all that the two had in common. Moved notes count.
    fn is_lost_from(&self, side: &Folder, notes: &[String], other: &Folder) -> bool {
        let digests: HashSet<_> = self.notes.values().collect();
        let content = |side, path| read(side, path).ok().flatten();
        let has_moved = |path| content(side, path).is_some_and(|it| digests.contains(&digest(&it)));
        !notes.iter().any(|path| self.notes.contains_key(path))
            && self.notes.keys().any(|path| content(other, path).is_some())
            && !notes.iter().any(|path| has_moved(path))
    }
}

impl Sync<'_> {
    fn note(&mut self, path: &str, link: &mut Link) -> io::Result<()> {
        let (ours, theirs) = (read(self.bank, path)?, read(&self.vault, path)?);
        let (in_bank, in_vault) = (ours.as_ref().map(digest), theirs.as_ref().map(digest));
        let earlier = link.notes.get(path).copied();
        // An edit beats a deletion, and of two edits the person's keeps the name.
        let bank_wins = in_vault == earlier || in_vault.is_none() && in_bank != earlier;
        if in_bank != in_vault {
            if let Some(ours) = ours.as_ref().filter(|_| !bank_wins && in_bank != earlier) {
                let copy = self.keep_both(path, ours)?;
                link.notes.insert(copy, digest(ours));
            }
            let (side, new, old) =
                if bank_wins { (&self.vault, ours, theirs) } else { (self.bank, theirs, ours) };
            if let Some(old) = &old {
                self.trash.copy_in(path, old, None)?;
            }
            match (&new, &old) {
                (Some(new), old) => side.copy_in(path, new, old.as_ref())?,
                (None, old) => old.iter().try_for_each(|old| side.remove(path, old))?,
            }
            let list = match (bank_wins, new.is_some()) {
                (true, true) => &mut self.done.to_vault,
                (true, false) => &mut self.done.removed_from_vault,
                (false, true) => &mut self.done.to_bank,
                (false, false) => &mut self.done.removed_from_bank,
            };
            list.push(path.to_owned());
        }
        match if bank_wins { in_bank } else { in_vault } {
            Some(digest) => link.notes.insert(path.to_owned(), digest),
            None => link.notes.remove(path),
        };
        Ok(())
    }

    /// The copy is named after its content, so that a repeated sync makes no second one.
    fn keep_both(&mut self, path: &str, ours: &Content) -> io::Result<String> {
        let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
        let copy = format!("{stem} (conflict {}).md", digest(ours).short());
        for side in [self.bank, &self.vault] {
            if read(side, &copy)?.is_none_or(|there| there.bytes != ours.bytes) {
                side.copy_in(&copy, ours, None)?;
            }
        }
        self.done.conflicts.push(copy.clone());
        Ok(copy)
    }
}

fn walk(
    side: &Folder,
    skipped: &mut BTreeMap<String, String>,
) -> Result<Vec<String>, HarnessError> {
    let (mut notes, mut pending) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = pending.pop() {
        match side.list(&folder) {
            Ok(listing) => {
                notes.extend(listing.notes.into_iter().map(|(path, _)| path));
                pending.extend(listing.folders);
            }
            Err(cause) if folder.is_empty() => return Err(HarnessError::at(&side.0)(cause)),
            Err(cause) => _ = skipped.insert(folder, cause.to_string()),
        }
    }
    Ok(notes)
}

/// A file that cannot be read is an error, so it is never taken for a deleted one.
fn read(side: &Folder, path: &str) -> io::Result<Option<Content>> {
    match side.read(path, MAX_FILE_BYTES + 1)? {
        Some(content) if content.bytes.len() > MAX_FILE_BYTES => {
            Err(io::Error::other("it is larger than 16 MiB"))
        }
        content => Ok(content),
    }
}

fn digest(content: &Content) -> Digest {
    Digest::of(&content.bytes)
}
