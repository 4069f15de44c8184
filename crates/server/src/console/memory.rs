//! What agents remember.

use maud::html;
use schemars::JsonSchema;
use sentinel_harness::Name;
use sentinel_harness::memory::{self, Bank, Note};
use sentinel_host::tokens::Role::Viewer;
use serde::Deserialize;

use super::act::{self, Act};
use super::page::Page;
use super::parts::{self, encode, plain};
use crate::call::Call;
use crate::fault::Result;
use crate::routes::Routes;

const SHOWN: usize = 50;

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    bank: Option<Name>,
    #[serde(default)]
    query: String,
    #[serde(default)]
    skip: u32,
    note: Option<String>,
}

pub fn register(routes: &mut Routes) {
    routes.page("memory", Viewer, |call: &Call, wanted: Wanted| {
        let name = wanted.bank.clone().map_or_else(|| memory::default_bank(&call.settings), Ok)?;
        let bank = Bank::open(call.places(), &name)?;
        match &wanted.note {
            Some(path) => Ok(note(call, &name, &bank.read(path)?)),
            None => notes(call, &name, &bank, wanted),
        }
    });
}

fn origin(Note { author, modified, .. }: &Note) -> maud::Markup {
    html! {
        (plain(author.agent.as_deref().unwrap_or("A person"))) " · " (parts::ago(*modified))
        @if let Some(run) = &author.run { " · " a href={ "#/runs/" (encode(run)) } { "its run" } }
    }
}

fn notes(
    call: &Call,
    name: &Name,
    bank: &Bank,
    Wanted { query, skip, .. }: Wanted,
) -> Result<Page> {
    let (mut banks, skip, is_search) =
        (memory::banks(call.places()), skip as usize, !query.trim().is_empty());
    banks.extend((!banks.contains(name)).then(|| name.clone()));
    let notes = if is_search { bank.recall(&query, SHOWN)? } else { bank.list(skip, SHOWN)?.notes };
    let act = |method, path| Act::new(call, format!("{method} /api/memory/{name}/{path}"));
    let body = html! {
        (parts::tabs(name, banks.iter().map(|it| (format!("#/memory?bank={it}"), it.as_str()))))
        form.line data-go="#/memory" role="search" { fieldset {
            input type="hidden" name="bank" value=(name);
            input type="search" name="query" value=(query) aria-label="Search the notes" placeholder="Search the notes";
            button { "Search" }
        } }
        @if notes.is_empty() && is_search { (parts::empty("No note has any of those words", html! { "Try other words." })) }
        @else if notes.is_empty() { (parts::empty("No notes yet", html! { "Agents write down what they should know next time. Ask one to remember something, or add a note below." })) }
        @else { ul.rows { @for it in &notes {
            (parts::row(Some(format!("#/memory?bank={name}&note={}", encode(&it.path))), plain(&it.title), html! { div { (plain(&it.excerpt(&query, 160))) } (origin(it)) }, html! {}))
        } } }
        @if !is_search && notes.len() == SHOWN { a.button.more href={ "#/memory?bank=" (name) "&skip=" (skip + SHOWN) } { "Older" } }
        (parts::drawer("Add a note", act("POST", "notes").done("Added").form("Add", html! { (act::required("Title", "title", "")) (act::area("Note", "content", "")) })))
        @match bank.linked()? {
            Some(folder) => div.actions {
                span.quiet { "Linked with " (parts::codes([folder.display()])) }
                (act("POST", "sync").done("Synced").button("Sync")) (act("DELETE", "link").confirm("End the link? Both sides keep their notes.").button("Unlink"))
            },
            None => (parts::drawer("Link an Obsidian vault", act("PUT", "link").done("Linked and synced").form("Link", act::required("The vault, or a folder in it, as an absolute path", "folder", "")))),
        }
    };
    Ok(Page::new("memory", "Memory", body))
}

fn note(call: &Call, bank: &Name, note: &Note) -> Page {
    let forget = Act::removal(
        call,
        format!("/api/memory/{bank}/note?path={}", encode(&note.path)),
        "this note",
    )
    .confirm("Move this note to the trash?");
    let body = html! {
        p.quiet { a href={ "#/memory?bank=" (bank) } { (bank) } " · " (origin(note)) }
        div.card { (super::markdown::render(&note.content)) }
        div.actions { (forget.then(format!("#/memory?bank={bank}")).button("Forget")) }
    };
    Page::new("memory", &note.title, body)
}
