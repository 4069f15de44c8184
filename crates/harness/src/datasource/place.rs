//! Keeps sources off the paths that agents can write. There an agent could swap in a symlink, a
//! hostile database or a socket that collects the password.

use std::fs;
use std::path::{Path, PathBuf};

use sentinel_policy::path;

use crate::{Agent, Definition, HarnessError, Settings, Team};

pub(super) fn real(path: &Path) -> Result<PathBuf, HarnessError> {
    fs::canonicalize(path).map_err(|cause| {
        let problem = format!("cannot find `{}`: {cause}", path.display());
        HarnessError::invalid(problem, "check the source's location")
    })
}

/// A location is saved without symlinks, so one that is there now has been put there since.
pub(super) fn unmoved(settings: &Settings, path: &Path) -> Result<PathBuf, HarnessError> {
    let real = real(path)?;
    let (problem, help) = if real != path {
        ("leads through a symlink", "a person can add the source again, by its real path")
    } else if settings.places.private().iter().any(|it| overlap(it, path)) {
        ("holds or is part of Sentinel's own state", "choose another path")
    } else {
        return Ok(real);
    };
    Err(HarnessError::invalid(format!("`{}` {problem}", path.display()), help))
}

/// `writable` is what the run that asks can write. The profiles say what the others can.
pub(super) fn check_unwritable(
    settings: &Settings,
    path: &Path,
    writable: &[PathBuf],
) -> Result<(), HarnessError> {
    let (places, shared) = (&settings.places, settings.config.document().sandbox.write);
    let mut roots = writable.to_vec();
    roots.extend(Team::all(settings).found.iter().map(|it| it.workspace(places)));
    for agent in Agent::roster(settings).found {
        let workspace = agent.workspace(settings);
        let granted = agent.sandbox.write.iter().chain(&shared);
        roots.extend(granted.map(|it| path::absolute(it, &workspace, &places.home)));
        roots.push(workspace);
    }
    let settled = |it: &Path| fs::canonicalize(it).unwrap_or_else(|_| path::normalize(it));
    let ends = [path::normalize(path), settled(path)];
    match roots.iter().map(|it| settled(it)).find(|root| ends.iter().any(|it| overlap(root, it))) {
        None => Ok(()),
        Some(root) => Err(HarnessError::invalid(
            format!(
                "`{}` cannot serve as a source, since an agent can write `{}`",
                path.display(),
                root.display()
            ),
            "keep the source outside every workspace and writable grant",
        )),
    }
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}
