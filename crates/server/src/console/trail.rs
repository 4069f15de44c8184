//! The signed record, and checking it.

use maud::html;
use schemars::JsonSchema;
use sentinel_guard::audit;
use sentinel_guard::record::{Call as Recorded, Decision, Event};
use sentinel_harness::TRAIL;
use sentinel_host::activity::{self, Seen};
use sentinel_host::tokens::Role::Viewer;
use serde::Deserialize;

use super::act::Act;
use super::page::{Fragment, Page};
use super::parts::{self, pill, plain};
use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::routes::Routes;

const SHOWN: usize = 100;

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    trail: Option<String>,
    before: Option<u64>,
}

pub fn register(routes: &mut Routes) {
    routes.page("trail", Viewer, entries);
    routes.add("GET /ui/trail/{trail}/verify", Viewer, "", |call: &Call, Nothing| {
        let verification = audit::named(call.places(), call.text("trail"))?.verify(&call.places().keys().keyring()?, &[], |_| {})?;
        Ok(Fragment(html! { div.notice.good[verification.flaw.is_none()].bad[verification.flaw.is_some()] { b { (audit::describe(&verification)) } } }))
    });
}

fn entries(call: &Call, Wanted { trail, before }: Wanted) -> Result<Page> {
    let (trails, projects) = (call.places().trails()?, Seen::all(call.places())?);
    let Some(first) = trails.iter().find(|it| it.name() == TRAIL).or(trails.first()) else {
        return Ok(Page::new(
            "trail",
            "Trail",
            parts::empty(
                "Nothing is on record yet",
                html! { a href="#/chat" { "Start a chat" } ". Each decision is signed and written here before it takes effect." },
            ),
        ));
    };
    let trail = audit::named(call.places(), trail.as_deref().unwrap_or(first.name()))?;
    let (name, entries) =
        (trail.name(), activity::entries(&trail, before.unwrap_or(u64::MAX), SHOWN)?);
    let label = |name: &str| {
        let directory = projects
            .iter()
            .find(|it| it.trail == name)
            .and_then(|it| it.directory.as_deref()?.rsplit('/').next());
        sentinel_policy::text::one_line(directory.unwrap_or(name)).into_owned()
    };
    let (labels, api) = (
        Vec::from_iter(trails.iter().map(|it| (it.name(), label(it.name())))),
        format!("GET /api/trails/{}", parts::encode(name)),
    );
    let body = html! {
        (parts::tabs(&label(name), labels.iter().map(|(name, label)| (format!("#/trail?trail={}", parts::encode(name)), label.as_str()))))
        div.card {
            p.quiet { "The list below is read as it stands. Verifying checks each signature, the chain and the checkpoint, with the key " (parts::codes(call.places().keys().current().map(|it| it.id().to_owned()))) }
            (Act::new(call, format!("GET /ui/trail/{}/verify", parts::encode(name))).around("stack", html! { div.actions { button.primary { "Verify every entry" } } }))
            (Act::new(call, format!("{api}/export")).download("Export a bundle for an auditor", &format!("{name}.bundle")))
        }
        ul.rows.dense { @for (_, entry) in &entries {
            @let (record, seq) = (&entry.record, entry.seq);
            @let (decision, findings) = match &record.event {
                Event::Decision(Recorded { decision, findings, .. }) | Event::Egress { decision, findings, .. } => (Some(*decision), findings.as_slice()),
                _ => (None, [].as_slice()),
            };
            (parts::row(
                None,
                html! { span.entry { (plain(record.words(None).first().map_or("", |it| it))) } },
                html! {
                    "#" (seq) " · " (plain(&record.agent)) " · " (parts::ago(record.time))
                    @if name == TRAIL && !record.run.is_empty() { " · " a href={ "#/runs/" (parts::encode(&record.run)) } { "its run" } }
                    @for finding in findings { " · " (parts::rule(finding)) }
                },
                html! {
                    @match decision { Some(Decision::Denied) => (pill("bad", "Denied")), Some(Decision::Asked) => (pill("warn", "Asked")), _ => {} }
                    (Act::new(call, format!("{api}/receipts/{seq}")).download("Receipt", &format!("receipt-{seq}.json")))
                },
            ))
        } }
        @if let Some((offset @ 1.., _)) = entries.last() { a.button.more href={ "#/trail?trail=" (parts::encode(name)) "&before=" (offset) } { "Older" } }
    };
    Ok(Page::new("trail", "Trail", body))
}
