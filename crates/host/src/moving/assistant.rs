//! What the imports from OpenClaw and from Hermes have in common. Nothing of the source is run, no
//! credential is copied, and nothing that it allowed becomes a grant.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use sentinel_harness::{Bundle, Name, Settings, models, soul};
use sentinel_policy::mask::{Masker, REDACTED};
use sentinel_policy::text;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::source::{Loose, Source};
use super::{Body, Fate, Kind, Piece, Plan, Report, hermes, openclaw};
use crate::HostError;

/// Sentinel's tools, after the names and groups that the two programs have for them.
const TOOLS: &[(&str, &str)] = &[
    ("exec bash group:runtime terminal", "run_command"),
    ("read group:fs file", "read_file list_dir search_files"),
    ("write group:fs file", "write_file"),
    ("edit group:fs file", "edit_file"),
    ("web_fetch group:web web", "web_fetch"),
    ("web_search group:web web", "web_search"),
    ("memory_search group:memory memory", "remember recall"),
    ("sessions_spawn group:sessions delegation", "spawn_subagent"),
];
/// Each name for a provider, with the API that it speaks and, for a third party, its address.
const PROVIDERS: &[(&str, &str, Option<&str>)] = &[
    ("anthropic", "anthropic", None),
    ("openai", "openai", None),
    ("google", "gemini", None),
    ("gemini", "gemini", None),
    ("ollama", "ollama", None),
    ("openrouter", "openai", Some("https://openrouter.ai/api/v1")),
];
const MAX_PROMPTED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Assistant {
    OpenClaw,
    Hermes,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub from: Assistant,
    /// Its state, on this machine, like `/home/me/.openclaw`.
    pub path: PathBuf,
    /// For its main agent, and the start of the names of the others. By default, the program's.
    pub name: Option<Name>,
    #[serde(default)]
    pub dry_run: bool,
}

pub(super) struct Intake<'a> {
    plan: Plan<'a>,
    pub stem: String,
    masker: Masker,
    /// All that this import has offered so far.
    offered: BTreeMap<(Kind, String), Vec<Body>>,
    operator: String,
}

pub(super) struct Model<'a> {
    pub provider: &'a str,
    pub id: &'a str,
    pub endpoint: Option<&'a str>,
    /// The source's name for the provider's protocol.
    pub api: Option<&'a str>,
    pub has_key: bool,
    pub context_tokens: Option<u64>,
}

pub(super) enum Schedule<'a> {
    /// With the place of the seconds, if it has six fields.
    Cron(&'a str, usize),
    EverySeconds(u64),
    Other(&'a str),
}

impl Import {
    pub fn run(&self, settings: &Settings) -> Result<Report, HostError> {
        let (usual, read): (_, fn(&mut Intake<'_>, &Source) -> _) = match self.from {
            Assistant::OpenClaw => ("openclaw", openclaw::read),
            Assistant::Hermes => ("hermes", hermes::read),
        };
        if !self.path.is_absolute() {
            return Err(HostError::invalid("the path is not absolute", "start it with `/`"));
        }
        let known = soul::read(&soul::operator_file(&settings.places))?;
        let mut intake = Intake {
            plan: Plan::new(settings, self.dry_run),
            stem: self.name.as_deref().unwrap_or(usual).to_owned(),
            masker: models::full_masker(settings),
            offered: BTreeMap::new(),
            operator: known.clone(),
        };
        read(&mut intake, &Source::at(&self.path)?)?;
        let Intake { mut plan, operator, .. } = intake;
        if operator != known {
            let piece = Piece::new(Kind::Operator, "operator.md", Body::Text(operator + "\n"));
            plan.add(piece, "it gets what `USER.md` says; every agent reads it", true)?;
        }
        plan.spare_namesakes();
        plan.carry_out()
    }
}

impl Intake<'_> {
    pub(super) fn skip(&mut self, kind: Kind, name: impl Display, why: impl Display) {
        let (name, why) = (name.to_string(), why.to_string());
        let why = self.masker.text(why.lines().next().unwrap_or_default());
        if !self.plan.report.items.iter().any(|it| it.name == name && it.note == why) {
            self.plan.tell(kind, &name, Fate::Skipped, &why);
        }
    }

    /// Lists the keys of `object` that are not among those `read`.
    pub(super) fn skip_others(&mut self, place: &str, object: &Value, read: &str) {
        let others = object.pairs("").map(|it| it.0.as_str());
        let others: Vec<_> = others.filter(|key| !read.split(' ').any(|it| it == *key)).collect();
        if !others.is_empty() {
            self.skip(Kind::Other, place, format!("not carried over: {}", others.join(", ")));
        }
    }

    /// Lists those of these files and folders that the source has.
    pub(super) fn skip_files(&mut self, source: &Source, names: &str, why: &str) {
        for path in names.split(' ').map(|it| source.root.join(it)).filter(|it| it.exists()) {
            self.skip(Kind::Other, path.display(), why);
        }
    }

    /// So that they are masked wherever else the source repeats them.
    pub(super) fn learn_secrets(&mut self, source: &Source, config: &Value) {
        for line in source.text(".env").unwrap_or_default().lines() {
            let (name, value) =
                line.trim_start_matches("export ").split_once('=').unwrap_or_default();
            self.masker.learn_variable(name.trim(), value.trim().trim_matches(['"', '\'']));
        }
        let logins =
            source.entries("agents").into_iter().map(|it| it.join("agent/auth-profiles.json"));
        let logins =
            Vec::from_iter(logins.chain(["auth.json".into()]).flat_map(|it| source.json(it)));
        let stored = source.json("secrets.json").unwrap_or_default();
        // Each with the further keys that hold a secret there.
        let mut pending = vec![(config, ""), (&stored, "*")];
        pending.extend(logins.iter().map(|it| (it, "key access refresh")));
        while let Some((value, keys)) = pending.pop() {
            for (name, value) in value.pairs("").filter(|it| !it.0.ends_with("_env")) {
                if Masker::is_secret_name(name) || keys.split(' ').any(|it| it == "*" || it == name)
                {
                    self.masker.learn(value.as_str().unwrap_or_default());
                }
                pending.push((value, keys));
            }
            pending.extend(value.list("").iter().map(|it| (it, keys)));
        }
    }

    /// A file's text with its secrets masked. One that cannot be read is listed, and empty.
    pub(super) fn prose(&mut self, source: &Source, name: impl AsRef<Path>) -> String {
        let path = source.root.join(&name);
        let text = source.text(name).inspect_err(|it| self.skip(Kind::Other, path.display(), it));
        self.screened(path.display(), text.unwrap_or_default())
    }

    pub(super) fn screened(&mut self, place: impl Display, text: String) -> String {
        let (mut found, mut masked, mut end) = (self.masker.find(&text), String::new(), 0);
        found.sort_by_key(|it| it.0.start);
        for (range, kind) in found {
            if let Some(before) = text.get(end..range.start) {
                masked.extend([before, REDACTED]);
            }
            end = end.max(range.end);
            self.skip(Kind::Other, &place, format!("a secret in it ({kind}) is masked"));
        }
        masked += text.get(end..).unwrap_or_default();
        // Joiners and variation selectors are part of emoji and of some scripts.
        let is_hidden = |it| text::is_unsafe(it) && !"\n\t\u{200c}\u{200d}\u{fe0f}".contains(it);
        if masked.contains(is_hidden) {
            masked.retain(|it| !is_hidden(it));
            self.skip(Kind::Other, &place, "invisible characters in it are left out");
        }
        masked
    }

    /// `id` is the source's, or nothing for its main agent.
    pub(super) fn agent_name(&self, id: Option<&str>) -> String {
        id.map_or(self.stem.clone(), |id| slug(&format!("{}-{id}", self.stem), 64))
    }

    /// `has` is asked about all the source's names for one tool.
    pub(super) fn agent(&mut self, name: &str, mut fields: Value, has: impl Fn(&[&str]) -> bool) {
        let on = TOOLS.iter().filter(|it| has(&it.0.split(' ').collect::<Vec<_>>()));
        let on: Vec<_> = on.map(|it| it.1).collect();
        if let Some(fields) = fields.as_object_mut().filter(|_| on.len() < TOOLS.len()) {
            let tools = on.iter().flat_map(|it| it.split(' ')).chain(["ask_user"]);
            fields.insert("tools".to_owned(), tools.collect());
        }
        let is_long = fields.word("/soul").is_some_and(|it| it.len() > MAX_PROMPTED_BYTES);
        let note = if is_long { "the model gets only 16 KiB of its soul; shorten it" } else { "" };
        self.offer(Piece::definition(Kind::Agent, name, &fields), note);
    }

    pub(super) fn operator(&mut self, text: &str) {
        if !self.operator.contains(text) {
            self.operator = format!("{}\n\n{text}", self.operator).trim().to_owned();
        }
    }

    pub(super) fn note(&mut self, bank: &str, title: &str, content: &str) {
        let words = title.trim_start_matches('#').split_whitespace().collect::<Vec<_>>().join(" ");
        let title = String::from_iter(words.chars().take(80));
        let title = Some(title.trim()).filter(|it| !it.is_empty()).unwrap_or("Note");
        if !content.trim().is_empty() {
            let body = Body::Text(content.trim().to_owned());
            self.offer(Piece::new(Kind::Note, format!("{bank}/{title}"), body), "");
        }
    }

    /// Gives the names of the skills. Of two with one name, the first wins.
    pub(super) fn skills(
        &mut self,
        agent: &str,
        folders: &[(&Source, &str)],
        objection: impl Fn(&str) -> Option<&'static str>,
    ) -> Vec<String> {
        let (mut seen, mut names) = (Vec::new(), Vec::new());
        for (source, folder) in folders {
            for path in source.skills(folder) {
                let own = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let read = source.locate(&path).and_then(|_| Ok(Bundle::read(&path)?));
                match (objection(&own), read) {
                    _ if seen.contains(&own) => continue,
                    (Some(why), _) => self.skip(Kind::Skill, &own, format!("for {agent}: {why}")),
                    (_, Err(error)) => self.skip(Kind::Skill, &own, error),
                    (_, Ok(files)) => names.extend(self.skill(&own, files)),
                }
                seen.push(own);
            }
        }
        names
    }

    fn skill(&mut self, own: &str, files: Bundle) -> Option<String> {
        let mut masked = files.clone();
        for (name, content) in files.files() {
            let Ok(text) = str::from_utf8(content) else { continue };
            if !self.masker.find(text).is_empty() || name.ends_with(".md") {
                let text = text.replace("\r\n", "\n");
                let text = self.screened(format!("{own}/{name}"), text);
                masked.insert(name, text.into()).ok()?;
            }
        }
        self.offer_as_new(Piece::new(Kind::Skill, slug(own, 60), Body::Files(masked)), "")
    }

    /// Gives what a profile's `model` is to be.
    pub(super) fn model(&mut self, model: &Model<'_>) -> Option<String> {
        let Model { provider, id, context_tokens, .. } = *model;
        let known = PROVIDERS.iter().find(|it| it.0 == provider);
        let endpoint = model.endpoint.or(known.and_then(|it| it.2));
        let api = match model.api.map(|it| it.replace('_', "-")).as_deref() {
            None => known.map(|it| it.1).or(endpoint.map(|_| "openai")),
            Some("openai-completions" | "openai-responses" | "chat-completions") => Some("openai"),
            Some("anthropic-messages") => Some("anthropic"),
            Some("google-generative-ai") => Some("gemini"),
            Some("ollama") => Some("ollama"),
            Some(_) => None,
        };
        let (api, endpoint) = match (api, endpoint) {
            (Some(api), None) if known.is_some() => return Some(format!("{api}/{id}")),
            (Some(api), Some(url)) if self.is_plain(url) => (api, url),
            _ => {
                let why = "its provider or address is not supported, so the default model stands in; `sentinel model add` adds one";
                self.skip(Kind::Model, format!("{provider}/{id}"), why);
                return None;
            }
        };
        // A variable of its own keeps every other key from going to this server.
        let variable = (model.has_key || !models::is_local(endpoint)).then(|| {
            slug(&format!("{}-{provider}-api-key", self.stem), 99).replace('-', "_").to_uppercase()
        });
        let name = slug(&format!("{}-{id}", self.stem), 60);
        let mut fields = json!({
            "provider": api,
            "model": id,
            "endpoint": endpoint,
            "api": (model.api == Some("openai-responses")).then_some("responses"),
            "api_key_env": variable,
            "context_tokens": context_tokens,
        });
        fields.as_object_mut()?.retain(|_, value| !value.is_null());
        let key = variable.map(|it| format!("; no key is copied, so set `{it}`"));
        let note = format!("at {endpoint}{}", key.unwrap_or_default());
        self.offer_as_new(Piece::new(Kind::Model, name, Body::Fields(fields)), &note)
    }

    pub(super) fn job(
        &mut self,
        name: &str,
        agent: &str,
        (schedule, zone): (Schedule<'_>, Option<&str>),
        task: &str,
    ) {
        let schedule = match schedule.written() {
            Ok(schedule) => schedule,
            Err(why) => return self.skip(Kind::Job, name, why),
        };
        let task = self.screened(name, task.to_owned());
        let fields = json!({"enabled": false, "schedule": schedule, "timezone": zone, "agent": agent, "task": task});
        let piece = Piece::definition(Kind::Job, slug(&format!("{agent}-{name}"), 60), &fields);
        self.offer_as_new(piece, &format!("`{schedule}`; off until `sentinel cron enable`"));
    }

    pub(super) fn server(&mut self, name: &str, server: &Value, seconds: Option<u64>) {
        if server.word("/transport") == Some("sse") || server.word("/auth") == Some("oauth") {
            return self.skip(Kind::Server, name, "SSE and OAuth are not supported");
        } else if server.word("/url").is_some_and(|it| !self.is_plain(it)) {
            return self.skip(Kind::Server, name, "its URL may hold a secret; add it by hand");
        }
        let plain = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let (mut env, mut lacks) = (Map::new(), Vec::new());
        for (key, value) in server.pairs("/env") {
            let text = plain(value);
            if may_name_a_secret(key)
                || value.is_object()
                || text.contains("${")
                || self.masker.text(&text) != text
            {
                lacks.push(key.clone());
            } else {
                env.insert(key.clone(), text.into());
            }
        }
        lacks.extend(server.pairs("/headers").map(|it| it.0.clone()));
        let mut command: Vec<_> = server.word("/command").map(str::to_owned).into_iter().collect();
        for word in server.list("/args").iter().map(plain) {
            let is_secret = |flag: &str| match flag {
                // It is also a port, and npx's package.
                "-p" => {
                    word.contains(char::is_alphabetic) && server.word("/command") != Some("npx")
                }
                _ => flag.starts_with('-') && !flag.contains('=') && may_name_a_secret(flag),
            };
            let masked = match word.split_once('=').filter(|it| is_secret(it.0)) {
                Some((flag, _)) => format!("{flag}={REDACTED}"),
                None if command.last().is_some_and(|it| is_secret(it)) => REDACTED.to_owned(),
                None if word.contains("://") && !self.is_plain(&word) => REDACTED.to_owned(),
                None => self.masker.text(&word).into_owned(),
            };
            lacks.extend((masked != word).then(|| "an argument".to_owned()));
            command.push(masked);
        }
        let read = "command args env url headers enabled transport type timeout requestTimeoutMs";
        self.skip_others(&format!("the server {name}"), server, read);
        let fields = json!({
            "enabled": false,
            "command": command,
            "env": env,
            "url": server.word("/url"),
            "timeout": seconds.map(|it| it.clamp(1, 3600)),
        });
        let mut note = "off until `sentinel mcp enable` and `trust`".to_owned();
        if !lacks.is_empty() {
            note += &format!("; fill in {}", lacks.join(", "));
        }
        self.offer_as_new(Piece::definition(Kind::Server, slug(name, 28), &fields), &note);
    }

    /// With no place for a credential, and no variable to expand.
    fn is_plain(&self, url: &str) -> bool {
        let is_opaque = |it: &str| it.len() >= 20 && it.contains(|it: char| it.is_ascii_digit());
        !url.contains(['@', '?', '$'])
            && !url.split('/').skip(3).any(is_opaque)
            && self.masker.text(url) == url
    }

    /// Numbers its name if this import has given that to another. Gives the name.
    fn offer_as_new(&mut self, mut piece: Piece, note: &str) -> Option<String> {
        let alike = self.offered.entry((piece.kind, piece.name.clone())).or_default();
        let earlier = alike.iter().position(|it| *it == piece.body);
        if let index @ 1.. = earlier.unwrap_or(alike.len()) {
            piece.name += &format!("-{}", index + 1);
        }
        let name = piece.name.clone();
        if earlier.is_some() {
            let is_in = |it: &super::Item| {
                it.name == name && !matches!(it.fate, Fate::Skipped | Fate::Conflict)
            };
            return self.plan.report.items.iter().any(is_in).then_some(name);
        }
        alike.push(piece.body.clone());
        if let Body::Fields(Value::Object(fields)) = &mut piece.body {
            fields.shift_insert(0, "name".to_owned(), json!(name));
        }
        self.offer(piece, note).then_some(name)
    }

    fn offer(&mut self, piece: Piece, note: &str) -> bool {
        let (kind, name) = (piece.kind, piece.name.clone());
        let is_twin = kind != Kind::Note
            && self.plan.writes.iter().any(|it| it.0.kind == kind && it.0.name == name);
        let added = match is_twin {
            true => {
                Err(HostError::invalid("another in the source gets the same name", "rename it"))
            }
            false => self.plan.add(piece, note, false),
        };
        added.inspect_err(|error| self.skip(kind, name, error)).is_ok_and(|it| it != Fate::Conflict)
    }
}

impl Schedule<'_> {
    /// In five fields.
    fn written(&self) -> Result<String, String> {
        match *self {
            Self::Cron(expression, seconds) => {
                let mut fields: Vec<_> = expression.split_whitespace().collect();
                if fields.len() == 6 && fields.remove(seconds).parse::<u8>().is_err() {
                    return Err("it runs more than once a minute".to_owned());
                }
                Ok(fields.join(" "))
            }
            Self::EverySeconds(seconds) => {
                let fits = |unit: u64, whole: u64| {
                    seconds.is_multiple_of(unit) && seconds < whole && whole.is_multiple_of(seconds)
                };
                match seconds {
                    _ if fits(60, 3600) => Ok(format!("*/{} * * * *", seconds / 60)),
                    _ if fits(3600, 86_400) => Ok(format!("0 */{} * * *", seconds / 3600)),
                    86_400 => Ok("0 0 * * *".to_owned()),
                    604_800 => Ok("0 0 * * 0".to_owned()),
                    _ => Err(format!("no cron schedule repeats every {seconds} seconds")),
                }
            }
            Self::Other(kind) => Err(format!("a schedule of the kind `{kind}` is not supported")),
        }
    }
}

/// Of a flag or a variable. A server arrives switched off, so a false alarm costs little.
fn may_name_a_secret(name: &str) -> bool {
    let hints = ["auth", "header", "headers", "k", "key", "pass", "pw"];
    Masker::is_secret_name(name.trim_start_matches('-'))
        || name.to_lowercase().split(['-', '_']).any(|it| hints.contains(&it))
        || name == "-H"
}

/// A valid name.
fn slug(text: &str, limit: usize) -> String {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-").to_lowercase();
    slug.truncate(limit);
    if slug.is_empty() { "unnamed".to_owned() } else { slug }
}
