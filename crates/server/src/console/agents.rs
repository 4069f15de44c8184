//! Agents and teams.

use std::collections::BTreeMap;

use maud::{Markup, html};
use schemars::JsonSchema;
use sentinel_harness::agent::PUBLIC_WEB_WARNING;
use sentinel_harness::{Agent, Definition, Name, Scope, Skill, Team, models};
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_policy::{Digest, HostRule};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::act::{self, Act, field};
use super::page::Page;
use super::parts::{self, or_none, pill, plain};
use crate::call::Call;
use crate::fault::{Result, unedited};
use crate::input::Nothing;
use crate::output::{DONE, Done};
use crate::routes::Routes;

/// The fields of a profile that were changed.
#[derive(Deserialize, JsonSchema)]
struct Changed {
    /// The digest of each field as the form showed it.
    #[schemars(with = "BTreeMap<String, String>")]
    loaded: BTreeMap<String, Digest>,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

pub fn register(routes: &mut Routes) {
    routes.add("PUT /ui/agents/{name}", Admin, "", save_profile);
    routes.page("agents", Viewer, roster);
    routes.page("agents/{name}", Viewer, agent);
    routes.page("teams/{name}", Viewer, team);
}

fn roster(call: &Call, _: Nothing) -> Result<Page> {
    let (agents, teams, head) =
        (Agent::roster(&call.settings), Team::all(&call.settings), call.settings.head());
    let chat = |scope: Scope| html! { a.button href={ "#/chat?scope=" (scope.settled(&call.settings)) } { "Chat" } };
    let body = html! {
        (parts::section("agents", "Agents", html! {
            (parts::broken(&agents.broken, Some(Agent::FOLDER)))
            ul.rows { @for it in &agents.found { (parts::row(
                Some(format!("#/agents/{}", it.name)),
                html! { (it.name) @if it.name == head { " " (pill("busy", "Head")) } },
                html! { (plain(it.model.0.as_deref().unwrap_or("Default model"))) @if !it.description.is_empty() { " · " (plain(&call.masked(&it.description))) } },
                chat(Scope::Agent(it.name.clone())),
            )) } }
            (parts::drawer("New agent", Act::new(call, "POST /api/agents").then("#/agents/{name}").form("Create", html! {
                (act::required("Name", "name", "researcher")) (profile(call, &Agent::default()))
            })))
        }))
        (parts::section("teams", "Teams", html! {
            (parts::broken(&teams.broken, Some(Team::FOLDER)))
            @if teams.found.is_empty() { (parts::empty("No teams yet", html! { "A leader splits a task among its members, each in a sandbox of its own. Create two agents, and then a team of them." })) }
            @else { ul.rows { @for it in &teams.found { (parts::row(
                Some(format!("#/teams/{}", it.name)),
                html! { (it.name) },
                html! { "Led by " (it.leader) " · " (parts::counted(it.members.len(), "member")) },
                chat(Scope::Team(it.name.clone())),
            )) } } }
            (parts::drawer("New team", Act::new(call, "POST /api/teams").then("#/teams/{name}").form("Create", html! {
                (act::required("Name", "name", "platform")) (membership(call, &Team::default()))
            })))
        }))
    };
    Ok(Page::new("agents", "Agents and teams", body))
}

fn profile(call: &Call, agent: &Agent) -> Markup {
    let aliases = models::list(&call.settings)
        .into_iter()
        .map(|it| it.name)
        .chain(["claude-code", "codex"].map(str::to_owned));
    let mut skills = Vec::from_iter(
        Skill::all(call.places())
            .found
            .into_iter()
            .filter(|it| !it.draft)
            .map(|it| it.name)
            .chain(agent.skills.clone()),
    );
    skills.sort();
    skills.dedup();
    let tools = Vec::from_iter(agent.tools.iter().map(ToString::to_string)).join(", ");
    html! {
        (field("Description", "A leader reads this when it chooses whom to ask.", html! { input name="description" value=(agent.description) data-type="text"; }))
        (field("Model", "Empty for the default.", html! { input name="model" list="models" value=[&agent.model.0] data-type="text" autocomplete="off"; }))
        datalist #models { @for alias in aliases { option value=(alias) {} } }
        (act::area("Soul", "soul", &agent.soul))
        (field("Tools", "`*` for all, or names with commas between, like `read_file, mcp__github__*`.", html! { input name="tools" value=(tools) data-type="list"; }))
        (act::several("Skills", "skills", &skills, &agent.skills))
    }
}

/// Each field of the profile as text.
fn stored(agent: &Agent) -> impl Iterator<Item = (&'static str, String)> {
    let agent = json!(agent);
    ["description", "model", "soul", "tools", "skills"]
        .into_iter()
        .map(move |key| (key, json!(agent.get(key)).to_string()))
}

fn save_profile(call: &Call, Changed { loaded, fields }: Changed) -> Result<Done> {
    if fields.is_empty() {
        return Ok(DONE);
    }
    let name = call.name()?;
    // The draft comes first, since saving it refuses any change that follows this check.
    let draft = Agent::change(&call.settings, &name, fields.clone().into())?;
    for (key, now) in
        stored(&Agent::find(&call.settings, &name)?).filter(|it| fields.contains_key(it.0))
    {
        unedited(&format!("`{key}`"), loaded.get(key).copied(), &now)?;
    }
    Ok(draft.save(&call.settings).map(|_| DONE)?)
}

fn membership(call: &Call, team: &Team) -> Markup {
    let names = Vec::from_iter(Agent::roster(&call.settings).found.into_iter().map(|it| it.name));
    html! {
        (act::several("Members", "members", &names, &team.members))
        (act::choice("Leader, who must be a member", "leader", &names, &team.leader))
    }
}

fn links(call: &Call, scope: Scope, folder: &str, name: &Name) -> Markup {
    let scope = scope.settled(&call.settings);
    html! { div.actions {
        a.button.primary href={ "#/chat?scope=" (scope) } { "Chat" }
        a.button href={ "#/runs?scope=" (scope) } { "Runs" }
        a.button href={ "#/files?root=" (scope) } { "Files" }
        @if call.may(Admin) { a.button href={ "#/edit/" (folder) "/" (name) } { "Edit its file" } }
        @if scope != Scope::Head { (Act::removal(call, format!("/api/{folder}/{name}"), name).then("#/agents").button("Remove")) }
    } }
}

fn agent(call: &Call, _: Nothing) -> Result<Page> {
    let agent = Agent::find(&call.settings, &call.name()?)?;
    let name = &agent.name;
    let loaded = BTreeMap::from_iter(stored(&agent).map(|(key, text)| (key, Digest::of(text))));
    let save =
        Act::new(call, format!("PUT /ui/agents/{name}")).with("loaded", loaded).changes_only();
    let hosts = |granted: &[HostRule], fetch: bool| {
        html! { @for host in granted {
            @let address = format!("DELETE /api/agents/{name}/hosts?fetch={fetch}&host={}", parts::encode(&host.to_string()));
            div.actions { (parts::codes([host])) (Act::new(call, address).done("Revoked from its next turn on").danger().button("Revoke")) }
        } }
    };
    let body = html! {
        (links(call, Scope::Agent(name.clone()), Agent::FOLDER, name))
        @if agent.public_web { div.notice.warn { (parts::quoted(PUBLIC_WEB_WARNING)) } }
        (parts::section("reach", "Its reach", html! { div.card { (parts::facts([
            ("Workspace", parts::codes([agent.workspace(&call.settings).display()])),
            ("Memory", html! { a href={ "#/memory?bank=" (agent.bank()) } { (agent.bank()) } }),
            ("Tools", or_none(parts::codes(&agent.tools))),
            ("Hosts", or_none(hosts(&agent.sandbox.hosts, false))),
            ("Pages", hosts(&agent.policy.allow.network_hosts, true)),
            ("Also reads", parts::codes(agent.sandbox.read.iter().map(|it| it.display()))),
            ("Also writes", parts::codes(agent.sandbox.write.iter().map(|it| it.display()))),
        ])) } }))
        @if call.may(Admin) { (parts::section("profile", "Profile", html! { div.card { (save.done("Saved").form("Save", profile(call, &agent))) } })) }
    };
    Ok(Page::new("agents", name.as_str(), body))
}

fn team(call: &Call, _: Nothing) -> Result<Page> {
    let team = Team::load(&call.settings, &call.name()?)?;
    let (name, guidelines) = (&team.name, team.guidelines(call.places())?);
    let save = |path: &str| Act::new(call, format!("PUT /api/teams/{name}{path}")).done("Saved");
    let body = html! {
        (links(call, Scope::Team(name.clone()), Team::FOLDER, name))
        (parts::section("members", "Members", html! {
            ul.rows { @for it in &team.members { (parts::row(Some(format!("#/agents/{it}")), html! { (it) }, html! {}, html! { @if *it == team.leader { (pill("busy", "Leader")) } })) } }
            (parts::drawer("Change the members", save("").changes_only().form("Save", membership(call, &team))))
        }))
        (parts::section("guidelines", "Guidelines", html! {
            @if guidelines.is_empty() { p.quiet { "None yet. What you write here is given to every member." } } @else { div.card { (super::markdown::render(&guidelines)) } }
            (parts::drawer("Change the guidelines", save("/guidelines").replacing(&guidelines).form("Save", act::area("Guidelines", "text", &guidelines))))
        }))
    };
    Ok(Page::new("agents", name.as_str(), body))
}
