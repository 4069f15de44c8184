//! What a person has granted one project for good: hosts, exposed files and secrets.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sentinel_guard::record::Event;
use sentinel_guard::{Identity, Places, Project, Recorder};
use sentinel_policy::HostRule;
use serde::{Deserialize, Serialize};

use crate::HarnessError;

const VERSION: u32 = 1;
/// A shorter value would be masked where it is only part of a word.
const SECRET_LENGTHS: std::ops::RangeInclusive<usize> = 8..=8192;

#[derive(Default, Serialize, Deserialize)]
pub struct Remembered {
    version: u32,
    pub hosts: Vec<HostRule>,
    /// Applies only where the sandbox cannot hide files.
    pub expose: Vec<PathBuf>,
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    /// The variable that holds its placeholder.
    pub name: String,
    pub host: HostRule,
    pub header: String,
    pub value: String,
}

impl Secret {
    /// `value` is asked for only once the rest is known to be usable.
    pub fn new(
        name: String,
        host: HostRule,
        header: String,
        value: impl FnOnce(&str) -> String,
    ) -> Result<Self, HarnessError> {
        let is_word = |text: &str, joiner| {
            !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == joiner)
        };
        if !is_word(&name, '_') || !is_word(&header, '-') || header.eq_ignore_ascii_case("host") {
            return Err(HarnessError::invalid(
                "that is not a variable and a header",
                "write them like `GITHUB_TOKEN` and `X-Api-Key`",
            ));
        }
        if host.host().is_none() {
            return Err(HarnessError::invalid(
                format!("a secret is bound to one host, and `{host}` is many"),
                "name the host in full",
            ));
        }
        let value = value(&name);
        if !SECRET_LENGTHS.contains(&value.len())
            || value.contains(|it: char| !it.is_ascii() || it.is_control())
        {
            return Err(HarnessError::invalid(
                "the value is not one line of 8 to 8,192 plain characters",
                "give the credential alone, with no line break",
            ));
        }
        Ok(Self { name, host, header, value })
    }

    /// All but its value.
    pub fn listed(&self) -> serde_json::Value {
        serde_json::json!({"name": self.name, "host": self.host, "header": self.header})
    }
}

impl Remembered {
    pub fn set_secret(
        places: &Places,
        project: &Project,
        secret: Secret,
    ) -> Result<(), HarnessError> {
        let what = format!("set secret {} for {}", secret.name, secret.host);
        Self::change(places, project, what, |it| {
            it.secrets.retain(|known| known.name != secret.name);
            it.secrets.push(secret);
            true
        })
        .map(drop)
    }

    pub fn remove_secret(
        places: &Places,
        project: &Project,
        name: &str,
    ) -> Result<(), HarnessError> {
        let remove = |it: &mut Self| it.secrets.extract_if(.., |it| it.name == name).count() > 0;
        let removed = Self::change(places, project, format!("remove secret {name}"), remove)?;
        removed
            .then_some(())
            .ok_or_else(|| HarnessError::NotFound { what: "secret", id: name.to_owned() })
    }

    pub fn of(places: &Places, project: &Project) -> Result<Self, HarnessError> {
        Self::read(&file(places, &project.id()?))
    }

    fn read(file: &Path) -> Result<Self, HarnessError> {
        let bytes = match fs::read(file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(HarnessError::at(file))?,
        };
        serde_json::from_slice(&bytes).ok().filter(|it: &Self| it.version == VERSION).ok_or_else(
            || HarnessError::Config {
                file: file.to_owned(),
                problem: "it is damaged, or from a later release".to_owned(),
                help: "update Sentinel, or remove the file and grant its hosts and secrets again"
                    .to_owned(),
            },
        )
    }

    /// Applies `edit` and, if that says it changed something, records `what` and saves.
    pub fn change(
        places: &Places,
        project: &Project,
        what: String,
        edit: impl FnOnce(&mut Self) -> bool,
    ) -> Result<bool, HarnessError> {
        let id = project.id()?;
        let (file, recorder) =
            (file(places, &id), Recorder::open(places, &id, Identity::of("exec"))?);
        // Held against a second command that would lose this change.
        let _lock = File::open(&places.state)
            .and_then(|it| it.lock().map(|()| it))
            .map_err(HarnessError::at(&places.state))?;
        let mut remembered = Self { version: VERSION, ..Self::read(&file)? };
        let is_changed = edit(&mut remembered);
        if is_changed {
            recorder.record(Event::Change { what })?;
            sentinel_trail::publish(&file, &serde_json::to_vec(&remembered)?, 0o600)
                .map_err(HarnessError::at(&file))?;
        }
        Ok(is_changed)
    }
}

fn file(places: &Places, project: &str) -> PathBuf {
    places.state.join("grants").join(format!("{project}.json"))
}
