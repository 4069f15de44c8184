//! Reads and edits `sentinel.yaml` by dotted keys. An edit is saved only if the result is valid.

use std::path::{Path, PathBuf};

use sentinel_guard::{GuardError, Places, read_text};
use sentinel_harness::{HarnessError, Settings};
use sentinel_policy::yaml;
use serde_json::{Value, json};

use crate::HostError;
use crate::yaml_text::{self, Step};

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

pub struct ConfigFile {
    pub path: PathBuf,
    /// With line feeds alone.
    text: String,
    has_crlf: bool,
    /// As it was read.
    original: String,
}

impl ConfigFile {
    /// The file need not exist, or be valid: an edit may be what repairs it.
    pub fn open() -> Result<Self, HostError> {
        let places = Places::discover()?;
        let path = places.config.clone().unwrap_or_else(|| places.default_config());
        let text = read_text(&path)?.unwrap_or_default();
        Ok(Self {
            path,
            has_crlf: text.contains("\r\n"),
            text: text.replace("\r\n", "\n"),
            original: text,
        })
    }

    /// The settings as they would be after saving.
    pub fn settings(&self) -> Result<Settings, HostError> {
        Ok(Settings::of_text(&self.path, &self.text)?)
    }

    /// The value as YAML, or its default.
    pub fn get(&self, key: &str) -> Result<String, HostError> {
        let path = self.path_of(key)?;
        yaml_text::get(&self.text, &path).or_else(|| yaml_text::get(DEFAULTS, &path)).ok_or_else(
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
        Ok(parse(&self.path, &text).ok().filter(|_| !is_word).unwrap_or(text.into()))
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
            _ => yaml_text::written(&value.into()),
        };
        self.set_written(&self.path_of(key)?, &written)
    }

    /// Adds an alias, or replaces the fields that `alias` has in the one with its name.
    pub fn put_model(&mut self, name: &str, alias: &Value) -> Result<(), HostError> {
        let models = Step::Key("models".to_owned());
        let names = self.model_names()?;
        let Some(index) = names.iter().position(|it| it == name) else {
            return self
                .set_written(&[models, Step::Item(names.len())], &yaml_text::written(alias));
        };
        alias.as_object().into_iter().flatten().try_for_each(|(key, value)| {
            self.set_written(
                &[models.clone(), Step::Item(index), Step::Key(key.clone())],
                &yaml_text::written(value),
            )
        })
    }

    pub fn remove_model(&mut self, name: &str) -> Result<(), HostError> {
        let index = self.model_names()?.iter().position(|it| it == name);
        let index = index.ok_or_else(|| HarnessError::NoAlias(name.to_owned()))?;
        let mut expected = parse(&self.path, &self.text)?;
        if let Some(Value::Array(models)) = expected.get_mut("models") {
            models.remove(index);
        }
        let was_default = expected.get("default_leader_model").is_some_and(|it| it == name);
        self.adopt(
            yaml_text::remove_item(&self.text, &[Step::Key("models".to_owned())], index),
            expected,
        )?;
        // A name that is no alias would be taken for an Ollama tag.
        if was_default { self.set("default_leader_model", "\"\"") } else { Ok(()) }
    }

    pub fn model_names(&self) -> Result<Vec<String>, HostError> {
        let document = parse(&self.path, &self.text)?;
        let models = document.get("models").and_then(Value::as_array).into_iter().flatten();
        let name = |index| {
            yaml_text::get(
                &self.text,
                &[Step::Key("models".to_owned()), Step::Item(index), Step::Key("name".to_owned())],
            )
        };
        Ok((0..models.count()).map(|index| name(index).unwrap_or_default()).collect())
    }

    pub fn save(&self) -> Result<(), HostError> {
        self.settings()?;
        let text = if self.has_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        let directory = self.path.ancestors().skip(1).find_map(|it| std::fs::File::open(it).ok());
        let _lock = directory.inspect(|it| _ = it.lock());
        if read_text(&self.path)?.unwrap_or_default() != self.original {
            return Err(HostError::invalid(
                format!("`{}` changed meanwhile, so nothing was saved", self.path.display()),
                "run the command again",
            ));
        }
        Ok(sentinel_guard::replace(&self.path, text)?)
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
        let mut expected = parse(&self.path, &self.text)?;
        let place = path.iter().try_fold(&mut expected, |value, step| {
            if value.is_null() {
                *value = if matches!(step, Step::Key(_)) { json!({}) } else { json!([]) };
            }
            match (value, step) {
                (Value::Object(fields), Step::Key(key)) => {
                    Some(fields.entry(key).or_insert(Value::Null))
                }
                (Value::Array(items), Step::Item(index)) => {
                    items.extend((*index == items.len()).then_some(Value::Null));
                    items.get_mut(*index)
                }
                _ => None,
            }
        });
        let place = place.ok_or_else(|| {
            HostError::invalid(
                "that key leads into a value that has no such part",
                "`sentinel config get` shows the value",
            )
        })?;
        *place = parse(Path::new("the value"), written)?;
        self.adopt(yaml_text::set(&self.text, path, written), expected)
    }

    /// A second parser must find in the new text exactly what was meant.
    fn adopt(&mut self, text: Option<String>, mut expected: Value) -> Result<(), HostError> {
        let text = text.filter(|text| {
            let mut found = parse(&self.path, text).unwrap_or_default();
            // A list that has lost its last item is written as nothing.
            for models in
                [&mut found, &mut expected].into_iter().filter_map(|it| it.get_mut("models"))
            {
                *models = if models.is_null() { json!([]) } else { models.take() };
            }
            found == expected
        });
        self.text = text.ok_or_else(|| {
            HostError::invalid(
                format!(
                    "`{}` is laid out in a way that cannot be edited safely here",
                    self.path.display()
                ),
                "make this change in an editor",
            )
        })?;
        Ok(())
    }
}

fn parse(file: &Path, text: &str) -> Result<Value, GuardError> {
    Ok(yaml::parse(file, text.as_bytes())?)
}
