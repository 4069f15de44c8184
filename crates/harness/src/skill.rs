//! Skills: `<state>/skills/NAME/SKILL.md`, with any files beside it.

mod learn;

use std::path::{Path, PathBuf};

use sentinel_guard::Places;
use sentinel_policy::{Digest, text, yaml};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::bundle::{self, Bundle};
use crate::definition::exists;
use crate::{HarnessError, Listing, Name, Settings, kept};

pub const FILE: &str = "SKILL.md";
const MAX_BYTES: usize = 256 << 10;
const MAX_DESCRIPTION_BYTES: usize = 1024;

#[derive(Clone, Serialize)]
pub struct Skill {
    pub name: Name,
    pub description: String,
    /// No agent can use it until a person accepts it.
    pub draft: bool,
    /// Of `SKILL.md`.
    pub digest: Digest,
    /// Where it departs from the format, and what was done about that.
    pub warnings: Vec<String>,
    pub body: String,
}

impl Skill {
    pub fn folder(places: &Places, name: &Name) -> PathBuf {
        shelf(places, false).join(name)
    }

    /// A skill that agents can use.
    pub fn load(places: &Places, name: &Name) -> Result<Self, HarnessError> {
        Self::read(places, name, false)
    }

    /// A skill, or else a draft.
    pub fn find(places: &Places, name: &Name) -> Result<Self, HarnessError> {
        Self::read(places, name, !exists(&Self::folder(places, name)))
    }

    /// With the drafts.
    pub fn all(places: &Places) -> Listing<Self> {
        let mut names = [false, true].map(|it| Name::all_in(&shelf(places, it), "")).concat();
        names.sort();
        names.dedup();
        Listing::of(names, |name| Self::find(places, name))
    }

    /// `files` holds a `SKILL.md`, or just one file that becomes it. Without `name`, the skill
    /// has the one that it gives itself.
    pub fn add(
        settings: &Settings,
        name: Option<&Name>,
        files: Bundle,
        replace: bool,
    ) -> Result<Self, HarnessError> {
        Self::shelve(settings, name, files, false, replace)
    }

    /// The skill that these files would be. Nothing is saved.
    pub fn check(name: &Name, files: &Bundle) -> Result<Self, HarnessError> {
        let bytes = files.files().get(FILE).map_or(&[][..], Vec::as_slice);
        Self::parse(&Path::new(&**name).join(FILE), Some(name), bytes)
    }

    /// Makes a skill of a draft, if its text is still the one that the person read.
    pub fn accept(settings: &Settings, name: &Name, read: Digest) -> Result<(), HarnessError> {
        let (places, folder) = (&settings.places, Self::folder(&settings.places, name));
        if exists(&folder) {
            return Err(HarnessError::Exists { what: "skill", name: name.to_string() });
        }
        if Self::read(places, name, true)?.digest != read {
            let problem = format!("the draft `{name}` changed meanwhile");
            return Err(HarnessError::invalid(problem, "read it again"));
        }
        settings.record_change(format!("accept the skill {name}: {read}"))?;
        bundle::swap(&shelf(places, true).join(name), &folder)
    }

    pub fn remove(settings: &Settings, name: &Name) -> Result<(), HarnessError> {
        let folders = [false, true].map(|it| shelf(&settings.places, it).join(name));
        let folder = folders.iter().find(|it| exists(it)).ok_or_else(|| missing(name))?;
        settings.record_change(format!("remove the skill {name}"))?;
        kept::discard(folder)
    }

    fn shelve(
        settings: &Settings,
        name: Option<&Name>,
        mut files: Bundle,
        draft: bool,
        replace: bool,
    ) -> Result<Self, HarnessError> {
        let only = files.files().values().next().filter(|_| files.files().len() == 1);
        let bytes = files.files().get(FILE).or(only).cloned().ok_or_else(|| {
            HarnessError::invalid(format!("there is no `{FILE}`"), "give the folder that holds it")
        })?;
        if only.is_some() {
            files = Bundle::default();
            files.insert(FILE, bytes.clone())?;
        }
        let skill = Self { draft, ..Self::parse(Path::new(FILE), name, &bytes)? };
        let folder = shelf(&settings.places, draft).join(&skill.name);
        if !replace && (exists(&folder) || exists(&Self::folder(&settings.places, &skill.name))) {
            return Err(HarnessError::Exists { what: "skill", name: skill.name.to_string() });
        }
        let verb = if draft { "draft" } else { "add" };
        settings.record_change(format!("{verb} the skill {}: {}", skill.name, files.digest()))?;
        files.install(&folder).map(|()| skill)
    }

    fn read(places: &Places, name: &Name, draft: bool) -> Result<Self, HarnessError> {
        let folder = shelf(places, draft).join(name);
        if !exists(&folder) {
            return Err(missing(name));
        }
        let file = folder.join(FILE);
        let bytes = Bundle::read(&file)?.files().get(FILE).cloned().unwrap_or_default();
        Ok(Self { draft, ..Self::parse(&file, Some(name), &bytes)? })
    }

    fn parse(file: &Path, name: Option<&Name>, bytes: &[u8]) -> Result<Self, HarnessError> {
        let broken = |problem: &str, help: &str| HarnessError::Config {
            file: format!("{}:1", file.display()).into(),
            problem: problem.to_owned(),
            help: help.to_owned(),
        };
        if bytes.len() > MAX_BYTES {
            return Err(broken("it is larger than 256 KiB", "move detail into files beside it"));
        }
        let text = text::decode(bytes)
            .map_err(|_| broken("it holds no text in a known encoding", "save it as UTF-8"))?;
        let text = text::with_line_feeds(&text);
        if text.trim().is_empty() {
            return Err(broken("it holds no text", "write the skill in Markdown"));
        }
        let (head, body) = split(&text).ok_or_else(|| {
            broken("the header that starts here never ends", "close it with a line of `---`")
        })?;
        let mut warnings = Vec::new();
        let fields: Map<_, _> = yaml::parse(file, head.as_bytes()).unwrap_or_else(|error| {
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            warnings.push(format!("{cause}; the header was read line by line"));
            let pairs = head.lines().filter_map(|line| line.split_once(':'));
            pairs
                .map(|(key, it)| (key.into(), it.trim().trim_matches(['"', '\'']).into()))
                .collect()
        });
        let mut warn = |what: String| warnings.push(format!("{}: {what}", file.display()));
        let field =
            |key| fields.get(key).and_then(Value::as_str).filter(|it| !it.trim().is_empty());
        let name = match (name, field("name")) {
            (Some(name), _) => name.clone(),
            (None, Some(own)) => own.to_lowercase().replace(' ', "-").parse()?,
            (None, None) => return Err(broken("it has no `name`", "add one, or give `--name`")),
        };
        if field("name") != Some(&name) {
            warn(format!("its `name` is not `{name}`, by which it is known"));
        }
        let description = field("description").unwrap_or_else(|| {
            warn("it has no `description`, so its first line stands in".to_owned());
            body.trim_start_matches(['#', ' ', '\n']).lines().next().unwrap_or_default()
        });
        let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
        if description.len() > MAX_DESCRIPTION_BYTES {
            warn("its `description` is cut at 1,024 bytes".to_owned());
        }
        if fields.contains_key("allowed-tools") {
            warn("`allowed-tools` grants nothing here".to_owned());
        }
        Ok(Self {
            name,
            description: text::shorten(&description, MAX_DESCRIPTION_BYTES).into_owned(),
            draft: false,
            digest: Digest::of(bytes),
            warnings,
            body: body.trim().to_owned(),
        })
    }
}

/// The header, with its first line so that line numbers hold, and the body.
fn split(text: &str) -> Option<(&str, &str)> {
    let mut lines = text.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        Some((*end - line.len(), *end, line.trim_end()))
    });
    if lines.find(|line| !line.2.is_empty())?.2 != "---" {
        return Some(("", text));
    }
    let (start, end, _) = lines.find(|line| line.2 == "---")?;
    text.get(..start).zip(text.get(end..))
}

/// No name starts with a dot, so no agent's `skills` can reach a draft.
fn shelf(places: &Places, draft: bool) -> PathBuf {
    places.state.join(if draft { "skills/.drafts" } else { "skills" })
}

fn missing(name: &Name) -> HarnessError {
    HarnessError::NotFound { what: "skill", id: name.to_string() }
}
