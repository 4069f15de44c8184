//! The head's tools for changing the roster. Each needs approval, and none can grant a path or a host.

use sentinel_guard::Permit;
use sentinel_policy::Action;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::cast::Cast;
use crate::{Agent, Definition, Draft, HarnessError, Job, Name, Settings, Team};

/// A call that writes one definition.
pub(super) trait Drafts: Send + Sync {
    type Of: Definition;

    fn name(&self) -> &Name;
    fn draft(&self, settings: &Settings) -> Result<Draft<Self::Of>, HarnessError>;
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentFields<const IS_NEW: bool> {
    name: Name,
    description: Option<String>,
    soul: Option<String>,
    model: Option<String>,
    tools: Option<Vec<String>>,
    skills: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct CreateTeam {
    name: Name,
    leader: Name,
    members: Vec<Name>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ScheduleJob {
    name: Name,
    schedule: String,
    task: String,
    agent: Option<Name>,
    timezone: Option<String>,
}

pub(super) fn tools(cast: &Cast) -> Vec<Tool> {
    if !cast.is_head() {
        return Vec::new();
    }
    let name = ("name", "string", "");
    let agent = [
        name,
        ("description?", "string", ""),
        ("soul?", "string", "Its persona"),
        ("model?", "string", ""),
        ("tools?", "strings", ""),
        ("skills?", "strings", ""),
    ];
    let team = [name, ("leader", "string", "One of the members"), ("members", "strings", "")];
    let job = [
        name,
        ("schedule", "string", ""),
        ("task", "string", ""),
        ("agent?", "string", ""),
        ("timezone?", "string", ""),
    ];
    let tools = [
        Tool::of::<AgentFields<true>>(
            "create_agent",
            Nature::Effect,
            "Add a lasting agent.",
            &agent,
        ),
        Tool::of::<AgentFields<false>>(
            "update_agent",
            Nature::Effect,
            "Change the given fields of an agent.",
            &agent,
        ),
        Tool::of::<CreateTeam>("create_team", Nature::Effect, "Make a team of agents.", &team),
        Tool::of::<ScheduleJob>(
            "schedule_job",
            Nature::Effect,
            "Run a task on a cron schedule.",
            &job,
        ),
    ];
    tools
        .map(|tool| {
            tool.asking(Asks::Always).routed_by("roster hire specialist cron every daily remind")
        })
        .into()
}

impl<const IS_NEW: bool> Drafts for AgentFields<IS_NEW> {
    type Of = Agent;

    fn name(&self) -> &Name {
        &self.name
    }

    fn draft(&self, settings: &Settings) -> Result<Draft<Agent>, HarnessError> {
        let write = if IS_NEW { Draft::create } else { Agent::change };
        let mut fields = json!(self);
        fields.as_object_mut().map(|it| it.shift_remove("name"));
        write(settings, &self.name, fields)
    }
}

impl Drafts for CreateTeam {
    type Of = Team;

    fn name(&self) -> &Name {
        &self.name
    }

    fn draft(&self, settings: &Settings) -> Result<Draft<Team>, HarnessError> {
        Draft::create(settings, &self.name, json!(self))
    }
}

impl Drafts for ScheduleJob {
    type Of = Job;

    fn name(&self) -> &Name {
        &self.name
    }

    fn draft(&self, settings: &Settings) -> Result<Draft<Job>, HarnessError> {
        Job::create(settings, &self.name, json!(self))
    }
}

impl<T: Drafts> Call for T {
    fn subject(&self) -> &str {
        self.name()
    }

    fn preview(&self, bench: &Bench<'_>, _: &Action) -> Result<String, Failure> {
        self.draft(bench.settings).map(|draft| draft.diff()).map_err(Failure::told)
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        self.draft(bench.settings)
            .and_then(|draft| draft.save(bench.settings))
            .map_err(Failure::told)?;
        Ok(format!("saved the {} `{}`", T::Of::WHAT, self.name()).into())
    }
}
