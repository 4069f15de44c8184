//! What a run is asked to do, by whom it is done, and where.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use sentinel_policy::mask::Masker;
use serde::{Deserialize, Serialize};

use crate::agent::HEAD;
use crate::config::ToolName;
use crate::workflow::Plan;
use crate::{Agent, Definition, HarnessError, Name, Perimeter, Rule, Settings, Team, Workflow};

/// The longest task or message.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub task: String,
    pub agent: Name,
    pub scope: Scope,
    pub kind: Kind,
    pub role: Role,
    #[serde(flatten)]
    pub perimeter: Perimeter,
    /// The model that a person chose, over the profile's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// A person follows it, even if not on this process's terminal.
    pub attended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Scheduled>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// The token that started it over HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

/// What a scheduled job gives its run and that run's children.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scheduled {
    pub name: Name,
    pub allow: Vec<Rule>,
    pub deliver: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Scope {
    #[default]
    Head,
    Agent(Name),
    Team(Name),
    Workflow(Name),
}

/// How the run came about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Task,
    Chat,
    Child,
    Workflow,
    Cron,
    /// An endpoint of `sentinel api` was called.
    Api,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The scope's own agent: the head, the named agent, or the team's leader.
    #[default]
    Principal,
    Member,
    /// A temporary helper, under the profile of the agent that started it.
    Subagent(Subagent),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subagent {
    pub name: Name,
    pub soul: String,
    /// It has only the tools that are both here and in the profile.
    pub tools: Vec<ToolName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parent {
    pub run: String,
    /// The run that a person or a schedule started.
    pub root: String,
    /// The agents that handed the work down, the root's first.
    pub agents: Vec<Name>,
}

impl Task {
    /// A task in the scope's own workspace, or else in `directory`.
    pub fn new(
        settings: &Settings,
        scope: Scope,
        task: String,
        directory: Option<PathBuf>,
    ) -> Result<Self, HarnessError> {
        let (agent, workspace) = match &scope {
            Scope::Workflow(name) => return Workflow::load(settings, name)?.task_of(&task),
            Scope::Team(name) => {
                let team = Team::load(settings, name)?;
                (settings.real_name(&team.leader), team.workspace(&settings.places))
            }
            Scope::Agent(name) => {
                Agent::find(settings, name).map(|it| (it.name.clone(), it.workspace(settings)))?
            }
            Scope::Head => {
                (settings.head(), Agent::find(settings, &settings.head())?.workspace(settings))
            }
        };
        check_message(&task)?;
        let scope = scope.settled(settings);
        let perimeter =
            Perimeter { workspace: directory.unwrap_or(workspace), ..Perimeter::default() };
        Ok(Self { task, agent, scope, perimeter, ..Self::default() })
    }

    /// The name that people see for whoever does the work.
    pub fn speaker(&self) -> String {
        match &self.role {
            Role::Subagent(subagent) => format!("{}/{}", self.agent, subagent.name),
            Role::Principal | Role::Member => self.agent.to_string(),
        }
    }

    /// As it is stored. Of a secret variable only the name stays, and `resume` reads it from its
    /// own environment.
    pub(crate) fn without_secrets(&self) -> Self {
        let mut task = self.clone();
        for grant in &mut task.perimeter.grants.env {
            let name = grant.split('=').next().unwrap_or_default();
            if Masker::is_secret_name(name) || Masker::default().text(grant) != *grant {
                grant.truncate(name.len());
            }
        }
        task
    }
}

pub(crate) fn check_message(text: &str) -> Result<(), HarnessError> {
    match text.trim().len() {
        0 => Err(HarnessError::invalid(
            "the task is empty",
            "say what to do, like `Summarise this project`",
        )),
        1..=MAX_MESSAGE_BYTES => Ok(()),
        _ => Err(HarnessError::invalid(
            "the message is larger than 1 MiB",
            "put the text into a file in the workspace, and name that",
        )),
    }
}

impl Scope {
    /// The agent of this name, or else the team. `agent:` or `team:` in front decides.
    pub fn named(settings: &Settings, name: &str) -> Result<Self, HarnessError> {
        if name.contains(':') {
            return name.parse().map(|scope: Self| scope.settled(settings));
        }
        let name: Name = name.parse()?;
        match Agent::find(settings, &name) {
            Err(HarnessError::NotFound { .. }) if Team::names(&settings.places).contains(&name) => {
                Ok(Self::Team(name))
            }
            agent => agent.map(|_| Self::Agent(name).settled(settings)),
        }
    }

    /// Fails if its agent, team or workflow is missing or broken.
    pub fn check(&self, settings: &Settings) -> Result<(), HarnessError> {
        match self {
            Self::Workflow(name) => Workflow::load(settings, name).map(drop),
            scope => Task::new(settings, scope.clone(), scope.to_string(), None).map(drop),
        }
    }

    /// The head has one scope, by whichever name it was asked for.
    pub fn settled(self, settings: &Settings) -> Self {
        match self {
            Self::Agent(name) if settings.real_name(&name) == settings.head() => Self::Head,
            scope => scope,
        }
    }
}

impl FromStr for Scope {
    type Err = HarnessError;

    fn from_str(text: &str) -> Result<Self, HarnessError> {
        match text.split_once(':') {
            None if text.is_empty() || text == HEAD => Ok(Self::Head),
            Some(("agent", name)) => Ok(Self::Agent(name.parse()?)),
            Some(("workflow", name)) => Ok(Self::Workflow(name.parse()?)),
            Some(("team", name)) => Ok(Self::Team(name.parse()?)),
            _ => Err(HarnessError::invalid(
                format!(
                    "`{}` is not a scope",
                    sentinel_policy::text::shorten(text, 100).escape_debug()
                ),
                format!("write `{HEAD}`, `agent:NAME`, `team:NAME` or `workflow:NAME`"),
            )),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head => formatter.write_str(HEAD),
            Self::Agent(name) => write!(formatter, "agent:{name}"),
            Self::Workflow(name) => write!(formatter, "workflow:{name}"),
            Self::Team(name) => write!(formatter, "team:{name}"),
        }
    }
}

impl TryFrom<String> for Scope {
    type Error = HarnessError;

    fn try_from(text: String) -> Result<Self, HarnessError> {
        text.parse()
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}
