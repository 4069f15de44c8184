//! OpenClaw's state. Older releases keep jobs in `cron/jobs.json`, and newer ones in SQLite.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rusqlite::Connection;
use sentinel_policy::Digest;
use serde_json::{Value, json};

use super::Kind;
use super::assistant::{Intake, Model, Schedule};
use super::source::{Loose, Source, unreadable};
use crate::HostError;

const CONFIGS: [&str; 3] = ["openclaw.json", "clawdbot.json", "moltbot.json"];
const DATABASE: &str = "state/openclaw.sqlite";
const MAX_DATABASE_BYTES: u64 = 2 << 30;
const MAX_INCLUDES: usize = 100;
/// Of the `USER.md` that a new workspace gets, which says nothing about anybody.
const STOCK_USER: &str = "f0d3a7f599d4d917a78b25e7eee91e469feae0cb8c573f012fcc13e2035e4df1";

struct Member<'a> {
    id: &'a str,
    name: String,
    own: &'a Value,
    config: &'a Value,
}

pub(super) fn read(intake: &mut Intake<'_>, source: &Source) -> Result<(), HostError> {
    let file = CONFIGS.into_iter().find(|it| source.root.join(it).exists());
    if file.is_none() && !source.root.join("workspace").is_dir() {
        let problem = format!("`{}` holds no state of OpenClaw", source.root.display());
        return Err(HostError::invalid(problem, "give its folder, which is usually `~/.openclaw`"));
    }
    let file = file.unwrap_or("openclaw.json");
    let config = &load(source, file.as_ref(), &mut 0)?;
    intake.learn_secrets(source, config);

    let entries = config.pairs("/agents/entries").map(|(id, own)| (id.as_str(), own));
    let listed =
        config.list("/agents/list").iter().map(|it| (it.word("/id").unwrap_or("main"), it));
    let mut roster: Vec<_> = entries.chain(listed).collect();
    roster.extend(roster.is_empty().then_some(("main", &Value::Null)));
    roster.sort_by_key(|(id, own)| (own.at("/default") != true, *id != "main"));
    let member = |(index, (id, own))| Member {
        id,
        name: intake.agent_name((index > 0).then_some(id)),
        own,
        config,
    };
    let members: Vec<_> = roster.into_iter().enumerate().map(member).collect();
    for (index, member) in members.iter().enumerate() {
        member.read(intake, source, index == 0);
    }
    for it in jobs(source)? {
        job(intake, &members, &it, config.word("/agents/defaults/userTimezone"));
    }
    for (name, server) in config.pairs("/mcp/servers") {
        intake.server(name, server, server.at("/requestTimeoutMs").as_u64().map(|it| it / 1000));
    }
    intake.skip_others(file, config, "$schema meta wizard agents models mcp skills tools");
    let read = "workspace model models skills userTimezone heartbeat";
    intake.skip_others("agents.defaults", config.at("/agents/defaults"), read);
    intake.skip_others("tools", config.at("/tools"), "profile allow deny");
    intake.skip_others("skills", config.at("/skills"), "entries");
    intake.skip_files(source, ".env secrets.json credentials", "credentials are not copied");
    intake.skip_files(source, "agents", "conversations and logins are not imported");
    Ok(())
}

impl Member<'_> {
    fn read(&self, intake: &mut Intake<'_>, source: &Source, is_main: bool) {
        let (name, mut soul, mut folders) = (&self.name, Vec::new(), Vec::new());
        let workspace = self.workspace(source, is_main);
        let workspace = workspace.inspect_err(|it| intake.skip(Kind::Other, name, it)).ok();
        if let Some(workspace) = &workspace {
            let identity = identity(&intake.prose(workspace, "IDENTITY.md"));
            let files = ["SOUL.md", "AGENTS.md", "TOOLS.md"].map(|it| intake.prose(workspace, it));
            soul.extend([identity].into_iter().chain(files).filter(|it| !it.is_empty()));
            folders.extend([(workspace, "skills"), (workspace, ".agents/skills")]);
            self.read_workspace(intake, workspace);
        }
        let workshop = format!("agents/{}/agent/workshop-skills", self.id);
        folders.extend([(source, "skills"), (source, &*workshop)]);
        let skills = intake.skills(name, &folders, |skill| {
            let allowed = self.setting("/skills");
            let is_off = self.config.at(&format!("/skills/entries/{skill}/enabled")) == false;
            (is_off || allowed.is_array() && !allowed.has("", skill))
                .then_some("it is switched off")
        });
        let fields = json!({
            "description": self.own.word("/identity/name").or(self.own.word("/name")),
            "soul": soul.join("\n\n"),
            "model": self.model().and_then(|it| intake.model(&it)),
            "skills": skills,
        });
        intake.agent(name, fields, |names| {
            [self.config, self.own].iter().all(|it| has_tool(it.at("/tools"), names))
        });
        let read = "id default name identity workspace agentDir model skills tools heartbeat";
        intake.skip_others(&format!("the agent {}", self.id), self.own, read);
        if !self.setting("/model").list("/fallbacks").is_empty() {
            intake.skip(Kind::Model, format!("the fallbacks of {name}"), "not carried over");
        }
    }

    fn read_workspace(&self, intake: &mut Intake<'_>, workspace: &Source) {
        let user = intake.prose(workspace, "USER.md");
        if Digest::of(&user).to_string() != STOCK_USER {
            intake.operator(&user);
        }
        for (title, content) in sections(&intake.prose(workspace, "MEMORY.md")) {
            // Below the top, a heading alone may be all that there is to say.
            let is_whole = content.trim().is_empty() && title.starts_with("##");
            intake.note(
                &self.name,
                title,
                if is_whole { title.trim_start_matches('#') } else { &content },
            );
        }
        let mut pending = VecDeque::from(workspace.entries("memory"));
        while let Some(path) = pending.pop_front() {
            if path.is_dir() && !path.is_symlink() {
                pending.extend(workspace.entries(path));
            } else if path.extension().is_some_and(|it| it == "md") {
                let content = intake.prose(workspace, &path);
                intake.note(
                    &self.name,
                    &path.file_stem().unwrap_or_default().to_string_lossy(),
                    &content,
                );
            } else {
                intake.skip(Kind::Note, path.display(), "it is no Markdown file");
            }
        }
        let checklist = intake.prose(workspace, "HEARTBEAT.md");
        if has_tasks(&checklist) {
            let every = self.setting("/heartbeat/every").as_str().unwrap_or("30m");
            let every = every.parse::<jiff::SignedDuration>().unwrap_or_default();
            let schedule = Schedule::EverySeconds(every.as_secs().unsigned_abs());
            intake.job("heartbeat", &self.name, (schedule, None), &checklist);
        }
        intake.skip_files(workspace, "BOOT.md BOOTSTRAP.md", "nothing is run at a start");
    }

    /// Its own, or else the default.
    fn setting(&self, pointer: &str) -> &Value {
        self.own.pointer(pointer).unwrap_or(self.config.at("/agents/defaults").at(pointer))
    }

    fn workspace(&self, source: &Source, is_main: bool) -> Result<Source, HostError> {
        let (root, shared) = (&source.root, self.config.word("/agents/defaults/workspace"));
        let beneath = shared.map(|it| format!("{it}/{}", self.id));
        let candidates = match self.own.word("/workspace") {
            Some(own) => vec![own.to_owned()],
            None => {
                let usual = is_main.then(|| shared.unwrap_or("workspace").to_owned());
                beneath.into_iter().chain([format!("workspace-{}", self.id)]).chain(usual).collect()
            }
        };
        // A copied tree still names the places of the original, so the copy's own come first.
        let places = candidates.iter().flat_map(|written| {
            let named = match written.strip_prefix("~/") {
                Some(rest) => root.parent().unwrap_or(root).join(rest),
                None => root.join(written),
            };
            let is_state = |it: &&Path| {
                let name = it.file_name().unwrap_or_default().to_string_lossy();
                [".openclaw", ".clawdbot", ".moltbot"].iter().any(|it| name.starts_with(it))
            };
            let within =
                named.ancestors().find(is_state).and_then(|it| named.strip_prefix(it).ok());
            let (copied, alike) =
                (within.map(|it| root.join(it)), named.file_name().map(|it| root.join(it)));
            copied.into_iter().chain([named]).chain(alike)
        });
        match places.into_iter().find(|it| it.is_dir()) {
            Some(place) => Source::at(&place),
            None => Err(unreadable(candidates.concat().as_ref(), "the workspace is missing")),
        }
    }

    fn model(&self) -> Option<Model<'_>> {
        let named = self.setting("/model");
        let named = named.word("").or(named.word("/primary"))?;
        let mut aliases = self.config.pairs("/agents/defaults/models");
        let whole = aliases.find(|it| it.1.word("/alias") == Some(named)).map_or(named, |it| it.0);
        let (provider, id) = whole.split_once('/').unwrap_or(("", whole));
        let entry = self.config.at("/models/providers").get(provider).unwrap_or(&Value::Null);
        let listed = entry.list("/models").iter().find(|it| it.word("/id") == Some(id));
        Some(Model {
            provider,
            id,
            endpoint: entry.word("/baseUrl"),
            api: entry.word("/api"),
            has_key: !entry.at("/apiKey").is_null(),
            context_tokens: listed.and_then(|it| it.at("/contextWindow").as_u64()),
        })
    }
}

fn has_tool(tools: &Value, names: &[&str]) -> bool {
    let lists = |list| {
        let mut globs = tools.list(list).iter().filter_map(Value::as_str).map(str::to_lowercase);
        globs.any(|glob| names.iter().any(|it| fast_glob::glob_match(glob.trim(), it)))
    };
    let is_narrow = matches!(tools.word("/profile"), Some("minimal" | "messaging"));
    let is_shut = ["/exec/security", "/exec/mode"].iter().any(|it| tools.word(it) == Some("deny"));
    (lists("/allow") || tools.list("/allow").is_empty() && !is_narrow)
        && !lists("/deny")
        && !(is_shut && names.contains(&"exec"))
}

/// The lines of `IDENTITY.md` that somebody has filled in.
fn identity(text: &str) -> String {
    let filled = |line: &str| {
        let line = line.trim().strip_prefix("- ")?.replace("**", "");
        let (label, value) = line.split_once(':').map(|it| (it.0.trim(), it.1.trim()))?;
        let is_label =
            ["name", "creature", "vibe", "theme", "emoji"].contains(&&*label.to_lowercase());
        let is_prompt = value.trim_start_matches(['_', '*']).starts_with('(');
        (is_label && !value.is_empty() && !is_prompt).then(|| format!("{label}: {value}"))
    };
    text.lines().filter_map(filled).collect::<Vec<_>>().join("\n")
}

/// The text under each heading.
fn sections(text: &str) -> Vec<(&str, String)> {
    let (mut sections, mut is_code) = (vec![("Memory", String::new())], false);
    for line in text.lines() {
        is_code ^= line.starts_with("```");
        match sections.last_mut() {
            Some((_, content))
                if is_code
                    || !line.starts_with('#')
                    || !line.trim_start_matches('#').starts_with(' ') =>
            {
                content.extend([line, "\n"])
            }
            _ => sections.push((line, String::new())),
        }
    }
    sections
}

/// The stock checklist is all headings and comments.
fn has_tasks(checklist: &str) -> bool {
    let is_empty =
        |it: &str| it.is_empty() || ["#", "<!--", "```"].iter().any(|mark| it.starts_with(mark));
    !checklist.lines().map(str::trim).all(is_empty)
}

/// A configuration file, with those that it includes merged in.
fn load(source: &Source, file: &Path, count: &mut usize) -> Result<Value, HostError> {
    *count += 1;
    if *count > MAX_INCLUDES {
        return Err(unreadable(file, "there are more than 100 includes, or they form a circle"));
    } else if *count > 1 && source.locate(file)?.is_none() {
        return Err(unreadable(file, "it is included, and missing"));
    }
    let mut config = source.json(file)?;
    let mut pending = vec![&mut config];
    while let Some(value) = pending.pop() {
        if let Some(named) = value.as_object_mut().and_then(|it| it.shift_remove("$include")) {
            let mut merged = Value::Null;
            for name in named.list("").iter().chain([&named]).filter_map(Value::as_str) {
                merge(&mut merged, load(source, &file.with_file_name(name), count)?);
            }
            if value.pairs("").next().is_some() {
                merge(&mut merged, value.take());
            }
            *value = merged;
        }
        match value {
            Value::Object(fields) => pending.extend(fields.values_mut()),
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    Ok(config)
}

fn merge(into: &mut Value, over: Value) {
    match (into, over) {
        (Value::Object(into), Value::Object(over)) => {
            over.into_iter().for_each(|(key, it)| merge(into.entry(key).or_insert(Value::Null), it))
        }
        (Value::Array(into), Value::Array(over)) => into.extend(over),
        (into, over) => *into = over,
    }
}

fn jobs(source: &Source) -> Result<Vec<Value>, HostError> {
    let stored = source.locate(DATABASE)?.map(|path| {
        let log = source.locate(format!("{DATABASE}-wal"))?;
        stored_jobs(&path, log.as_deref()).map_err(|cause| unreadable(&path, cause))
    });
    match stored.transpose()?.filter(|it| !it.is_empty()) {
        Some(jobs) => Ok(jobs),
        None => Ok(source.json("cron/jobs.json")?.list("/jobs").to_vec()),
    }
}

/// Reads a copy, since even a reader of a database with a write-ahead log writes beside it.
fn stored_jobs(path: &Path, log: Option<&Path>) -> Result<Vec<Value>, Box<dyn std::error::Error>> {
    let scratch = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    for (from, to) in [(path, "copy")].into_iter().chain(log.map(|it| (it, "copy-wal"))) {
        if !from.is_file() || from.metadata()?.len() > MAX_DATABASE_BYTES {
            return Err("it is not a file of up to 2 GiB".into());
        }
        fs::copy(from, scratch.path().join(to))?;
    }
    let database = Connection::open(scratch.path().join("copy"))?;
    let has = |table: &str| {
        database
            .prepare("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?")?
            .exists([table])
    };
    let sql = match (has("cron_jobs")?, has("cron_job_scratch")?) {
        (false, _) => return Ok(Vec::new()),
        (true, false) => "SELECT job_json, NULL FROM cron_jobs ORDER BY job_id",
        (true, true) => {
            "SELECT job_json, content FROM cron_jobs LEFT JOIN cron_job_scratch USING (job_id) ORDER BY job_id"
        }
    };
    let read = |row: &rusqlite::Row<'_>| {
        let mut job: serde_json::Map<_, _> = serde_json::from_str(&row.get::<_, String>(0)?)?;
        job.insert("checklist".to_owned(), row.get::<_, Option<String>>(1)?.into());
        Ok(job.into())
    };
    database.prepare(sql)?.query_and_then([], read)?.collect()
}

fn job(intake: &mut Intake<'_>, members: &[Member<'_>], job: &Value, zone: Option<&str>) {
    let name = job.word("/name").or(job.word("/id")).unwrap_or("job");
    let task = match job.word("/payload/kind").unwrap_or_default() {
        "heartbeat" => {
            job.word("/checklist").filter(|it| has_tasks(it)).ok_or("it has no checklist")
        }
        _ if job.word("/declarationKey").is_some() => Err("it is OpenClaw's own"),
        _ => job
            .word("/payload/message")
            .or(job.word("/payload/text"))
            .ok_or("it runs code, not a model"),
    };
    let owner = members.iter().find(|it| job.word("/agentId").is_none_or(|id| id == it.id));
    let (task, owner) = match (task, owner.ok_or("its agent is gone")) {
        (Ok(task), Ok(owner)) => (task, owner),
        (Err(why), _) | (_, Err(why)) => return intake.skip(Kind::Job, name, why),
    };
    let schedule = match job.word("/schedule/kind").unwrap_or_default() {
        "cron" => Schedule::Cron(job.word("/schedule/expr").unwrap_or_default(), 0),
        "every" => Schedule::EverySeconds(job.at("/schedule/everyMs").as_u64().unwrap_or(0) / 1000),
        kind => Schedule::Other(kind),
    };
    intake.skip_others(&format!("the job {name}"), job.at("/payload"), "kind message text");
    if job.word("/delivery/mode").is_some_and(|it| it != "none") {
        intake.skip(Kind::Other, format!("the job {name}"), "not carried over: delivery");
    }
    intake.job(name, &owner.name, (schedule, job.word("/schedule/tz").or(zone)), task);
}
