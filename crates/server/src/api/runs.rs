//! Starting, reading, steering and stopping runs.

use std::path::PathBuf;

use schemars::JsonSchema;
use sentinel_harness::undo::{self, Changes};
use sentinel_harness::{
    Definition, History, Job, Kind, RunFilter, Scope, Spending, Status, Task, Workflow, control,
};
use sentinel_host::activity::Activity;
use sentinel_host::tokens::Role::{Operator, Viewer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::{Limit, Nothing};
use crate::output::DONE;
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Chat {
    message: String,
    /// `naomi`, which is the head and the default, `agent:NAME`, `team:NAME` or `workflow:NAME`.
    scope: Option<Scope>,
    /// Go on with this run, and start none.
    run_id: Option<String>,
    /// A model for a new run, in place of the agent's own.
    model: Option<String>,
    /// False when no person follows the run, which then lacks the tools that need one.
    attended: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Started {
    run_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Listed {
    /// The id of the last run on the page before.
    before: Option<String>,
    #[serde(default)]
    limit: Limit,
    status: Option<Status>,
    kind: Option<Kind>,
    scope: Option<Scope>,
    cron_job: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Shown {
    #[serde(flatten)]
    history: History,
    /// Of the whole tree that it belongs to.
    usage: Spending,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Steer {
    message: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Inputs {
    #[serde(default)]
    inputs: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Undo {
    /// Only these absolute paths, and what is beneath them.
    #[serde(default)]
    paths: Vec<PathBuf>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Few {
    #[serde(default)]
    limit: Limit,
}

pub fn register(routes: &mut Routes) {
    routes.add("POST /api/chat", Operator, "Start a run, or go on with one", chat);
    routes.add("GET /api/runs", Viewer, "List runs, newest first", |call: &Call, query: Listed| {
        let Listed { before, limit, status, kind, scope, cron_job } = query;
        let before = before.map(|it| call.store.find_run(&it)).transpose()?;
        let scope = scope.map(|it| it.settled(&call.settings));
        Ok(call.store.runs(&RunFilter { before, status, kind, scope, cron_job }, limit.0)?)
    });
    routes.add(
        "GET /api/runs/{id}",
        Viewer,
        "A run with its messages and events",
        |call: &Call, Nothing| {
            let id = call.run()?;
            Ok(Shown {
                history: call.store.history(&id)?,
                usage: call.store.spending(&call.settings, &id)?,
            })
        },
    );
    routes.add(
        "POST /api/runs/{id}/steer",
        Operator,
        "Tell a busy run something, for its next step",
        |call: &Call, Steer { message }| {
            Ok(control::steer(&call.settings, &call.store, &call.run()?, &message)?)
        },
    );
    routes.add(
        "POST /api/runs/{id}/cancel",
        Operator,
        "Cancel a run with its children, and wait until their processes are gone",
        |call: &Call, Nothing| {
            let id = call.run()?;
            let stopped = control::cancel(&call.store, &id)?;
            call.record(format!("cancel run {id}")).map(|()| stopped)
        },
    );
    routes.add(
        "POST /api/runs/{id}/resume",
        Operator,
        "Carry on a run that has failed or was cancelled",
        |call: &Call, Nothing| {
            let id = call.run()?;
            call.record(format!("resume run {id}"))?;
            Ok(call.app.carrier.revive(&call.settings, &call.store, &id).map(|()| DONE)?)
        },
    );
    routes.add(
        "POST /api/stop",
        Operator,
        "Cancel every run, and end every other sandbox",
        |call: &Call, Nothing| Ok(control::stop_all(&call.settings, &call.store)?),
    );
    routes.add(
        "GET /api/runs/{id}/activity",
        Viewer,
        "A run's decisions, and the hosts that it reached or was refused",
        |call: &Call, Nothing| {
            let id = call.run()?;
            Ok(json!(Activity::of_run(call.places(), &id, &call.store.events(&id)?)?))
        },
    );
    routes.add(
        "GET /api/execs",
        Viewer,
        "The latest runs of `sentinel exec`",
        |call: &Call, Few { limit }| {
            Ok(json!(Activity::of_execs(call.places(), limit.0 as usize)?))
        },
    );
    routes.add(
        "GET /api/runs/{id}/changes",
        Operator,
        "What a run or an `exec` changed, with diffs",
        |call: &Call, Nothing| {
            let change = |(path, kind, [old, new]): (&std::path::Path, _, [String; 2])| {
                let path = path.to_string_lossy();
                json!({"diff": undo::patch(&path, &old, &new), "path": path, "change": kind})
            };
            Ok(Vec::from_iter(Changes::of(call.places(), call.text("id"), &[])?.each().map(change)))
        },
    );
    routes.add("POST /api/runs/{id}/undo", Operator, "Take a run's changes back", take_back);
    routes.add(
        "POST /api/workflows/{name}/run",
        Operator,
        "Run a workflow",
        |call: &Call, Inputs { inputs }| {
            start(
                call,
                Task {
                    attended: true,
                    ..Workflow::load(&call.settings, &call.name()?)?.task(inputs)?
                },
            )
        },
    );
    routes.add("POST /api/cron/{name}/run", Operator, "Run a job now", |call: &Call, Nothing| {
        start(call, Job::load(&call.settings, &call.name()?)?.task(&call.settings)?)
    });
}

fn chat(call: &Call, Chat { message, scope, run_id, model, attended }: Chat) -> Result<Started> {
    if let Some(run_id) = run_id.map(|it| call.store.find_run(&it)).transpose()? {
        let own = call.store.run(&run_id)?.scope;
        if model.is_some() || scope.is_some_and(|it| it.settled(&call.settings) != own) {
            return Err(Fault::invalid(
                "a run keeps its scope and its model",
                "leave them out, or leave `run_id` out",
            ));
        }
        control::say(&call.settings, &call.store, &run_id, &message)?;
        return Ok(Started { run_id });
    }
    let task = Task::new(&call.settings, scope.unwrap_or_default(), message, None)?;
    let kind = if task.kind == Kind::Task { Kind::Chat } else { task.kind };
    start(
        call,
        Task {
            kind,
            model: model.filter(|it| !it.is_empty()),
            attended: attended != Some(false),
            ..task
        },
    )
}

fn start(call: &Call, task: Task) -> Result<Started> {
    Ok(Started {
        run_id: call
            .app
            .carrier
            .launch(&call.settings, Task { caller: call.settings.actor.clone(), ..task })?,
    })
}

fn take_back(call: &Call, Undo { paths, dry_run }: Undo) -> Result<Value> {
    if dry_run {
        return Ok(
            json!({"undo": null, "steps": Changes::of(call.places(), call.text("id"), &paths)?.preview()?}),
        );
    }
    let changes = Changes::to_undo(call.places(), call.text("id"), &paths)?;
    call.record(format!("undo changes of run {}", changes.run))?;
    let (steps, undo) = changes.undo(call.places())?;
    Ok(json!({"undo": undo, "steps": steps}))
}
