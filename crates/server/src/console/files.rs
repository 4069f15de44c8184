//! The workspaces of agents and teams.

use std::io::Read;

use maud::{Markup, html};
use schemars::JsonSchema;
use sentinel_harness::workspace::{ItemKind, Workspace};
use sentinel_harness::{HarnessError, RunFilter, Scope};
use sentinel_host::tokens::Role::{Operator, Viewer};
use serde::Deserialize;

use super::act::{self, Act, field};
use super::page::Page;
use super::parts::{self, encode, exact};
use crate::call::Call;
use crate::fault::Result;
use crate::routes::Routes;

const SHOWN: usize = 500;
const SHOWN_BYTES: u64 = 200_000;

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    #[serde(default)]
    root: Scope,
    #[serde(default)]
    path: String,
    #[serde(default)]
    after: String,
}

pub fn register(routes: &mut Routes) {
    routes.page("files", Viewer, folder);
    routes.page("file", Operator, file);
}

fn link(page: &str, root: &Scope, path: &str) -> String {
    format!("#/{page}?root={root}&path={}", encode(path))
}

fn crumbs(root: &Scope, path: &str) -> Markup {
    html! { p.crumbs {
        a href=(link("files", root, "")) { "Workspace" }
        @for (end, _) in path.match_indices('/') {
            @let above = path.get(..end).unwrap_or_default();
            " / " a href=(link("files", root, above)) { (exact(above.rsplit('/').next().unwrap_or_default())) }
        }
        @if !path.is_empty() { " / " b { (exact(path.rsplit('/').next().unwrap_or_default())) } }
    } }
}

fn folder(call: &Call, Wanted { root, path, after }: Wanted) -> Result<Page> {
    let (root, roots) = (root.settled(&call.settings), Workspace::roots(&call.settings));
    let mut items = Workspace::of(&call.settings, &root)?.list(&path, &after, SHOWN)?;
    let next = items
        .get(SHOWN - 1)
        .map(|it| format!("{}&after={}", link("files", &root, &path), encode(&it.name)));
    items.sort_by_key(|it| it.kind != ItemKind::Directory);
    let runs =
        call.store.runs(&RunFilter { scope: Some(root.clone()), ..RunFilter::default() }, 8)?;
    let current = roots.iter().find(|it| it.root == root).map_or("", |it| &it.name);
    let body = html! {
        (parts::tabs(current, roots.iter().map(|it| (link("files", &it.root, ""), it.name.as_str()))))
        (crumbs(&root, &path))
        @if items.is_empty() { (parts::empty("This folder is empty", html! { "Upload what the agent should work on, or ask it to write something." })) }
        @else { ul.rows.dense { @for it in &items {
            @let whole = format!("{path}/{}", it.name).trim_start_matches('/').to_owned();
            @let (target, size) = match it.kind {
                ItemKind::Directory => (Some(link("files", &root, &whole)), String::new()),
                ItemKind::File => (call.may(Operator).then(|| link("file", &root, &whole)), parts::amount(it.size) + "B · "),
                ItemKind::Other => (None, "a link or a special file · ".to_owned()),
            };
            (parts::row(target, html! { (exact(&it.name)) @if it.kind == ItemKind::Directory { "/" } }, html! {}, html! { span.quiet { (size) (parts::ago(it.modified)) } }))
        } } }
        @if let Some(next) = next { a.button.more href=(next) { "More" } }
        (parts::drawer("Upload files", Act::new(call, "POST /api/workspace/upload").with("root", &root).with("path", &path).done("Uploaded").form("Upload", html! {
            (field("Files, up to 64 MiB in all", "", html! { input type="file" name="file" multiple required; })) (act::switch("Replace files of the same name", "overwrite", false))
        })))
        @if !runs.is_empty() { (parts::section("changes", "Diff and undo, by run", html! { ul.rows { @for run in runs.iter().filter(|it| it.parent.is_none()) {
            (parts::row(Some(format!("#/runs/{}?view=changes", run.id)), parts::plain(&run.task), parts::ago(run.created), parts::status(run.status)))
        } } })) }
    };
    Ok(Page::new("files", "Files", body))
}

fn file(call: &Call, Wanted { root, path, .. }: Wanted) -> Result<Page> {
    let (mut start, name) = (Vec::new(), path.rsplit('/').next().unwrap_or_default());
    let read = Workspace::of(&call.settings, &root)?
        .read(&path)?
        .take(SHOWN_BYTES)
        .read_to_end(&mut start);
    read.map_err(|cause| HarnessError::File { path: (&path).into(), cause })?;
    let body = html! {
        (crumbs(&root, &path))
        div.actions { (Act::new(call, format!("GET /api/workspace/file?root={root}&path={}", encode(&path))).download("Download", name)) }
        @if start.contains(&0) { (parts::empty("This is not text", html! { "Download it to open it." })) }
        @else { pre.result { (parts::plain(&String::from_utf8_lossy(&start).replace("\r\n", "\n"))) } }
        @if start.len() as u64 == SHOWN_BYTES { p.quiet { "This is only its start." } }
    };
    Ok(Page::new("files", name, body))
}
