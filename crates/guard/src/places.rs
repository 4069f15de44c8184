//! Where Sentinel keeps its state and finds its configuration.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use sentinel_policy::document::Document;
use sentinel_policy::{path, yaml};
use sentinel_trail::{Keystore, Trail, TrailError};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::files::real;
use crate::{GuardError, read_yaml};

pub const SYSTEM_DIRECTORY: &str = "/etc/sentinel";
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
#[derive(Default)]
struct Operator {
    data_root: Option<PathBuf>,
    document: Document,
}

/// A key of the configuration. One that was meant for the policy must not be passed over.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Key(String);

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
        let Operator { data_root, document } = operator.unwrap_or_default();
        data_root.map(|data_root| self.relocate(&data_root)).transpose()?;
        Ok(document)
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
    pub fn default_config(&self) -> PathBuf {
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

impl<'de> Deserialize<'de> for Operator {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Operator {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("keys with values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            let Document { policy, enforcement, sandbox } = &mut self.document;
            match key.as_str() {
                "data_root" => self.data_root = map.next_value()?,
                "policy" => *policy = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "enforcement" => *enforcement = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "sandbox" => *sandbox = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        const SECTIONS: &[&str] = &["policy", "enforcement", "sandbox"];
        // The harness's own keys are in lowercase, and none is named like a part of the policy.
        let is_misplaced = key.contains(char::is_uppercase)
            || ["allow", "forbid", "targets", "except", "actions"].contains(&key.as_str());
        if !SECTIONS.contains(&key.as_str()) && (is_misplaced || yaml::is_near_miss(&key, SECTIONS))
        {
            return Err(yaml::unknown("key", &key, SECTIONS));
        }
        Ok(Self(key))
    }
}
