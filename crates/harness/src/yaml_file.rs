//! A YAML file that people also edit: a change keeps their comments and their layout.

mod text;

use std::fs::File;
use std::path::{Path, PathBuf};

use sentinel_guard::{GuardError, read_written};
use sentinel_policy::text::with_line_feeds;
use sentinel_policy::yaml;
use serde_json::{Value, json};

pub use self::text::{Step, get, written};
use crate::HarnessError;

pub struct YamlFile {
    pub path: PathBuf,
    /// With line feeds alone.
    text: String,
    /// As it was read, if the file existed.
    original: Option<String>,
}

impl YamlFile {
    /// The file need not exist, or be valid: an edit may be what repairs it.
    pub fn open(path: PathBuf) -> Result<Self, HarnessError> {
        let original = read_written(&path)?;
        Ok(Self { path, text: with_line_feeds(original.as_deref().unwrap_or_default()), original })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn replace(&mut self, text: &str) {
        self.text = with_line_feeds(text);
    }

    pub(crate) fn original(&self) -> Option<&str> {
        self.original.as_deref()
    }

    pub fn value(&self) -> Result<Value, HarnessError> {
        Ok(parse(&self.path, &self.text)?)
    }

    /// `written` is YAML on one line.
    pub fn set(&mut self, path: &[Step], written: &str) -> Result<(), HarnessError> {
        let mut expected = self.value()?;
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
            HarnessError::invalid(
                "that key leads into a value that has no such part",
                "`sentinel config get` shows the value",
            )
        })?;
        *place = parse(Path::new("the value"), written)?;
        self.adopt(text::set(&self.text, path, written), expected)
    }

    /// Removes an item from the list under a top-level key.
    pub fn remove_item(&mut self, key: &str, index: usize) -> Result<(), HarnessError> {
        let mut expected = self.value()?;
        if let Some(items) =
            expected.get_mut(key).and_then(Value::as_array_mut).filter(|it| index < it.len())
        {
            items.remove(index);
        }
        self.adopt(text::remove_item(&self.text, &[Step::Key(key.to_owned())], index), expected)
    }

    /// Refuses if someone else has changed the file since it was opened.
    pub fn save(&self) -> Result<(), HarnessError> {
        let has_crlf = self.original().is_some_and(|it| it.contains("\r\n"));
        let text = if has_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        let directory = self.path.ancestors().skip(1).find_map(|it| File::open(it).ok());
        let _lock = directory.inspect(|it| _ = it.lock());
        if read_written(&self.path)? != self.original {
            return Err(HarnessError::invalid(
                format!("`{}` changed meanwhile, so nothing was saved", self.path.display()),
                "run the command again",
            ));
        }
        Ok(sentinel_guard::replace(&self.path, text)?)
    }

    /// A second parser must find in the new text exactly what was meant.
    fn adopt(&mut self, text: Option<String>, mut expected: Value) -> Result<(), HarnessError> {
        let text = text.filter(|text| {
            let mut found = parse(&self.path, text).unwrap_or_default();
            // A list that has lost its last item is written as nothing.
            let fields = [&mut found, &mut expected].into_iter().filter_map(Value::as_object_mut);
            fields
                .flat_map(|it| it.values_mut())
                .filter(|it| it.is_null())
                .for_each(|it| *it = json!([]));
            found == expected
        });
        self.text = text.ok_or_else(|| {
            HarnessError::invalid(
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

pub fn parse(file: &Path, text: &str) -> Result<Value, GuardError> {
    Ok(yaml::parse(file, text.as_bytes())?)
}
