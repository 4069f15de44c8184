//! Path patterns. They need no compiling, because every short-lived process loads a hundred.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::path::{fold_text, is_within};

/// Braces multiply the matcher's work, so a pattern may hold only this many groups.
const MAX_BRACES: usize = 8;

/// A glob over whole paths. One that matches a directory covers everything beneath it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    source: String,
    anchor: Anchor,
    segments: Vec<Segment>,
}

/// Where a pattern starts: `/etc`, `~/.aws`, `src/**`, or anywhere for `*.pem` and `**/x`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Anchor {
    Root,
    Home,
    Base,
    Anywhere,
}

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    AnyDepth,
    Literal(String),
    Prefix(String),
    Suffix(String),
    Glob(String),
}

/// A path cut into names, as seen from each place where a pattern can start.
pub(crate) struct Names<'a> {
    all: Vec<&'a [u8]>,
    home: Option<usize>,
    base: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{pattern}` is not a usable path pattern: {cause}\n help: write it like `secrets/**`, `*.pem`, `~/.aws` or `/etc/**`"
)]
pub struct PatternError {
    pattern: String,
    cause: &'static str,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// True when the pattern matches the path or a directory above it.
    pub(crate) fn covers(&self, path: &Names<'_>) -> bool {
        let start = match self.anchor {
            Anchor::Root => Some(0),
            Anchor::Home => path.home,
            Anchor::Base => path.base,
            // A project that merely lives beneath a directory named `secrets` is not a secret.
            Anchor::Anywhere => path.base.or(Some(0)),
        };
        let names = start.and_then(|start| path.all.get(start..));
        names.is_some_and(|names| match_prefix(&self.segments, names))
    }

    /// Like [`Self::covers`], except that a pattern with no anchor stays within the base.
    pub(crate) fn covers_within_base(&self, path: &Names<'_>) -> bool {
        (self.anchor != Anchor::Anywhere || path.base.is_some()) && self.covers(path)
    }

    /// True when a match of this pattern could end in `name`.
    pub(crate) fn may_end_in(&self, name: &[u8]) -> bool {
        self.segments.last().is_none_or(|last| last.matches(name))
    }

    /// The deepest fixed path that holds every match, if the pattern has an anchor.
    pub(crate) fn fixed_part(&self, home: &Path, base: &Path) -> Option<PathBuf> {
        let mut path = match self.anchor {
            Anchor::Root => PathBuf::from("/"),
            Anchor::Home => home.to_owned(),
            Anchor::Base => base.to_owned(),
            Anchor::Anywhere => return None,
        };
        path.extend(self.segments.iter().map_while(|segment| match segment {
            Segment::Literal(name) => Some(name),
            _ => None,
        }));
        Some(path)
    }
}

/// Wildcard matching with one point to return to, so time is at most the product of the lengths.
fn match_prefix(mut segments: &[Segment], mut names: &[&[u8]]) -> bool {
    let mut retry = None;
    loop {
        match (segments, names) {
            ([], _) => return true,
            ([Segment::AnyDepth, rest @ ..], _) => {
                segments = rest;
                retry = Some((segments, names));
            }
            ([segment, rest @ ..], [name, below @ ..]) if segment.matches(name) => {
                (segments, names) = (rest, below);
            }
            _ => {
                let Some((rest, [_, below @ ..])) = retry else { return false };
                (segments, names) = (rest, below);
                retry = Some((segments, names));
            }
        }
    }
}

impl Segment {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let is_plain = |text: &str| !text.contains(['*', '?', '[', '{', '\\']);
        Ok(match (text, text.strip_prefix('*'), text.strip_suffix('*')) {
            ("..", ..) => return Err("`..` never matches a resolved path"),
            ("**", ..) => Self::AnyDepth,
            _ if is_plain(text) => Self::Literal(text.to_owned()),
            (_, Some(suffix), _) if is_plain(suffix) => Self::Suffix(suffix.to_owned()),
            (_, _, Some(prefix)) if is_plain(prefix) => Self::Prefix(prefix.to_owned()),
            _ if fast_glob::validate(text).is_ok() => Self::Glob(text.to_owned()),
            _ => return Err("a bracket or brace is not closed within one name"),
        })
    }

    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Literal(text) => name == text.as_bytes(),
            Self::Prefix(text) => name.starts_with(text.as_bytes()),
            Self::Suffix(text) => name.ends_with(text.as_bytes()),
            Self::Glob(glob) => fast_glob::glob_match(glob, name),
        }
    }
}

impl<'a> Names<'a> {
    /// `path` has been folded.
    pub(crate) fn new(path: &'a Path, home: &Path, base: &Path) -> Self {
        let depth = |above: &Path| is_within(path, above).then(|| above.iter().skip(1).count());
        let all = path.iter().skip(1).map(|name| name.as_encoded_bytes()).collect();
        Self { all, home: depth(home), base: depth(base) }
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(source: &str) -> Result<Self, PatternError> {
        let invalid = |cause| PatternError { pattern: source.escape_debug().to_string(), cause };
        let text = source.trim();
        let (anchor, rest) = match text.split_once('/') {
            _ if text.is_empty() => return Err(invalid("it is empty")),
            _ if text.starts_with('!') => return Err(invalid("exceptions go in `forbid.except`")),
            _ if text.matches('{').count() > MAX_BRACES => return Err(invalid("too many braces")),
            Some(("", rest)) => (Anchor::Root, rest),
            Some(("~" | "$HOME" | "${HOME}", rest)) => (Anchor::Home, rest),
            _ if text == "~" => (Anchor::Home, ""),
            _ if text.starts_with('$') => return Err(invalid("variables are not expanded")),
            _ if text == "." || text == "./" => (Anchor::Base, ""),
            None | Some(("**", _) | (_, "")) => (Anchor::Anywhere, text),
            Some(_) => (Anchor::Base, text),
        };
        let names = rest.split('/').filter(|name| !matches!(*name, "" | "."));
        let mut segments =
            Vec::from_iter((anchor == Anchor::Anywhere).then_some(Segment::AnyDepth));
        for name in names {
            segments.push(Segment::parse(&fold_text(name)).map_err(invalid)?);
        }
        while segments.pop_if(|last| *last == Segment::AnyDepth).is_some() {}
        Ok(Self { source: source.to_owned(), anchor, segments })
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternError;

    fn try_from(text: String) -> Result<Self, PatternError> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn covers(pattern: &str, path: &str) -> bool {
        let names = Names::new(Path::new(path), Path::new("/home/u"), Path::new("/home/u/keys/p"));
        pattern.parse::<Pattern>().unwrap().covers(&names)
    }

    #[test]
    fn patterns_cover_what_their_anchor_says() {
        for (pattern, hit, miss) in [
            ("secrets/**", "/home/u/keys/p/secrets", "/home/u/keys/p/src/secrets/a"),
            ("./a/*.txt", "/home/u/keys/p/a/b.txt", "/home/u/keys/p/a/c/b.txt"),
            ("/etc/**", "/etc/a/b", "/home/u/keys/p/etc/a"),
            ("~/.aws", "/home/u/.aws/credentials", "/home/u/.awsome"),
            ("*.pem", "/srv/a.pem", "/srv/a.pem.txt"),
            ("private/", "/home/u/keys/p/a/private/b", "/home/u/keys/p/privateer"),
            ("**/keys/**", "/home/u/keys/p/a/keys/b", "/home/u/keys/p/a"),
            ("a/**/b/*.{c,h}", "/home/u/keys/p/a/b/x/b/y.h", "/home/u/keys/p/a/b/x/y.h"),
        ] {
            assert!(covers(pattern, hit), "{pattern} should cover {hit}");
            assert!(!covers(pattern, miss), "{pattern} should not cover {miss}");
        }
    }

    #[test]
    fn patterns_that_could_never_match_are_rejected() {
        for text in ["", "../x", "!a", "a/[b", "{a/b,c}", "$PWD/x"] {
            assert!(text.parse::<Pattern>().is_err(), "{text:?}");
        }
    }

    /// Tries every way of matching the segments against the start of the names.
    fn model(segments: &[&str], names: &[&str]) -> bool {
        match (segments, names) {
            ([], _) => true,
            (["**", rest @ ..], _) => (0..=names.len()).any(|skip| model(rest, &names[skip..])),
            (_, []) => false,
            ([segment, rest @ ..], [name, below @ ..]) => {
                let fits = match *segment {
                    "*" => true,
                    "a*" => name.starts_with('a'),
                    "*b" => name.ends_with('b'),
                    "?" => name.len() == 1,
                    literal => literal == *name,
                };
                fits && model(rest, below)
            }
        }
    }

    fn list(choices: &'static [&str], most: usize) -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(choices), 1..most)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn patterns_agree_with_a_naive_matcher(
            segments in list(&["a", "b", "ab", "*", "a*", "*b", "?", "**"], 5),
            names in list(&["a", "b", "ab", "ba"], 6),
        ) {
            let (pattern, path) = (segments.join("/"), names.join("/"));
            let expected = model(&segments, &names);
            for (anchor, start) in [("/", ""), ("~/", "/home/u"), ("./", "/home/u/keys/p")] {
                prop_assert_eq!(covers(&format!("{anchor}{pattern}"), &format!("{start}/{path}")), expected);
            }
            let anywhere = (0..=names.len()).any(|skip| model(&segments, &names[skip..]));
            prop_assert_eq!(covers(&format!("**/{pattern}"), &format!("/{path}")), anywhere);
            let sibling = format!("/home/uu/{path}");
            let home = format!("~/{pattern}");
            prop_assert!(!covers(&home, &sibling));
        }
    }
}
