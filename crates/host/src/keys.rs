//! Stored keys, which no sandbox can read.

use std::path::Path;
use std::{env, fs, io};

use sentinel_harness::{HarnessError, Settings, models};
use sentinel_leash::machine::{self, Favour};
use sentinel_muzzle::Key;

use crate::{HostError, broker, system};

const LISTENER_VARIABLE: &str = "SENTINEL_MUZZLE_KEY";
const MIN_LISTENER_KEY: usize = 16;

pub fn store(settings: &Settings, alias: &str, endpoint: &str, key: &str) -> Result<(), HostError> {
    keep(settings, alias, Some(format!("{}\n{key}", models::origin(endpoint))))
}

pub fn forget(settings: &Settings, alias: &str) -> Result<(), HostError> {
    keep(settings, alias, None)
}

/// `stored` is the whole of the alias's file.
pub(crate) fn keep(
    settings: &Settings,
    alias: &str,
    stored: Option<String>,
) -> Result<(), HostError> {
    let path = models::key_file(settings, alias);
    match stored {
        None if !path.exists() => Ok(()),
        _ if settings.is_of_host() && machine::is_in_use() => {
            broker::ask(&Favour::Key { alias: alias.to_owned(), stored })
        }
        // The directory gives the file the gateway's group.
        Some(text) if settings.is_of_host() => {
            sentinel_trail::publish(&path, text.as_bytes(), 0o640).map_err(system::at(&path))
        }
        Some(text) => write(&path, &text),
        None => system::remove(&path),
    }
}

/// The key that clients of `sentinel muzzle serve` must bring. It is made on first use.
pub fn of_listener(settings: &Settings) -> Result<String, HostError> {
    let path = settings.places.state.join("muzzle.key");
    let key = match env::var(LISTENER_VARIABLE).or_else(|_| fs::read_to_string(&path)) {
        Ok(key) => key.trim().to_owned(),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let key = Key::issue()?;
            return write(&path, &key).map(|()| key);
        }
        Err(cause) => return Err(HarnessError::File { path, cause }.into()),
    };
    if key.len() < MIN_LISTENER_KEY || key.contains(char::is_whitespace) {
        let help = format!(
            "give it 16 characters or more and no spaces, or remove `{LISTENER_VARIABLE}` and `{}`",
            path.display()
        );
        return Err(HostError::invalid("the listener's key is too weak", help));
    }
    Ok(key)
}

fn write(path: &Path, key: &str) -> Result<(), HostError> {
    let written = sentinel_trail::publish(path, key.as_bytes(), 0o600);
    Ok(written.map_err(|cause| HarnessError::File { path: path.to_owned(), cause })?)
}
