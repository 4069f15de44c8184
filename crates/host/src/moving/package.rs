//! `.sentinelpkg`: an agent or a team, with its skills and tools.

use std::collections::BTreeMap;
use std::io::Read;
use std::mem;
use std::path::PathBuf;

use sentinel_guard::GuardError;
use sentinel_harness::authored::{Authored, ToolId};
use sentinel_harness::yaml_file::written;
use sentinel_harness::{
    Agent, Bundle, Definition, HarnessError, Name, Scope, Settings, Skill, Team, memory, models,
    soul,
};
use sentinel_policy::yaml;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::archive::{self, Files, refusal};
use super::{Body, Fate, Kind, Piece, Plan, Report};
use crate::HostError;

const MANIFEST: &str = "package.yaml";
const VERSION: u32 = 1;
/// The fields of a profile that only limit it, or only describe it. Any other is a request.
const HARMLESS: &[&str] = &[
    "/description",
    "/soul",
    "/cli_model",
    "/cli_reasoning",
    "/policy/allow/actions",
    "/policy/allow/targets",
    "/policy/forbid/targets",
    "/policy/forbid/networkHosts",
];
/// So are these values of `enforcement`.
const STRICTEST: &[&str] = &["enforce", "on", "deny"];

pub struct Package {
    /// For the file.
    pub name: String,
    pub files: Vec<String>,
    pub bytes: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    version: u32,
}

#[derive(Default)]
struct Contents {
    agents: BTreeMap<Name, Agent>,
    teams: BTreeMap<Name, Team>,
    guidelines: BTreeMap<Name, String>,
    skills: BTreeMap<Name, Bundle>,
    tools: BTreeMap<String, Bundle>,
}

/// Fails if anything in it looks like a secret. Notes, runs and workspaces are never included.
pub fn export(settings: &Settings, scope: &Scope) -> Result<Package, HostError> {
    let (places, mut files) = (&settings.places, Files::new());
    let mut put = |name: String, content: &[u8]| _ = files.insert(name, content.to_vec());
    put(MANIFEST.to_owned(), format!("version: {VERSION}\n").as_bytes());
    let (name, members) = match scope {
        Scope::Head => (settings.head(), vec![settings.head()]),
        Scope::Agent(name) => (name.clone(), vec![name.clone()]),
        Scope::Team(name) => {
            let mut team = Team::load(settings, name)?;
            team.members
                .iter_mut()
                .chain([&mut team.leader])
                .for_each(|it| *it = settings.real_name(it));
            put(format!("teams/{name}/team.yaml"), format!("{:#}\n", json!(team)).as_bytes());
            put(format!("teams/{name}/guidelines.md"), team.guidelines(places)?.as_bytes());
            (team.name, team.members)
        }
        Scope::Workflow(_) => {
            return Err(HostError::invalid(
                "a workflow is not packaged",
                "name an agent or a team",
            ));
        }
    };
    for member in &members {
        let mut agent = Agent::find(settings, member)?;
        if !agent.soul.trim().is_empty() {
            agent.soul = soul::given(settings, &agent)?;
        }
        for grant in &mut agent.sandbox.env {
            grant.truncate(grant.find('=').unwrap_or(grant.len()));
        }
        for skill in &agent.skills {
            Skill::load(places, skill)?;
            for (file, content) in Bundle::read(&Skill::folder(places, skill))?.files() {
                put(format!("skills/{skill}/{file}"), content);
            }
        }
        for id in ToolId::all(places).iter().filter(|it| agent.has_tool(&it.to_string())) {
            for (file, content) in Authored::load(places, id)?.files.files() {
                put(format!("tools/{id}/{file}"), content);
            }
        }
        // Escaped as JSON, a secret at the start of a line would go unnoticed.
        check_for_secrets(settings, [(&*format!("the soul of {member}"), agent.soul.as_bytes())])?;
        put(format!("agents/{}.yaml", agent.name), format!("{:#}\n", json!(agent)).as_bytes());
    }
    check_for_secrets(settings, files.iter().map(|(name, content)| (&**name, &**content)))?;
    let bytes = archive::pack(&files)?;
    Ok(Package { name: format!("{name}.sentinelpkg"), files: files.into_keys().collect(), bytes })
}

/// Brings all of a package in, or none of it. Its tools are untrusted and its agents get no grant.
pub fn import(
    settings: &Settings,
    packed: impl Read,
    replace: bool,
    dry_run: bool,
) -> Result<Report, HostError> {
    let (contents, mut plan) =
        (Contents::of(archive::unpack(packed)?)?, Plan::new(settings, dry_run));
    // The head reads every workspace, so no package brings it.
    let local = |name: &Name| match settings.real_name(name) == settings.head() {
        true => format!("imported-{name}"),
        false => name.to_string(),
    };
    for (name, files) in &contents.skills {
        plan.add(Piece::new(Kind::Skill, name, Body::Files(files.clone())), "", replace)?;
    }
    for (name, files) in &contents.tools {
        let note = format!("it cannot run before `sentinel tool trust {name}`");
        plan.add(Piece::new(Kind::Tool, name, Body::Files(files.clone())), &note, replace)?;
    }
    for (name, agent) in &contents.agents {
        let (fields, asks) = contents.without_grants(settings, agent);
        inherit(&mut plan, Kind::Agent, &local(name), replace)?;
        plan.report.asks.extend(asks.iter().map(|it| format!("{}: {it}", local(name))));
        let note = format!("its tools: {}", written(fields.get("tools").unwrap_or(&Value::Null)));
        plan.add(Piece::definition(Kind::Agent, local(name), &fields), &note, replace)?;
    }
    for (name, team) in &contents.teams {
        let members: Vec<_> = team.members.iter().map(local).collect();
        let fields = json!({"description": team.description, "leader": local(&team.leader), "members": members});
        inherit(&mut plan, Kind::Team, name, replace)?;
        plan.add(Piece::definition(Kind::Team, name, &fields), "", replace)?;
        let text = contents.guidelines.get(name).cloned().unwrap_or_default();
        plan.add(Piece::new(Kind::Guidelines, name, Body::Text(text)), "", replace)?;
    }
    let conflicts = plan.report.items.iter().filter(|it| it.fate == Fate::Conflict);
    let conflicts: Vec<_> = conflicts
        .map(|it| match it.kind {
            Kind::Other => it.name.clone(),
            kind => format!("{} `{}`", sentinel_policy::text::word(&kind), it.name),
        })
        .collect();
    if !dry_run && !conflicts.is_empty() {
        return Err(HostError::invalid(
            format!("nothing was imported, since it would take over: {}", conflicts.join(", ")),
            "rename or remove those, or give `--replace`",
        ));
    }
    plan.carry_out()
}

/// Reports what a new agent or team would get by its name alone.
fn inherit(plan: &mut Plan<'_>, kind: Kind, name: &str, replace: bool) -> Result<(), HostError> {
    let (settings, name) =
        (plan.shelves.settings, name.parse::<Name>().map_err(HarnessError::from)?);
    let places = &settings.places;
    let is_used = |folder: PathBuf| folder.read_dir().is_ok_and(|mut it| it.next().is_some());
    let found = match kind {
        Kind::Team if !Team::file(places, &name).exists() => {
            vec![(
                "workspace",
                is_used(Team { name: name.clone(), ..Team::default() }.workspace(places)),
            )]
        }
        Kind::Agent if !Agent::file(places, &name).exists() => {
            let is_shared = Agent::roster(settings).found.iter().any(|it| *it.bank() == name);
            let agent = Agent { name: name.clone(), ..Agent::default() };
            vec![
                ("bank", is_shared || memory::banks(places).contains(&name)),
                ("workspace", is_used(agent.workspace(settings))),
                ("soul", soul::own_file(places, &name).exists()),
            ]
        }
        _ => Vec::new(),
    };
    let fate = if replace { Fate::Changed } else { Fate::Conflict };
    for (what, _) in found.iter().filter(|it| it.1) {
        let note = "it is here already, and goes to whatever has that name";
        plan.tell(Kind::Other, &format!("the {what} `{name}`"), fate, note);
    }
    Ok(())
}

impl Contents {
    fn of(mut files: Files) -> Result<Self, HostError> {
        let manifest = files.remove(MANIFEST).ok_or_else(|| refusal(MANIFEST, "is missing"))?;
        if parse::<Manifest>(MANIFEST, &manifest)?.version != VERSION {
            return Err(HostError::invalid(
                "the package has another format version",
                "update Sentinel",
            ));
        }
        let mut contents = Self::default();
        for (path, content) in files {
            let stray = || refusal(&path, "does not belong in a package");
            let name = |text: &str| text.parse::<Name>().map_err(|_| stray());
            match *path.splitn(3, '/').collect::<Vec<_>>() {
                ["agents", file] => {
                    let name = name(file.strip_suffix(".yaml").ok_or_else(stray)?)?;
                    contents.agents.insert(name, parse(&path, &content)?);
                }
                ["teams", team, "team.yaml"] => {
                    contents.teams.insert(name(team)?, parse(&path, &content)?);
                }
                ["teams", team, "guidelines.md"] if content.len() as u64 <= yaml::MAX_BYTES => {
                    let text = memory::decode(&content);
                    contents.guidelines.insert(name(team)?, text);
                }
                ["skills", skill, file] => {
                    contents.skills.entry(name(skill)?).or_default().insert(file, content)?;
                }
                ["tools", tool, file] => {
                    let id = tool.parse::<ToolId>().map_err(HarnessError::from)?;
                    contents.tools.entry(id.to_string()).or_default().insert(file, content)?;
                }
                _ => return Err(stray()),
            }
        }
        // A team must not enlist the agents that are here already.
        let is_whole = |team: &Team| {
            team.members.contains(&team.leader)
                && team.members.iter().all(|it| contents.agents.contains_key(it))
        };
        match contents.teams.iter().find(|it| !is_whole(it.1)) {
            Some((name, _)) => Err(refusal(name, "is a team that lacks its leader or a member")),
            None if contents.agents.is_empty() => Err(refusal("agents/", "is empty")),
            None => Ok(contents),
        }
    }

    /// The profile that is written, and what it asked for beyond that.
    fn without_grants(&self, settings: &Settings, agent: &Agent) -> (Value, Vec<String>) {
        let (mut agent, mut asks) = (agent.clone(), Vec::new());
        let brought = self.tools.keys().map(String::as_str).filter(|it| agent.has_tool(it));
        let tools: Vec<_> = agent.builtin_tools().into_iter().chain(brought).collect();
        let wanted = mem::take(&mut agent.tools).into_iter().map(|it| it.to_string());
        let others: Vec<_> = wanted.filter(|it| !tools.contains(&it.as_str())).collect();
        if !others.is_empty() {
            asks.push(format!(
                "tools: {}, beyond the built-in ones and its own",
                written(&json!(others))
            ));
        }
        let skills: Vec<_> =
            agent.skills.extract_if(.., |it| self.skills.contains_key(it)).collect();
        let is_known = |it: &mut String| models::list(settings).iter().any(|own| own.name == *it);
        let model = agent.model.0.take_if(is_known);
        agent.name = Name::default();
        let is_word = agent.soul.trim().parse::<Name>().is_ok();
        if is_word && !soul::given(settings, &agent).is_ok_and(|it| it == agent.soul.trim()) {
            asks.push(format!(
                "soul: {}, which is a soul of yours",
                mem::take(&mut agent.soul).trim()
            ));
        }
        let mut fields = sift(json!(agent), "", &mut asks).unwrap_or_default();
        fields.extend(
            [("model", json!(model)), ("skills", json!(skills)), ("tools", json!(tools))]
                .map(|it| (it.0.to_owned(), it.1)),
        );
        (fields.into(), asks)
    }
}

/// Keeps the harmless fields of an object, and lists the others that are set.
fn sift(object: Value, path: &str, asks: &mut Vec<String>) -> Option<Map<String, Value>> {
    let Value::Object(fields) = object else { return None };
    let mut kept = Map::new();
    for (key, value) in fields {
        let path = format!("{path}/{key}");
        // An empty list of what is allowed allows nothing, and so must stay.
        let is_limit = path.starts_with("/policy/allow/") && HARMLESS.contains(&&*path);
        let is_strict =
            path.starts_with("/enforcement/") && STRICTEST.iter().any(|it| value == *it);
        if value.is_object() {
            kept.extend(sift(value, &path, asks).map(|it| (key, it.into())));
        } else if value.is_null()
            || !is_limit && [json!(""), json!(false), json!([])].contains(&value)
        {
            continue;
        } else if is_strict || HARMLESS.contains(&&*path) {
            kept.insert(key, value);
        } else {
            asks.push(format!(
                "{}: {}",
                path.trim_start_matches('/').replace('/', "."),
                written(&value)
            ));
        }
    }
    (!kept.is_empty()).then_some(kept)
}

fn parse<T: DeserializeOwned + Default>(path: &str, content: &[u8]) -> Result<T, GuardError> {
    Ok(yaml::parse(path.as_ref(), content)?)
}

fn check_for_secrets<'a>(
    settings: &Settings,
    files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
) -> Result<(), HostError> {
    let masker = models::full_masker(settings);
    for (name, content) in files {
        let text = memory::decode(content);
        if let Some((found, kind)) = masker.find(&text).first() {
            let line = text.bytes().take(found.start).filter(|it| *it == b'\n').count() + 1;
            return Err(HostError::invalid(
                format!("nothing was exported: `{name}` holds a secret ({kind}) on line {line}"),
                "take it out; `sentinel tool secret` gives a tool its credential",
            ));
        }
    }
    Ok(())
}
