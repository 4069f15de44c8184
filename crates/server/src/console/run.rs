//! One run: where it stands, its views, and the way to speak to it.

use jiff::Timestamp;
use maud::{Markup, html};
use schemars::JsonSchema;
use sentinel_harness::{Event, History, Kind, Request, Scope, Spending, Status, describe};
use sentinel_host::activity::Activity;
use sentinel_host::tokens::Role::Viewer;
use sentinel_policy::text;
use serde::Deserialize;
use serde_json::json;

use super::act::Act;
use super::conversation::Story;
use super::page::{Fragment, Page};
use super::parts::{self, amount, pill};
use super::{cards, changes, confinement, markdown, runs};
use crate::call::Call;
use crate::fault::Result;
use crate::routes::Routes;

const VIEWS: [&str; 5] = ["Conversation", "Timeline", "Events", "Changes", "Confinement"];
const SHOWN_EVENTS: usize = 200;

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    #[serde(default)]
    view: String,
    #[serde(default)]
    whole: bool,
    at: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Since {
    messages: usize,
}

pub fn register(routes: &mut Routes) {
    routes.page("runs/{id}", Viewer, run);
    routes.add("GET /ui/runs/{id}/draft", Viewer, "", |call: &Call, Since { messages }| {
        Ok(Fragment(draft(call, call.text("id"), messages)))
    });
}

fn run(call: &Call, Wanted { view, whole, at }: Wanted) -> Result<Page> {
    let id = call.run()?;
    let history = &call.store.history(&id)?;
    let (summary, activity) =
        (&history.summary, &Activity::of_run(call.places(), &id, &history.events)?);
    let view =
        VIEWS.into_iter().find(|it| it.eq_ignore_ascii_case(&view)).unwrap_or("Conversation");
    let attestation = history.events.iter().rev().find_map(|it| {
        if let Event::SecurityAttestation(it) = &it.event { Some(it) } else { None }
    });
    let agent = summary.agent.split('/').next().and_then(|it| it.parse().ok());
    let act = |verb| Act::new(call, format!("POST /api/runs/{id}/{verb}"));
    let link = |view: &str| format!("#/runs/{id}?view={}", view.to_lowercase());
    let body = html! {
        div.pinned {
            div.statusline {
                (parts::status(summary.status))
                (standing(history, &call.store.spending(&call.settings, &id)?))
                @if let Some(parent) = &summary.parent { a href={ "#/runs/" (parent) } { "Its parent" } }
                @if !activity.blocked.is_empty() { a href=(link("Confinement")) { (pill("warn", parts::counted(activity.blocked.len(), "blocked host"))) } }
                @if attestation.is_some_and(|it| !confinement::gaps(it).is_empty()) { a href=(link("Confinement")) { (pill("bad", "Weaker confinement")) } }
                span.end { @match summary.status {
                    Status::Done => (act("learn").then("#/skills/{name}").button("Learn a skill")),
                    Status::Failed | Status::Cancelled => (act("resume").button("Resume")),
                    _ => (act("cancel").danger().button("Stop")),
                } }
            }
            (parts::tabs(view, VIEWS.map(|it| (link(it), it))))
        }
        @match view {
            "Timeline" => (Story::of(call, history, activity).timeline()),
            "Events" => (events(history, at.and_then(|it| it.parse().ok()))),
            "Changes" => (changes::of(call, &id)?),
            "Confinement" => @match attestation {
                Some(attestation) => { (confinement::hosts(call, activity, agent.as_ref(), summary.status == Status::Running)) (confinement::layers(attestation)) }
                None => (parts::empty("This run has had no sandbox", html! { "It has not begun, or it is a workflow, each of whose steps has one of its own." })),
            },
            _ => {
                div.conversation data-follow {
                    (Story::of(call, history, activity).conversation(whole))
                    div.message #draft data-run=(id) data-messages=(history.messages.len()) { (draft(call, &id, history.messages.len())) }
                    @for need in &history.needs { (cards::need(call, need)?) }
                    @if history.error.as_ref().is_some_and(|it| it.contains("sentinel setup")) { a.button.more href="#/setup" { "Set a model up" } }
                }
                (composer(call, history))
            }
        }
    };
    let page =
        Page::new(if summary.kind == Kind::Chat { "chat" } else { "runs" }, &summary.title, body);
    Ok(Page { is_live: view != "Changes", ..page })
}

fn draft(call: &Call, run: &str, messages: usize) -> Markup {
    let text = call.app.pulse.draft(run, messages);
    html! { @if !text.is_empty() { div.who { "writing" } (markdown::render(&text)) } }
}

/// What it waits for, its time, and its tokens against the budget.
fn standing(
    History { summary, needs, children, events, .. }: &History,
    Spending { tokens, cost, budget }: &Spending,
) -> Markup {
    let busy = children.iter().filter(|it| it.status == Status::Running).count();
    let last = events.iter().rev().map(|it| &it.event).find(|it| {
        matches!(it, Event::ToolStarted { .. } | Event::ToolFinished { .. } | Event::RunDone { .. })
    });
    let awaited = match (needs.first().map(|it| &it.request), last) {
        _ if summary.status.has_ended() => None,
        (Some(Request::Budget { .. }), _) => Some("a larger budget".to_owned()),
        (Some(_), _) => Some("you".to_owned()),
        _ if busy > 0 => Some(parts::counted(busy, "other agent")),
        (_, Some(Event::ToolStarted { tool, .. })) => Some(text::one_line(tool).into_owned()),
        _ => Some("the model".to_owned()),
    };
    let is_start = |it: &&sentinel_harness::Logged| {
        matches!(it.event, Event::RunStarted(_) | Event::UserMessage { .. })
    };
    let start = events.iter().rev().find(is_start).map_or(summary.created, |it| it.time);
    let end = events
        .last()
        .filter(|_| summary.status.has_ended())
        .map_or_else(Timestamp::now, |it| it.time);
    html! {
        span { b { (summary.agent) } @if let Some(awaited) = awaited { " waits for " (awaited) } }
        span title="Since the last message" { (parts::span(end.as_second() - start.as_second())) }
        span title="With every run of its tree" {
            meter value=(tokens) max=(budget) aria-label="Tokens against the budget" {}
            (amount(*tokens)) " of " (amount(*budget)) " tokens" @if *cost > 0.0 { " · " (format!("{cost:.2}")) " spent" }
        }
    }
}

fn composer(call: &Call, History { summary, needs, .. }: &History) -> Markup {
    let has_asked = needs
        .iter()
        .any(|it| it.run_id == summary.id && matches!(it.request, Request::Question { .. }));
    let (act, hint, verb) = match summary.status.has_ended() {
        _ if matches!(summary.scope, Scope::Workflow(_)) => return html! {},
        true if summary.parent.is_some() => return html! {},
        true => (Act::new(call, "POST /api/chat").with("run_id", &summary.id), "Reply", "Send"),
        false => (
            Act::new(call, format!("POST /api/runs/{}/steer", summary.id)),
            "Steer: the agent hears this before its next step",
            "Steer",
        ),
    };
    // It stays in the page while a question waits, so that a draft in it is kept.
    html! { div.dock #dock hidden[has_asked] { (runs::composer(act, hint, html! {}, verb)) } }
}

/// The page of events that holds `at`, or else the last.
fn events(History { summary, events, .. }: &History, at: Option<usize>) -> Markup {
    let first = (at.unwrap_or(events.len()).clamp(1, events.len().max(1)) - 1) / SHOWN_EVENTS
        * SHOWN_EVENTS;
    let link = |seq: usize| format!("#/runs/{}?view=events&at={seq}", summary.id);
    html! {
        @if first > 0 { a.button.more href=(link(first)) { "Earlier" } }
        div.events { @for it in events.iter().skip(first).take(SHOWN_EVENTS) {
            @let raw = json!(it);
            details.use id={ "at-" (it.seq) } {
                summary {
                    span.quiet.number { (it.seq) } (parts::clock(it.time))
                    code { (raw.get("type").and_then(|it| it.as_str()).unwrap_or_default()) }
                    span.subject.quiet { (parts::plain(&text::shorten(&describe::event(&it.event).unwrap_or_default(), 120))) }
                }
                pre.result { (parts::plain(&text::shorten(&format!("{raw:#}"), 50_000))) }
                div.actions.quiet { a href=(link(it.seq as usize)) { "Link to this event" } }
            }
        } }
        @if first + SHOWN_EVENTS < events.len() { a.button.more href=(link(first + SHOWN_EVENTS + 1)) { "Later" } }
    }
}
