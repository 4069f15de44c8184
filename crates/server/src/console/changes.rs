//! What a run changed in its workspace, and taking that back.

use maud::{Markup, html};
use sentinel_harness::HarnessError;
use sentinel_harness::undo::{self, Changes, Kind};
use sentinel_host::tokens::Role;
use sentinel_policy::text;

use super::act::Act;
use super::parts::{self, pill};
use crate::call::Call;
use crate::fault::Result;

const SHOWN_FILES: usize = 200;
const SHOWN_BYTES: usize = 100_000;

pub fn of(call: &Call, run: &str) -> Result<Markup> {
    if !call.may(Role::Operator) {
        return Ok(parts::empty(
            "Files are for operators",
            html! { "Ask an admin for a token with that role." },
        ));
    }
    let changes = match Changes::of(call.places(), run, &[]) {
        Err(HarnessError::NoChanges(_)) => {
            return Ok(parts::empty(
                "No changes were recorded",
                parts::quoted(
                    "A member's changes are with its team's run. `sentinel exec` records them with `--undo`.",
                ),
            ));
        }
        changes => changes?,
    };
    let (steps, undo) = (changes.preview()?, || {
        Act::new(call, format!("POST /api/runs/{}/undo", changes.run)).done("Restored")
    });
    if changes.each().next().is_none() {
        return Ok(parts::empty(
            "No file was changed",
            html! { "What the run writes appears here as a diff, and can be undone." },
        ));
    }
    let restorable = steps.iter().filter(|it| it.kept.is_none()).count();
    Ok(html! {
        @if changes.is_open { div.notice.warn { "The run is still going, or did not end cleanly. What others have changed since its start is listed too." } }
        @else if restorable > 0 { div.actions { (undo().confirm(format!("Restore {}?", parts::counted(restorable, "path"))).danger().button("Undo all")) } }
        @for (path, kind, [old, new]) in changes.each().take(SHOWN_FILES) {
            @let name = path.to_string_lossy();
            article.card {
                header {
                    (pill(match kind { Kind::Added => "good", Kind::Modified => "warn", Kind::Deleted => "bad" }, text::word(&kind)))
                    h2 { code { (parts::exact(&name)) } }
                    span.meta { @match steps.iter().find(|it| it.path == name).map(|it| &it.kept) {
                        Some(None) => (undo().with("paths", [&name]).button("Undo")),
                        Some(Some(reason)) => { "Left as it is: " (reason) }
                        None => "Undone",
                    } }
                }
                (parts::diff(&text::shorten(&undo::patch(&name, &old, &new), SHOWN_BYTES)))
            }
        }
        @if steps.len() > SHOWN_FILES { p.quiet { code { "sentinel diff " (changes.run) } " shows the rest." } }
    })
}
