//! `init`, `disable` and `doctor`.

use std::fs;

use sentinel_testkit::{Hooked, Machine, Run};
use serde_json::{Value, json};

use crate::{assert_has, machine};

const LOCAL: &str = ".claude/settings.local.json";

fn settings(machine: &Machine, path: &str) -> Value {
    serde_json::from_str(&machine.read(path).unwrap()).unwrap()
}

#[test]
fn init_is_idempotent_and_disable_leaves_the_users_settings_as_they_were() {
    let machine = machine();
    machine.unconfined("git init -q").succeeds();
    let theirs = json!({"model": "x", "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}], "Stop": []}, "env": {}});
    machine.write(LOCAL, format!("\u{feff}{theirs:#}\r\n"));
    let hooked = Hooked::init(&machine, "claude-code");
    let first = machine.read(LOCAL).unwrap();
    let events: Vec<_> =
        settings(&machine, LOCAL)["hooks"].as_object().unwrap().keys().cloned().collect();
    assert_eq!(
        events,
        ["PreToolUse", "Stop", "PostToolUse", "PostToolUseFailure", "SessionStart", "ConfigChange"]
    );
    assert!(hooked.program().starts_with(machine.state().to_str().unwrap()));
    machine.unconfined("git status --porcelain").prints("?? .sentinel.yaml\n");

    machine.write(".sentinel.yaml", "# mine\n");
    machine
        .sentinel(&["init", "claude-code", "--workload=google-workspace"])
        .run()
        .succeeds()
        .says("not added");
    assert_eq!(
        (machine.read(LOCAL).unwrap(), machine.read(".sentinel.yaml").unwrap().as_str()),
        (first, "# mine\n")
    );

    for _ in 0..2 {
        machine.sentinel(&["disable", "claude-code"]).run().succeeds();
        assert_eq!(settings(&machine, LOCAL).to_string(), theirs.to_string());
    }
    assert_eq!((machine.entries("init").len(), machine.entries("disable").len()), (1, 1));
}

#[test]
fn settings_that_cannot_be_understood_are_left_alone() {
    for broken in ["{\n  \"model\": ,\n}", "[]", "{\"hooks\": {\"PreToolUse\": 3}}"] {
        let machine = machine();
        machine.write(LOCAL, broken);
        machine
            .sentinel(&["init", "claude-code"])
            .run()
            .exits(1)
            .says("settings.local.json")
            .says("left alone");
        assert_eq!(
            (machine.read(LOCAL).unwrap().as_str(), machine.read(".sentinel.yaml")),
            (broken, None)
        );
    }
}

#[test]
fn workloads_differ_only_in_their_hosts() {
    let starter = |flags: &[&str]| {
        let machine = machine();
        machine.sentinel(&["init", "claude-code"]).args(flags).run().succeeds();
        let fetch =
            |url| Hooked::registered_in(&machine, LOCAL).call("WebFetch", json!({ "url": url })).0;
        (
            [fetch("https://gmail.googleapis.com/x"), fetch("https://graph.microsoft.com/x")],
            machine.read(".sentinel.yaml").unwrap(),
        )
    };
    let (plain, google, microsoft) = (
        starter(&[]),
        starter(&["--workload=google-workspace"]),
        starter(&["--workload", "microsoft-365"]),
    );
    assert_eq!(
        [plain.0, google.0, microsoft.0],
        [["deny", "deny"], ["pass", "deny"], ["deny", "pass"]]
    );
    assert!(google.1.lines().filter(|line| !line.contains("google")).eq(plain.1.lines()));
}

#[test]
fn with_user_a_fresh_project_is_guarded() {
    let machine = machine();
    fs::remove_file(machine.state().join("sentinel.yaml")).unwrap();
    let sentinel = |arguments: &[&str]| {
        machine.sentinel(arguments).env_remove("SENTINEL_CONFIG").current_dir(&machine.home).run()
    };
    sentinel(&["init", "claude-code"]).exits(1).says("--user");
    sentinel(&["init", "claude-code", "--user"]).succeeds();
    let hooked = Hooked::registered_in(&machine, "../.claude/settings.json");
    assert_eq!(
        [hooked.read(".env").0, hooked.read("secrets/a").0, hooked.read("a").0],
        ["deny", "deny", "pass"]
    );
    assert_has(
        &machine.sentinel(&["doctor"]).run().succeeds().stdout,
        "claude-code hook: registered, and it answers",
    );
    assert_has(&machine.sentinel(&["disable", "claude-code"]).run().stdout, "still on");
    sentinel(&["disable", "claude-code", "--user"]).succeeds();
    assert_eq!(settings(&machine, "../.claude/settings.json"), json!({}));
}

#[test]
fn the_hook_outlives_the_install_and_can_switch_itself_off() {
    let mut machine = machine();
    machine.install_binaries();
    let state = machine.home.join("odd 'state'");
    machine.sentinel(&["init", "claude-code"]).env("SENTINEL_HOME", &state).run().succeeds();
    fs::remove_dir_all(machine.binary("")).unwrap();

    let hooked = Hooked::registered_in(&machine, LOCAL);
    assert_eq!([hooked.read(".env").0, hooked.read("a").0], ["deny", "pass"]);
    assert!(machine.trail_files().is_empty());
    fs::remove_dir_all(state.join("trails"))
        .and_then(|()| fs::write(state.join("trails"), ""))
        .unwrap();
    let blocked =
        hooked.send(&hooked.message("PreToolUse", "Read", json!({"file_path": "a"}))).exits(2);
    let advice = blocked.stderr.split('`').find(|part| part.ends_with(" disable")).unwrap();
    machine.unconfined(advice).succeeds().says("does not record this");
    assert_eq!(settings(&machine, LOCAL), json!({}));
}

#[test]
fn a_newer_sentinel_refreshes_the_hook_and_an_older_one_does_not() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    for (installed, is_replaced) in [("999.0.0 0", false), ("0.0.1 0", true)] {
        machine.write("../.sentinel/hooks/claude-code/version", installed);
        machine.unconfined(&format!("rm {0}; echo other >{0}", hooked.program())).succeeds();
        machine.sentinel(&["audit", "verify"]).run().succeeds();
        assert_eq!(fs::read(hooked.program()).unwrap() != b"other\n", is_replaced);
    }
    assert_eq!(hooked.read(".env").0, "deny");
}

#[test]
fn doctor_finds_each_way_in_which_the_guard_can_be_off() {
    let machine = machine();
    assert_has(&machine.sentinel(&["doctor"]).run().stdout, "sentinel init claude-code");
    for (damage, complaint) in [
        ("echo {} >.claude/settings.local.json", "lacks its handlers"),
        ("echo '{\"disableAllHooks\": true}' >.claude/settings.json", "disableAllHooks"),
        ("chmod -x ~/.sentinel/hooks/claude-code/sentinel-hook", "does not start"),
        ("echo 'polcy: {}' >.sentinel.yaml", ".sentinel.yaml:1"),
        ("truncate -s 0 ~/.sentinel/trails/*.jsonl", "cannot be extended"),
    ] {
        machine
            .unconfined("rm -rf .claude .sentinel.yaml ~/.sentinel/hooks ~/.sentinel/trails")
            .succeeds();
        Hooked::init(&machine, "claude-code");
        machine.sentinel(&["doctor"]).run().succeeds();
        machine.unconfined(damage).succeeds();
        assert_has(&machine.sentinel(&["doctor"]).run().exits(1).stdout, complaint);
    }
}

#[test]
fn codex_is_guarded_only_where_init_was_run() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "codex");
    let other = machine.write("../other/.env", "A=1");
    let mut elsewhere = hooked.message("PreToolUse", "Bash", json!({"command": "cat .env"}));
    elsewhere["cwd"] = json!(other.parent());
    hooked.send(&elsewhere).succeeds().prints("");

    machine.sentinel(&["init", "codex"]).current_dir(other.parent().unwrap()).run().succeeds();
    machine.sentinel(&["disable", "codex"]).run().succeeds();
    assert_has(&hooked.send(&elsewhere).stdout, "deny");
    assert_eq!(hooked.bash("cat .env").0, "pass");
    machine.sentinel(&["disable", "codex"]).current_dir(other.parent().unwrap()).run().succeeds();
    assert_eq!(settings(&machine, "../.codex/hooks.json"), json!({}));
}

#[test]
fn disable_and_doctor_work_from_a_subdirectory() {
    let machine = machine();
    let below = machine.write("src/a", "").with_file_name("");
    Hooked::init(&machine, "claude-code");
    assert_has(
        &machine.sentinel(&["doctor"]).current_dir(&below).run().stdout,
        "registered, and it answers",
    );
    machine.sentinel(&["disable", "claude-code"]).current_dir(&below).run().succeeds();
    assert_eq!(settings(&machine, LOCAL), json!({}));
}

#[test]
fn doctor_and_verify_notice_a_moved_state_and_a_deleted_trail() {
    let machine = machine();
    Hooked::init(&machine, "claude-code");
    machine.configure("data_root: ~/data");
    assert_has(&machine.sentinel(&["doctor"]).run().exits(1).stdout, "another state directory");
    machine.configure("");
    machine.unconfined("rm ~/.sentinel/trails/*").succeeds();
    assert_has(&machine.sentinel(&["audit", "verify"]).run().exits(1).stdout, "this trail is gone");
}

#[test]
fn on_a_full_disk_calls_are_blocked_doctor_says_so_and_disable_works() {
    let machine = machine();
    let script = r#"mkdir small && mount -t tmpfs -o size=64m none small && cd small && export HOME=$PWD
        mkdir project && cd project && "$0" init claude-code >/dev/null && ! cat /dev/zero >../filler 2>/dev/null
        call() { echo '{"hook_event_name":"PreToolUse","tool_name":"Read","tool_input":{"file_path":"a"}}' | ~/.sentinel/hooks/claude-code/sentinel-hook; }
        for n in $(seq 20); do call || break; done
        "$0" doctor | grep -c 'FAIL.*hook.*No space'; "$0" disable claude-code >/dev/null; cat .claude/settings.local.json; "$0" audit verify >/dev/null"#;
    let mut command = machine.command("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(machine.binary("sentinel"));
    command.run().succeeds().says("blocked").says("No space").prints("1\n{}\n");
}
