//! The agent CLIs that the hook serves, and how each differs.

pub(crate) mod codex;
mod settings;

use std::fmt;
use std::path::{Path, PathBuf};

use sentinel_policy::text;
use serde_json::{Value, json};

pub(crate) use self::settings::Settings;
use crate::Places;
use crate::places::variable;

/// How long a client waits for the hook before it blocks the call.
const TIMEOUT_SECONDS: u32 = 30;
pub(crate) const HOOK_NAME: &str = "sentinel-hook";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    ClaudeCode,
    Codex,
}

impl Client {
    pub const ALL: [Self; 2] = [Self::ClaudeCode, Self::Codex];

    /// Also its agent id in the trail.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|client| client.name() == name)
    }

    /// Codex runs a call about which a hook asks.
    pub(crate) fn can_ask(self) -> bool {
        self == Self::ClaudeCode
    }

    /// Where it sends a web search.
    pub fn provider_host(self) -> &'static str {
        match self {
            Self::ClaudeCode => "api.anthropic.com",
            Self::Codex => "api.openai.com",
        }
    }

    fn events(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => {
                &["PreToolUse", "PostToolUse", "PostToolUseFailure", "SessionStart", "ConfigChange"]
            }
            Self::Codex => &["PreToolUse", "PostToolUse", "SessionStart"],
        }
    }

    /// The client's own directory in the user's home.
    pub fn home(self, places: &Places) -> PathBuf {
        let (name, usual) = match self {
            Self::ClaudeCode => ("CLAUDE_CONFIG_DIR", ".claude"),
            Self::Codex => ("CODEX_HOME", ".codex"),
        };
        variable(name).unwrap_or_else(|| places.home.join(usual))
    }

    /// The file that registers the hook for `directory`, or for every project.
    /// Codex has one for the user alone, so there the hook itself tells which projects it guards.
    pub(crate) fn settings_file(self, places: &Places, directory: Option<&Path>) -> PathBuf {
        match (self, directory) {
            (Self::ClaudeCode, Some(directory)) => directory.join(".claude/settings.local.json"),
            (Self::ClaudeCode, None) => self.home(places).join("settings.json"),
            (Self::Codex, _) => self.home(places).join("hooks.json"),
        }
    }

    /// The copy of the hook that this client runs. Its path tells it the client and the state,
    /// so it needs neither arguments nor the environment.
    pub fn hook(self, places: &Places) -> PathBuf {
        places.state.join("hooks").join(self.name()).join(HOOK_NAME)
    }

    /// The client and the state directory, if `program` is such a copy.
    pub(crate) fn of_hook(program: &Path) -> Option<(Self, &Path)> {
        let directory = program.parent()?;
        let state = directory.parent().filter(|hooks| hooks.ends_with("hooks"))?.parent()?;
        Some((Self::named(directory.file_name()?.to_str()?)?, state))
    }

    /// The `hooks` of a settings file that registers ours and no other, perhaps with more time.
    pub fn hooks(self, places: &Places, seconds: Option<u32>) -> Value {
        let mut handler = self.handler(places);
        handler
            .get_mut("timeout")
            .into_iter()
            .zip(seconds)
            .for_each(|(timeout, seconds)| *timeout = seconds.into());
        self.events().iter().map(|event| (*event, json!([{"hooks": [handler]}]))).collect()
    }

    fn handler(self, places: &Places) -> Value {
        let path = self.hook(places).display().to_string();
        let word = text::shell_word(&path);
        match self {
            // With `args` no shell is started. Older releases drop it, and a plain path suits them too.
            Self::ClaudeCode if word == path => {
                json!({"type": "command", "command": path, "args": [], "timeout": TIMEOUT_SECONDS, "onFailure": "block"})
            }
            Self::ClaudeCode | Self::Codex => {
                json!({"type": "command", "command": word, "timeout": TIMEOUT_SECONDS, "onFailure": "block"})
            }
        }
    }

    fn owns(self, handler: &Value) -> bool {
        let command = handler.get("command").and_then(Value::as_str).unwrap_or_default();
        command.trim_end_matches('\'').ends_with(&format!("/hooks/{self}/{HOOK_NAME}"))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
