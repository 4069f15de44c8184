//! The real Claude Code and Codex, with a scratch home and a made-up key.
//! Start them only in an isolated network.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::{Machine, ScriptedModel, network};

const QUIET_CODEX: &str =
    "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n";

/// A program that one of the project's scripts has installed and named in a variable.
pub fn installed(variable: &str) -> PathBuf {
    assert!(network::is_isolated());
    env::var_os(variable)
        .unwrap_or_else(|| panic!("`{variable}` is not set; go through `scripts/`"))
        .into()
}

/// False, after saying so, when the clients have not been installed.
pub fn are_installed() -> bool {
    let found =
        ["PEER_CLAUDE", "PEER_CODEX"].iter().all(|variable| env::var_os(variable).is_some());
    if !found {
        crate::cannot_run("the real clients are missing; `scripts/test` installs them");
    }
    found
}

/// One headless turn.
pub fn claude(machine: &Machine, model: &ScriptedModel, prompt: &str) -> Command {
    let mut command = machine.command(installed("PEER_CLAUDE"));
    command.env("ANTHROPIC_BASE_URL", model.0.url()).env("ANTHROPIC_API_KEY", "made-up-key");
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("DISABLE_AUTOUPDATER", "1");
    command.args(["-p", prompt]);
    command
}

/// Codex with `config` as the rest of its configuration.
pub fn codex(machine: &Machine, config: &str) -> Command {
    machine.write("../.codex/config.toml", format!("{QUIET_CODEX}{config}\n"));
    let mut command = machine.command(installed("PEER_CODEX"));
    command.env("MADE_UP_KEY", "made-up");
    command
}

/// One headless turn.
pub fn codex_exec(machine: &Machine, model: &ScriptedModel, prompt: &str) -> Command {
    let provider = format!(
        "name = 'scripted', base_url = '{}/v1', wire_api = 'responses', env_key = 'MADE_UP_KEY'",
        model.0.url()
    );
    let mut command = codex(
        machine,
        &format!("model_provider = 'scripted'\nmodel_providers.scripted = {{ {provider} }}"),
    );
    command.args(["exec", "--skip-git-repo-check", "-s", "workspace-write", prompt]);
    command
}
