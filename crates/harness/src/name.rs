//! The name of an agent, a team, a bank or anything else that has a file or a folder of its own.

use std::fmt;
use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::str::FromStr;

use sentinel_policy::text;
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 64;

/// It holds no dot and no slash, so joining it to a folder stays within that folder.
/// It is empty only in a definition that has not been given its name yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "`{}` is not a valid name\n help: use up to {MAX_BYTES} letters, digits, `-` and `_`, and start with a letter or a digit",
    text::shorten(.0, 100).escape_debug()
)]
pub struct BadName(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The sorted names of the entries of `folder` that are a valid name followed by `suffix`.
    pub(crate) fn all_in(folder: &Path, suffix: &str) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let name =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(suffix)?.parse().ok();
        let mut names: Vec<_> = entries.filter_map(name).collect();
        names.sort();
        names
    }
}

impl TryFrom<String> for Name {
    type Error = BadName;

    fn try_from(text: String) -> Result<Self, BadName> {
        let is_valid = text.len() <= MAX_BYTES
            && text.starts_with(|it: char| it.is_ascii_alphanumeric())
            && text.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '-' | '_'));
        if is_valid { Ok(Self(text)) } else { Err(BadName(text)) }
    }
}

impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        text.to_owned().try_into()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}
