//! Keeps untrusted text inert when it is shown or passed on.

use std::borrow::Cow;

use serde::Serialize;

#[derive(Debug, thiserror::Error)]
#[error("it is not text in UTF-8, or in UTF-16 with a byte-order mark: save it as UTF-8")]
pub struct NotText;

/// The text of a file that a person wrote, without its byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') { Err(NotText) } else { Ok(text) }
}

/// Each line ends in a line feed alone.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Escapes whatever a terminal would obey or hide. Line feeds and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |character| !matches!(character, '\n' | '\t') && is_unsafe(character))
}

/// Like [`printable`], for text that must stay on one line.
pub fn one_line(text: &str) -> Cow<'_, str> {
    escape(text, is_unsafe)
}

/// The same JSON, with whatever a terminal would obey or hide written as `\u` escapes.
pub fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) {
            inert.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")),
            );
        } else {
            inert.push(character);
        }
    }
    inert
}

fn escape(text: &str, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Controls, and the invisible characters that reorder or conceal what a person approves.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
            | '\u{e0000}'..='\u{e007f}')
}

/// At most `limit` bytes of `text`, with an ellipsis if any were dropped.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.split_at(text.floor_char_boundary(limit)) {
        (_, "") => Cow::Borrowed(text),
        (kept, _) => Cow::Owned(format!("{kept}…")),
    }
}

/// Quotes a word so that pasting it into a shell passes exactly this text.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain =
        |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        return Cow::Borrowed(word);
    }
    Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
}

/// The word that stands for a plain enum variant in files and JSON.
pub fn word(variant: &impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_shown_and_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\r\u{202e}é\n"), "a\\u{1b}[2J\\r\\u{202e}é\n");
        assert_eq!(one_line("a\nb"), "a\\nb");
    }

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!(shorten("aé", 2), "a…");
        assert_eq!(shorten("aé", 3), "aé");
    }
}
