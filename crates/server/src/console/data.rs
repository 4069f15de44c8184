//! The databases, folders and repositories that agents may read.

use maud::html;
use sentinel_harness::Definition;
use sentinel_harness::datasource::{Datasource, Kind, Summary};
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
    routes.page("data", Viewer, list);
}

fn list(call: &Call, _: Nothing) -> Result<Page> {
    let all = Datasource::list(&call.settings);
    let body = html! {
        (parts::broken(&all.broken, Some(Datasource::FOLDER)))
        @if all.found.is_empty() { (parts::empty("No datasources yet", html! { "Add a database, a folder or a repository below. Agents can then read it, and never see its password." })) }
        @for Summary { source: Datasource { name, kind, location, description, .. }, synced } in &all.found {
            @let act = |verb| Act::new(call, format!("POST /api/datasources/{name}/{verb}"));
            article.card id={ "source-" (name) } {
                header {
                    h2 { b { (name) } } (pill("", text::word(kind)))
                    @match synced { Some(it) => span.quiet { "synced " (parts::ago(it.at)) }, None => @if *kind == Kind::Git { (pill("warn", "Never synced")) } }
                    span.meta {
                        @if *kind == Kind::Git { (act("sync").done("Synced").button("Sync")) }
                        @if call.may(Admin) { a.button href={ "#/edit/datasources/" (name) } { "Edit" } }
                        (Act::removal(call, format!("/api/datasources/{name}"), name).button("Remove"))
                    }
                }
                p { (parts::codes([call.masked(location)])) (plain(&call.masked(description))) }
                (act("test").show("text").around("stack", html! { div.actions { button { "Test it, and show its schema" } } }))
            }
        }
        (parts::drawer("New datasource", Act::new(call, "POST /api/datasources").done("Added").form("Check and add", html! {
            (act::required("Name", "name", "orders")) (act::choice("Kind", "kind", ["postgres", "mongo", "sqlite", "files", "git"], ""))
            (act::required("An absolute path, or a URL", "location", "postgres://reader@db.example/shop"))
            (field("Password or token", "", html! { input type="password" name="password" autocomplete="off"; }))
            (act::optional("Description", "description", "It tells models what the source holds."))
        })))
    };
    Ok(Page::new("data", "Datasources", body))
}
