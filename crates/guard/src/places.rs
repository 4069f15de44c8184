//! Where Sentinel keeps its state and finds its configuration.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sentinel_policy::path;
use sentinel_trail::{Keyring, Signer, Trail, TrailError};

use crate::GuardError;

const SYSTEM_DIRECTORY: &str = "/etc/sentinel";
const CONFIG_NAME: &str = "sentinel.yaml";

/// All absolute and free of symlinks.
#[derive(Clone, Debug)]
pub struct Places {
    pub home: PathBuf,
    pub state: PathBuf,
    /// The configuration file, if there is one.
    pub config: Option<PathBuf>,
}

impl Places {
    /// The places as they stand before the configuration's `data_root` is known.
    pub fn discover() -> Result<Self, GuardError> {
        let home = env::home_dir().filter(|home| home.is_absolute()).ok_or(GuardError::NoHome)?;
        let home = real(&home)?;
        let own = home.join(".sentinel");
        let config = variable("SENTINEL_CONFIG").or_else(|| {
            let candidates = [Path::new(SYSTEM_DIRECTORY), &own].map(|it| it.join(CONFIG_NAME));
            // One that cannot be inspected counts as present, so that reading it fails loudly.
            candidates.into_iter().find(|file| file.try_exists().unwrap_or(true))
        });
        let state = real(&variable("SENTINEL_HOME").unwrap_or(own))?;
        Ok(Self { home, state, config: config.as_deref().map(real).transpose()? })
    }

    /// Moves the state beneath `data_root`, unless `SENTINEL_HOME` has placed it.
    pub fn relocate(&mut self, data_root: &Path) -> Result<(), GuardError> {
        if variable("SENTINEL_HOME").is_none() {
            let config = self.config.as_deref().and_then(Path::parent).unwrap_or(&self.home);
            self.state = real(&path::absolute(data_root, config, &self.home).join(".sentinel"))?;
        }
        Ok(())
    }

    /// What no agent may read or write, whatever any file says.
    pub fn private(&self) -> Vec<PathBuf> {
        let usual = [self.state.clone(), self.home.join(".sentinel"), SYSTEM_DIRECTORY.into()];
        usual.into_iter().chain(self.config.clone()).collect()
    }

    pub fn signer(&self) -> Result<Signer, TrailError> {
        Signer::open(&self.state.join("keys"))
    }

    pub fn keyring(&self) -> Result<Keyring, TrailError> {
        Keyring::open(&self.state.join("keys"))
    }

    pub fn trail(&self, name: &str) -> Trail {
        Trail::new(&self.state.join("trails"), name)
    }

    pub fn trails(&self) -> Result<Vec<Trail>, TrailError> {
        Trail::all(&self.state.join("trails"))
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Where a path leads, whether or not its last names exist yet.
pub(crate) fn real(path: &Path) -> Result<PathBuf, GuardError> {
    let absolute = std::path::absolute(path)
        .map_err(|cause| GuardError::Unreadable { path: path.to_owned(), cause })?;
    Ok(path::resolve(&absolute, |link| fs::read_link(link).ok())?.path)
}
