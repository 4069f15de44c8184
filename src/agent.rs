//! `sentinel agent`.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::agent::PUBLIC_WEB_WARNING;
use sentinel_harness::{Agent, Definition, Draft, Name, Settings, Skill, soul};
use sentinel_policy::HostRule;
use serde_json::{Value, json};

use crate::output;

#[derive(Args)]
pub struct AgentCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Add an agent
    Create {
        name: Name,
        #[command(flatten)]
        fields: Fields,
        #[command(flatten)]
        reach: Reach,
    },
    /// List the agents
    List,
    /// Show an agent's profile
    Show { name: Name },
    /// Change the fields given
    Update {
        name: Name,
        #[command(flatten)]
        fields: Fields,
    },
    /// Give an agent a skill
    AddSkill { name: Name, skill: Name },
    /// Choose an agent's model
    SetModel { name: Name, model: String },
    /// Remove an agent's profile. Its workspace, notes and runs stay
    Remove { name: Name },
}

// The flags that become a definition's `sandbox:`.
#[derive(Args)]
pub struct Reach {
    /// Let its programs reach a host
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_host: Vec<HostRule>,
    /// Let it read a path
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let it read and write a path
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
}

#[derive(Args)]
struct Fields {
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Its persona
    #[arg(long, value_name = "TEXT")]
    soul: Option<String>,
    /// An alias, an Ollama tag, PROVIDER/MODEL, claude-code or codex
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The model that claude-code or codex is to use
    #[arg(long, value_name = "NAME")]
    cli_model: Option<String>,
    #[arg(long, value_name = "minimal|low|medium|high")]
    cli_reasoning: Option<String>,
    /// The tools that it has: `*` for all, or '' for none
    #[arg(long, alias = "tool", value_name = "LIST", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    #[arg(long, alias = "skill", value_name = "LIST", value_delimiter = ',')]
    skills: Option<Vec<String>>,
    /// A bank to share with other agents, instead of its own
    #[arg(long, value_name = "BANK")]
    memory: Option<String>,
    /// A directory to work in, instead of its own
    #[arg(long, value_name = "PATH")]
    workspace: Option<String>,
    /// A git datasource, of which each run gets a checkout to work in
    #[arg(long, value_name = "NAME")]
    codebase: Option<String>,
    /// Let web_fetch get any public address. A URL can carry data out
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    public_web: Option<bool>,
}

impl AgentCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        let draft = match self.verb {
            Verb::Create { name, fields, reach } => {
                Draft::create(settings, &name, fields.with(reach.written()?)?)?
            }
            Verb::Update { name, fields } => {
                Agent::change(settings, &name, fields.with(Value::Null)?)?
            }
            Verb::SetModel { name, model } => {
                Agent::change(settings, &name, json!({ "model": model }))?
            }
            Verb::AddSkill { name, skill } => {
                Skill::load(&settings.places, &skill)?;
                let mut skills = Agent::find(settings, &name)?.skills;
                skills.extend((!skills.contains(&skill)).then_some(skill));
                Agent::change(settings, &name, json!({ "skills": skills }))?
            }
            Verb::Remove { name } => {
                return output::done(
                    Agent::dismiss(settings, &name).map(|()| format!("removed `{name}`"))?,
                );
            }
            Verb::Show { name } => {
                return show(settings, &Agent::find(settings, &name)?, self.json);
            }
            Verb::List => {
                return output::definitions(
                    self.json,
                    &Agent::roster(settings),
                    "",
                    ["NAME", "MODEL", "DESCRIPTION"],
                    |agent| {
                        let mark = if agent.name == settings.head() { " (head)" } else { "" };
                        [
                            format!("{}{mark}", agent.name),
                            agent.model.0.clone().unwrap_or("default".to_owned()),
                            agent.description.clone(),
                        ]
                    },
                );
            }
        };
        let agent = draft.save(settings)?;
        if agent.public_web {
            output::note(format_args!("warning: {PUBLIC_WEB_WARNING}"));
        }
        output::saved(settings, self.json, &agent.name, &agent)
    }
}

impl Reach {
    /// It is null if no flag was given.
    pub fn written(self) -> anyhow::Result<Value> {
        let absolute =
            |paths: Vec<PathBuf>| paths.iter().map(path::absolute).collect::<Result<Vec<_>, _>>();
        let grants = [
            ("hosts", json!(self.allow_host)),
            ("read", json!(absolute(self.read)?)),
            ("write", json!(absolute(self.write)?)),
        ];
        let given = grants.into_iter().filter(|it| it.1 != json!([]));
        let sandbox: serde_json::Map<_, _> =
            given.map(|(key, list)| (key.to_owned(), list)).collect();
        Ok(Some(sandbox).filter(|it| !it.is_empty()).into())
    }
}

impl Fields {
    fn with(self, sandbox: Value) -> anyhow::Result<Value> {
        let listed = |list: Option<Vec<String>>| {
            list.map(|it| {
                Vec::from_iter(it.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()))
            })
        };
        let is_relative = |it: &String| !it.is_empty() && !it.starts_with(['/', '~']);
        let workspace = self
            .workspace
            .map(|it| if is_relative(&it) { path::absolute(it) } else { Ok(it.into()) })
            .transpose()?;
        Ok(json!({
            "description": self.description,
            "soul": self.soul,
            "model": self.model,
            "cli_model": self.cli_model,
            "cli_reasoning": self.cli_reasoning,
            "skills": listed(self.skills),
            "tools": listed(self.tools),
            "memory": self.memory,
            "workspace": workspace.map(|it| it.display().to_string()),
            "codebase": self.codebase,
            "public_web": self.public_web,
            "sandbox": sandbox,
        }))
    }
}

fn show(settings: &Settings, agent: &Agent, as_json: bool) -> anyhow::Result<ExitCode> {
    let derived = json!({
        "head": agent.name == settings.head(),
        "file": Agent::file(&settings.places, &agent.name).to_string_lossy(),
        "works_in": agent.workspace(settings).to_string_lossy(),
        "own_soul": soul::read(&soul::own_file(&settings.places, &agent.name))?,
    });
    output::fields(as_json, [json!(agent), derived])
}
