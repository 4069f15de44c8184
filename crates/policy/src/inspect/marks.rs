//! Characters that stand, inside a word, for text that only running the command would give.
//! A command that contains one itself is not understood, so they cannot be forged.

/// An ordinary value, such as a variable from elsewhere or a program's output.
pub(super) const UNKNOWN: char = '\0';
/// Text that was decoded or scrambled, which is how a name gets hidden.
pub(super) const VEILED: char = '\u{1}';
/// Any path beneath the directory before it whose name matches the glob after it.
pub(super) const BENEATH: char = '\u{2}';
/// Where an expansion splits a word.
pub(super) const SPLIT: char = '\u{3}';
/// Starts the path of a process substitution, and is followed by what it would hold.
pub(super) const PIPED: char = '\u{4}';

pub(super) fn is_known(text: &str) -> bool {
    text.bytes().all(|byte| char::from(byte) > PIPED)
}

pub(super) fn unknown() -> String {
    UNKNOWN.to_string()
}

/// The text as a person should see it.
pub(super) fn shown(text: &str) -> String {
    text.replace(BENEATH, "**/").replace(|it| it <= PIPED, "…")
}
