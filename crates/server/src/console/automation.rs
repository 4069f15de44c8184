//! Workflows, scheduled jobs and endpoints.

use maud::{Markup, html};
use sentinel_harness::cron::Firing;
use sentinel_harness::workspace::Workspace;
use sentinel_harness::{
    Agent, Definition, Face, Job, Listening, Name, RunFilter, RunSummary, Scope, Workflow,
};
use sentinel_host::Endpoint;
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_policy::text;

use super::act::{self, Act, field};
use super::page::Page;
use super::parts::{self, pill, plain};
use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::routes::Routes;

pub fn register(routes: &mut Routes) {
    routes.page("automation", Viewer, |call: &Call, Nothing| {
        Ok(Page::new(
            "automation",
            "Workflows and jobs",
            html! { (jobs(call)?) (workflows(call)) (endpoints(call)) },
        )
        .live())
    });
    routes.page("cron/{name}", Viewer, job);
}

fn manage<T: Definition>(call: &Call, name: &Name) -> Markup {
    html! {
        @if call.may(Admin) { a.button href={ "#/edit/" (T::FOLDER) "/" (name) } { "Edit" } }
        (Act::removal(call, format!("/api/{}/{name}", T::FOLDER), format!("the {} {name}", T::WHAT)).then("#/automation").button("Remove"))
    }
}

fn scope_name(call: &Call, scope: &Scope) -> Scope {
    if *scope == Scope::Head { Scope::Agent(call.settings.head()) } else { scope.clone() }
}

fn fate(firing: &Firing) -> Markup {
    firing.status.map_or_else(|| pill("warn", text::word(&firing.fate)), parts::status)
}

/// Those that a person started too, which have no due time.
fn latest_runs(call: &Call, job: &Name, limit: u32) -> Result<Vec<RunSummary>> {
    Ok(call
        .store
        .runs(&RunFilter { cron_job: Some(job.to_string()), ..RunFilter::default() }, limit)?)
}

fn jobs(call: &Call) -> Result<Markup> {
    let all = Job::all(&call.settings);
    let standings = all
        .found
        .into_iter()
        .map(|it| it.standing(&call.store, 1))
        .collect::<std::result::Result<Vec<_>, _>>()?;
    let agents = Agent::roster(&call.settings).found.into_iter().map(|it| it.name);
    Ok(parts::section(
        "jobs",
        "Scheduled jobs",
        html! {
            (parts::broken(&all.broken, Some(Job::FOLDER)))
            @if standings.is_empty() { (parts::empty("No jobs yet", html! { "A job gives an agent the same task on a schedule. Add one below." })) }
            @else { ul.rows { @for it in &standings { (parts::row(
                Some(format!("#/cron/{}", it.job.name)),
                html! { (it.job.name) },
                html! { code { (plain(&it.job.schedule)) } " · " @match it.next { Some(next) => { "next " (parts::ago(next)) } None => "switched off" } " · " (plain(&text::shorten(&call.masked(&it.job.task), 80))) },
                html! { @match (latest_runs(call, &it.job.name, 1)?.pop(), it.firings.first()) {
                    (Some(run), last) if last.is_none_or(|it| it.due <= run.created) => (parts::status(run.status)),
                    (_, last) => (last.map(fate).unwrap_or_default()),
                } (Act::new(call, format!("POST /api/cron/{}/run", it.job.name)).then("#/runs/{run_id}").button("Run now")) },
            )) } } }
            (parts::drawer("New job", Act::new(call, "POST /api/cron").then("#/cron/{name}").form("Create", html! {
                (act::required("Name", "name", "morning-digest"))
                (act::required("Schedule: minute, hour, day, month and weekday", "schedule", "30 7 * * 1-5"))
                (act::optional("Time zone", "timezone", "Like `Europe/Paris`. Empty for this machine's."))
                (act::choice("Agent", "agent", agents, ""))
                (act::area("Task", "task", ""))
            })))
        },
    ))
}

fn job(call: &Call, _: Nothing) -> Result<Page> {
    let job = Job::load(&call.settings, &call.name()?)?;
    let (name, firings) = (&job.name, call.store.firings(&job.name, 100)?);
    let runs = latest_runs(call, name, 5)?;
    let body = html! {
        div.actions {
            (Act::new(call, format!("POST /api/cron/{name}/run")).then("#/runs/{run_id}").primary().button("Run now"))
            (Act::new(call, format!("PUT /api/cron/{name}")).with("enabled", !job.enabled).button(if job.enabled { "Switch off" } else { "Switch on" }))
            (manage::<Job>(call, name))
        }
        @for warning in job.warnings(&call.settings).unwrap_or_else(|it| vec![it.to_string()]) { div.notice.warn { (parts::problem(&warning)) } }
        div.card { (parts::facts([
            ("Schedule", html! { code { (plain(&job.schedule)) } " " (job.timezone.0.as_deref().unwrap_or_default()) }),
            ("Next", job.next_due().map(parts::ago).unwrap_or_default()),
            ("Scope", html! { (scope_name(call, &job.scope())) }),
            ("Task", plain(&call.masked(&job.task))),
            ("Approved ahead", parts::codes(job.allow.iter().map(|it| call.masked(it)))),
        ])) }
        @if !runs.is_empty() { (parts::section("runs", "Latest runs", html! { ul.rows { @for it in &runs {
            (parts::row(Some(format!("#/runs/{}", it.id)), parts::ago(it.created), html! {}, parts::status(it.status)))
        } } })) }
        (parts::section("firings", "Due times", html! {
            @if firings.is_empty() { (parts::empty("It has not been due yet", html! { "Run it now to see what it does." })) }
            @else { ul.rows { @for it in &firings { (parts::row(it.run.as_ref().map(|run| format!("#/runs/{run}")), parts::ago(it.due), parts::quoted(&it.note), fate(it))) } } }
        }))
    };
    Ok(Page::new("automation", name.as_str(), body).live())
}

fn workflows(call: &Call) -> Markup {
    let all = Workflow::all(&call.settings);
    parts::section(
        "workflows",
        "Workflows",
        html! {
            (parts::broken(&all.broken, Some(Workflow::FOLDER)))
            @if all.found.is_empty() { (parts::empty("No workflows yet", html! { "A workflow hands each step's output to the next, and can stop for your approval. Start from the example below." })) }
            @for it in &all.found { article.card id={ "workflow-" (it.name) } {
                header { h3 { (it.name) } span.quiet { (parts::counted(it.steps.len(), "step")) " " (plain(&call.masked(&it.description))) } span.meta { (manage::<Workflow>(call, &it.name)) } }
                (Act::new(call, format!("POST /api/workflows/{}/run", it.name)).then("#/runs/{run_id}").form("Run", html! { @for (name, default) in &it.inputs {
                    (field(name, "", html! { input name={ "inputs." (name) } placeholder=[default.as_ref().map(|it| call.masked(it))] required[default.is_none()]; }))
                } }))
            } }
            (parts::drawer("New workflow", Act::new(call, "PUT /api/workflows/{name}/file").with("new", true).done("Created").form("Create", html! {
                (act::required("Name", "name", "release-notes")) (act::source("Steps", Workflow::EXAMPLE))
            })))
        },
    )
}

fn endpoints(call: &Call) -> Markup {
    let (all, served) = (
        Endpoint::all(&call.settings),
        Listening::all(call.places()).into_iter().find(|it| it.face == Face::Api),
    );
    let workflows = Workflow::names(call.places()).into_iter().map(Scope::Workflow);
    let scopes = Workspace::roots(&call.settings).into_iter().map(|it| it.root).chain(workflows);
    parts::section(
        "endpoints",
        "Endpoints",
        html! {
            (parts::broken(&all.broken, Some(Endpoint::FOLDER)))
            @if all.found.is_empty() { (parts::empty("No endpoints yet", html! { "An endpoint lets another program or a webhook start one agent, team or workflow. Add one below." })) }
            @else {
                @if served.is_none() { div.notice.warn { (parts::quoted("Nothing serves these until you start `sentinel api`.")) } }
                ul.rows { @for it in &all.found { (parts::row(
                    None,
                    html! { code { "POST " (served.as_ref().map_or("", |it| &it.url)) "/endpoints/" (it.name) } },
                    html! { (scope_name(call, &it.scope)) " · " (it.rate_limit) " runs a minute" @if !it.enabled { " · switched off" } },
                    html! { (Act::new(call, format!("POST /api/endpoints/{}/token", it.name)).confirm("Its present token stops working. Go on?").show("token").button("New token")) (manage::<Endpoint>(call, &it.name)) },
                )) } }
            }
            (parts::drawer("New endpoint", Act::new(call, "POST /api/endpoints").show("token").form("Create, and show its token", html! {
                (act::required("Name", "name", "triage")) (field("Scope", "", html! { select name="scope" { @for scope in scopes { option value=(scope) { (scope_name(call, &scope)) } } } }))
                (act::area("What to do with each request. Empty if the request is the task", "prompt", ""))
                (act::switch("Reply only once the run has ended", "wait", true))
            })))
        },
    )
}
