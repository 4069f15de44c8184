//! The rules in force: what asks, what was granted, what is forbidden, and what Muzzle looks for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use maud::{Markup, html};
use schemars::JsonSchema;
use sentinel_guard::rules::Governed;
use sentinel_harness::authored::ToolId;
use sentinel_harness::mcp::Server;
use sentinel_harness::{Definition, live, models};
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_muzzle::{Action, Category, Direction};
use sentinel_policy::document::Document;
use sentinel_policy::text;
use serde::Deserialize;

use super::act::{self, Act};
use super::page::{Fragment, Page};
use super::parts::{self, codes, or_none, pill, quoted};
use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::routes::Routes;

const SETTINGS: [(&str, &str); 4] = [
    ("auto", "Goes ahead"),
    ("needs_approval", "Asks"),
    ("interactive_only", "Asks, if a person is there"),
    ("deny", "Never"),
];

#[derive(Deserialize, JsonSchema)]
struct Command {
    command: String,
    directory: Option<PathBuf>,
}

pub fn register(routes: &mut Routes) {
    routes.page("guardrails", Viewer, |call: &Call, Nothing| {
        let document = call.settings.document();
        Ok(Page::new("guardrails", "Guardrails", html! {
            @if call.may(Admin) { div.actions { a.button href="#/config" { "Edit the configuration" } } }
            (grants(call)?) (tools(call)) (hosts(call, &document)) (policy(call, &document)) (muzzle(call)?) (super::updates::section(call))
        }))
    });
    routes.add("POST /ui/explain", Admin, "", |call: &Call, Command { command, directory }| {
        let directory = directory.map_or_else(|| sentinel_harness::workspace::Workspace::of(&call.settings, &Default::default()).map(|it| it.root), Ok)?;
        let explanation = Governed::at(&directory)?.explain(&command)?;
        Ok(Fragment(html! {
            p { @match explanation.verdict { "allow" => { (pill("good", "Allowed")) " No rule objects." } "ask" => (pill("warn", "Asks")), _ => (pill("bad", "Denied")) } }
            @for finding in &explanation.findings { (parts::problem(&finding.to_string())) }
        }))
    });
}

pub fn explainer(call: &Call, more: Markup) -> Markup {
    parts::drawer(
        "Try a command against the policy",
        Act::new(call, "POST /ui/explain").form(
            "Explain, without running it",
            html! { (act::required("Command", "command", "cat ~/.ssh/id_ed25519")) (more) },
        ),
    )
}

fn grants(call: &Call) -> Result<Markup> {
    let grants = call.store.grants()?;
    Ok(parts::section(
        "grants",
        "Standing approvals",
        html! {
            @if grants.is_empty() { (parts::empty("Every approval was for one call", html! { "Approve with “This run” or “Always”, and the rule is listed here until you revoke it." })) }
            @else { ul.rows { @for it in &grants { (parts::row(
                None,
                html! { (it.agent) ": " @if it.rule.subject.is_none() { "every call of " } (it.rule.tool) " " (codes(&it.rule.subject)) },
                html! {
                    @match &it.run { Some(run) => a href={ "#/runs/" (run) } { "In one run" }, None => { "In " (parts::plain(&it.workspace)) } }
                    " · by " (it.by) " · " @match it.last_used { Some(time) => { "last used " (parts::ago(time)) } None => "not used yet" }
                },
                Act::new(call, format!("DELETE /api/grants/{}", it.id)).done("Revoked").danger().button("Revoke"),
            )) } } }
        },
    ))
}

/// Sentinel's own tools, those of MCP servers and authored ones, each with its setting.
fn tool_settings(call: &Call) -> BTreeMap<String, String> {
    let served = Server::all(&call.settings).found.into_iter().flat_map(|server| {
        let approved = server.approved(call.places()).unwrap_or_default();
        approved.into_iter().map(move |it| (server.tool_name(&it.name), "needs_approval"))
    });
    let authored = ToolId::all(call.places()).into_iter().map(|it| (it.to_string(), "auto"));
    let setting = |(tool, usual): (String, &str)| {
        let setting = call.settings.configured_setting(&tool).unwrap_or(usual.to_owned());
        (tool, setting)
    };
    served.chain(authored).map(setting).chain(call.settings.tool_settings()).collect()
}

fn tools(call: &Call) -> Markup {
    parts::section(
        "tools",
        "What each tool may do unasked",
        html! {
            ul.rows.dense { @for (tool, setting) in tool_settings(call) {
                @let form = Act::new(call, format!("PUT /api/config/tools.{}", parts::encode(&tool))).done("Saved").around("inline", html! {
                    select name="value" aria-label=(tool) { @for (value, name) in SETTINGS { option value=(value) selected[value == setting] { (name) } } }
                    button { "Save" }
                });
                (parts::row(None, codes([&tool]), html! {}, if form.0.is_empty() { pill("", SETTINGS.iter().find(|it| it.0 == setting).map_or("", |it| it.1)) } else { form }))
            } }
            p.quiet #at-asking { "Whatever is set here, the policy comes first. A call that changes what agents may do always asks, and so does one whose earlier attempt left no result. A person's denial is final." }
        },
    )
}

fn hosts(call: &Call, Document { policy, sandbox, .. }: &Document) -> Markup {
    parts::section(
        "hosts",
        "Hosts",
        html! {
            div.card {
                p { "The network is closed. These apply everywhere; each " a href="#/agents" { "agent" } " and " a href="#/projects" { "project" } " can have its own." }
                (parts::facts([("Programs reach", or_none(codes(&sandbox.hosts))), ("Pages are fetched from", or_none(codes(&policy.allow.network_hosts))), ("Never", or_none(codes(&policy.forbid.network_hosts)))]))
            }
            @let running = live::all(call.places());
            @if running.iter().any(|it| !it.hosts.is_empty()) { ul.rows { @for it in &running { @for host in &it.hosts {
                (parts::row(None, codes([host]), html! { "Open now, in " (parts::plain(&it.workspace)) }, Act::new(call, "POST /api/leash/revoke").with("host", host).with("run", &it.run).done("Revoked").danger().button("Revoke")))
            } } } }
        },
    )
}

fn policy(call: &Call, Document { policy, .. }: &Document) -> Markup {
    let patterns = |list: &[sentinel_policy::Pattern]| codes(list.iter().map(|it| it.as_str()));
    parts::section(
        "policy",
        "Policy",
        html! {
            div.card {
                p { "Any forbid beats any allow, and a project's own file can only tighten these." }
                (parts::facts([
                    ("Forbidden paths", or_none(patterns(&policy.forbid.targets))),
                    ("Exceptions", patterns(&policy.forbid.except)),
                    ("Only these paths", policy.allow.targets.as_deref().map(patterns).unwrap_or_default()),
                    ("Only these actions", codes(policy.allow.actions.iter().flatten().map(text::word))),
                ]))
            }
            details.drawer #at-floor { summary { "The built-in floor, which always applies" } (parts::facts(sentinel_policy::floor_groups().map(|(what, patterns)| (what, codes(patterns))))) }
            (explainer(call, html! {}))
        },
    )
}

fn muzzle(call: &Call) -> Result<Markup> {
    let rules = models::rules(&call.settings, None)?;
    let categories = [
        (Category::Secrets, "Secrets"),
        (Category::PersonalData, "Personal data"),
        (Category::Injection, "Prompt injection"),
        (Category::Terms, "Your forbidden terms"),
    ];
    Ok(parts::section(
        "muzzle",
        "Muzzle: what passes to and from models",
        html! {
            @if !rules.inspects() { div.notice.bad { (quoted("Inspection is switched off. Remove `muzzle_enabled: false` from the configuration.")) } }
            div.card { table {
                thead { tr { th { "It looks for" } th { "On the way to a model" } th { "In its reply" } } }
                tbody { @for (category, name) in categories { tr {
                    td { (name) } @for direction in [Direction::Request, Direction::Reply] { td { @match rules.action(category, direction) {
                        Action::Allow if category == Category::Terms => "None are listed",
                        Action::Allow => "Passes",
                        Action::Log => "Passes, and is recorded",
                        Action::Transform if category == Category::Injection => "Passes with a warning",
                        Action::Redact | Action::Transform => "Masked",
                        Action::Block => "Blocked",
                    } } }
                } } }
            } }
            (parts::drawer("Try a text", Act::new(call, "POST /api/muzzle/simulate").show("text").form("Show what a model would get", act::area("A tool's result", "text", ""))))
        },
    ))
}
