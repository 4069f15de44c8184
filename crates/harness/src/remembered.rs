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

impl Remembered {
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
