//! Skills, authored tools and MCP servers. Each is read before it is trusted.

use maud::{Markup, html};
use sentinel_harness::authored::Authored;
use sentinel_harness::mcp::Server;
use sentinel_harness::{Definition, Skill};
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_policy::text;

use super::act::{self, Act, field};
use super::page::{Fragment, Page};
use super::parts::{self, exact, pill, plain};
use crate::api::extensions::{Offer, tool};
use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::routes::Routes;

pub fn register(routes: &mut Routes) {
    routes.page("tools", Viewer, |call: &Call, Nothing| {
        Ok(Page::new(
            "tools",
            "Tools and skills",
            html! { (servers(call)) (tools(call)) (skills(call)) },
        ))
    });
    routes.page("tools/{tool}", Admin, one_tool);
    routes.page("skills/{name}", Viewer, skill);
    routes.add("POST /ui/mcp/{name}/review", Admin, "", review);
}

fn files(label: &str) -> Markup {
    field(label, "", html! { input type="file" name="file" multiple required; })
}

fn servers(call: &Call) -> Markup {
    let all = Server::all(&call.settings);
    parts::section(
        "mcp",
        "MCP servers",
        html! {
            (parts::broken(&all.broken, Some(Server::FOLDER)))
            @if all.found.is_empty() { (parts::empty("No MCP servers yet", html! { "Add one below. A program runs in a sandbox of its own, and no agent sees a tool until you have read its definition." })) }
            @for it in &all.found {
                @let (name, approved) = (&it.name, it.approved(call.places()).unwrap_or_default());
                article.card id={ "server-" (name) } {
                    header {
                        h3 { (name) }
                        @if !it.enabled { (pill("", "Switched off")) } @else if approved.is_empty() { (pill("warn", "No tool approved")) } @else { (pill("good", parts::counted(approved.len(), "tool"))) }
                        span.meta {
                            (Act::new(call, format!("PUT /api/mcp/{name}")).with("enabled", !it.enabled).button(if it.enabled { "Switch off" } else { "Switch on" }))
                            @if call.may(Admin) { a.button href={ "#/edit/mcp/" (name) } { "Edit" } }
                            (Act::removal(call, format!("/api/mcp/{name}"), format!("{name}, with its workspace")).button("Remove"))
                        }
                    }
                    @if !approved.is_empty() { p { (parts::codes(approved.iter().map(|tool| it.tool_name(&tool.name)))) } }
                    (Act::new(call, format!("POST /ui/mcp/{name}/review")).around("stack", html! { div.actions { button { "Start it and review its tools" } } }))
                }
            }
            (parts::drawer("New MCP server", Act::new(call, "POST /api/mcp").done("Added. Now review its tools").form("Add", html! {
                (act::required("Name", "name", "github"))
                (field("Command", "The program and its arguments, one on each line.", html! { textarea name="command" rows="3" data-type="lines" spellcheck="false" {} }))
                (act::pairs("Its environment", "env", "`NAME=value`, one on each line."))
                (field("Hosts that it may reach", "With commas between.", html! { input name="sandbox.hosts" data-type="list" autocomplete="off"; }))
                (act::optional("Or its address", "url", "Of a streamable HTTP server."))
                (act::pairs("Headers for that address", "headers", "`Name: value`, one on each line."))
                (act::switch("Offer its tools to jobs and endpoints too", "unattended", false))
            })))
        },
    )
}

fn review(call: &Call, _: Nothing) -> Result<Fragment> {
    let Offer { server, tools, changes, digest } = Offer::of(call)?;
    Ok(Fragment(html! {
        @if changes.is_empty() { p { "It answers, with " (parts::counted(tools.len(), "tool")) ". None is new or changed." } }
        @else {
            (parts::diff(&changes))
            (Act::new(call, format!("POST /api/mcp/{}/trust", server.name)).with("digest", digest).done("Approved").primary().button("Show these definitions to models"))
        }
    }))
}

fn tools(call: &Call) -> Markup {
    let all = Authored::all(call.places());
    parts::section(
        "tools",
        "Your own tools",
        html! {
            (parts::broken(&all.broken, None))
            @if all.found.is_empty() { (parts::empty("No tools of your own yet", html! { "Upload a script that reads JSON from its input. It runs in the agent's sandbox, once you have trusted its code." })) }
            @else { ul.rows { @for it in &all.found {
                (parts::row(call.may(Admin).then(|| format!("#/tools/{}", it.id)), html! { (it.id) }, plain(&it.manifest.description), trust(it)))
            } } }
            (parts::drawer("Upload a tool", Act::new(call, "POST /api/tools/upload").then("#/tools/{name}").form("Upload", html! {
                (act::required("Name", "name", "word-count")) (act::optional("Description", "description", "What the model is told, unless a `tool.yaml` comes with it."))
                (files("The script, and any other files")) (act::switch("Replace a tool of this name", "replace", false))
            })))
        },
    )
}

fn trust(tool: &Authored) -> Markup {
    if tool.trusted { pill("good", "Trusted") } else { pill("warn", "Not trusted") }
}

fn one_tool(call: &Call, _: Nothing) -> Result<Page> {
    let tool = tool(call)?;
    let act = |verb| Act::new(call, format!("POST /api/tools/{}/{verb}", tool.id));
    let body = html! {
        p { (trust(&tool)) " " (plain(&tool.manifest.description)) }
        pre.command { (exact(&tool.review())) }
        div.actions {
            @if !tool.trusted { (act("trust").with("digest", tool.digest).done("Trusted until it changes").primary().button("Trust this code")) }
            @if !tool.manifest.requirements.is_empty() { (act("install").done("Installed").button("Install its packages")) }
            (Act::removal(call, format!("/api/tools/{}", tool.id), &tool.id).then("#/tools").button("Remove"))
        }
        (parts::drawer("Try it", act("test").show("output").form("Run it once", field("Arguments, as JSON", "", html! { textarea.source name="arguments" rows="3" data-type="json" { "{}" } }))))
    };
    Ok(Page::new("tools", tool.id.to_string(), body))
}

fn skills(call: &Call) -> Markup {
    let all = Skill::all(call.places());
    parts::section(
        "skills",
        "Skills",
        html! {
            (parts::broken(&all.broken, None))
            @if all.found.is_empty() { (parts::empty("No skills yet", html! { "A skill is a playbook that an agent loads when a task calls for it. Upload a SKILL.md, or open a finished run and learn one from it." })) }
            @else { ul.rows { @for it in &all.found {
                (parts::row(Some(format!("#/skills/{}", it.name)), html! { (it.name) }, plain(&text::shorten(&it.description, 200)), html! { @if it.draft { (pill("warn", "Draft")) } }))
            } } }
            (parts::drawer("Upload a skill", Act::new(call, "POST /api/skills/upload").then("#/skills/{name}").form("Upload", html! {
                (files("SKILL.md, and any other files")) (act::switch("Replace a skill of its name", "replace", false))
            })))
        },
    )
}

fn skill(call: &Call, _: Nothing) -> Result<Page> {
    let Skill { name, description, draft, digest, warnings, body } =
        Skill::find(call.places(), &call.name()?)?;
    let body = html! {
        p { @if draft { (pill("warn", "Draft")) " " } (plain(&description)) }
        @for warning in &warnings { div.notice.warn { (parts::problem(warning)) } }
        // A model reads the source, with whatever rendering would hide.
        pre.command { (exact(&body)) }
        div.actions {
            @if draft { (Act::new(call, format!("POST /api/skills/{name}/accept")).with("digest", digest).done("Accepted").primary().button("Accept this skill")) }
            (Act::removal(call, format!("/api/skills/{name}"), &name).then("#/tools").button("Remove"))
        }
    };
    Ok(Page::new("tools", name.as_str(), body))
}
