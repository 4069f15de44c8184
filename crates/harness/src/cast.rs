//! Who does a task, as the files define them now, and what follows for the run's reach.

use std::path::PathBuf;

use crate::store::make_private;
use crate::task::{Role, Scope, Task};
use crate::{Agent, Definition, HarnessError, Name, Settings, Team};

pub(crate) struct Cast {
    pub task: Task,
    pub agent: Agent,
    pub team: Option<Team>,
}

impl Cast {
    pub(crate) fn of(settings: &Settings, task: &Task) -> Result<Self, HarnessError> {
        let team = match &task.scope {
            Scope::Team(name) => Some(Team::load(settings, name)?),
            Scope::Head | Scope::Agent(_) | Scope::Workflow(_) => None,
        };
        Ok(Self { task: task.clone(), agent: Agent::find(settings, &task.agent)?, team })
    }

    pub(crate) fn is_head(&self) -> bool {
        self.task.scope == Scope::Head && self.task.role == Role::Principal
    }

    /// The team that this run leads.
    pub(crate) fn led(&self) -> Option<&Team> {
        self.team.as_ref().filter(|_| self.task.role == Role::Principal)
    }

    pub(crate) fn is_subagent(&self) -> bool {
        matches!(self.task.role, Role::Subagent(_))
    }

    /// The codebase of which this run has a checkout of its own.
    pub(crate) fn codebase(&self) -> Option<&Name> {
        self.agent.codebase.0.as_ref().filter(|_| !self.is_subagent())
    }

    /// Whether the profile, and for a subagent its starter too, grants the tool.
    pub(crate) fn has_tool(&self, tool: &str) -> bool {
        let narrowed =
            if let Role::Subagent(it) = &self.task.role { Some(&it.tools) } else { None };
        self.agent.has_tool(tool)
            && narrowed.is_none_or(|list| list.iter().any(|it| it.covers(tool)))
    }

    /// The model to ask for. Without one, the leaders' default applies.
    pub(crate) fn model<'a>(&'a self, settings: &'a Settings) -> Option<&'a str> {
        let is_leader = self.is_head() || self.led().is_some();
        let tier = settings.config.default_worker_model.0.as_ref().filter(|_| !is_leader);
        self.task.model.as_ref().or(self.agent.model.0.as_ref()).or(tier).map(String::as_str)
    }

    /// Makes the workspaces that Sentinel keeps for this run. In a team, gives the agent's own.
    pub(crate) fn prepare_workspaces(
        &self,
        settings: &Settings,
    ) -> Result<Option<PathBuf>, HarnessError> {
        let own = self.agent.workspace(settings);
        let is_used = self.team.is_some() || own == self.task.perimeter.workspace;
        let kept = (is_used && self.agent.workspace.0.is_none()).then(|| own.clone());
        let shared = self.team.as_ref().map(|team| team.workspace(&settings.places));
        kept.iter().chain(&shared).try_for_each(|it| make_private(it))?;
        Ok(shared.map(|_| own))
    }

    /// The head reads every workspace.
    pub(crate) fn overseen(&self, settings: &Settings) -> Vec<PathBuf> {
        if !self.is_head() {
            return Vec::new();
        }
        let agents = Agent::roster(settings).found.into_iter().map(|it| it.workspace(settings));
        let teams = Team::all(settings).found.into_iter().map(|it| it.workspace(&settings.places));
        agents.chain(teams).filter(|it| it.is_dir()).collect()
    }
}

/// A task for each agent that is bound to have a part in `task`.
pub(crate) fn involved(settings: &Settings, task: &Task) -> Result<Vec<Task>, HarnessError> {
    if let Some(plan) = &task.plan {
        let mut tasks = Vec::new();
        for step in plan.all_steps() {
            if let Some(text) = &step.task {
                tasks.extend(involved(
                    settings,
                    &Task::new(settings, step.scope(), text.clone(), None)?,
                )?);
            }
        }
        return Ok(tasks);
    }
    let members = Cast::of(settings, task)?.team.map(|team| team.members).unwrap_or_default();
    Ok(members
        .into_iter()
        .map(|agent| Task { agent, role: Role::Member, ..task.clone() })
        .chain([task.clone()])
        .collect())
}
