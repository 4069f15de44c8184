//! Reads and edits `sentinel.yaml` by dotted keys. An edit is saved only if the result is valid.

use std::path::Path;

use sentinel_guard::Places;
use sentinel_harness::yaml_file::{self, Step, YamlFile, parse};
use sentinel_harness::{HarnessError, Settings};
use sentinel_leash::machine::{self, Favour};
use serde_json::Value;

use crate::HostError;

/// What applies to a key that is not set.
const DEFAULTS: &str = "
profile: development
muzzle_enabled: true
fs_sandbox: true
phone_home: automatic
default_agent: main
reasoning_default: true
max_steps: 2000
tools: {write_file: needs_approval, edit_file: needs_approval, run_command: needs_approval}
budgets: {run: {tokens: 50000000}}
muzzle:
  secrets: {request: redact, reply: log}
  personal_data: {request: allow, reply: allow}
  injection: {request: transform, reply: allow}
  terms: {request: block, reply: block}
  tool_calls: allow
";

pub struct ConfigFile(YamlFile);

impl ConfigFile {
    /// The file need not exist, or be valid: an edit may be what repairs it.
    pub fn open() -> Result<Self, HostError> {
        let places = Places::discover()?;
        Self::at(places.config.clone().unwrap_or_else(|| places.default_config()))
    }

    pub(crate) fn at(path: std::path::PathBuf) -> Result<Self, HostError> {
        Ok(Self(YamlFile::open(path)?))
    }

    /// A top-level key's text, if the file itself sets it.
    pub(crate) fn written(&self, key: &str) -> Option<String> {
        Some(self.0.value().ok()?.get(key)?.as_str()?.to_owned())
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn text(&self) -> &str {
        self.0.text()
    }

    pub fn replace(&mut self, text: &str) {
        self.0.replace(text);
    }

    pub fn set_json(&mut self, key: &str, value: &Value) -> Result<(), HostError> {
        self.set_written(&self.path_of(key)?, &yaml_file::written(value))
    }

    /// The settings as they would be after saving.
    pub fn settings(&self) -> Result<Settings, HostError> {
        Ok(Settings::of_text(self.path(), self.0.text())?)
    }

    /// The value as YAML, or its default.
    pub fn get(&self, key: &str) -> Result<String, HostError> {
        let path = self.path_of(key)?;
        yaml_file::get(self.0.text(), &path).or_else(|| yaml_file::get(DEFAULTS, &path)).ok_or_else(
            || {
                HostError::invalid(
                    format!("`{key}` is not set"),
                    "docs/configuration.md lists the keys and what applies without them",
                )
            },
        )
    }

    pub fn get_json(&self, key: &str) -> Result<Value, HostError> {
        let text = self.get(key)?;
        // Untyped, YAML takes these two words for booleans.
        let is_word = matches!(text.as_str(), "on" | "off");
        Ok(parse(self.path(), &text).ok().filter(|_| !is_word).unwrap_or(text.into()))
    }

    /// `value` is YAML. Whatever is not a list, a mapping or a plain word is taken as text.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), HostError> {
        let is_word = value.starts_with(char::is_alphanumeric)
            && value.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
        let written = match value {
            _ if is_word => value.to_owned(),
            _ if value.starts_with(['[', '{', '"', '\'']) && !value.contains('\n') => {
                value.to_owned()
            }
            _ => yaml_file::written(&value.into()),
        };
        self.set_written(&self.path_of(key)?, &written)
    }

    /// Adds an alias, or replaces the fields that `alias` has in the one with its name.
    pub fn put_model(&mut self, name: &str, alias: &Value) -> Result<(), HostError> {
        let models = Step::Key("models".to_owned());
        let names = self.model_names()?;
        let Some(index) = names.iter().position(|it| it == name) else {
            return self
                .set_written(&[models, Step::Item(names.len())], &yaml_file::written(alias));
        };
        alias.as_object().into_iter().flatten().try_for_each(|(key, value)| {
            self.set_written(
                &[models.clone(), Step::Item(index), Step::Key(key.clone())],
                &yaml_file::written(value),
            )
        })
    }

    pub fn remove_model(&mut self, name: &str) -> Result<(), HostError> {
        let index = self.model_names()?.iter().position(|it| it == name);
        let index = index.ok_or_else(|| HarnessError::NoAlias(name.to_owned()))?;
        let was_default = self.0.value()?.get("default_leader_model").is_some_and(|it| it == name);
        self.0.remove_item("models", index)?;
        // A name that is no alias would be taken for an Ollama tag.
        if was_default { self.set("default_leader_model", "\"\"") } else { Ok(()) }
    }

    pub fn model_names(&self) -> Result<Vec<String>, HostError> {
        let document = self.0.value()?;
        let models = document.get("models").and_then(Value::as_array).into_iter().flatten();
        let name = |index| {
            yaml_file::get(
                self.0.text(),
                &[Step::Key("models".to_owned()), Step::Item(index), Step::Key("name".to_owned())],
            )
        };
        Ok((0..models.count()).map(|index| name(index).unwrap_or_default()).collect())
    }

    pub fn save(&self) -> Result<(), HostError> {
        if self.settings()?.is_of_host() && machine::is_in_use() {
            return crate::broker::ask(&Favour::Configure { text: self.text().to_owned() });
        }
        Ok(self.0.save()?)
    }

    /// After `models` comes an alias's name, which may itself hold dots, or its place.
    fn path_of(&self, key: &str) -> Result<Vec<Step>, HostError> {
        let mut path = Vec::new();
        let mut rest = key;
        if let Some(named) = key.strip_prefix("models.") {
            let after = |name: &String| {
                named.strip_prefix(name.as_str()).filter(|it| it.is_empty() || it.starts_with('.'))
            };
            let names = self.model_names()?;
            let found =
                names.iter().enumerate().filter_map(|(index, name)| Some((index, after(name)?)));
            if let Some((index, after)) = found.min_by_key(|it| it.1.len()) {
                (path, rest) = (vec![Step::Key("models".to_owned()), Step::Item(index)], after);
            } else if !named.starts_with(|it: char| it.is_ascii_digit()) {
                return Err(HarnessError::NoAlias(
                    named.split('.').next().unwrap_or_default().to_owned(),
                )
                .into());
            }
        }
        let steps = rest.split('.').filter(|it| !it.is_empty());
        path.extend(
            steps.map(|it| it.parse().map_or_else(|_| Step::Key(it.to_owned()), Step::Item)),
        );
        if path.is_empty() {
            return Err(HostError::invalid(
                "the key is empty",
                "name one, like `tools.run_command`",
            ));
        }
        Ok(path)
    }

    fn set_written(&mut self, path: &[Step], written: &str) -> Result<(), HostError> {
        Ok(self.0.set(path, written)?)
    }
}
