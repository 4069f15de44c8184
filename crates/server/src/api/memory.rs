//! Memory banks and their notes.

use std::path::PathBuf;

use schemars::JsonSchema;
use sentinel_harness::memory::{self, Author, Bank, Emptied};
use sentinel_host::tokens::Role::{Admin, Operator, Viewer};
use serde::Deserialize;
use serde_json::json;

use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::{Limit, Nothing};
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
struct Notes {
    /// Words to search for. Without them, the newest notes come first.
    query: Option<String>,
    #[serde(default)]
    skip: u32,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize, JsonSchema)]
struct Which {
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewNote {
    title: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Link {
    /// An Obsidian vault, or a folder in one.
    folder: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sync {
    /// Go on although one side has lost all of its notes.
    #[serde(default)]
    allow_empty: bool,
}

pub fn register(routes: &mut Routes) {
    routes.add("GET /api/memory", Viewer, "List the banks", |call: &Call, Nothing| {
        Ok(json!(memory::overview(call.places())?))
    });
    routes.add(
        "GET /api/memory/{name}/notes",
        Viewer,
        "List or search a bank's notes",
        |call: &Call, Notes { query, skip, limit }| {
            Ok(json!(match query {
                Some(query) => existing(call)?.recall(&query, limit.0 as usize)?,
                None => existing(call)?.list(skip as usize, limit.0 as usize)?.notes,
            }))
        },
    );
    routes.add(
        "POST /api/memory/{name}/notes",
        Operator,
        "Add a note",
        |call: &Call, NewNote { title, content }| {
            let note = bank(call)?.remember(&title, &content, &Author::default())?;
            call.record(format!("add the note {} to {}", note.path, call.name()?))
                .map(|()| json!(note))
        },
    );
    routes.add("GET /api/memory/{name}/note", Viewer, "One note", |call: &Call, Which { path }| {
        Ok(json!(existing(call)?.read(&path)?))
    });
    routes.add(
        "DELETE /api/memory/{name}/note",
        Operator,
        "Move a note to the bank's trash",
        |call: &Call, Which { path }| {
            let trash = existing(call)?.forget(&path)?;
            call.record(format!("forget the note {path} of {}", call.name()?))
                .map(|()| json!({ "trash": trash.to_string_lossy() }))
        },
    );
    routes.add(
        "PUT /api/memory/{name}/link",
        Admin,
        "Link a bank with a vault, and sync them",
        |call: &Call, Link { folder }| {
            let bank = bank(call)?;
            let folder = bank.link(call.places(), super::guardrails::absolute(&folder)?)?;
            call.record(format!("link the bank {} with {}", call.name()?, folder.display()))?;
            Ok(json!(bank.sync(Emptied::Accident)?))
        },
    );
    routes.add(
        "DELETE /api/memory/{name}/link",
        Admin,
        "End the link. Both sides keep their notes",
        |call: &Call, Nothing| {
            let unlinked = existing(call)?.unlink()?;
            call.record(format!("unlink the bank {}", call.name()?))
                .map(|()| json!({ "unlinked": unlinked }))
        },
    );
    routes.add(
        "POST /api/memory/{name}/sync",
        Operator,
        "Carry changes both ways",
        |call: &Call, Sync { allow_empty }| {
            let bank = existing(call)?;
            call.record(format!("sync the bank {}", call.name()?))?;
            Ok(json!(bank.sync(if allow_empty { Emptied::Intended } else { Emptied::Accident })?))
        },
    );
}

fn bank(call: &Call) -> Result<Bank> {
    Ok(Bank::open(call.places(), &call.name()?)?)
}

fn existing(call: &Call) -> Result<Bank> {
    Some(bank(call)?).filter(Bank::exists).ok_or_else(|| Fault::missing("bank", call.text("name")))
}
