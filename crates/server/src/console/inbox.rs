//! Home: everything that waits for a person.

use maud::{Markup, html};
use sentinel_harness::cron::Firing;
use sentinel_harness::review::Review;
use sentinel_harness::{Name, RunFilter, Settled, Status, live, models};
use sentinel_host::tokens::Role::Viewer;

use super::act::Act;
use super::cards::{self, card};
use super::page::{Fragment, Page};
use super::parts::{self, pill};
use super::review;
use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::routes::Routes;

const SHOWN: u32 = 50;

pub fn register(routes: &mut Routes) {
    routes.page("inbox", Viewer, inbox);
    routes.add("GET /ui/fate/{card}", Viewer, "", |call: &Call, Nothing| {
        let need = call
            .text("card")
            .strip_prefix("need-")
            .map(|id| call.store.need_in_any_state(id))
            .transpose()?;
        Ok(Fragment(match need.and_then(|it| it.1) {
            Some(Settled { by: Some(by), answer: Some(answer) }) => {
                html! { b.verb { (answer) } " by " (by) }
            }
            _ => review::fate(call, call.text("card")).unwrap_or(html! { "This no longer waits" }),
        }))
    });
}

pub fn count(call: &Call) -> Result<usize> {
    Ok(call.store.count_needs()? as usize
        + call.store.failed_jobs(&call.settings)?.len()
        + Review::pending(&call.store)?.len()
        + connections(call).len())
}

fn inbox(call: &Call, _: Nothing) -> Result<Page> {
    let latest = call.store.runs(&RunFilter::default(), 5)?;
    if latest.is_empty() && models::list(&call.settings).is_empty() && count(call)? == 0 {
        return Ok(Page { section: "inbox", ..super::models::welcome(call, Nothing)? });
    }
    let (needs, more) =
        (call.store.needs(None, SHOWN)?, call.store.count_needs()?.saturating_sub(SHOWN));
    let running = call
        .store
        .runs(&RunFilter { status: Some(Status::Running), ..RunFilter::default() }, 10)?;
    let body = html! {
        p.quiet.keys { "Nothing here goes ahead until someone answers. " span { kbd { "j" } kbd { "k" } " move, " kbd { "a" } " approves, " kbd { "d" } " denies or answers." } }
        div.cards data-steady {
            @for need in &needs { (cards::need(call, need)?) }
            @for pending in Review::pending(&call.store)?.iter().take(SHOWN as usize) { (review::card(call, pending)?) }
            @for (run, host) in connections(call) { (connection(call, &run, &host)) }
            @for (job, firing) in call.store.failed_jobs(&call.settings)? { (failure(call, &job, &firing)?) }
        }
        div.calm { (parts::empty("Nothing needs you", html! { "Approvals, questions, reviews and failed jobs appear here as they come. " a href="#/chat" { "Give an agent a task" } "." })) }
        @if more > 0 { p.quiet { (more) " more appear as you answer these." } }
        @if !running.is_empty() { (parts::section("running", "Running now", parts::runs(&running))) }
        @else if !latest.is_empty() { (parts::section("latest", "Latest runs", parts::runs(&latest))) }
    };
    Ok(Page::new("inbox", "Needs you", body).live())
}

/// The hosts that programs under `exec --ask-hosts` wait for, each with its sandbox.
fn connections(call: &Call) -> Vec<(String, String)> {
    let execs = live::runs(call.places()).filter(|run| call.store.run(run).is_err());
    let running =
        execs.filter_map(|run| live::order(call.places(), &run, &live::Order::Describe).ok());
    running.flat_map(|it| it.waiting.into_iter().map(move |host| (it.run.clone(), host))).collect()
}

fn connection(call: &Call, run: &str, host: &str) -> Markup {
    let allow = |span| {
        Act::new(call, "POST /api/leash/allow")
            .with("host", host)
            .with("run", run)
            .with("span", span)
    };
    card(
        &format!("host-{run}-{}", parts::encode(host)),
        html! { (pill("warn", "Connection")) h2 { "A confined program wants to reach a host" } span.meta { a href={ "#/execs/" (run) } { "Open the run" } } },
        html! { pre.command { (parts::exact(host)) } },
        html! { div.actions {
            (allow("once").key('a').primary().button("Allow once")) (allow("run").button("Allow until it ends"))
            (Act::new(call, "POST /api/leash/revoke").with("host", host).with("run", run).key('d').danger().button("Deny"))
        } },
    )
}

fn failure(call: &Call, job: &Name, firing: &Firing) -> Result<Markup> {
    let reason =
        firing.run.as_ref().map(|run| call.store.state(run)).transpose()?.and_then(|it| it.error);
    let act = |verb| Act::new(call, format!("POST /api/cron/{job}/{verb}"));
    Ok(card(
        &format!("job-{job}-{}", firing.due.as_second()),
        html! {
            (pill("bad", "Failed job")) h2 { b { (job) } " did not finish" }
            span.meta { @if let Some(run) = &firing.run { a href={ "#/runs/" (run) } { "Open the run" } " · " } (parts::ago(firing.due)) }
        },
        parts::problem(reason.as_ref().unwrap_or(&firing.note)),
        html! { div.actions { (act("run").key('a').then("#/runs/{run_id}").button("Run it now")) (act("dismiss").key('d').button("Dismiss")) } },
    ))
}
