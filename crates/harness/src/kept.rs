//! What Sentinel itself notes about a tool or a server: small private files with a version.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::make_private;
use crate::{HarnessError, Settings};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

pub(crate) fn read<T: DeserializeOwned + Default>(file: &Path) -> Result<T, HarnessError> {
    let bytes = match fs::read(file) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(T::default()),
        read => read.map_err(HarnessError::at(file))?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(Versioned { version: VERSION, value }) => Ok(value),
        _ => Err(HarnessError::Config {
            file: file.to_owned(),
            problem: "it is damaged, or from a later release".to_owned(),
            help: "update Sentinel, or remove the file and give your trust again".to_owned(),
        }),
    }
}

/// Puts `what` on the trail, and then saves the edit.
pub(crate) fn change<T: Serialize + DeserializeOwned + Default>(
    settings: &Settings,
    file: &Path,
    what: String,
    edit: impl FnOnce(&mut T),
) -> Result<(), HarnessError> {
    let folder = file.parent().unwrap_or(file);
    make_private(folder)?;
    // Held against a second process that would lose this change.
    let _lock = File::open(folder)
        .and_then(|it| it.lock().map(|()| it))
        .map_err(HarnessError::at(folder))?;
    let mut value = read(file)?;
    edit(&mut value);
    settings.record_change(what)?;
    let bytes = serde_json::to_vec_pretty(&Versioned { version: VERSION, value })?;
    sentinel_trail::publish(file, &bytes, 0o600).map_err(HarnessError::at(file))
}

/// Removes a file, a folder or a symlink, if it is there.
pub(crate) fn discard(path: &Path) -> Result<(), HarnessError> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
    .map_err(HarnessError::at(path))
}
