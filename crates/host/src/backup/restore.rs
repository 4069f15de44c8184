//! Putting a backup in place of the state. Nothing changes until all of it has been checked.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags};
use sentinel_guard::record::Event;
use sentinel_guard::{Identity, Places, Recorder, audit};
use sentinel_harness::{Carrier, Settings, Store, live};
use serde::Serialize;

use super::sealed::{FIRST_LINE, Sealed};
use super::{
    DATABASE, LOCAL, MANIFEST, Manifest, VERSION, WORKSPACE, head_workspace, out_of_reach,
};
use crate::HostError;
use crate::archive::{self, Contents};
use crate::system::at;

#[derive(Serialize)]
pub struct Restored {
    pub made: Timestamp,
    /// Where the state that it replaced is now.
    pub replaced: PathBuf,
    /// Runs that were under way, and now wait for `sentinel resume`.
    pub stopped: Vec<String>,
    /// Files that neither the backup nor the replaced state has.
    pub missing: Vec<String>,
    /// Trails that did not verify when the backup was made either.
    pub unsound: Vec<String>,
}

pub fn is_encrypted(file: &Path) -> bool {
    let mut start = [0; FIRST_LINE.len()];
    File::open(file).and_then(|mut it| it.read_exact(&mut start)).is_ok() && start == FIRST_LINE
}

/// With `is_trusting`, a trail that does not verify is restored as it is.
pub fn restore(
    settings: &Settings,
    file: &Path,
    passphrase: Option<String>,
    is_trusting: bool,
) -> Result<Restored, HostError> {
    let (places, state) = (&settings.places, &settings.places.state);
    if Carrier::is_running(places) || !live::all(places).is_empty() {
        return Err(HostError::invalid(
            "a service or a sandbox is using the state",
            "stop it first, as with `sudo systemctl stop sentinel.target` or `sentinel stop --all`",
        ));
    }
    File::open(file).map_err(out_of_reach(file))?;
    let parent = state.parent().unwrap_or(state);
    let staging = tempfile::Builder::new()
        .prefix(".sentinel-restoring")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(parent)
        .map_err(at(parent))?;
    let (new, staged) =
        (staging.path(), Places { state: staging.path().to_owned(), ..places.clone() });
    let Manifest { made, mut left_out, .. } = unpack(file, passphrase, new).map_err(|cause| {
        HostError::invalid(
            format!("`{}` cannot be restored: {cause}", file.display()),
            format!(
                "nothing was changed; {}use another backup",
                if is_encrypted(file) { "check the passphrase, or " } else { "" }
            ),
        )
    })?;
    let (stopped, mut unsound) = (Store::revive_copy(new)?, Vec::new());
    for trail in staged.trails()? {
        match audit::replay(&staged, &trail, drop) {
            Err(_) if is_trusting => unsound.push(trail.name().to_owned()),
            Err(_) => {
                return Err(HostError::invalid(
                    format!("the trail `{}` in the backup does not verify", trail.name()),
                    "nothing was changed; use another backup, or add `--unverified`",
                ));
            }
            Ok(_) => {}
        }
    }
    let families = audit::live(&staged)?;
    families.iter().try_for_each(|it| it.close_restored(made.as_second()))?;

    // A token that was revoked since must not come back, and every key so far must stay known.
    let keys = fs::read_dir(state.join("keys"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| Path::new("keys").join(it.file_name()));
    let inherited = keys
        .filter(|it| !new.join(it).exists() || it.ends_with("signing.key"))
        .chain(["tokens.json".into()])
        .chain(left_out.iter().map(PathBuf::from));
    for name in inherited
        .filter(|it| it.components().all(|it| matches!(it, std::path::Component::Normal(_))))
    {
        let (from, to) = (
            head_workspace(settings)
                .zip(name.strip_prefix(WORKSPACE).ok())
                .map_or(state.join(&name), |(root, rest)| root.join(rest)),
            new.join(&name),
        );
        let is_plain = |path: &Path| path.canonicalize().is_ok_and(|real| real == path);
        if is_plain(&from)
            && from.is_file()
            && to.parent().is_some_and(is_plain)
            && !to.is_symlink()
        {
            fs::copy(&from, &to).map_err(at(&from))?;
        }
    }
    left_out.retain(|it| !it.starts_with('/') && !new.join(it).exists());

    sentinel_trail::make_private(state).map_err(at(state))?;
    rustix::fs::syncfs(File::open(new).map_err(at(new))?)
        .and_then(|()| rustix::fs::renameat_with(CWD, new, CWD, state, RenameFlags::EXCHANGE))
        .map_err(|it| at(state)(it.into()))?;
    // From here on the staging directory is the old state, which must outlive any failure.
    let (old, replaced) = (
        staging.keep(),
        state.join("replaced").join(Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f").to_string()),
    );
    let settle = || {
        LOCAL
            .iter()
            .filter(|it| old.join(it).exists())
            .try_for_each(|it| fs::rename(old.join(it), state.join(it)))?;
        sentinel_trail::make_private(&state.join("replaced"))?;
        fs::rename(&old, &replaced)?;
        if let Some(workspace) = head_workspace(settings).filter(|_| state.join(WORKSPACE).exists())
        {
            workspace
                .exists()
                .then(|| fs::rename(&workspace, replaced.join("head-workspace")))
                .transpose()?;
            fs::rename(state.join(WORKSPACE), workspace)?;
        }
        // A configuration that the backup lacks must not vanish.
        let config = places
            .config
            .as_ref()
            .filter(|it| !it.exists())
            .and_then(|it| Some((replaced.join(it.strip_prefix(state).ok()?), it)));
        config.filter(|it| it.0.exists()).map(|(from, to)| fs::copy(from, to)).transpose().map(drop)
    };
    settle().map_err(at(&old))?;
    for trail in families {
        let what = format!(
            "restore the backup of {made}; the entries until then are in {}.restored-{}",
            trail.name(),
            made.as_second()
        );
        Recorder::open(places, trail.name(), Identity::of("operator"))?
            .record(Event::Change { what })?;
    }
    Ok(Restored { made, replaced, stopped, missing: left_out, unsound })
}

fn unpack(file: &Path, passphrase: Option<String>, into: &Path) -> io::Result<Manifest> {
    let (input, room) = (
        BufReader::new(File::open(file)?),
        rustix::fs::statvfs(into).map(|it| it.f_bavail * it.f_frsize)?,
    );
    if is_encrypted(file) {
        let unset =
            || io::Error::other(format!("it is encrypted, and `{}` is not set", super::PASSPHRASE));
        archive::unpack(
            Sealed::open(input, &passphrase.ok_or_else(unset)?)?,
            into,
            Contents::State,
            room,
        )?;
    } else {
        archive::unpack(input, into, Contents::State, room)?;
    }
    let manifest = fs::read(into.join(MANIFEST)).ok().filter(|_| into.join(DATABASE).is_file());
    let manifest: Manifest = serde_json::from_slice(
        &manifest
            .ok_or_else(|| io::Error::other("it is unfinished, or not a backup of Sentinel"))?,
    )?;
    if manifest.version != VERSION {
        return Err(io::Error::other("it is from a later release"));
    }
    fs::remove_file(into.join(MANIFEST)).map(|()| manifest)
}
