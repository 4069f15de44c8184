//! Reading another program's folder. Nothing in it is written, and no symlink is followed out of it.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use sentinel_guard::read_text;
use sentinel_harness::skill;
use serde_json::Value;

use crate::HostError;

const MAX_DEPTH: usize = 6;
const MAX_FOLDERS: usize = 20_000;
const MAX_BRACKETS: usize = 20_000;
/// Enough for a parser to go as deep as that many brackets lead.
const PARSER_STACK_BYTES: usize = 256 << 20;

pub(super) struct Source {
    pub root: PathBuf,
}

impl Source {
    pub(super) fn at(path: &Path) -> Result<Self, HostError> {
        let root = path.canonicalize().map_err(|cause| unreadable(path, cause))?;
        fs::read_dir(&root).map_err(|cause| unreadable(path, cause))?;
        Ok(Self { root })
    }

    /// Nothing if there is no such file.
    pub(super) fn locate(&self, name: impl AsRef<Path>) -> Result<Option<PathBuf>, HostError> {
        let path = self.root.join(name);
        match path.canonicalize() {
            Ok(real) if real.starts_with(&self.root) => Ok(Some(real)),
            Ok(_) => Err(unreadable(&path, "it leads out of its folder")),
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(unreadable(&path, cause)),
        }
    }

    /// Empty if there is no such file.
    pub(super) fn text(&self, name: impl AsRef<Path>) -> Result<String, HostError> {
        let Some(path) = self.locate(name)? else { return Ok(String::new()) };
        match read_text(&path)?.unwrap_or_default() {
            text if text.contains('\0') => Err(unreadable(&path, "it is binary")),
            text => Ok(text.replace("\r\n", "\n").trim().to_owned()),
        }
    }

    /// JSON5, of which JSON is a part. Null if there is no such file.
    pub(super) fn json(&self, name: impl AsRef<Path>) -> Result<Value, HostError> {
        let (path, text) = (self.root.join(&name), self.text(&name)?);
        if self.locate(name)?.is_none() {
            return Ok(Value::Null);
        } else if text.matches(['[', '{']).count() > MAX_BRACKETS {
            return Err(unreadable(&path, "it has more than 20,000 lists and objects"));
        }
        // Read again as JSON, it is refused past 128 levels, before a smaller stack meets it.
        let parse = move || match json5::from_str::<Value>(&text) {
            Ok(value) => serde_json::from_str(&value.to_string()).map_err(|it| it.to_string()),
            Err(cause) => Err(cause.to_string()),
        };
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn(parse);
        let parsed = parser.map_err(|cause| unreadable(&path, cause))?.join();
        parsed.unwrap_or(Err("it cannot be parsed".to_owned())).map_err(|it| unreadable(&path, it))
    }

    /// The sorted entries of a folder, without the hidden ones.
    pub(super) fn entries(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        let shown = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
        let mut paths: Vec<_> = shown.map(|it| it.path()).collect();
        paths.sort();
        paths
    }

    /// The folders beneath `folder` that hold a skill.
    pub(super) fn skills(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let (mut found, mut level) = (Vec::new(), self.entries(folder));
        for _ in 0..MAX_DEPTH {
            let (skills, mut others): (Vec<_>, Vec<_>) =
                level.into_iter().take(MAX_FOLDERS).partition(|it| it.join(skill::FILE).exists());
            found.extend(skills);
            others.retain(|it| {
                !it.is_symlink() && !it.ends_with("node_modules") && !it.join("pyvenv.cfg").exists()
            });
            level = others.iter().flat_map(|it| self.entries(it)).collect();
        }
        found
    }
}

pub(super) fn unreadable(path: &Path, cause: impl Display) -> HostError {
    HostError::invalid(
        format!("cannot read `{}`: {cause}", path.display()),
        "repair it or move it away; nothing has been imported",
    )
}

/// Loose access to another program's settings, in which anything may be missing.
pub(super) trait Loose {
    /// By a JSON pointer.
    fn at(&self, pointer: &str) -> &Value;

    fn word(&self, pointer: &str) -> Option<&str> {
        self.at(pointer).as_str().map(str::trim).filter(|it| !it.is_empty())
    }

    fn list(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn has(&self, pointer: &str, word: &str) -> bool {
        self.list(pointer).iter().any(|it| it == word)
    }

    fn pairs(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }
}

impl Loose for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}
