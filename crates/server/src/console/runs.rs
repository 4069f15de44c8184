//! Starting a chat, and the lists of runs.

use maud::{Markup, html};
use schemars::JsonSchema;
use sentinel_harness::workspace::Workspace;
use sentinel_harness::{Kind, RunFilter, Scope, Status, live};
use sentinel_host::activity::{Activity, Decided};
use sentinel_host::tokens::Role::{Operator, Viewer};
use serde::Deserialize;

use super::act::Act;
use super::page::Page;
use super::parts::{self, pill};
use super::{changes, confinement};
use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::Nothing;
use crate::routes::Routes;

const SHOWN: usize = 50;
const FILTERS: [(&str, Option<Status>); 6] = [
    ("All", None),
    ("Running", Some(Status::Running)),
    ("Approval", Some(Status::WaitingApproval)),
    ("Question", Some(Status::WaitingInput)),
    ("Done", Some(Status::Done)),
    ("Failed", Some(Status::Failed)),
];
const EXECS: &str = "Confined programs";

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    status: Option<Status>,
    scope: Option<Scope>,
    before: Option<String>,
}

pub fn register(routes: &mut Routes) {
    routes.page("chat", Viewer, chat);
    routes.page("runs", Viewer, list);
    routes.page("execs", Viewer, execs);
    routes.page("execs/{id}", Viewer, exec);
}

/// Enter sends, and Shift with Enter starts a line.
pub fn composer(act: Act, placeholder: &str, beside: Markup, verb: &str) -> Markup {
    act.around("composer", html! {
        textarea id="message" name="message" rows="2" aria-label="Message" placeholder=(placeholder) required data-enter-sends {}
        div.actions { (beside) button.primary { (verb) } }
    })
}

fn chat(call: &Call, Wanted { scope, .. }: Wanted) -> Result<Page> {
    let chats =
        call.store.runs(&RunFilter { kind: Some(Kind::Chat), ..RunFilter::default() }, 20)?;
    let whom = html! { select name="scope" aria-label="Agent or team" { @for it in Workspace::roots(&call.settings) {
        option value=(it.root) selected[Some(&it.root) == scope.as_ref()] { (it.name) @if matches!(it.root, Scope::Team(_)) { " (team)" } }
    } } };
    let body = html! {
        @if !call.may(Operator) { div.notice { "Your role can read chats. Starting one takes an operator's token." } }
        (composer(Act::new(call, "POST /api/chat").then("#/runs/{run_id}"), "What should be done?", whom, "Send"))
        (parts::section("chats", "Earlier chats", html! {
            @if chats.is_empty() { (parts::empty("No chats yet", html! { @if call.may(Operator) { "Write a task above. " } "The agent works in a sandbox, and asks before it writes a file or runs a command." })) }
            @else { (parts::runs(&chats)) }
        }))
    };
    Ok(Page::new("chat", "Chat", body).live())
}

fn link(status: Option<Status>, scope: Option<&Scope>, before: Option<&str>) -> String {
    let query = [
        ("status", status.map(|it| sentinel_policy::text::word(&it))),
        ("scope", scope.map(Scope::to_string)),
        ("before", before.map(str::to_owned)),
    ];
    format!("#/runs?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

fn tabs(current: &str, scope: Option<&Scope>) -> Markup {
    parts::tabs(
        current,
        FILTERS
            .iter()
            .map(|(name, status)| (link(*status, scope, None), *name))
            .chain([("#/execs".to_owned(), EXECS)]),
    )
}

fn list(call: &Call, Wanted { status, scope, before }: Wanted) -> Result<Page> {
    let runs = call.store.runs(
        &RunFilter { status, scope: scope.clone(), before, ..RunFilter::default() },
        SHOWN as u32,
    )?;
    let body = html! {
        (tabs(FILTERS.iter().find(|it| it.1 == status).map_or("", |it| it.0), scope.as_ref()))
        @if runs.is_empty() { (parts::empty("No such runs", html! { a href="#/chat" { "Start a chat" } ", or type " code { "sentinel run TASK" } " in a project." })) }
        @else { (parts::runs(&runs)) }
        @if let Some(last) = runs.get(SHOWN - 1) { a.button.more href=(link(status, scope.as_ref(), Some(&last.id))) { "Older" } }
    };
    Ok(Page::new("runs", scope.map_or("Runs".to_owned(), |it| format!("Runs of {it}")), body)
        .live())
}

fn execs(call: &Call, _: Nothing) -> Result<Page> {
    let (all, live) =
        (Activity::of_execs(call.places(), SHOWN)?, Vec::from_iter(live::runs(call.places())));
    let body = html! {
        (tabs(EXECS, None))
        @if all.is_empty() { (parts::empty("No program has been confined yet", html! { "Put " code { "sentinel exec --" } " before any command. It then reaches only its project, and the hosts that you allow." })) }
        @else { ul.rows { @for it in &all {
            (parts::row(
                Some(format!("#/execs/{}", it.run)),
                html! { code { (parts::exact(&sentinel_policy::text::shorten(&it.command, 200))) } },
                html! { (parts::plain(&it.workspace)) " · " (parts::ago(it.started)) },
                html! { @if !it.blocked.is_empty() { (pill("warn", parts::counted(it.blocked.len(), "blocked host"))) } (ending(it, live.contains(&it.run))) },
            ))
        } } }
    };
    Ok(Page::new("runs", "Runs", body))
}

fn ending(activity: &Activity, is_live: bool) -> Markup {
    match activity.exit.as_deref() {
        Some(exit) => pill(if exit == "exit 0" { "good" } else { "bad" }, exit),
        None if is_live => pill("busy", "Running"),
        None => pill("", "No exit recorded"),
    }
}

fn exec(call: &Call, _: Nothing) -> Result<Page> {
    let found = Activity::of_execs(call.places(), 4 * SHOWN)?
        .into_iter()
        .find(|it| it.run == call.text("id"));
    let activity = found.ok_or_else(|| {
        Fault::invalid(
            "that is not among the latest confined programs",
            "`sentinel audit log` lists them all",
        )
    })?;
    let is_live = live::runs(call.places()).any(|it| it == activity.run);
    let receipt = |Decided { seq, .. }: &Decided| {
        Act::new(call, format!("GET /api/trails/{}/receipts/{seq}", activity.trail))
            .download("Receipt", "receipt.json")
    };
    let body = html! {
        p.statusline { (ending(&activity, is_live)) span { (parts::plain(&activity.workspace)) } span { (parts::ago(activity.started)) } @for it in activity.decisions.values() { (receipt(it)) } }
        pre.command { (parts::exact(&activity.command)) }
        (confinement::hosts(call, &activity, None, is_live))
        (confinement::layers(&activity.attestation))
        (parts::section("changes", "Changes", changes::of(call, &activity.run)?))
    };
    Ok(Page::new("runs", "Confined program", body))
}
