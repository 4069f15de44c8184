//! The shape of a shell script, as far as judging needs it.

use std::cell::OnceCell;
use std::rc::Rc;

pub(super) type Script = Vec<Pipeline>;
pub(super) type Word = Vec<Part>;

pub(super) struct Pipeline {
    pub commands: Vec<Command>,
    /// It follows `&&` or `||`, so it may not run.
    pub conditional: bool,
    /// `&&` follows it, so what comes next can count on its success.
    pub relied_on: bool,
    pub background: bool,
}

pub(super) struct Command {
    pub body: Body,
    pub redirects: Vec<Redirect>,
}

pub(super) enum Body {
    Simple(Vec<Word>),
    Subshell(Script),
    Group(Script),
    /// The conditions and bodies of `if`, `case` and `while`. Each may or may not run.
    Branches(Script),
    For {
        name: String,
        items: Vec<Word>,
        body: Script,
    },
    Function(String, Rc<Command>),
    /// Words that are expanded and not run, as in `[[ … ]]`.
    Test(Vec<Word>),
}

pub(super) struct Redirect {
    pub direction: Direction,
    /// The descriptor written before the operator.
    pub descriptor: Option<u8>,
    /// A here-document's text is known only at the end of the line.
    pub word: Rc<OnceCell<Word>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Read,
    Overwrite,
    Append,
    /// `>&` and `<&`.
    Duplicate,
    /// A here-document or here-string.
    Text,
}

pub(super) enum Part {
    Bare(String),
    Quoted(String),
    /// `$name` or `${name…}`, where `operation` is all that follows the name.
    Parameter {
        name: String,
        operation: Word,
        quoted: bool,
    },
    Substitution {
        script: Script,
        quoted: bool,
    },
    /// `<(…)` or `>(…)`.
    Process(Script),
    Arithmetic(Word),
    /// The parentheses of `name=(…)`.
    Array(Vec<Word>),
}

/// The text of a word that has no quotes or expansions.
pub(super) fn bare(word: &[Part]) -> Option<&str> {
    match word {
        [Part::Bare(text)] => Some(text),
        _ => None,
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
