//! A client's settings file, of which only our own handlers are ever changed.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::files::{read_text, replace};
use crate::{Client, GuardError, Places};

pub(crate) struct Settings {
    pub path: PathBuf,
    fields: Map<String, Value>,
    /// As they were read.
    original: Map<String, Value>,
    /// Some clients cannot read a file that has a byte-order mark, and drop its hooks.
    needs_rewrite: bool,
}

impl Settings {
    /// A missing or blank file has no settings.
    pub(crate) fn read(path: &Path) -> Result<Self, GuardError> {
        let text = read_text(path)?.filter(|text| !text.trim().is_empty());
        let fields: Map<_, _> =
            serde_json::from_str(text.as_deref().unwrap_or("{}")).map_err(|cause| {
                GuardError::BadSettings { path: path.to_owned(), cause: cause.to_string() }
            })?;
        let needs_rewrite =
            text.is_some_and(|text| path.metadata().is_ok_and(|it| it.len() != text.len() as u64));
        Ok(Self { path: path.to_owned(), original: fields.clone(), fields, needs_rewrite })
    }

    /// Writes the file if it has changed, and says whether it had.
    pub(crate) fn save(&self) -> Result<bool, GuardError> {
        let changed = self.fields != self.original || self.needs_rewrite;
        if changed {
            replace(&self.path, format!("{:#}\n", json!(self.fields)))?;
        }
        Ok(changed)
    }

    /// Adds our handlers after the user's. Codex trusts a handler by its position, so none moves.
    pub(crate) fn register(&mut self, client: Client, places: &Places) -> Result<(), GuardError> {
        let ours = json!({"hooks": [client.handler(places)]});
        for event in client.events() {
            if self.position(event, client, places).is_some() {
                continue;
            }
            let hooks = self.fields.entry("hooks").or_insert(json!({})).as_object_mut();
            let Some(groups) =
                hooks.and_then(|hooks| hooks.entry(*event).or_insert(json!([])).as_array_mut())
            else {
                let cause = format!("`hooks.{event}` is not a list");
                return Err(GuardError::BadSettings { path: self.path.clone(), cause });
            };
            remove_ours(groups, client);
            groups.push(ours.clone());
        }
        Ok(())
    }

    /// Removes our handlers, and whatever held nothing but them.
    pub(crate) fn unregister(&mut self, client: Client) {
        let Some(hooks) = self.fields.get_mut("hooks").and_then(Value::as_object_mut) else {
            return;
        };
        let events = hooks.len();
        hooks.retain(|_, groups| {
            groups
                .as_array_mut()
                .is_none_or(|groups| !remove_ours(groups, client) || !groups.is_empty())
        });
        if hooks.is_empty() && events > 0 {
            self.fields.shift_remove("hooks");
        }
    }

    /// True when every event has our handler, as `init` writes it and for all tools.
    pub(crate) fn is_registered(&self, client: Client, places: &Places) -> bool {
        !self.needs_rewrite
            && client.events().iter().all(|event| self.position(event, client, places).is_some())
    }

    /// The index of our group and of our handler in it.
    pub(crate) fn position(
        &self,
        event: &str,
        client: Client,
        places: &Places,
    ) -> Option<(usize, usize)> {
        let handler = client.handler(places);
        let groups = self.fields.get("hooks")?.get(event)?.as_array()?.iter().enumerate();
        let mut unfiltered =
            groups.filter(|(_, group)| group.get("matcher").is_none_or(|it| it == "" || it == "*"));
        unfiltered.find_map(|(index, group)| {
            Some((index, group.get("hooks")?.as_array()?.iter().position(|it| *it == handler)?))
        })
    }

    /// True when a handler of ours names another copy of the hook than this state's.
    pub(crate) fn has_another_hook(&self, client: Client, places: &Places) -> bool {
        let groups = self
            .fields
            .get("hooks")
            .and_then(|hooks| hooks.get("PreToolUse")?.as_array())
            .into_iter()
            .flatten();
        let mut handlers = groups.filter_map(|group| group.get("hooks")?.as_array()).flatten();
        handlers.any(|handler| {
            client.owns(handler) && handler.get("command") != client.handler(places).get("command")
        })
    }

    pub(crate) fn disables_all_hooks(&self) -> bool {
        self.fields.get("disableAllHooks").is_some_and(|value| *value != false)
    }
}

/// True if there was any of ours.
fn remove_ours(groups: &mut Vec<Value>, client: Client) -> bool {
    let mut found = false;
    groups.retain_mut(|group| {
        let Some(handlers) = group.get_mut("hooks").and_then(Value::as_array_mut) else {
            return true;
        };
        let removed = handlers.extract_if(.., |handler| client.owns(handler)).count() > 0;
        found |= removed;
        !removed || !handlers.is_empty()
    });
    found
}
