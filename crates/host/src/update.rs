//! Replacing the programs. `install.sh` lays them out as `versions/ID/bin`, with the symlink
//! `current` to one version, so that one rename changes them all.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sentinel_harness::Settings;

use crate::HostError;
use crate::release::Manifest;
use crate::system::{self, at, run};

/// Gives the new version, or nothing if there is none. `tell` hears of each step.
pub fn install(settings: &Settings, tell: impl Fn(&str)) -> Result<Option<String>, HostError> {
    let program = env::current_exe().map_err(at("/proc/self/exe"))?;
    let manifest = Manifest::fetch(settings)?;
    let Some(artifact) = manifest.newer(settings) else { return Ok(None) };
    let prefix = program.parent().and_then(prefix).ok_or_else(|| {
        HostError::invalid(
            format!(
                "version {} is out, and this copy was not put here by `install.sh`",
                artifact.version
            ),
            "update it with whatever installed it",
        )
    })?;
    let (versions, current) = (prefix.join("versions"), prefix.join("current"));
    let turn = fs::File::open(&versions).ok().filter(|it| it.try_lock().is_ok());
    let _turn =
        turn.ok_or_else(|| HostError::invalid("another update is under way", "wait for it"))?;
    tell(&format!("fetching version {}", artifact.version));
    let staging = artifact.unpack_in(settings, &versions)?;
    let unpacked = fs::read_dir(staging.path())
        .map_err(at(&versions))?
        .flatten()
        .map(|it| it.path())
        .find(|it| it.join("bin/sentinel").is_file());
    let unpacked = unpacked.filter(|it| {
        run(it.join("bin/sentinel"), ["--version"])
            .is_ok_and(|it| it.split_whitespace().last() == Some(&artifact.version.to_string()))
    });
    let unpacked = unpacked.ok_or_else(|| {
        HostError::invalid(
            format!("the archive holds no Sentinel {} that runs here", artifact.version),
            "nothing was installed; ask whoever publishes it",
        )
    })?;

    let backup = run(&program, ["backup"])?;
    tell(backup.trim_end());
    let (old, new) = (
        fs::read_link(&current).map_err(at(&current))?,
        Path::new("versions").join(artifact.sha256.short()),
    );
    if prefix.join(&new).exists() && new != old {
        fs::remove_dir_all(prefix.join(&new)).map_err(at(&new))?;
    }
    (new != old)
        .then(|| fs::rename(unpacked, prefix.join(&new)))
        .transpose()
        .map_err(at(&versions))?;
    tell("switching to it, and checking it");
    if let Err(error) = switch(settings, &current, &new) {
        let outcome = match switch(settings, &current, &old) {
            Ok(()) => "the earlier version is back".to_owned(),
            Err(_) => format!(
                "the earlier version is back and fails its check too; `sentinel restore-backup` brings back the state of its time: {}",
                backup.trim_end()
            ),
        };
        return Err(HostError::invalid(
            format!(
                "version {} failed its check: {}",
                artifact.version,
                error.to_string().rsplit_once("\n help: ").unwrap_or_default().0
            ),
            outcome,
        ));
    }
    let record = record(settings);
    sentinel_trail::publish(&record, format!("{}\n", artifact.sha256).as_bytes(), 0o644)
        .map_err(at(&record))?;
    let stale = fs::read_dir(&versions)
        .map_err(at(&versions))?
        .flatten()
        .map(|it| it.path())
        .filter(|it| ![&old, &new].iter().any(|kept| it.ends_with(kept)));
    stale.for_each(|it| _ = fs::remove_dir_all(it));
    Ok(Some(artifact.version.to_string()))
}

pub(crate) fn record(settings: &Settings) -> PathBuf {
    settings.own_directory().join("sentinel.artifact-sha256")
}

/// The name for the programs' directory that stays right after an update.
pub(crate) fn lasting(programs: &Path) -> PathBuf {
    prefix(programs).map_or(programs.to_owned(), |it| it.join("current/bin"))
}

fn prefix(programs: &Path) -> Option<&Path> {
    let versions = programs.parent()?.parent().filter(|it| it.ends_with("versions"))?;
    versions.parent().filter(|it| it.join("current").is_symlink())
}

fn switch(settings: &Settings, current: &Path, version: &Path) -> Result<(), HostError> {
    let next = current.with_extension("next");
    system::remove(&next)?;
    let synced = fs::File::open(current.with_file_name("versions"))
        .and_then(|it| Ok(rustix::fs::syncfs(it)?));
    synced
        .and_then(|()| std::os::unix::fs::symlink(version, &next))
        .and_then(|()| fs::rename(&next, current))
        .map_err(at(current))?;
    if settings.is_of_host() && system::is_installed() {
        run("systemctl", ["restart", system::TARGET])?;
        // A service that cannot work is active for a moment all the same.
        std::thread::sleep(std::time::Duration::from_secs(2));
    }
    run(current.join("bin/sentinel"), ["preflight"]).map(drop)
}
