//! `sentinel policy`.

use sentinel_policy::document::Document;
use sentinel_testkit::{Hooked, Run};
use serde_json::{Value, json};

use crate::{assert_has, machine};

#[test]
fn check_and_explain_answer_without_running_or_recording_anything() {
    let machine = machine();
    machine.write("bad.yaml", "enforcement:\n  restrictafter: 2");
    machine
        .sentinel(&["policy", "check", "bad.yaml"])
        .run()
        .exits(1)
        .says("bad.yaml:2:")
        .says("`restrictAfter`");
    machine.write(".sentinel.yaml", "policy: {forbid: {targets: [private/**]}}");
    assert_has(
        &machine.sentinel(&["policy", "check"]).run().succeeds().stdout,
        ".sentinel.yaml: ok",
    );
    for (command, start, rule) in [
        ("touch ran", "allow: ", "no rule objects"),
        ("git push --force", "ask: ", "askOnDestructive"),
        ("cat private/a", "deny: ", "policy.forbid.targets `private/**`"),
    ] {
        let answer = machine.sentinel(&["policy", "explain", command]).run().succeeds().stdout;
        assert!(answer.starts_with(start) && answer.contains(rule), "{answer}");
    }
    assert_eq!(
        machine.sentinel(&["policy", "explain", "cat .env", "--json"]).run().json()["verdict"],
        "deny"
    );
    assert!(machine.read("ran").is_none() && machine.trail_files().is_empty());
}

#[test]
fn simulate_lists_the_calls_that_another_policy_would_decide_differently() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    drop([
        hooked.read("secrets/a"),
        hooked.bash("cat data/b"),
        hooked.read("c"),
        hooked.call("Write", json!({"file_path": "data/d", "content": "x"})),
    ]);
    machine.write("new.yaml", "policy: {forbid: {targets: [data/**]}}");
    let simulation =
        machine.sentinel(&["policy", "simulate", "new.yaml", "--json"]).run().succeeds().json();
    let changes: Vec<_> = simulation["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {} {}", it["tool"], it["before"], it["after"]).replace('"', ""))
        .collect();
    assert_eq!(changes, ["Read denied allowed", "Bash allowed denied", "Write allowed denied"]);
    machine
        .sentinel(&["policy", "simulate", ".sentinel.yaml"])
        .run()
        .prints("0 of 4 calls would be decided differently\n");
}

#[test]
fn acceptance_is_of_the_grants_shown_in_that_project() {
    let machine = machine();
    machine.write(".env", "A=1");
    let write = |text: &str| {
        machine.write(".sentinel.yaml", format!("policy: {{forbid: {{except: [.env]}}}}\n{text}"))
    };
    write("");
    machine.confined(&[], "cat .env").fails().says("sentinel policy accept");
    assert_has(
        &machine.sentinel(&["policy", "accept"]).run().succeeds().stdout,
        r#"policy.forbid.except: [".env"]"#,
    );
    write("enforcement: {restrictAfter: 9} # other edits apply at once");
    machine.confined(&[], "cat .env").succeeds();
    assert_eq!(machine.entries("accept").len(), 1);

    machine.unconfined("cp -a . ../copy").succeeds();
    machine.sentinel(&["exec", "cat", ".env"]).current_dir(machine.home.join("copy")).run().fails();
    write("sandbox: {hosts: [a.test]}");
    machine.confined(&[], "cat .env").fails();
}

#[test]
fn a_program_cannot_shed_a_forbid_by_changing_what_looks_like_the_project() {
    let machine = machine();
    machine.configure("policy: {forbid: {targets: [app/private/**]}}");
    machine.write(".sentinel.yaml", "policy: {forbid: {targets: ['*.db']}}");
    machine.write("app/private/a", "made-up secret");
    machine.write("app/a.db", "made-up secret");
    machine.confined(&[], "chmod 1777 . && mkdir app/.git").succeeds();
    machine
        .sentinel(&["exec", "cat", "private/a", "a.db"])
        .current_dir(machine.workspace.join("app"))
        .run()
        .fails()
        .prints("");
}

#[test]
fn the_schema_has_exactly_the_keys_and_values_that_are_read() {
    fn compare(schema: &Value, document: &Value, wrap: &dyn Fn(Value) -> Value) {
        let keys =
            |object: &Value| object.as_object().map(|it| it.keys().cloned().collect::<Vec<_>>());
        assert_eq!(keys(&schema["properties"]).map(sorted), keys(document).map(sorted));
        for key in keys(document).into_iter().flatten() {
            compare(&schema["properties"][&key], &document[&key], &|value| {
                wrap(json!({ &key: value }))
            });
        }
        let listed =
            schema["items"]["enum"].as_array().into_iter().flatten().map(|value| json!([value]));
        for value in schema["enum"].as_array().into_iter().flatten().cloned().chain(listed) {
            sentinel_policy::yaml::parse::<Document>(
                "test".as_ref(),
                wrap(value).to_string().as_bytes(),
            )
            .unwrap();
        }
    }
    fn sorted(mut keys: Vec<String>) -> Vec<String> {
        keys.sort();
        keys
    }
    compare(
        &machine().sentinel(&["policy", "schema"]).run().json(),
        &json!(Document::default()),
        &|value| value,
    );
}
