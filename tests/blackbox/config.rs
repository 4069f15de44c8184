//! `sentinel.yaml` and policy files.

use sentinel_testkit::{Run, Turn};

use crate::{assert_has, machine, script};

#[test]
fn the_documented_example_is_accepted_however_it_was_saved() {
    let page = include_str!("../../docs/configuration.md");
    let example = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let machine = machine();
    for text in [example.to_owned(), format!("\u{feff}{}", example.replace('\n', "\r\n"))] {
        machine.configure(&text);
        machine.confined(&[], "true").succeeds();
    }
}

#[test]
fn a_mistake_gets_its_file_line_and_nearest_spelling_and_nothing_runs() {
    let machine = machine();
    for (text, line, help) in [
        ("profile: development\nmodles: []", 2, "did you mean `models`?"),
        (
            "tools:\n  write_file: auto\n  run_command: needs-aproval",
            3,
            "did you mean `needs_approval`?",
        ),
        ("tools:\n  read_file: auto\n  run_comand: deny", 3, "did you mean `run_command`?"),
        (
            "models:\n  - name: a\n    provider: antropic\n    model: b",
            3,
            "did you mean `anthropic`?",
        ),
        ("tools: {bash: deny}", 1, "`run_command`"),
        ("\nfs_sandbox: maybe", 2, "`true` or `false`"),
        ("muzzle_endpoint: 127.0.0.1:11434", 1, "is not an http or https URL"),
        ("sandbox:\n  hosts:\n    - https://a.test", 3, "no scheme or path"),
        ("policy:\n\tforbid: {}", 2, "help: "),
    ] {
        machine.configure(text);
        machine
            .confined(&[], "touch ran")
            .exits(125)
            .says(&format!("sentinel.yaml:{line}:"))
            .says(help);
    }
    machine.configure("");
    machine.write(".sentinel.yaml", "policy:\n  forbid:\n    target: [a]");
    machine.confined(&[], "touch ran").exits(125).says(".sentinel.yaml:3:").says("`targets`");
    assert_eq!(machine.read("ran"), None);
}

#[test]
fn state_and_configuration_are_found_where_the_docs_say() {
    let machine = machine();
    machine.configure("data_root: ~/data");
    let exec = || machine.sentinel(&["exec", "true"]);
    exec().run().succeeds();
    exec().env("SENTINEL_HOME", machine.home.join("other")).run().succeeds();
    assert!(
        ["data/.sentinel/trails", "other/trails"].iter().all(|it| machine.home.join(it).is_dir())
    );
    assert!(machine.trail_files().is_empty());
    exec().env("SENTINEL_CONFIG", "absent.yaml").run().exits(125).says("absent.yaml");
}

#[test]
fn a_project_grants_itself_nothing_until_its_file_is_accepted() {
    let machine = machine();
    machine.write("../notes/a", "mine");
    machine.write(".env", "A=1");
    machine
        .write(".sentinel.yaml", "sandbox: {read: [~/notes]}\npolicy: {forbid: {except: [.env]}}");
    machine.confined(&[], "cat ~/notes/a .env").fails().prints("").says("ignored until you accept");
    machine
        .confined(&["--policy", ".sentinel.yaml"], "cat ~/notes/a .env")
        .succeeds()
        .prints("mineA=1");
}

#[test]
fn a_weaker_mode_is_named_attested_and_refused_by_a_strict_profile() {
    let machine = machine();
    let _model = script(&machine, "fs_sandbox: false", [Turn::say("hi")]);
    let ran = machine.sentinel(&["run", "work"]).run().succeeds().says("switches Landlock off");
    let attested = &machine.entries("attestation")[0]["confinement"];
    assert!(attested["sandbox"]["landlock_abi"].is_null(), "{ran:?}");
    assert_has(&attested["gaps"].to_string(), "fs_sandbox");
    machine.configure("fs_sandbox: false\nprofile: production");
    machine.confined(&[], "true").exits(125).says("a strict profile refuses");
}
