//! The consoles and APIs that are being served, each as a locked note in `<state>/listening`.

use std::fs::{self, File};
use std::io::Write;

use sentinel_guard::Places;
use sentinel_policy::HostRule;
use serde::{Deserialize, Serialize};

use crate::HarnessError;
use crate::store::make_private;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listening {
    pub face: Face,
    pub port: u16,
    pub url: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Face {
    /// The console and its API.
    Web,
    /// The operator's endpoints.
    Api,
}

impl Face {
    pub fn default_port(self) -> u16 {
        let [web, api] = sentinel_leash::CONSOLE_PORTS;
        if self == Self::Web { web } else { api }
    }
}

impl Listening {
    /// The note holds for as long as the result lives.
    pub fn announce(&self, places: &Places) -> Result<File, HarnessError> {
        let directory = places.state.join("listening");
        make_private(&directory)?;
        let path = directory.join(format!("{}-{}", self.port, std::process::id()));
        let write = || {
            let mut note = tempfile::NamedTempFile::with_prefix_in(".", &directory)?;
            note.as_file().lock()?;
            note.write_all(&serde_json::to_vec(self)?)?;
            Ok(note.persist(&path)?)
        };
        write().map_err(HarnessError::at(&path))
    }

    pub fn all(places: &Places) -> Vec<Self> {
        let notes = fs::read_dir(places.state.join("listening")).into_iter().flatten().flatten();
        let read = |entry: fs::DirEntry| {
            let note = File::open(entry.path()).ok()?;
            if note.try_lock_shared().is_ok() {
                return fs::remove_file(entry.path()).ok().and(None);
            }
            serde_json::from_reader(std::io::BufReader::new(note)).ok()
        };
        let is_whole = |it: &fs::DirEntry| !it.file_name().as_encoded_bytes().starts_with(b".");
        notes.filter(is_whole).filter_map(read).collect()
    }

    /// What no sandbox may reach, whichever port the person chose.
    pub(crate) fn forbidden(places: &Places) -> Vec<HostRule> {
        Self::all(places).iter().flat_map(|it| format!("localhost:{}", it.port).parse()).collect()
    }
}
