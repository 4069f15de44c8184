//! Turns a client's tool call into an [`Action`].

use std::path::Path;

use serde_json::Value;

use crate::{Action, Effect, Facts, Policy, Target, path};

/// A tool call as Claude Code or Codex reports it.
#[derive(Clone, Copy, Debug)]
pub struct ToolUse<'a> {
    pub tool: &'a str,
    pub input: &'a Value,
    pub cwd: &'a Path,
    /// Where the client sends a web search, such as `api.anthropic.com`.
    pub provider_host: &'a str,
}

/// Works out what a call would do.
pub fn action(call: &ToolUse<'_>, policy: &Policy, facts: &dyn Facts) -> Action {
    let text = |key| call.input.get(key).and_then(Value::as_str);
    let target = text("file_path").and_then(|file| {
        let absolute = path::absolute(Path::new(file), call.cwd, &policy.locations().home);
        let resolved = path::resolve(&absolute, |link| facts.read_link(link)).ok()?.path;
        Some(Target { spelled: path::normalize(&absolute), resolved })
    });
    let effect = match (call.tool, target) {
        ("Read", Some(target)) => Effect::Read(target),
        (_, Some(target)) => Effect::Write(target),
        ("Bash" | "Monitor", None) => Effect::Execute,
        (_, None) => Effect::InvokeUnknown,
    };
    Action { tool: call.tool.to_owned(), arguments: call.input.clone(), effects: vec![effect] }
}
