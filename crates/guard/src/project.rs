//! The project that a directory belongs to, and the policy files that govern it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use sentinel_policy::document::Document;
use sentinel_policy::{Digest, Layer, Locations, Policy, Trust};

use crate::files::{read_text, real};
use crate::{GuardError, Places, read_yaml};

const MAX_WORKTREES: usize = 256;

/// The mode bits of a directory such as `/tmp`.
const SHARED_MODE: u32 = 0o1002;

#[derive(Clone, Debug)]
pub struct Project {
    /// The nearest directory that holds a repository or a policy file.
    pub root: PathBuf,
    /// The directory that the agent works in.
    pub workspace: PathBuf,
}

/// A policy file that a person has named, and thereby accepted.
#[derive(Clone, Copy)]
pub enum Extra<'a> {
    None,
    Added(&'a Path),
    /// It stands in for the file at the project's root.
    Replacing(&'a Path),
}

impl Project {
    pub fn containing(directory: &Path) -> Result<Self, GuardError> {
        let workspace = real(directory)?;
        let root = workspace.ancestors().find(|it| is_root(it)).unwrap_or(&workspace).to_owned();
        Ok(Self { root, workspace })
    }

    /// The projects that this one lies within, innermost first.
    pub(crate) fn enclosing(&self) -> impl Iterator<Item = Self> {
        let roots = self.root.ancestors().skip(1).filter(|it| is_root(it));
        roots.map(|root| Self { root: root.to_owned(), workspace: self.workspace.clone() })
    }

    /// The name of the project's trail. It comes from the directory itself and not from its path,
    /// so it survives a move, is shared by git worktrees, and differs in a copy.
    pub fn id(&self) -> Result<String, GuardError> {
        let directory = self.main_worktree().unwrap_or_else(|| self.root.clone());
        let metadata = fs::metadata(&directory).map_err(GuardError::reading(&directory))?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let identity = format!("{} {}", metadata.ino(), born.unwrap_or_default().as_nanos());
        Ok(format!("project-{}", Digest::of(identity).short()))
    }

    /// The directory in which git keeps this project's objects and branches.
    pub fn git_directory(&self) -> Option<PathBuf> {
        let marker = self.root.join(".git");
        if fs::symlink_metadata(&marker).ok()?.is_dir() {
            return Some(marker);
        }
        // The repository must point back here: otherwise any directory could claim another's.
        let text = |file: &Path| read_text(file).ok().flatten();
        let own = self.root.join(text(&marker)?.strip_prefix("gitdir:")?.trim());
        let back = real(&own.join(text(&own.join("gitdir"))?.trim())).ok()?;
        let own = real(&own).ok().filter(|_| back == marker)?;
        Some(own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?.to_owned())
    }

    /// The roots of the repository's linked worktrees, as git has noted them.
    fn linked_worktrees(&self) -> Vec<PathBuf> {
        let notes = self.git_directory().and_then(|git| fs::read_dir(git.join("worktrees")).ok());
        let root = |note: fs::DirEntry| {
            Some(
                real(&note.path().join(read_text(&note.path().join("gitdir")).ok()??.trim()))
                    .ok()?
                    .parent()?
                    .to_owned(),
            )
        };
        notes.into_iter().flatten().flatten().take(MAX_WORKTREES).filter_map(root).collect()
    }

    pub(crate) fn main_worktree(&self) -> Option<PathBuf> {
        let common = self.git_directory()?;
        Some(if common.ends_with(".git") { common.parent()? } else { &common }.to_owned())
    }

    /// The policy files at or above the workspace, outermost first.
    pub fn policy_files(&self) -> Vec<PathBuf> {
        let directories = self.workspace.ancestors().filter(|it| holds_policy(it));
        let mut files: Vec<_> = directories.map(|it| it.join(Policy::FILE_NAME)).collect();
        files.reverse();
        files
    }

    /// Joins the operator's sections, every policy file at or above the workspace, and `extra`.
    /// An inner project adds to an outer one, so creating one cannot shed a forbid.
    pub fn policy(
        &self,
        places: &Places,
        operator: Document,
        extra: Extra<'_>,
    ) -> Result<Policy, GuardError> {
        let layer = |file, base: &Path, trust, document| Layer {
            file,
            base: base.to_owned(),
            trust,
            document,
        };
        let mut layers = Vec::new();
        if let Some(config) = &places.config {
            let operator = layer(config.clone(), &self.root, Trust::Accepted, operator);
            layers.extend(forbids_at(&operator, || self.enclosing().map(|outer| outer.root)));
            layers.push(operator);
        }
        let named = match extra {
            Extra::None => None,
            Extra::Added(file) | Extra::Replacing(file) => Some(real(file)?),
        };
        let mut named_base = self.root.clone();
        for place in self.policy_files() {
            let (file, base) = (real(&place)?, place.parent().unwrap_or(&self.root));
            if named.as_ref() == Some(&file)
                || matches!(extra, Extra::Replacing(_)) && base == self.root
            {
                named_base = base.to_owned();
                continue;
            }
            let document = read_yaml(&file)?;
            let trust = Self::trust(places, &place, &document);
            layers.push(layer(file, base, trust, document));
        }
        // The file is often not committed, and then a worktree has none of its own.
        let main = self.main_worktree().filter(|main| *main != self.root);
        if let Some(place) = main
            .as_ref()
            .filter(|it| !holds_policy(&self.root) && holds_policy(it))
            .map(|it| it.join(Policy::FILE_NAME))
        {
            let document = read_yaml(&place)?;
            layers.push(layer(
                real(&place)?,
                &self.root,
                Self::trust(places, &place, &document),
                document,
            ));
        }
        if let Some(file) = named {
            let document = read_yaml(&file)?;
            layers.push(layer(file, &named_base, Trust::Accepted, document));
        }
        // Another checkout of the same repository holds the same secrets.
        let worktrees = || {
            self.linked_worktrees().into_iter().chain(main.clone()).filter(|it| *it != self.root)
        };
        let echoes: Vec<_> = layers
            .iter()
            .filter(|it| it.base == self.root)
            .flat_map(|it| forbids_at(it, worktrees))
            .collect();
        layers.splice(..0, echoes);
        let locations = Locations {
            home: places.home.clone(),
            project: self.root.clone(),
            writable: vec![self.root.clone()],
            private: places.private(),
        };
        Ok(Policy::new(layers, locations))
    }
}

/// A layer's forbidden paths again, starting at each of some other directories.
fn forbids_at<Bases: Iterator<Item = PathBuf>>(
    layer: &Layer,
    bases: impl FnOnce() -> Bases,
) -> Vec<Layer> {
    let forbid = &layer.document.policy.forbid;
    if forbid.targets.is_empty() {
        return Vec::new();
    }
    let mut document = Document::default();
    document.policy.forbid = forbid.clone();
    bases()
        .map(|base| Layer {
            file: layer.file.clone(),
            base,
            trust: layer.trust,
            document: document.clone(),
        })
        .collect()
}

fn is_root(directory: &Path) -> bool {
    holds_policy(directory)
        || fs::symlink_metadata(directory.join(".git")).is_ok_and(|it| !is_planted(directory, &it))
}

fn holds_policy(directory: &Path) -> bool {
    fs::symlink_metadata(directory.join(Policy::FILE_NAME))
        .is_ok_and(|it| !is_planted(directory, &it))
}

/// Anyone can leave a file in a shared directory, so another user's there governs nothing.
fn is_planted(directory: &Path, file: &fs::Metadata) -> bool {
    let is_foreign =
        |metadata: &fs::Metadata| metadata.uid() != rustix::process::geteuid().as_raw();
    let is_shared =
        |it: fs::Metadata| it.mode() & SHARED_MODE == SHARED_MODE && it.uid() != file.uid();
    is_foreign(file) && fs::metadata(directory).is_ok_and(is_shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(directory: &Path) -> String {
        Project::containing(directory).unwrap().id().unwrap()
    }

    #[test]
    fn an_id_survives_a_move_and_is_shared_only_with_true_worktrees() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| real(&scratch.path().join(name)).unwrap();
        for directory in ["old/.git/worktrees/w", "old/src", "worktree", "impostor"] {
            fs::create_dir_all(at(directory)).unwrap();
        }
        let original = id(&at("old/src"));
        fs::rename(at("old"), at("main")).unwrap();
        assert_eq!(id(&at("main")), original);

        for claimant in ["worktree/.git", "impostor/.git"] {
            fs::write(at(claimant), "gitdir: ../main/.git/worktrees/w\n").unwrap();
        }
        fs::write(at("main/.git/worktrees/w/gitdir"), at("worktree/.git").to_str().unwrap())
            .unwrap();
        assert_eq!(id(&at("worktree")), original);
        assert_ne!(id(&at("impostor")), original);
    }
}
