//! Where Sentinel keeps its state and finds its configuration.

use std::env;
use std::path::{Path, PathBuf};

use sentinel_policy::document::{Document, Enforcement, Grants, Rules};
use sentinel_policy::path;
use sentinel_policy::yaml::or_default;
use sentinel_trail::{Keystore, Trail, TrailError};
use serde::Deserialize;

use crate::files::real;
use crate::{GuardError, read_yaml};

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

/// The part of the configuration that matters without the harness, which checks the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Operator {
    data_root: Option<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    policy: Rules,
    #[serde(deserialize_with = "or_default")]
    enforcement: Enforcement,
    #[serde(deserialize_with = "or_default")]
    sandbox: Grants,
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

    /// Reads the operator's policy from the configuration, and follows its `data_root`.
    pub fn configure(&mut self) -> Result<Document, GuardError> {
        let operator = self.config.as_deref().map(read_yaml).transpose()?;
        let Operator { data_root, policy, enforcement, sandbox } = operator.unwrap_or_default();
        data_root.map(|data_root| self.relocate(&data_root)).transpose()?;
        Ok(Document { policy, enforcement, sandbox })
    }

    /// Moves the state beneath `data_root`, unless `SENTINEL_HOME` has placed it.
    pub fn relocate(&mut self, data_root: &Path) -> Result<(), GuardError> {
        if variable("SENTINEL_HOME").is_none() {
            let config = self.config.as_deref().and_then(Path::parent).unwrap_or(&self.home);
            self.state = real(&path::absolute(data_root, config, &self.home).join(".sentinel"))?;
        }
        Ok(())
    }

    /// Where a configuration is written when there is none yet.
    pub(crate) fn default_config(&self) -> PathBuf {
        self.home.join(".sentinel").join(CONFIG_NAME)
    }

    /// What no agent may read or write, whatever any file says. The state comes first.
    pub fn private(&self) -> Vec<PathBuf> {
        let usual = [self.state.clone(), self.home.join(".sentinel"), SYSTEM_DIRECTORY.into()];
        usual.into_iter().chain(self.config.clone()).collect()
    }

    pub fn keys(&self) -> Keystore {
        Keystore::new(&self.state.join("keys"))
    }

    pub fn trail(&self, name: &str) -> Trail {
        Trail::new(&self.state.join("trails"), name)
    }

    pub fn trails(&self) -> Result<Vec<Trail>, TrailError> {
        Trail::all(&self.state.join("trails"))
    }
}

pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
