//! An agent CLI's own tools. Sentinel only decides about their calls; the client carries them out.

use std::path::{Path, PathBuf};

use sentinel_guard::{Client, DiskFacts, Permit, record};
use sentinel_muzzle::{ToolCall, ToolSpec};
use sentinel_policy::inspect::{self, ToolUse};
use sentinel_policy::{Action, Effect, Reason};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Asks, Bench, Call, Done, Failure, Nature, Prepared, Tool};
use crate::undo;

/// Sentinel's tools for which the clients have their own. Each is also the name under `tools:`
/// that governs those.
const COUNTERPARTS: &[(&str, Asks)] = &[
    ("run_command", Asks::UnlessConfigured),
    ("write_file", Asks::UnlessConfigured),
    ("edit_file", Asks::UnlessConfigured),
    ("read_file", Asks::IfConfigured),
    ("list_dir", Asks::IfConfigured),
    ("search_files", Asks::IfConfigured),
    ("command_output", Asks::IfConfigured),
    ("stop_command", Asks::IfConfigured),
];

/// As the run's log holds it, in a call's arguments.
#[derive(Serialize, Deserialize)]
struct Native {
    client: String,
    cwd: PathBuf,
    input: Value,
}

pub(crate) fn call(client: Client, id: String, tool: &str, input: Value, cwd: &Path) -> ToolCall {
    let arguments = json!({"input": input, "cwd": cwd.to_string_lossy(), "client": client.name()});
    ToolCall { id, name: tool.to_owned(), arguments: arguments.to_string() }
}

/// Whether a client is offered this tool of Sentinel's.
pub(crate) fn is_served(tool: &Tool) -> bool {
    tool.nature != Nature::Delegation
        && COUNTERPARTS.iter().all(|(name, _)| *name != tool.spec.name)
}

/// Stand-ins that carry the settings, whatever the profile's `tools` lists.
pub(crate) fn governors() -> Vec<Tool> {
    let governor = |&(name, asks): &(&str, Asks)| {
        let spec =
            ToolSpec { name: name.to_owned(), description: String::new(), parameters: Value::Null };
        Tool::new(spec, Nature::Effect, |_| {
            Err(serde::de::Error::custom("only a client calls this"))
        })
        .asking(asks)
    };
    COUNTERPARTS
        .iter()
        .chain(&[("web_fetch", Asks::IfConfigured), ("", Asks::Never)])
        .map(governor)
        .collect()
}

/// Nothing unless `request` came from a client's hook.
pub(super) fn prepare<'a>(bench: &Bench<'a>, request: &ToolCall) -> Option<Prepared<'a>> {
    let native: Native = serde_json::from_str(&request.arguments)
        .ok()
        .filter(|_| !request.id.starts_with("mcp-"))?;
    let provider_host = Client::named(&native.client)?.provider_host();
    let used =
        ToolUse { tool: &request.name, input: &native.input, cwd: &native.cwd, provider_host };
    let mut action = inspect::action(&used, bench.confined.gate.policy(), &DiskFacts);
    // In a sandbox, what would only make the hook ask simply follows `tools:`.
    action.effects.retain(|effect| !matches!(effect, Effect::Concern(it) if matches!(it.reason, Reason::NotUnderstood | Reason::BroadReach | Reason::Destructive | Reason::UnlistedHost)));
    let has = |test: fn(&Effect) -> bool| action.effects.iter().any(test);
    let governor = match request.name.as_str() {
        _ if has(|it| matches!(it, Effect::Execute | Effect::InvokeUnknown)) => "run_command",
        "Edit" | "MultiEdit" | "NotebookEdit" => "edit_file",
        "Write" | "apply_patch" => "write_file",
        "Grep" | "Glob" => "search_files",
        _ if has(|it| matches!(it, Effect::Write(_))) => "write_file",
        _ if has(|it| matches!(it, Effect::Fetch(_))) => "web_fetch",
        _ if has(|it| matches!(it, Effect::Read(_))) => "read_file",
        _ => "",
    };
    Some(Prepared {
        tool: bench.tools.governors.iter().find(|it| it.spec.name == governor)?,
        call: Box::new(native),
        action,
    })
}

/// Where a call that runs no program really writes.
fn written(action: &Action) -> Vec<String> {
    let runs =
        action.effects.iter().any(|it| matches!(it, Effect::Execute | Effect::InvokeUnknown));
    let file = |effect: &Effect| match effect {
        Effect::Write(target) if !runs => Some(target.resolved.display().to_string()),
        _ => None,
    };
    action.effects.iter().filter_map(file).collect()
}

impl Call for Native {
    fn subject(&self) -> &str {
        record::subject(&self.input).unwrap_or_default()
    }

    fn preview(&self, bench: &Bench<'_>, action: &Action) -> Result<String, Failure> {
        let text = |name| self.input.get(name).and_then(Value::as_str);
        match (
            written(action).as_slice(),
            text("content"),
            text("old_string").zip(text("new_string")),
        ) {
            ([file], Some(content), None) => return bench.preview_write(Path::new(file), content),
            ([file], None, Some((old, new))) => {
                let extent = if self.input.get("replace_all") == Some(&true.into()) {
                    "Everywhere in the file:\n"
                } else {
                    ""
                };
                return Ok(extent.to_owned()
                    + &undo::patch(file, &format!("{old}\n"), &format!("{new}\n")));
            }
            _ => {}
        }
        let field = |(name, value): (&String, &Value)| {
            format!("{name}: {}\n", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        };
        Ok(self
            .input
            .as_object()
            .map_or_else(|| self.input.to_string(), |fields| fields.iter().map(field).collect()))
    }

    fn grant_subject(&self, action: &Action) -> Option<String> {
        Some(match written(action).as_slice() {
            [] => {
                record::subject(&self.input).map_or_else(|| self.input.to_string(), str::to_owned)
            }
            [file] => file.clone(),
            files => json!(files).to_string(),
        })
    }

    fn run(&self, _: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        Ok(Done::Outside)
    }
}
