//! An agent's profile, `<state>/agents/NAME.yaml`, and the workspaces that Sentinel keeps.

use std::path::{Path, PathBuf};

use sentinel_guard::Places;
use sentinel_policy::document::{Document, Enforcement, Grants, Rules};
use sentinel_policy::path;
use sentinel_policy::yaml::or_default;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::ToolName;
use crate::definition::{self, Blank, Definition, Draft, Flaw, Listing};
use crate::review::checkout;
use crate::{HarnessError, Name, Settings, Store, Team};

/// Always means the head agent, whatever its own name is.
pub const HEAD: &str = "naomi";
pub const PUBLIC_WEB_WARNING: &str = "`public_web` lets this agent fetch any public address, and a URL can carry data out: whatever the agent can read, it can send to a stranger's server";
const EFFORTS: &[&str] = &["minimal", "low", "medium", "high"];
const WORKSPACE: &str = "workspace";

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub name: Name,
    #[serde(deserialize_with = "or_default")]
    pub description: String,
    #[serde(deserialize_with = "or_default")]
    pub soul: String,
    pub model: Blank<String>,
    pub cli_model: Blank<String>,
    pub cli_reasoning: Blank<String>,
    #[serde(deserialize_with = "or_default")]
    pub skills: Vec<Name>,
    #[serde(deserialize_with = "or_default")]
    pub tools: Vec<ToolName>,
    pub memory: Blank<Name>,
    pub workspace: Blank<String>,
    /// A `git` datasource, of which each run gets a checkout to work in.
    pub codebase: Blank<Name>,
    /// `web_fetch` may get any public address.
    pub public_web: bool,
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub policy: Rules,
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub enforcement: Enforcement,
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub sandbox: Grants,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            name: Name::default(),
            description: String::new(),
            soul: String::new(),
            model: Blank::default(),
            cli_model: Blank::default(),
            cli_reasoning: Blank::default(),
            skills: Vec::new(),
            tools: vec![ToolName::every()],
            memory: Blank::default(),
            workspace: Blank::default(),
            codebase: Blank::default(),
            public_web: false,
            policy: Rules::default(),
            enforcement: Enforcement::default(),
            sandbox: Grants::default(),
        }
    }
}

impl Definition for Agent {
    const WHAT: &str = "agent";
    const FOLDER: &str = "agents";

    fn name_mut(&mut self) -> &mut Name {
        &mut self.name
    }

    fn check(&self, settings: &Settings) -> Result<(), Flaw> {
        if &*self.name == HEAD && settings.head() != self.name {
            return Err(Flaw::new(
                "name",
                format!("`{HEAD}` always means the head agent"),
                "choose another name",
            ));
        }
        if let Some(effort) = self.cli_reasoning.0.as_deref().filter(|it| !EFFORTS.contains(it)) {
            let help = format!("write one of `{}`", EFFORTS.join("`, `"));
            return Err(Flaw::new(
                "cli_reasoning",
                format!("unknown `cli_reasoning` `{effort}`"),
                help,
            ));
        }
        let (workspace, places) = (self.workspace(settings), &settings.places);
        if workspace.starts_with(&places.state) && !is_kept_workspace(places, &workspace) {
            let problem =
                format!("the workspace `{}` is inside Sentinel's state", workspace.display());
            return Err(Flaw::new(
                "workspace",
                problem,
                "give an absolute path elsewhere, or leave it empty",
            ));
        }
        Ok(())
    }
}

impl Agent {
    /// Like [`Definition::load`], and the head needs no file.
    pub fn find(settings: &Settings, name: &Name) -> Result<Self, HarnessError> {
        let name = settings.real_name(name);
        match Self::load(settings, &name) {
            Err(HarnessError::NotFound { .. }) if name == settings.head() => {
                Ok(Self { name, ..Self::default() })
            }
            loaded => loaded,
        }
    }

    /// The head, and then every other agent.
    pub fn roster(settings: &Settings) -> Listing<Self> {
        let mut names = Self::names(&settings.places);
        names.retain(|name| *name != settings.head());
        names.insert(0, settings.head());
        Listing::of(names, |name| {
            if *name == settings.head() {
                Self::find(settings, name)
            } else {
                Self::load(settings, name)
            }
        })
        .with_strays(&settings.places)
    }

    /// Like [`Draft::change`], and the head's first change makes its file.
    pub fn change(
        settings: &Settings,
        name: &Name,
        fields: Value,
    ) -> Result<Draft<Self>, HarnessError> {
        let name = settings.real_name(name);
        if name == settings.head() && !definition::exists(&Self::file(&settings.places, &name)) {
            return Draft::create(settings, &name, fields);
        }
        let draft: Draft<Self> = Draft::change(settings, &name, fields)?;
        match Team::all(settings)
            .found
            .iter()
            .find(|team| team.leader == name && draft.value.is_cli_runtime())
        {
            Some(team) => Err(HarnessError::invalid(
                format!(
                    "`{name}` leads the team `{}`, and a CLI runtime cannot delegate",
                    team.name
                ),
                "choose another leader first, with `sentinel team set-leader`",
            )),
            None => Ok(draft),
        }
    }

    /// Refuses while a team needs the agent.
    pub fn dismiss(settings: &Settings, name: &Name) -> Result<(), HarnessError> {
        match Team::all(settings).found.iter().find(|team| team.members.contains(name)) {
            Some(team) => Err(HarnessError::invalid(
                format!("`{name}` is a member of the team `{}`", team.name),
                format!("run `sentinel team remove-member {} {name}` first", team.name),
            )),
            // Another agent may take the name, and must not inherit its approvals.
            None => Store::open(&settings.places.state)?
                .revoke_all(name)
                .and_then(|()| Self::remove(settings, name)),
        }
    }

    pub fn bank(&self) -> &Name {
        self.memory.0.as_ref().unwrap_or(&self.name)
    }

    pub fn workspace(&self, settings: &Settings) -> PathBuf {
        let Places { state, home, .. } = &settings.places;
        let own = state.join(Self::FOLDER).join(&self.name);
        match &self.workspace.0 {
            Some(written) => path::normalize(&path::absolute(Path::new(written), &own, home)),
            None if self.name == settings.head() => {
                settings.data_root().unwrap_or_else(|| state.clone()).join(WORKSPACE)
            }
            None => own.join(WORKSPACE),
        }
    }

    /// Whether its `tools` cover this name.
    pub fn has_tool(&self, tool: &str) -> bool {
        self.tools.iter().any(|it| it.covers(tool))
    }

    pub fn builtin_tools(&self) -> Vec<&'static str> {
        crate::tools::NAMES.iter().copied().filter(|it| self.has_tool(it)).collect()
    }

    pub fn is_cli_runtime(&self) -> bool {
        self.model.0.as_deref().and_then(sentinel_guard::Client::named).is_some()
    }

    pub(crate) fn document(&self) -> Document {
        Document {
            policy: self.policy.clone(),
            enforcement: self.enforcement.clone(),
            sandbox: self.sandbox.clone(),
        }
    }
}

/// True for the directories within the state that belong to agents and not to Sentinel.
pub(crate) fn is_kept_workspace(places: &Places, path: &Path) -> bool {
    let names = path.strip_prefix(&places.state).ok().and_then(Path::to_str).unwrap_or_default();
    match *names.split('/').collect::<Vec<_>>() {
        [WORKSPACE] => true,
        [Agent::FOLDER | Team::FOLDER | checkout::FOLDER, name, WORKSPACE] => {
            name.parse::<Name>().is_ok()
        }
        _ => false,
    }
}
