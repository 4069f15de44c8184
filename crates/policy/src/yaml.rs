//! Reads the YAML that people write, and says where and how it is wrong.

use std::path::Path;

use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

/// The largest file that is read.
pub const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{place}: {message}")]
pub struct YamlError {
    place: String,
    message: String,
}

/// Parses `bytes`, the content of `file`. An empty file gives the default.
pub fn parse<T: DeserializeOwned + Default>(file: &Path, bytes: &[u8]) -> Result<T, YamlError> {
    let file = file.display();
    if bytes.len() as u64 > MAX_BYTES {
        let message = "the file is larger than 1 MiB\n help: shorten it".to_owned();
        return Err(YamlError { place: file.to_string(), message });
    }
    let text = crate::text::decode(bytes)
        .map_err(|cause| YamlError { place: file.to_string(), message: cause.to_string() })?;
    let parsed: Result<Option<T>, Error> = serde_saphyr::from_reader(text.as_bytes());
    parsed.map(Option::unwrap_or_default).map_err(|error| YamlError {
        place: match error.location() {
            Some(at) => format!("{file}:{}:{}", at.line(), at.column()),
            None => file.to_string(),
        },
        message: describe(error.without_snippet()),
    })
}

/// For fields: a key whose entries are all commented out means the same as a missing key.
pub fn or_default<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    source: D,
) -> Result<T, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

fn describe(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
        Error::InvalidScalar { ty, .. } => {
            let wanted = if *ty == "boolean" { "`true` or `false`" } else { "a whole number" };
            format!("this value is of the wrong kind\n help: write {wanted}")
        }
        other => {
            let message = UserMessageFormatter.format_message(other);
            if message.contains("\n help: ") {
                return message.into_owned();
            }
            format!(
                "{message}\n help: correct this line; indent with spaces, write a list as `[a, b]`, and quote text that starts with `*`, `@` or `{{`"
            )
        }
    }
}

/// The message for a word that is none of `valid`.
pub fn unknown(what: &str, word: &str, valid: &[&str]) -> String {
    let help = match nearest(word, valid) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("write one of `{}`", valid.join("`, `")),
    };
    format!("unknown {what} `{}`\n help: {help}", word.escape_debug())
}

/// True when `word` is a slip of the finger away from a valid one.
pub fn is_near_miss(word: &str, valid: &[&str]) -> bool {
    valid.iter().any(|valid| strsim::osa_distance(&fold(word), &fold(valid)) <= 2)
}

fn fold(word: &str) -> String {
    word.chars()
        .take(64)
        .filter(|it| !matches!(it, '_' | '-'))
        .flat_map(char::to_lowercase)
        .collect()
}

/// The valid spelling that `word` most likely stands for.
pub fn nearest<'a>(word: &str, valid: &[&'a str]) -> Option<&'a str> {
    let word = fold(word);
    let scored = valid.iter().map(|valid| (strsim::jaro_winkler(&word, &fold(valid)), *valid));
    let (score, best) = scored.max_by(|left, right| left.0.total_cmp(&right.0))?;
    (score > 0.75).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::{Document, EgressScreen, Switch};

    fn read(text: impl AsRef<[u8]>) -> Result<Document, String> {
        parse(Path::new("p.yaml"), text.as_ref()).map_err(|error| error.to_string())
    }

    #[test]
    fn mistakes_get_a_line_and_the_nearest_spelling() {
        assert_eq!(
            read("policy:\n  allow:\n    network_hosts: []\n").unwrap_err(),
            "p.yaml:3:5: unknown key `network_hosts`\n help: did you mean `networkHosts`?"
        );
        assert_eq!(
            read("enforcement:\n  egressScreen: enforse\n").unwrap_err(),
            "p.yaml:2:17: unknown value `enforse`\n help: did you mean `enforce`?"
        );
        let bad_host =
            read("\nsandbox:\n  hosts:\n    - a.test\n    - https://b.test\n").unwrap_err();
        assert!(bad_host.starts_with("p.yaml:5:7: `https://b.test` is not a host"), "{bad_host}");
    }

    #[test]
    fn a_repeated_key_is_an_error_and_not_an_override() {
        assert!(read("policy: {}\npolicy: {}\n").unwrap_err().starts_with("p.yaml:2:1"));
    }

    #[test]
    fn off_and_on_are_words() {
        let document =
            read("enforcement:\n  egressScreen: off\n  askOnDestructive: true\n").unwrap();
        assert_eq!(document.enforcement.egress_screen, Some(EgressScreen::Off));
        assert_eq!(document.enforcement.ask_on_destructive, Some(Switch::On));
    }

    #[test]
    fn files_as_editors_save_them_read_the_same() {
        let text = "policy:\n  forbid:\n    targets: [é/**]\n";
        let clean = read(text).unwrap();
        assert_eq!(read(format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), clean);
        let wide = format!("\u{feff}{text}");
        let wide: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(wide).unwrap(), clean);
    }

    #[test]
    fn empty_files_and_sections_are_defaults() {
        for text in ["", "# nothing yet\n", "---\n", "policy:\n  forbid:\n    targets:\nsandbox:\n"]
        {
            assert_eq!(read(text).unwrap(), Document::default(), "{text:?}");
        }
    }
}
