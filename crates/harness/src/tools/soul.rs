//! `edit_soul` and `update_user`. What they write is in every later prompt, so by default they ask.

use std::path::PathBuf;

use sentinel_guard::Permit;
use sentinel_policy::Action;
use serde::{Deserialize, Serialize};

use super::{Bench, Call, Done, Failure, Nature, Tool};
use crate::cast::Cast;
use crate::{soul, undo};

const MAX_BYTES: usize = 16 << 10;

/// The agent's own soul, or else the operator model.
#[derive(Serialize, Deserialize)]
struct Rewrite<const IS_SOUL: bool> {
    #[serde(alias = "soul", alias = "text")]
    content: String,
}

pub(super) fn tools(cast: &Cast) -> Vec<Tool> {
    let content = [("content", "string", "The whole new text")];
    let own = Tool::of::<Rewrite<true>>(
        "edit_soul",
        Nature::Effect,
        "Rewrite what you have written about yourself.",
        &content,
    );
    let user = Tool::of::<Rewrite<false>>(
        "update_user",
        Nature::Effect,
        "Rewrite what all agents are told about the operator.",
        &content,
    );
    let own =
        (!cast.is_subagent()).then(|| own.routed_by("persona personality yourself tone style"));
    own.into_iter()
        .chain(cast.is_head().then(|| user.routed_by("prefer preference operator myself remember")))
        .collect()
}

impl<const IS_SOUL: bool> Rewrite<IS_SOUL> {
    /// The file and its new text.
    fn change(&self, bench: &Bench<'_>) -> Result<(PathBuf, String), Failure> {
        if self.content.len() > MAX_BYTES {
            return Err(Failure::Tool(
                "the text is longer than 16 KiB; keep details in notes".to_owned(),
            ));
        }
        let places = &bench.settings.places;
        let file = if IS_SOUL {
            soul::own_file(places, &bench.agent.name)
        } else {
            soul::operator_file(places)
        };
        Ok((
            file,
            format!("{}\n", bench.confined.gate.recorder().masker().text(self.content.trim())),
        ))
    }
}

impl<const IS_SOUL: bool> Call for Rewrite<IS_SOUL> {
    fn subject(&self) -> &str {
        ""
    }

    fn preview(&self, bench: &Bench<'_>, _: &Action) -> Result<String, Failure> {
        let (file, new) = self.change(bench)?;
        let old: String = soul::read(&file)
            .map_err(Failure::told)?
            .lines()
            .flat_map(|line| [line, "\n"])
            .collect();
        Ok(undo::patch(&file.display().to_string(), &old, &new))
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let (file, new) = self.change(bench)?;
        // A model may drop what it was not shown, so the last text stays beside the new one.
        let old = soul::read(&file).map_err(Failure::told)?;
        if !old.is_empty() {
            sentinel_guard::replace(&file.with_extension("md.previous"), old + "\n")?;
        }
        sentinel_guard::replace(&file, new)?;
        Ok("saved; it applies from the next message".to_owned().into())
    }
}
