//! `delegate` and `spawn_subagent`, whose results come from child runs.

use sentinel_guard::Permit;
use sentinel_muzzle::ToolCall;
use sentinel_policy::Action;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::cast::Cast;
use crate::config::{Disposition, ToolName};
use crate::task::{Role, Subagent, check_message};
use crate::{
    Agent, Definition, Draft, HarnessError, Name, Scope, Settings, Task, Team, memory, soul,
};

const SPAWN: &str = "spawn_subagent";
const SAVE: &str = "save_subagent";

#[derive(Serialize, Deserialize)]
struct Delegate {
    #[serde(alias = "member", alias = "team", alias = "to")]
    agent: String,
    task: String,
}

#[derive(Serialize, Deserialize)]
struct Spawn {
    task: String,
    name: Option<Name>,
    soul: Option<String>,
    tools: Option<Vec<ToolName>>,
}

/// Keeps a subagent as an agent, which can do no more than the subagent could.
#[derive(Serialize, Deserialize)]
struct Save(Spawn);

pub(super) fn tools(settings: &Settings, cast: &Cast) -> Vec<Tool> {
    let (places, task) = (&settings.places, ("task", "string", "All that it needs to know"));
    let has_staff = || {
        !Team::names(places).is_empty()
            || Agent::names(places).iter().any(|it| *it != settings.head())
    };
    let about = match cast.led() {
        Some(_) => Some("Give a task to a member of your team and get its result."),
        None => (cast.is_head() && has_staff())
            .then_some("Give a task to an agent or team from list_agents and get its result."),
    };
    let delegate = about.map(|about| {
        Tool::of::<Delegate>(
            "delegate",
            Nature::Delegation,
            about,
            &[("agent", "string", "Its name"), task],
        )
        .routed_by("*")
    });
    let fields = [
        task,
        ("name?", "string", ""),
        ("soul?", "string", "Its role"),
        ("tools?", "strings", "Some of yours; all by default"),
    ];
    let spawn = Tool::of::<Spawn>(
        SPAWN,
        Nature::Delegation,
        "Have a temporary helper do a task in your workspace.",
        &fields,
    );
    delegate
        .into_iter()
        .chain((!cast.is_subagent()).then(|| spawn.routed_by("helper parallel split delegate")))
        .collect()
}

pub(super) fn follow_ups(settings: &Settings) -> Vec<Tool> {
    let asks = match settings.config.subagent_disposition {
        Disposition::Discard => return Vec::new(),
        Disposition::Save => Asks::IfConfigured,
        Disposition::Ask => Asks::Always,
    };
    vec![Tool::of::<Save>(SAVE, Nature::Effect, "", &[]).asking(asks)]
}

/// What is still to do once the child of `call` has done its task.
pub(crate) fn follow_up(bench: &Bench<'_>, call: &ToolCall) -> Option<ToolCall> {
    let is_kept =
        call.name == SPAWN && bench.settings.config.subagent_disposition != Disposition::Discard;
    is_kept.then(|| ToolCall { name: SAVE.to_owned(), ..call.clone() })
}

impl Delegate {
    fn task(&self, Bench { settings, cast, .. }: &Bench<'_>) -> Result<Task, HarnessError> {
        let Some(team) = cast.led() else {
            return match Scope::named(settings, &self.agent)? {
                Scope::Head => Err(HarnessError::invalid(
                    "that is you",
                    "do it yourself, or use `spawn_subagent`",
                )),
                scope => Task::new(settings, scope, self.task.clone(), None),
            };
        };
        let others: Vec<_> = team.members.iter().filter(|it| **it != team.leader).collect();
        let member = others
            .iter()
            .find(|it| it.as_str() == self.agent.trim_start_matches("agent:"))
            .ok_or_else(|| {
                let names: Vec<&str> = others.iter().map(|it| it.as_str()).collect();
                HarnessError::invalid(
                    format!("`{}` is not another member of your team", self.agent.escape_debug()),
                    format!("the members are `{}`", names.join("`, `")),
                )
            })?;
        let task = Task::new(
            settings,
            cast.task.scope.clone(),
            self.task.clone(),
            Some(cast.task.perimeter.workspace.clone()),
        )?;
        Ok(Task { agent: Agent::find(settings, member)?.name, role: Role::Member, ..task })
    }
}

impl Call for Delegate {
    fn subject(&self) -> &str {
        &self.agent
    }

    fn grant_subject(&self, _: &Action) -> Option<String> {
        Some(self.agent.clone())
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        self.task(bench).map(|task| Done::Child(task.into())).map_err(Failure::told)
    }
}

impl Spawn {
    fn subagent(&self, bench: &Bench<'_>) -> Result<Subagent, HarnessError> {
        Ok(Subagent {
            name: self
                .name
                .clone()
                .map_or_else(|| format!("helper-{}-{}", bench.run, bench.number).parse(), Ok)?,
            soul: self.soul.clone().unwrap_or_default(),
            tools: self.tools.clone().unwrap_or_else(|| vec![ToolName::every()]),
        })
    }
}

impl Call for Spawn {
    fn subject(&self) -> &str {
        &self.task
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        check_message(&self.task).map_err(Failure::told)?;
        let (parent, role) = (bench.cast.task.clone(), Role::Subagent(self.subagent(bench)?));
        let model = bench.settings.config.default_worker_model.0.clone().or(parent.model.clone());
        Ok(Done::Child(Task { task: self.task.clone(), role, model, ..parent }.into()))
    }
}

impl Save {
    fn draft(&self, bench: &Bench<'_>) -> Result<Draft<Agent>, Failure> {
        let (Subagent { name, soul, tools }, parent) = (self.0.subagent(bench)?, bench.agent);
        let held = bench
            .tools
            .usable()
            .map(|tool| &tool.spec.name)
            .filter(|name| bench.cast.has_tool(name));
        let tools: Vec<_> = held.filter(|name| tools.iter().any(|it| it.covers(name))).collect();
        let mut fields = json!({
            "description": format!("A helper of {}, saved from run {}", parent.name, bench.run),
            "soul": format!("{}\n\n{soul}", soul::given(bench.settings, parent)?).trim(),
            "model": parent.model,
            "tools": tools,
        });
        // Whatever binds the parent binds the copy. Its grants stay behind.
        let limits = parent.document().limits();
        if let Some(fields) = fields.as_object_mut() {
            fields.extend(
                (limits.policy != Default::default())
                    .then(|| ("policy".to_owned(), json!(limits.policy))),
            );
            fields.extend(
                (limits.enforcement != Default::default())
                    .then(|| ("enforcement".to_owned(), json!(limits.enforcement))),
            );
        }
        // A name brings a bank, a workspace and a soul with it.
        let (settings, places) = (bench.settings, &bench.settings.places);
        let is_taken = Agent::roster(settings)
            .found
            .iter()
            .any(|it| *it.bank() == name || it.name == settings.real_name(&name))
            || memory::banks(places).contains(&name)
            || [Agent::file(places, &name).with_extension(""), soul::own_file(places, &name)]
                .iter()
                .any(|it| it.exists());
        if is_taken {
            return Err(Failure::Tool(format!(
                "the helper was not saved: the name `{name}` is in use"
            )));
        }
        Draft::create(bench.settings, &name, fields)
            .map_err(|error| Failure::Tool(format!("the helper was not saved: {error}")))
    }
}

impl Call for Save {
    fn subject(&self) -> &str {
        self.0.name.as_deref().unwrap_or_default()
    }

    fn preview(&self, bench: &Bench<'_>, _: &Action) -> Result<String, Failure> {
        Ok(self.draft(bench)?.diff())
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let saved = self.draft(bench)?.save(bench.settings).map_err(Failure::told)?;
        Ok(format!("the helper is now the agent `{}`", saved.name).into())
    }
}
