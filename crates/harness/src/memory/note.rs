//! One note, and its form as a Markdown file.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::path::Path;

use jiff::Timestamp;
use sentinel_policy::{text, yaml};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder::{self, Folder, Stamp};
use super::words;
use crate::HarnessError;

pub const MAX_NOTE_BYTES: usize = 1 << 20;
const MAX_TITLE_CHARS: usize = 200;
const MAX_FRONT_MATTER_BYTES: usize = 16 << 10;
/// With a suffix, this is within every file system's limit.
const MAX_STEM_BYTES: usize = 120;

#[derive(Clone, Debug, Serialize)]
pub struct Note {
    /// Its file, from the bank's `vault/`.
    pub path: String,
    pub title: String,
    /// Without the front matter.
    pub content: String,
    #[serde(flatten)]
    pub author: Author,
    pub created: Option<Timestamp>,
    pub modified: Timestamp,
    /// Obsidian's tags and aliases.
    #[serde(skip)]
    pub(super) keywords: String,
    #[serde(skip)]
    pub(super) stamp: Option<Stamp>,
}

/// What the file says of its origin. A person's note has neither.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Author {
    pub agent: Option<String>,
    pub run: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FrontMatter {
    title: Option<String>,
    agent: Option<String>,
    run: Option<String>,
    created: Option<String>,
    tags: Value,
    aliases: Value,
}

impl Note {
    /// At most about `limit` bytes of the content, from where it best matches `query`.
    pub fn excerpt(&self, query: &str, limit: usize) -> Cow<'_, str> {
        if self.content.len() <= limit {
            return Cow::Borrowed(&self.content);
        }
        match self.content.split_at(words::best_passage(&self.content, query, limit / 2)) {
            ("", _) => text::shorten(&self.content, limit),
            (_, rest) => format!("…{}", text::shorten(rest, limit)).into(),
        }
    }

    pub(super) fn new(title: &str, content: &str, author: &Author) -> Result<Self, HarnessError> {
        let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
        if !(1..=MAX_TITLE_CHARS).contains(&title.chars().count()) {
            let problem = format!("a note's title must have 1 to {MAX_TITLE_CHARS} characters");
            return Err(HarnessError::invalid(problem, "say in a few words what it is about"));
        }
        if content.len() > MAX_NOTE_BYTES {
            let help = "split it into several notes";
            return Err(HarnessError::invalid("the note is larger than 1 MiB", help));
        }
        let content = tidy(content);
        if content.is_empty() {
            return Err(HarnessError::invalid("the note is empty", "give the text to remember"));
        }
        let now = Timestamp::now();
        Ok(Self {
            path: String::new(),
            title,
            content,
            author: author.clone(),
            created: Timestamp::from_second(now.as_second()).ok(),
            modified: now,
            keywords: String::new(),
            stamp: None,
        })
    }

    /// Nothing if `path` is no note. One that cannot be read says so in place of its content.
    pub(super) fn read(vault: &Folder, path: &str) -> Option<Self> {
        let limit = MAX_NOTE_BYTES + MAX_FRONT_MATTER_BYTES;
        let (text, metadata) = match vault.read(path, limit) {
            Ok(content) => content.map(|it| {
                let remark = match text::decode(&it.bytes) {
                    _ if it.bytes.len() == limit => "\n[the rest is not shown]",
                    Err(_) => "\n[some of this note cannot be read: save it as UTF-8]",
                    Ok(_) => "",
                };
                (tidy(&decode(&it.bytes)) + remark, it.metadata)
            })?,
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => return None,
            Err(cause) => (
                format!("[this note cannot be read: {cause}]"),
                vault.0.join(path).symlink_metadata().ok()?,
            ),
        };
        let (front, content) = split(&text).unwrap_or((FrontMatter::default(), &text));
        let stem = || Path::new(path).file_stem().unwrap_or_default().to_string_lossy().into();
        let modified = metadata.modified().ok().and_then(|it| Timestamp::try_from(it).ok());
        let keywords = [front.tags, front.aliases].into_iter().filter(|it| !it.is_null());
        Some(Self {
            path: path.to_owned(),
            title: front.title.filter(|title| !title.trim().is_empty()).unwrap_or_else(stem),
            content: content.trim_start_matches('\n').to_owned(),
            author: Author { agent: front.agent, run: front.run },
            created: front.created.and_then(|time| time.parse().ok()),
            // A wrong clock must not keep a note the newest for good.
            modified: modified.unwrap_or_default().min(Timestamp::now()),
            keywords: keywords.map(|it| it.to_string()).collect(),
            stamp: Some(folder::stamp(&metadata)),
        })
    }

    pub(super) fn to_markdown(&self) -> String {
        let fields = [
            ("title", Some(self.title.clone())),
            ("agent", self.author.agent.clone()),
            ("run", self.author.run.clone()),
            ("created", self.created.map(|time| time.to_string())),
        ];
        // A JSON string is also YAML, and cannot end its line or the front matter.
        let line = |(key, value): (&str, Option<String>)| {
            Some(format!("{key}: {}\n", text::inert_json(&Value::from(value?).to_string())))
        };
        let front: String = fields.into_iter().filter_map(line).collect();
        format!("---\n{front}---\n\n{}\n", self.content)
    }

    /// The title, without what a path, another system or one of Obsidian's links would misread.
    pub(super) fn file_stem(&self) -> String {
        let is_safe = |it: char| words::is_letter(it) || "-_,.()'+&".contains(it);
        let parts = self.title.split(|it| !is_safe(it)).map(|part| part.trim_matches('.'));
        let stem = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
        match stem.split_at(stem.floor_char_boundary(MAX_STEM_BYTES)).0.trim_end() {
            "" => "note".to_owned(),
            stem => stem.to_owned(),
        }
    }
}

/// UTF-8, or UTF-16 with its byte-order mark.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

fn tidy(text: &str) -> String {
    text::with_line_feeds(text).trim_start_matches('\n').trim_end().to_owned()
}

/// Nothing without front matter. Any that cannot be understood stays part of the content.
fn split(text: &str) -> Option<(FrontMatter, &str)> {
    let rest = text.strip_prefix("---").filter(|rest| rest.starts_with('\n'))?;
    let (front, content) =
        rest.split_once("\n---\n").or_else(|| Some((rest.strip_suffix("\n---")?, "")))?;
    let front = Some(front).filter(|front| front.len() <= MAX_FRONT_MATTER_BYTES)?;
    Some((yaml::parse(Path::new(""), front.as_bytes()).ok()?, content))
}
