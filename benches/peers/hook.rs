//! One call to the registered hook, with the starter policy and a synced, signed entry.

use std::fs::File;
use std::process::Command;

use sentinel_testkit::{Hooked, clients};
use serde_json::json;

use crate::machine;
use crate::measure::{Target, race, row, time};

pub fn rows() {
    let machine = machine(100);
    machine.write(".env", "A=1");
    let hooked = Hooked::init(&machine, "claude-code");
    let starter = machine.read(".sentinel.yaml").unwrap();
    machine.write(".sentinel.yaml", starter.replace("After: ", "After: 1000000"));
    let mut toolgate = machine.command(clients::installed("PEER_TOOLGATE"));
    for (name, command, verdict) in [
        ("hook, an allowed call", "git status --short && cargo test -q 2>&1 | tail -20", "pass"),
        ("hook, a denied call", "cat .env | head", "deny"),
    ] {
        assert_eq!(hooked.bash(command).0, verdict);
        let message = machine.write(
            "../message",
            hooked.message("PreToolUse", "Bash", json!({ "command": command })).to_string(),
        );
        let call = |hook: &mut Command| time(hook.stdin(File::open(&message).unwrap()));
        let [ours, theirs] =
            race(500, [&mut || call(&mut hooked.command()), &mut || call(&mut toolgate)]);
        row(name, "ms", ours, ("cc-toolgate", theirs), Target::AtMost(1.3));
    }
}
