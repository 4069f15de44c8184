//! Projects in which an agent CLI is guarded, or programs were confined.

use std::path::Path;

use jiff::tz::TimeZone;
use maud::{Markup, html};
use sentinel_guard::audit;
use sentinel_guard::install::{self, Health};
use sentinel_guard::rules::Governed;
use sentinel_guard::{Client, Extra, Level, Project, read_text, report};
use sentinel_harness::Remembered;
use sentinel_host::activity::Seen;
use sentinel_host::tokens::Role::{Admin, Viewer};

use super::act::{self, Act, field};
use super::page::Page;
use super::parts::{self, encode, pill, plain};
use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::routes::Routes;

pub fn register(routes: &mut Routes) {
    routes.page("projects", Viewer, list);
    routes.page("projects/{trail}", Viewer, one);
}

fn guards(call: &Call, seen: &Seen) -> Markup {
    let project = seen.directory.as_ref().and_then(|it| Project::containing(Path::new(it)).ok());
    html! { @for client in Client::ALL { @match project.as_ref().map(|it| install::health(call.places(), client, it)) {
        None | Some(Ok(Health::Absent)) => {}
        Some(Ok(Health::Active)) => (pill("good", format!("{client} is guarded"))),
        Some(_) => (pill("bad", format!("{client}'s guard is inactive"))),
    } } }
}

fn list(call: &Call, _: Nothing) -> Result<Page> {
    let all = Seen::all(call.places())?;
    let body = html! {
        @if all.is_empty() { (parts::empty("No project is guarded yet", parts::quoted("Type `sentinel init claude-code` in a project, or name one below. Every tool call there is then checked and recorded."))) }
        @else { ul.rows { @for it in &all { (parts::row(
            Some(format!("#/projects/{}", it.trail)),
            plain(it.directory.as_ref().unwrap_or(&it.trail)),
            html! { @for agent in &it.agents { (plain(agent)) " · " } (parts::ago(it.last)) },
            guards(call, it),
        )) } } }
        (parts::drawer("Guard a project", Act::new(call, "POST /api/projects").then("#/projects/{trail}").form("Register the hook", html! {
            (act::required("Its directory, as an absolute path", "directory", "")) (act::choice("Agent CLI", "client", Client::ALL, ""))
        })))
    };
    Ok(Page::new("projects", "Guarded projects", body))
}

fn one(call: &Call, _: Nothing) -> Result<Page> {
    let (trail, zone) = (audit::named(call.places(), call.text("trail"))?, TimeZone::system());
    let (seen, reports) =
        (Seen::of(&trail)?, report::read(&trail, &call.places().keys().keyring()?, None, &zone)?);
    let body = html! {
        p.statusline { (guards(call, &seen)) a href={ "#/trail?trail=" (seen.trail) } { "Its trail" } }
        @if reports.is_empty() { (parts::empty("No calls are on record yet", html! { "Work with the agent as usual. Its report appears here." })) }
        @for it in &reports { div.card.report {
            (report::section(it, &zone))
            @if it.level != Level::Normal { (Act::new(call, format!("POST /api/projects/{}/release", seen.trail)).with("agent", &it.agent).confirm("Return this agent to normal?").done("Released").primary().button("Release")) }
        } }
        @if let Some(directory) = seen.directory.as_ref().filter(|_| call.may(Admin)) { (reach(call, directory)?) }
    };
    Ok(Page::new("projects", seen.directory.unwrap_or(seen.trail), body))
}

fn reach(call: &Call, directory: &str) -> Result<Markup> {
    let governed = Governed::at(Path::new(directory))?;
    let (Remembered { hosts, secrets, .. }, policy) =
        (Remembered::of(call.places(), &governed.project)?, governed.policy(Extra::None));
    let here = |address: &str| Act::new(call, address).with("directory", directory);
    Ok(html! {
        (parts::section("policy", "Policy", html! {
            @match &policy {
                Err(error) => div.notice.bad { (parts::problem(&error.to_string())) },
                Ok(policy) => @for it in governed.petitions()? {
                    p { (parts::codes([it.file.display()])) }
                    pre.command { (parts::exact(&read_text(&it.file)?.unwrap_or_default().replace("\r\n", "\n"))) }
                    @if policy.withheld().contains(&it.file) { div.notice.warn {
                        p { "It asks for more reach, which applies only once you accept it:" }
                        pre.command { (parts::exact(&format!("{:#}", serde_json::json!(it.requests)))) }
                        (here("POST /api/policy/accept").with("digest", it.digest).done("Accepted").button("Accept"))
                    } }
                },
            }
            (super::guardrails::explainer(call, html! { input type="hidden" name="directory" value=(directory); }))
        }))
        (parts::section("hosts", "Hosts and secrets of its sandboxes", html! {
            @if hosts.is_empty() && secrets.is_empty() { p.quiet { "None. Its sandboxes reach only what each command grants." } }
            @else { ul.rows {
                @for host in &hosts { (parts::row(None, parts::codes([host]), html! {}, here("POST /api/leash/revoke").with("host", host).done("Revoked").danger().button("Revoke"))) }
                @for it in &secrets { (parts::row(None, parts::codes([&it.name]), html! { "Sent only to " (it.host) }, Act::removal(call, format!("/api/secrets/{}?directory={}", it.name, encode(directory)), &it.name).button("Remove"))) }
            } }
            (parts::drawer("Allow a host", here("POST /api/leash/allow").with("span", "always").done("Allowed").form("Allow", act::required("Host", "host", "pypi.org"))))
            (parts::drawer("Add a secret", here("PUT /api/secrets/{variable}").done("Stored").form("Store", html! {
                (act::required("The variable in which programs get a placeholder", "variable", "GITHUB_TOKEN")) (act::required("The one host that gets the real value", "host", "api.github.com"))
                (field("Value", "", html! { input type="password" name="value" required autocomplete="off"; }))
            })))
        }))
    })
}
