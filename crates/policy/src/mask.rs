//! Keeps secrets and file contents out of records that are meant to be shared.

mod secrets;
mod strict;

use std::borrow::Cow;
use std::ops::Range;

use serde_json::{Value, json};

use crate::{Digest, text};

pub const REDACTED: &str = "«redacted»";

/// Longer strings are cut. The action's digest still covers all of them.
const MAX_TEXT: usize = 4096;
const MAX_ITEMS: usize = 64;
const MAX_DEPTH: usize = 4;

/// Arguments that carry a file's content, or prose that may quote one.
const CONTENT_KEYS: &[&str] = &[
    "body",
    "content",
    "contents",
    "data",
    "diff",
    "edits",
    "new",
    "newText",
    "new_source",
    "new_string",
    "new_text",
    "old",
    "oldText",
    "old_string",
    "old_text",
    "patch",
    "prompt",
    "text",
];

/// Masks text shaped like a credential, and any value that it was told about.
#[derive(Clone, Default)]
pub struct Masker {
    known: Vec<String>,
}

impl Masker {
    /// Also masks `secret`, unless it is short enough to occur by chance.
    pub fn learn(&mut self, secret: &str) {
        if secret.len() >= 8 {
            // In a host name it arrives in lowercase.
            self.known.extend([secret.to_owned(), secret.to_lowercase()]);
        }
    }

    /// Learns the value of a variable whose name says that it is a secret.
    pub fn learn_variable(&mut self, name: &str, value: &str) {
        if secrets::is_secret_name(name) {
            self.learn(value);
        }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found = secrets::find(text);
        for secret in &self.known {
            found.extend(text.match_indices(secret).map(|(at, _)| at..at + secret.len()));
        }
        redact(text, found)
    }

    /// Applies [`Self::text`] to each string within `value`.
    pub fn strings(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.strings(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.strings(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// The secrets in text that a model is to work on, each with a word for its kind.
    /// [`Self::text`] masks when in doubt. This does not, since a mask in source code breaks it.
    pub fn find(&self, text: &str) -> Vec<(Range<usize>, &'static str)> {
        let mut found = strict::find(text);
        for secret in self.known.iter().filter(|secret| secret.len() <= text.len()) {
            let starts = memchr::memmem::find_iter(text.as_bytes(), secret);
            found.extend(starts.map(|at| (at..at + secret.len(), "known value")));
        }
        found
    }

    /// Whether [`Self::find`] would take `value` for a secret if it were assigned to `name`.
    pub fn is_secret_field(name: &str, value: &str) -> bool {
        strict::is_assigned_secret(name, value, strict::Written::Quoted)
    }

    /// Whether a variable or field with this name holds a secret.
    pub fn is_secret_name(name: &str) -> bool {
        secrets::is_secret_name(name)
    }

    /// A tool's arguments as the trail keeps them: masked, bounded and without file contents.
    pub fn arguments(&self, arguments: &Value) -> Value {
        self.value(arguments, 0)
    }

    fn value(&self, value: &Value, depth: usize) -> Value {
        match value {
            Value::String(string) => self.bounded(&without_heredocs(string)).into(),
            Value::Array(items) if depth < MAX_DEPTH && items.len() <= MAX_ITEMS => {
                items.iter().map(|item| self.value(item, depth + 1)).collect()
            }
            Value::Object(fields) if depth < MAX_DEPTH && fields.len() <= MAX_ITEMS => {
                let field = |(key, value): (&String, &Value)| {
                    let value = match value {
                        _ if CONTENT_KEYS.contains(&key.as_str()) => summary(value),
                        Value::String(_) if secrets::is_secret_name(key) => REDACTED.into(),
                        _ => self.value(value, depth + 1),
                    };
                    (self.bounded(key), value)
                };
                Value::Object(fields.iter().map(field).collect())
            }
            Value::Array(_) | Value::Object(_) => summary(value),
            Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
        }
    }

    /// Masks, then cuts: the other order could leave half a secret unrecognised.
    pub fn bounded(&self, text: &str) -> String {
        text::shorten(&self.text(&text::shorten(text, 4 * MAX_TEXT)), MAX_TEXT).into_owned()
    }
}

fn summary(value: &Value) -> Value {
    let text = value.as_str().map_or_else(|| Cow::Owned(value.to_string()), Cow::Borrowed);
    json!({ "bytes": text.len(), "sha256": Digest::of(&*text) })
}

fn redact(text: &str, mut ranges: Vec<Range<usize>>) -> Cow<'_, str> {
    if ranges.is_empty() {
        return Cow::Borrowed(text);
    }
    ranges.sort_by_key(|range| range.start);
    let mut masked = String::new();
    let mut done = 0;
    for range in ranges {
        if let Some(before) = text.get(done..range.start) {
            masked.extend([before, REDACTED]);
        }
        done = done.max(range.end);
    }
    Cow::Owned(masked + text.get(done..).unwrap_or_default())
}

/// Drops the bodies of here-documents, which is how a shell command writes a file.
fn without_heredocs(command: &str) -> Cow<'_, str> {
    if !command.contains("<<") {
        return Cow::Borrowed(command);
    }
    let mut kept = String::new();
    let mut lines = command.split_inclusive('\n');
    while let Some(line) = lines.next() {
        kept.push_str(line);
        for delimiter in line.split("<<").skip(1).filter_map(heredoc_delimiter) {
            let body = lines.by_ref().take_while(|line| line.trim() != delimiter);
            match body.count() {
                0 => kept.extend([delimiter, "\n"]),
                count => kept.push_str(&format!("«{count} lines»\n{delimiter}\n")),
            }
        }
    }
    Cow::Owned(kept)
}

fn heredoc_delimiter(after: &str) -> Option<&str> {
    let after = after.trim_start_matches(['-', ' ', '\'', '"', '\\']);
    let word = after.split(|it: char| !(it.is_alphanumeric() || "_-.".contains(it))).next()?;
    word.starts_with(|first: char| first.is_alphabetic() || first == '_').then_some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contents_become_digests() {
        let masked = Masker::default().arguments(&json!({"path": "a", "content": "abc"}));
        let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(masked, json!({"path": "a", "content": {"bytes": 3, "sha256": sha256}}));
    }

    #[test]
    fn heredoc_bodies_are_dropped_and_later_commands_kept() {
        assert_eq!(
            without_heredocs("cat >a <<'EOF'\none\ntwo\nEOF\necho $((1 << 2))\nls"),
            "cat >a <<'EOF'\n«2 lines»\nEOF\necho $((1 << 2))\nls"
        );
    }

    #[test]
    fn a_known_value_is_masked_whatever_its_shape() {
        let mut masker = Masker::default();
        masker.learn("plain words here");
        assert_eq!(masker.text("say plain words here twice"), "say «redacted» twice");
    }
}
