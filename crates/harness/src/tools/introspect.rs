//! Tools that describe the run and its surroundings. They never ask.

use sentinel_guard::Permit;
use sentinel_policy::{Effect, text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::set::stems;
use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::cast::Cast;
use crate::config::Routing;
use crate::event::Outcome;
use crate::{Agent, Definition, RunFilter, Settings, Store, Team};

pub(super) const FIND_TOOLS: &str = "find_tools";
const LISTED_RUNS: u32 = 20;

trait Describes: Send + Sync {
    fn describe(&self, bench: &Bench<'_>) -> Result<Value, Failure>;
}

#[derive(Serialize, Deserialize)]
struct Looking<T>(T);

#[derive(Serialize, Deserialize)]
struct WhoAmI {}

#[derive(Serialize, Deserialize)]
struct ListAgents {}

#[derive(Serialize, Deserialize)]
struct ListRuns {
    id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct FindTools {
    query: String,
}

pub(super) fn tools(settings: &Settings, cast: &Cast) -> Vec<Tool> {
    let mut tools = vec![
        Tool::of::<Looking<WhoAmI>>(
            "whoami",
            Nature::Read,
            "See your profile and what you can reach.",
            &[],
        )
        .routed_by("scope reach sandbox permission allowed"),
    ];
    if cast.is_head() || cast.team.is_some() {
        tools.push(
            Tool::of::<Looking<ListAgents>>(
                "list_agents",
                Nature::Read,
                "List agents and teams.",
                &[],
            )
            .routed_by("team roster delegate member"),
        );
    }
    if cast.is_head() {
        let id = ("id?", "string", "Get this run's result");
        tools.push(
            Tool::of::<Looking<ListRuns>>("list_runs", Nature::Read, "List recent runs.", &[id])
                .repeatable()
                .routed_by("status history recent"),
        );
    }
    if settings.config.tool_routing == Routing::Keyword {
        let about = "Find more tools. Those found can then be called.";
        tools.push(
            Tool::of::<Looking<FindTools>>(
                FIND_TOOLS,
                Nature::Read,
                about,
                &[("query", "string", "What you need to do")],
            )
            .routed_by("*"),
        );
    }
    tools.into_iter().map(|tool| tool.asking(Asks::Never)).collect()
}

impl<T: Describes> Call for Looking<T> {
    fn subject(&self) -> &str {
        ""
    }

    fn effects(&self, _: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(Vec::new())
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        Ok(bench.fitted(Outcome::Ok, self.0.describe(bench)?.to_string().as_bytes())?.into())
    }
}

impl Describes for WhoAmI {
    fn describe(
        &self,
        Bench { cast, agent, confined, tools, run, settings, .. }: &Bench<'_>,
    ) -> Result<Value, Failure> {
        let confinement = confined.sandbox.confinement();
        let gating = tools
            .usable()
            .map(|tool| (tool.spec.name.clone(), json!(tool.setting(&settings.config))));
        Ok(json!({
            "name": cast.task.speaker(),
            "description": agent.description,
            "scope": cast.task.scope,
            "run": run,
            "model": cast.model(settings),
            "memory": agent.bank(),
            "skills": agent.skills,
            "tools": Value::Object(gating.collect()),
            "workspace": confined.sandbox.plan().workspace().to_string_lossy(),
            "can_write": confinement.write,
            "can_read": confinement.read,
            "hosts_for_programs": confined.attestation.pointer("/egress/hosts"),
            "hosts_for_web_fetch": Vec::from_iter(confined.gate.policy().network_hosts()),
            "public_web": agent.public_web,
        }))
    }
}

impl Describes for ListAgents {
    fn describe(&self, Bench { settings, cast, .. }: &Bench<'_>) -> Result<Value, Failure> {
        let is_known = |agent: &&Agent| {
            cast.team.as_ref().is_none_or(|team| team.members.contains(&agent.name))
        };
        let entry = |it: &Agent| json!({"name": it.name, "description": it.description, "model": it.model, "tools": it.tools, "workspace": cast.is_head().then(|| it.workspace(settings).display().to_string())});
        let roster = Agent::roster(settings);
        let agents: Vec<_> = roster.found.iter().filter(is_known).map(entry).collect();
        Ok(match &cast.team {
            Some(team) => json!({"agents": agents, "teams": [team]}),
            None => {
                let teams = Team::all(settings);
                json!({"agents": agents, "teams": teams.found, "broken": Vec::from_iter(roster.broken.iter().chain(&teams.broken).map(|it| &it.name))})
            }
        })
    }
}

impl Describes for ListRuns {
    fn describe(&self, bench: &Bench<'_>) -> Result<Value, Failure> {
        let store = Store::open(&bench.settings.places.state)?;
        let Some(id) = &self.id else {
            let runs = store.runs(&RunFilter::default(), LISTED_RUNS)?.into_iter();
            return Ok(runs.map(|it| json!({"id": it.id, "status": it.status, "agent": it.agent, "task": it.task, "created": it.created})).collect());
        };
        let state = store.state(&store.find_run(id).map_err(Failure::told)?)?;
        Ok(
            json!({"status": state.status(), "agent": state.task.speaker(), "task": text::shorten(&state.task.task, 2000), "answer": state.answer, "error": state.error}),
        )
    }
}

impl Describes for FindTools {
    fn describe(&self, bench: &Bench<'_>) -> Result<Value, Failure> {
        let words = stems(&self.query).collect();
        let (found, others): (Vec<_>, Vec<_>) =
            bench.tools.usable().partition(|tool| tool.suits(&words));
        let [found, others] = [found, others]
            .map(|tools| Vec::from_iter(tools.into_iter().map(|tool| &tool.spec.name)));
        Ok(json!({"found": found, "others": others}))
    }
}
