//! The project that a directory belongs to, and the policy files that govern it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{Mode, OFlags};
use sentinel_policy::document::Document;
use sentinel_policy::{Digest, Layer, Locations, Policy, Trust, yaml};
use serde::de::DeserializeOwned;

use crate::places::real;
use crate::{GuardError, Places};

#[derive(Clone, Debug)]
pub struct Project {
    /// The nearest directory that holds a repository or a policy file.
    pub root: PathBuf,
    /// The directory that the agent works in.
    pub workspace: PathBuf,
}

impl Project {
    pub fn containing(directory: &Path) -> Result<Self, GuardError> {
        let workspace = real(directory)?;
        let is_root = |it: &&Path| holds_policy(it, &workspace) || it.join(".git").exists();
        let root = workspace.ancestors().find(is_root).unwrap_or(&workspace).to_owned();
        Ok(Self { root, workspace })
    }

    /// The name of the project's trail. It comes from the directory itself and not from its path,
    /// so it survives a move, is shared by git worktrees, and differs in a copy.
    pub fn id(&self) -> Result<String, GuardError> {
        let directory = self.main_worktree().unwrap_or_else(|| self.root.clone());
        let metadata = fs::metadata(&directory)
            .map_err(|cause| GuardError::Unreadable { path: directory, cause })?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let identity = format!("{} {}", metadata.ino(), born.unwrap_or_default().as_nanos());
        Ok(format!("project-{}", Digest::of(identity).short()))
    }

    /// The repository must point back here: otherwise any directory could claim another's id.
    fn main_worktree(&self) -> Option<PathBuf> {
        let text = |file: &Path| String::from_utf8(read(file).ok()?).ok();
        let marker = self.root.join(".git");
        let own = self.root.join(text(&marker)?.strip_prefix("gitdir:")?.trim());
        let back = real(&own.join(text(&own.join("gitdir"))?.trim())).ok()?;
        let own = real(&own).ok().filter(|_| back == marker)?;
        let common = own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?;
        Some(if common.ends_with(".git") { common.parent()? } else { common }.to_owned())
    }

    /// Joins the operator's sections, every policy file at or above the workspace, and `accepted`.
    /// An inner file adds to an outer one, so creating one cannot shed a forbid.
    pub fn policy(
        &self,
        places: &Places,
        operator: Document,
        accepted: Option<&Path>,
    ) -> Result<Policy, GuardError> {
        let accepted = accepted.map(real).transpose()?;
        let layer = |file, base: &Path, trust, document| Layer {
            file,
            base: base.to_owned(),
            trust,
            document,
        };
        let mut layers = Vec::new();
        if let Some(config) = &places.config {
            layers.push(layer(config.clone(), &self.root, Trust::Accepted, operator));
        }
        let mut accepted_base = self.root.as_path();
        let mut above: Vec<_> =
            self.workspace.ancestors().filter(|it| holds_policy(it, &self.workspace)).collect();
        while let Some(directory) = above.pop() {
            let file = real(&directory.join(Policy::FILE_NAME))?;
            if accepted.as_ref() == Some(&file) {
                accepted_base = directory;
                continue;
            }
            let document = read_yaml(&file)?;
            layers.push(layer(file, directory, Trust::Unaccepted, document));
        }
        if let Some(file) = accepted {
            let document = read_yaml(&file)?;
            layers.push(layer(file, accepted_base, Trust::Accepted, document));
        }
        let locations = Locations {
            home: places.home.clone(),
            project: self.root.clone(),
            writable: vec![self.root.clone()],
            private: places.private(),
        };
        Ok(Policy::new(layers, locations))
    }
}

/// Anyone can leave a file in a shared directory such as `/tmp`, so it governs nothing below.
fn holds_policy(directory: &Path, workspace: &Path) -> bool {
    let is_shared = || fs::metadata(directory).is_ok_and(|it| it.mode() & Mode::SVTX.bits() != 0);
    fs::symlink_metadata(directory.join(Policy::FILE_NAME)).is_ok()
        && (directory == workspace || !is_shared())
}

pub fn read_yaml<T: DeserializeOwned + Default>(file: &Path) -> Result<T, GuardError> {
    let bytes = read(file).map_err(|cause| GuardError::Unreadable { path: file.into(), cause })?;
    Ok(yaml::parse(file, &bytes)?)
}

/// Never waits and never reads without end, whatever has been put in the file's place.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::NONBLOCK.bits().cast_signed();
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity(8192);
    file.take(yaml::MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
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
