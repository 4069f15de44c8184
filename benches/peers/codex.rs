//! Setting up the real Codex.

use std::process::Command;

use sentinel_testkit::Machine;

use crate::peer;

const QUIET: &str =
    "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n";

/// Codex's native binary, with `config` as the rest of its configuration.
pub fn command(machine: &Machine, config: &str) -> Command {
    machine.write("../.codex/config.toml", format!("{QUIET}{config}"));
    let mut command = machine.command(peer("PEER_CODEX"));
    command.env("MADE_UP_KEY", "made-up");
    command
}
