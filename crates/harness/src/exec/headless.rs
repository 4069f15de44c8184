//! How each agent CLI is started for one turn of a run. Its prompt comes on standard input.

use std::ffi::OsString;

use sentinel_guard::{Client, Places};
use serde_json::json;

use super::preset::{PATIENT_SECONDS, Preset};
use crate::Agent;

impl Preset {
    /// With `session`, the client goes on with that conversation.
    pub(crate) fn headless(
        &self,
        places: &Places,
        agent: &Agent,
        system: &str,
        session: Option<&str>,
    ) -> Vec<OsString> {
        let relay = self.client.hook(places).display().to_string();
        let (model, effort) = (agent.cli_model.0.as_deref(), agent.cli_reasoning.0.as_deref());
        let mut words: Vec<String> = Vec::new();
        match self.client {
            Client::ClaudeCode => {
                let servers =
                    json!({"mcpServers": {"sentinel": {"command": relay, "args": ["relay"]}}});
                words.extend(
                    ["-p", "--output-format=stream-json", "--verbose", "--strict-mcp-config"]
                        .map(Into::into),
                );
                words.extend([
                    // A project's settings can name commands that would run without passing the gate.
                    "--setting-sources=user".to_owned(),
                    format!("--mcp-config={servers}"),
                    format!("--append-system-prompt={system}"),
                ]);
                words.extend(model.map(|it| format!("--model={it}")));
                // Its scale starts at `low`.
                words.extend(effort.map(|it| format!("--effort={}", it.replace("minimal", "low"))));
                words.extend(session.map(|it| format!("--resume={it}")));
            }
            Client::Codex => {
                // A JSON string is a TOML string too.
                let server = format!(
                    "mcp_servers.sentinel={{command = {}, args = ['relay'], required = true, tool_timeout_sec = {PATIENT_SECONDS}}}",
                    json!(relay)
                );
                let settings = [
                    server,
                    format!("developer_instructions={}", json!(system)),
                    "features.hooks=true".to_owned(),
                ];
                let chosen = [("model", model), ("model_reasoning_effort", effort)]
                    .map(|(key, value)| value.map(|it| format!("{key}={}", json!(it))));
                words.extend(
                    settings
                        .into_iter()
                        .chain(chosen.into_iter().flatten())
                        .flat_map(|it| ["-c".to_owned(), it]),
                );
                words.extend(["exec", "--json", "--skip-git-repo-check"].map(Into::into));
                words.extend(
                    session.into_iter().flat_map(|it| ["resume", it]).chain(["-"]).map(Into::into),
                );
            }
        }
        words.into_iter().map(Into::into).collect()
    }

    /// The command with which a person logs it in.
    pub(crate) fn login(&self) -> &'static str {
        match self.client {
            Client::ClaudeCode => "claude auth login",
            Client::Codex => "codex login",
        }
    }
}
