//! Policy, hosts, secrets, inspection and guarded projects.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use sentinel_guard::audit;
use sentinel_guard::install::{self, Coverage};
use sentinel_guard::rules::Governed;
use sentinel_guard::{Client, Extra, Project, report};
use sentinel_harness::{Remembered, live, models};
use sentinel_host::activity::Seen;
use sentinel_host::hosts::{self, Span};
use sentinel_host::tokens::Role::{Admin, Operator, Viewer};
use sentinel_muzzle::{Direction, Origin, simulate};
use sentinel_policy::{Digest, HostRule};
use serde::Deserialize;
use serde_json::{Value, json};

use super::extensions::Credential;
use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::Nothing;
use crate::output::DONE;
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct In {
    /// A project's directory.
    directory: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Grant {
    #[schemars(with = "String")]
    host: HostRule,
    /// A sandbox that is running.
    run: Option<String>,
    directory: Option<PathBuf>,
    #[serde(default)]
    span: Span,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Command {
    command: String,
    directory: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Proposal {
    directory: PathBuf,
    /// Another policy file on this machine.
    file: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Acceptance {
    directory: PathBuf,
    /// Of the requests that the person has read.
    #[schemars(with = "String")]
    digest: Digest,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sample {
    /// It is treated as a tool's result.
    text: String,
    /// The alias whose rules apply.
    model: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Guard {
    directory: PathBuf,
    /// `claude-code` or `codex`.
    client: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Release {
    agent: String,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/sandboxes",
        Viewer,
        "List the sandboxes that are running, with their hosts",
        |call: &Call, Nothing| Ok(json!(live::all(call.places()))),
    );
    routes.add("GET /api/leash", Admin, "A project's lasting hosts, and its secrets without their values", |call: &Call, In { directory }| {
        let Remembered { hosts, secrets, .. } = Remembered::of(call.places(), &project(&directory)?)?;
        Ok(json!({"hosts": hosts, "secrets": Vec::from_iter(secrets.iter().map(|it| it.listed()))}))
    });
    routes.add("POST /api/leash/allow", Admin, "Let a sandbox or a project reach a host", |call: &Call, Grant { host, run, directory, span }| {
        let project = directory.as_deref().map(project).transpose()?;
        call.record(format!("allow {host} for {}", whom(run.as_deref(), project.as_ref())?))?;
        Ok(json!({"runs": hosts::allow(call.places(), project.as_ref(), run.as_deref(), &host, span)?}))
    });
    routes.add(
        "POST /api/leash/revoke",
        Operator,
        "Withdraw a host, and close its connections",
        |call: &Call, Grant { host, run, directory, .. }| {
            let project = directory.as_deref().map(project).transpose()?;
            let whom = whom(run.as_deref(), project.as_ref())?;
            hosts::revoke(call.places(), project.as_ref(), run.as_deref(), &host)?;
            call.record(format!("revoke {host} for {whom}")).map(|()| DONE)
        },
    );
    routes.add(
        "PUT /api/secrets/{variable}",
        Admin,
        "Keep a credential that a project's programs use without holding it",
        |call: &Call, credential: Credential| {
            let (project, secret) = (
                project(&credential.directory.clone().unwrap_or_default())?,
                credential.secret(call)?,
            );
            call.record(format!("set secret {} of {}", secret.name, project.root.display()))?;
            Ok(Remembered::set_secret(call.places(), &project, secret).map(|()| DONE)?)
        },
    );
    routes.add(
        "DELETE /api/secrets/{variable}",
        Admin,
        "Forget a project's secret",
        |call: &Call, In { directory }| {
            Remembered::remove_secret(call.places(), &project(&directory)?, call.text("variable"))?;
            call.record(format!(
                "remove secret {} of {}",
                call.text("variable"),
                directory.display()
            ))
            .map(|()| DONE)
        },
    );

    routes.add("GET /api/policy", Admin, "Check a directory's policy, and say what its files ask to be granted", |_: &Call, In { directory }| {
        let governed = Governed::at(absolute(&directory)?)?;
        let policy = governed.policy(Extra::None)?;
        let files = Vec::from_iter(policy.files().into_iter().map(|it| it.file.to_string_lossy()));
        Ok(json!({"digest": policy.digest(), "files": files, "withheld": policy.withheld(), "petitions": governed.petitions()?}))
    });
    routes.add(
        "POST /api/policy/explain",
        Admin,
        "What the hook would make of a command",
        |_: &Call, Command { command, directory }| {
            Ok(json!(Governed::at(absolute(&directory)?)?.explain(&command)?))
        },
    );
    routes.add(
        "POST /api/policy/simulate",
        Admin,
        "Replay a project's calls against another policy file",
        |_: &Call, Proposal { directory, file }| {
            Ok(json!(Governed::at(absolute(&directory)?)?.simulate(absolute(&file)?)?))
        },
    );
    routes.add(
        "POST /api/policy/accept",
        Admin,
        "Grant what a project's policy file asks for",
        |call: &Call, Acceptance { directory, digest }| {
            let governed = Governed::at(absolute(&directory)?)?;
            let petition = governed.petitions()?.into_iter().find(|it| it.digest == digest);
            let petition = petition.ok_or_else(|| {
                Fault::invalid("no policy file there asks for that", "read its requests again")
            })?;
            Ok(governed.accept(petition, call.settings.actor.clone()).map(|()| DONE)?)
        },
    );
    routes.add(
        "POST /api/muzzle/simulate",
        Admin,
        "What inspection would do to a text",
        |call: &Call, Sample { text, model }| {
            let (rules, masker) = (
                models::rules(&call.settings, model.as_deref())?,
                models::full_masker(&call.settings),
            );
            Ok(json!(simulate(&rules, &masker, Direction::Request, Origin::ToolResult, &text)))
        },
    );

    routes.add(
        "GET /api/projects",
        Viewer,
        "List the projects that have a trail",
        |call: &Call, Nothing| Ok(json!(Seen::all(call.places())?)),
    );
    routes.add("POST /api/projects", Admin, "Guard an agent CLI in a project", guard);
    routes.add(
        "DELETE /api/projects",
        Admin,
        "Remove the hook from a project",
        |call: &Call, Guard { directory, client }| {
            let removed = install::disable(
                call.places(),
                named(&client)?,
                &Coverage::Project(project(&directory)?),
            )?;
            call.record(format!("stop guarding {client} in {}", directory.display()))
                .map(|()| json!({ "outcome": removed.to_string() }))
        },
    );
    routes.add(
        "GET /api/projects/{trail}/report",
        Viewer,
        "Where each agent's recent calls differ from its past",
        |call: &Call, Nothing| {
            let trail = audit::named(call.places(), call.text("trail"))?;
            Ok(json!(report::read(
                &trail,
                &call.places().keys().keyring()?,
                None,
                &TimeZone::system()
            )?))
        },
    );
    routes.add(
        "POST /api/projects/{trail}/release",
        Admin,
        "Return a restricted or quarantined agent to normal",
        |call: &Call, Release { agent }| {
            let (trail, agent) = (audit::named(call.places(), call.text("trail"))?, named(&agent)?);
            call.record(format!("release {agent} in {}", trail.name()))?;
            Ok(json!({"was": install::release(call.places(), trail.family(), agent.name(), true)?}))
        },
    );
}

/// The server's own directory means nothing to its callers.
pub fn absolute(path: &Path) -> Result<&Path> {
    path.is_absolute().then_some(path).ok_or_else(|| {
        Fault::invalid(format!("`{}` is not an absolute path", path.display()), "write it from `/`")
    })
}

fn project(directory: &Path) -> Result<Project> {
    match absolute(directory)?.is_dir() {
        true => Ok(Project::containing(directory)?),
        false => Err(Fault::invalid(
            format!("there is no directory `{}`", directory.display()),
            "check the path",
        )),
    }
}

fn whom(run: Option<&str>, project: Option<&Project>) -> Result<String> {
    match (run, project) {
        (Some(run), None) if !run.is_empty() => Ok(format!("run {run}")),
        (None, Some(project)) => Ok(project.root.display().to_string()),
        _ => Err(Fault::invalid(
            "a host is granted to a run or to a project",
            "give `run` or `directory`",
        )),
    }
}

fn named(client: &str) -> Result<Client> {
    Client::named(client)
        .ok_or_else(|| Fault::invalid("there is no such client", "write `claude-code` or `codex`"))
}

fn guard(call: &Call, Guard { directory, client }: Guard) -> Result<Value> {
    let (client, project) = (named(&client)?, project(&directory)?);
    call.record(format!("guard {client} in {}", project.root.display()))?;
    let installed = install::init(call.places(), client, Coverage::Project(project.clone()), None)?;
    Ok(
        json!({"trail": project.id()?, "settings": installed.settings.to_string_lossy(), "policy": installed.policy.to_string_lossy()}),
    )
}
