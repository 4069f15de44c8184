//! Calls the hook that `sentinel init` registered, as its client would.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::{Machine, Ran, Run};

pub struct Hooked<'a> {
    machine: &'a Machine,
    handler: Value,
    pub session: String,
    calls: AtomicUsize,
}

impl<'a> Hooked<'a> {
    pub fn init(machine: &'a Machine, client: &str) -> Self {
        machine.sentinel(&["init", client]).run().succeeds();
        Self::registered_in(
            machine,
            if client == "codex" { "../.codex/hooks.json" } else { ".claude/settings.local.json" },
        )
    }

    pub fn registered_in(machine: &'a Machine, settings: &str) -> Self {
        let settings: Value = serde_json::from_str(&machine.read(settings).unwrap()).unwrap();
        let handler =
            settings["hooks"]["PreToolUse"].as_array().unwrap().last().unwrap()["hooks"][0].clone();
        Self { machine, handler, session: "session-1".to_owned(), calls: AtomicUsize::new(0) }
    }

    /// The handler's command, as it stands in the settings.
    pub fn program(&self) -> &str {
        self.handler["command"].as_str().unwrap()
    }

    pub fn command(&self) -> Command {
        let uses_shell = self.handler.get("args").is_none();
        let mut command = self.machine.command(if uses_shell { "sh" } else { self.program() });
        command.args(uses_shell.then(|| ["-c", self.program()]).into_iter().flatten());
        command.env("CLAUDE_PROJECT_DIR", &self.machine.workspace);
        command
    }

    pub fn message(&self, event: &str, tool: &str, input: Value) -> Value {
        let call = format!("call-{}", self.calls.fetch_add(1, Ordering::Relaxed));
        json!({"session_id": self.session, "cwd": self.machine.workspace, "hook_event_name": event, "tool_name": tool, "tool_input": input, "tool_use_id": call})
    }

    pub fn send(&self, message: &Value) -> Ran {
        self.command().run_with_input(message.to_string().as_bytes())
    }

    /// `pass`, `ask` or `deny`, and the reason.
    pub fn call(&self, tool: &str, input: Value) -> (String, String) {
        let ran = self.send(&self.message("PreToolUse", tool, input)).succeeds();
        if ran.stdout.is_empty() && ran.stderr.is_empty() {
            return ("pass".to_owned(), String::new());
        }
        let field =
            |name: &str| ran.json()["hookSpecificOutput"][name].as_str().unwrap().to_owned();
        (field("permissionDecision"), field("permissionDecisionReason"))
    }

    pub fn bash(&self, command: &str) -> (String, String) {
        self.call("Bash", json!({ "command": command }))
    }

    pub fn read(&self, path: &str) -> (String, String) {
        self.call("Read", json!({"file_path": self.machine.workspace.join(path)}))
    }
}
