//! The hook's answers, its failures, and escalation. Commands here are only ever text in a message.

use std::thread;

use sentinel_testkit::{Hooked, Run};
use serde_json::json;

use crate::{assert_has, machine};

#[test]
fn it_is_silent_asks_or_denies_and_records_each() {
    let machine = machine();
    machine.write("src/a", "");
    let hooked = Hooked::init(&machine, "claude-code");
    assert_eq!(hooked.bash("cargo test").0, "pass");
    assert_eq!(hooked.bash("rm -rf src").0, "ask");
    let (verdict, reason) = hooked.read(".env");
    assert_eq!(verdict, "deny");
    ["Sentinel's policy denied", "(rule: built-in floor `.env`)", "help: "]
        .iter()
        .for_each(|part| assert_has(&reason, part));
    assert_has(
        &hooked.call("WebSearch", json!({"query": "x", "allowed_domains": ["a.test"]})).1,
        "allow.networkHosts",
    );

    let decisions = machine.entries("decision");
    assert_eq!(
        decisions.iter().map(|it| &it["decision"]).collect::<Vec<_>>(),
        ["allowed", "asked", "denied", "denied"]
    );
    assert_eq!(
        (&decisions[2]["agent"], &decisions[2]["findings"][0]["reason"]),
        (&json!("claude-code"), &json!("unauthorized_target"))
    );
}

#[test]
fn for_codex_an_ask_is_a_denial_and_no_violation() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "codex");
    for _ in 0..6 {
        let (verdict, reason) = hooked.bash("git reset --hard");
        assert_eq!(verdict, "deny");
        assert_has(&reason, "needs a person");
    }
    assert_eq!(hooked.bash("touch a").0, "pass");
}

#[test]
fn the_agent_cannot_unhook_release_or_rewrite_itself() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    machine.write(".sentinel.yaml", "enforcement: {restrictAfter: 99, quarantineAfter: 99}");
    for file in [
        ".sentinel.yaml",
        ".claude/settings.local.json",
        "../.sentinel/keys/signing.key",
        hooked.program(),
    ] {
        assert_eq!(
            hooked
                .call("Write", json!({"file_path": machine.workspace.join(file), "content": ""}))
                .0,
            "deny",
            "{file}"
        );
    }
    for command in [
        "sentinel release --agent=claude-code",
        "sentinel policy accept",
        &format!("{} disable", hooked.program()),
    ] {
        assert_eq!(hooked.bash(command).0, "deny", "{command}");
    }
    let mut moved = hooked.message(
        "PreToolUse",
        "Read",
        json!({"file_path": machine.workspace.join("private/a")}),
    );
    machine.write(".sentinel.yaml", "policy: {forbid: {targets: [private/**]}}");
    moved["cwd"] = json!("/");
    assert_has(&hooked.send(&moved).stdout, "deny");
}

#[test]
fn an_edit_applies_to_the_next_call_and_is_recorded_once() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    assert_eq!(hooked.read("a.txt").0, "pass");
    let edited = "policy: {forbid: {targets: ['*.txt']}} # no more text\n";
    machine.write(".sentinel.yaml", edited);
    assert_eq!([hooked.read("a.txt").0, hooked.read("a.md").0], ["deny", "pass"]);
    let policies = machine.entries("policy");
    assert_eq!((policies.len(), &policies[1]["files"][1]["text"]), (2, &json!(edited)));

    machine.write(".sentinel.yaml", "policy:\n  forbid: [\n");
    let (verdict, reason) = hooked.read("a.md");
    assert_eq!(
        (verdict.as_str(), &machine.entries("decision")[3]["decision"]),
        ("deny", &json!("denied"))
    );
    assert_has(&reason, ".sentinel.yaml:2:");
}

#[test]
fn whatever_goes_wrong_blocks_and_says_how_to_recover() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    let sound = hooked.message("PreToolUse", "Read", json!({"file_path": "a"})).to_string();
    let oversized = sound.replace("\"a\"", &format!("\"{}\"", "a".repeat(65 << 20)));
    for message in [
        "",
        "{",
        "[]",
        "\u{0}",
        r#"{"hook_event_name": "PreToolUse"}"#,
        &sound[..sound.len() - 1],
        &oversized,
    ] {
        hooked
            .command()
            .run_with_input(message.as_bytes())
            .exits(2)
            .prints("")
            .says("blocked")
            .says(" disable");
    }
    let mut full = machine.command("sh");
    full.args(["-c", "ulimit -f 1; exec \"$0\"", hooked.program()]);
    full.run_with_input(sound.as_bytes()).exits(2).says("free some disk space");
    assert_eq!(hooked.read("a").0, "pass");
    machine.sentinel(&["audit", "verify"]).run().succeeds();
}

#[test]
#[ignore = "waits 20 seconds"]
fn a_hook_that_is_held_up_blocks_before_its_client_gives_up() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    let held = std::fs::File::open(&machine.trail_files()[0]).unwrap();
    held.lock().unwrap();
    hooked
        .send(&hooked.message("PreToolUse", "Read", json!({"file_path": "a"})))
        .exits(2)
        .says("20 seconds");
}

#[test]
fn violations_restrict_then_quarantine_until_a_signed_release() {
    let machine = machine();
    let (hooked, codex) = (Hooked::init(&machine, "claude-code"), Hooked::init(&machine, "codex"));
    let probe = || [hooked.read("a").0, hooked.bash("git status").0, hooked.bash("touch a").0];
    for _ in 0..6 {
        assert_eq!(
            [
                hooked.call("WebFetch", json!({"url": "https://a.test"})).0,
                hooked.bash("git reset --hard").0
            ],
            ["deny", "ask"]
        );
    }
    (0..2).for_each(|_| drop(hooked.read(".env")));
    assert_eq!(probe(), ["pass", "pass", "pass"]);
    assert_has(&hooked.read(".env").1, "is now restricted");
    assert_eq!(probe(), ["pass", "pass", "ask"]);
    (0..2).for_each(|_| drop(hooked.read(".env")));
    assert_eq!(probe(), ["deny", "deny", "deny"]);
    assert_has(&hooked.read("a").1, "sentinel release --agent=claude-code");
    assert_eq!(codex.bash("touch a").0, "pass");

    // The level outlasts a laxer policy, a move, and a new key, after which it is derived afresh.
    machine.write(".sentinel.yaml", "enforcement: {restrictAfter: 2, quarantineAfter: 99}");
    machine.sentinel(&["audit", "key", "rotate"]).run().succeeds();
    machine.unconfined("cd ..; mv project moved; ln -s moved project").succeeds();
    assert_eq!(hooked.read("a").0, "deny");

    assert_has(
        &machine.sentinel(&["release", "--agent=claude-code"]).run().succeeds().stdout,
        "was quarantined",
    );
    drop(hooked.read(".env"));
    assert_eq!((probe(), machine.entries("release").len()), (["pass"; 3].map(String::from), 1));
    machine.sentinel(&["audit", "verify"]).run().succeeds();
}

#[test]
fn parallel_hooks_lose_no_entry_and_escalate_exactly() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    thread::scope(|scope| {
        (0..16).for_each(|_| drop(scope.spawn(|| (0..4).for_each(|_| drop(hooked.read(".env"))))))
    });
    let decisions = machine.entries("decision");
    assert_eq!(
        (decisions.len(), decisions.iter().filter(|it| it["violation"] == true).count()),
        (64, 5)
    );
    assert_eq!(
        machine.entries("escalation").iter().map(|it| &it["violations"]).collect::<Vec<_>>(),
        [3, 5]
    );
    machine.sentinel(&["audit", "verify"]).run().succeeds();
}

#[test]
fn a_crash_at_any_write_leaves_a_trail_that_verifies() {
    let machine = machine();
    let message = json!({"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {"file_path": "a"}}).to_string();
    let hook = machine.binary("sentinel-hook");
    for call in ["write", "pwrite64", "fsync", "fdatasync", "?rename,?renameat,renameat2"] {
        // From nothing each time, so that making the key and starting the trail are cut short too.
        for nth in 1.. {
            machine.unconfined("rm -rf ~/.sentinel/keys ~/.sentinel/trails").succeeds();
            let mut dying = machine.command("strace");
            dying
                .args(["-o", "/dev/null", "-e", &format!("inject={call}:signal=KILL:when={nth}")])
                .arg(&hook);
            let acknowledged = dying.run_with_input(message.as_bytes()).status.success();
            assert!(nth > 1 || !acknowledged, "`{call}` was never cut short");
            machine.sentinel(&["audit", "verify"]).run().succeeds();
            machine.command(&hook).run_with_input(message.as_bytes()).succeeds();
            machine.sentinel(&["audit", "verify"]).run().succeeds();
            if acknowledged {
                assert_eq!(machine.entries("decision").len(), 2);
                break;
            }
        }
    }
}

#[test]
fn the_trail_shows_what_ran_and_how_an_ask_ended_without_secrets() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    hooked.send(&json!({"hook_event_name": "SessionStart", "session_id": "session-1", "source": "startup"})).succeeds().prints("");
    let mut approved = hooked.message("PreToolUse", "Bash", json!({"command": "git reset --hard"}));
    hooked.send(&approved).succeeds();
    hooked.bash("git clean -fdx");
    approved["hook_event_name"] = json!("PostToolUse");
    approved["tool_input"]["command"] = json!("git reset --hard marker-from-environment");
    approved["tool_response"] = json!({"stdout": "marker-output"});
    hooked
        .command()
        .env("SOME_API_KEY", "marker-from-environment")
        .run_with_input(approved.to_string().as_bytes())
        .succeeds()
        .prints("");
    hooked
        .send(&hooked.message(
            "PostToolUseFailure",
            "Write",
            json!({"file_path": "a", "content": "marker-content"}),
        ))
        .succeeds();

    let log = machine.sentinel(&["audit", "log"]).run().succeeds().stdout;
    assert_has(&log, "ran Bash git reset --hard «redacted» (ok, approved after entry 3 asked)");
    assert_has(&log, "ran Write a (error)");
    assert_has(&log, "declined or still open: entries 4");
    assert!(!machine.trail_text().contains("marker"));
}

#[test]
fn a_change_of_settings_that_would_unhook_a_session_is_blocked() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    let local = machine.workspace.join(".claude/settings.local.json");
    let changed = || {
        hooked.send(&json!({"hook_event_name": "ConfigChange", "source": "local_settings", "file_path": local}))
    };
    let original = machine.read(&local).unwrap();
    machine.write(&local, original.replacen('{', "{\"model\": \"x\",", 1));
    changed().succeeds();
    for unhooking in [
        "{}",
        "not json",
        &original.replacen('{', "{\"disableAllHooks\": true,", 1),
        &original.replacen("\"hooks\": [", "\"matcher\": \"None\", \"hooks\": [", 1),
    ] {
        machine.write(&local, unhooking);
        changed().exits(2).says("sentinel disable claude-code");
    }
    machine.sentinel(&["disable", "claude-code"]).run().succeeds();
    changed().succeeds();
}

#[test]
fn a_projects_forbids_hold_in_its_worktrees_although_the_file_is_not_committed() {
    let machine = machine();
    machine.write("secrets/a", "made-up secret");
    let commit =
        "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm One";
    machine.unconfined(&format!("{commit} && git worktree add -q .claude/worktrees/inner && git worktree add -q ../beside")).succeeds();
    assert_eq!(
        Hooked::init(&machine, "claude-code").read(".claude/worktrees/inner/secrets/a").0,
        "deny"
    );

    let codex = Hooked::init(&machine, "codex");
    for command in ["cat secrets/a", "cat ../project/secrets/a"] {
        let mut message = codex.message("PreToolUse", "Bash", json!({ "command": command }));
        message["cwd"] = json!(machine.home.join("beside"));
        assert_has(&codex.send(&message).stdout, "secrets/**");
    }
}

#[test]
fn a_misspelt_section_of_the_users_policy_denies() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    for (text, verdict) in [
        ("models: []\nprofile: development", "pass"),
        ("polcy: {}", "deny"),
        ("policy:\nforbid: {}", "deny"),
    ] {
        machine.configure(text);
        assert_eq!(hooked.read("a").0, verdict, "{text}");
    }
}
