//! What the trail holds, and what `audit verify` makes of tampering.

use std::fs;
use std::process::Stdio;

use sentinel_testkit::{Run, Turn};
use serde_json::json;

use crate::{assert_has, machine, results};

#[test]
fn entries_say_who_where_and_under_which_policy() {
    let machine = machine();
    machine.sentinel(&["exec", "true"]).env("USER", "someone-else").run().succeeds();
    machine.write(".sentinel.yaml", "policy: {forbid: {targets: [a]}}");
    machine.confined(&[], "exit 4").exits(4);

    let decisions = machine.entries("decision");
    let identity = machine.unconfined("id -un; uname -n").stdout;
    assert_eq!(
        format!(
            "{}\n{}\n",
            decisions[0]["user"].as_str().unwrap(),
            decisions[0]["host"].as_str().unwrap()
        ),
        identity
    );
    assert_eq!(decisions[1]["arguments"], json!({"command": "sh -c 'exit 4'"}));
    assert_ne!(decisions[0]["policy"], decisions[1]["policy"]);
    assert_eq!(machine.entries("outcome")[1]["status"], "exit 4");
    machine.unconfined("find ~/.sentinel/keys ~/.sentinel/trails -perm /077").prints("");
}

#[test]
fn entries_hold_no_secret_and_no_file_content() {
    let machine = machine();
    machine.write("in.txt", "marker-read");
    let token = format!("{}{}", "ghp_", "marker".repeat(6));
    results(
        &machine,
        "",
        [
            Turn::call("write_file", json!({"path": "a", "content": "marker-written"})),
            Turn::call(
                "edit_file",
                json!({"path": "a", "old_text": "marker-written", "new_text": "marker-edited"}),
            ),
            Turn::call("read_file", json!({"path": "in.txt"})),
            Turn::command(&format!(
                "DB_PASSWORD=marker-password true {token}; cat >b <<EOF\nmarker-heredoc\nEOF"
            )),
            Turn::call(
                "web_fetch",
                json!({"url": "https://ann:marker-url@a.test/?token=marker-query"}),
            ),
            Turn::call("write_file", json!({"path": "a", "content": ["marker-misplaced"]})),
            Turn::call("read_file", json!({"path": "a", "limit": "marker-mistyped"})),
        ],
    );
    let passed = ["exec", "--env", "MY_TOKEN", "echo", "marker-variable"];
    machine.sentinel(&passed).env("MY_TOKEN", "marker-variable").run().succeeds();
    let text = machine.trail_text();
    assert!(!text.contains("marker"), "{text}");
    assert_has(&text, "DB_PASSWORD=«redacted» true «redacted»");
    assert_has(
        &text,
        machine.unconfined("printf marker-written | sha256sum | head -c 64").stdout.as_str(),
    );
}

#[test]
fn verification_covers_every_trail_and_names_the_first_bad_entry() {
    let machine = machine();
    machine.confined(&[], "true").succeeds();
    results(&machine, "", [Turn::command("true")]);
    assert_eq!(machine.trail_files().len(), 2);

    for file in machine.trail_files() {
        let original = fs::read_to_string(&file).unwrap();
        let lines: Vec<_> = original.split_inclusive('\n').collect();
        for (tampered, complaint) in [
            (
                original.replace("\"allowed\"", "\"denied\""),
                "entry 2 does not match its signature (line 3)",
            ),
            ([&lines[..1], &lines[2..]].concat().concat(), "entry 1 is numbered 2"),
            (lines[..2].concat(), "entry 2 is missing"),
            (String::new(), "entry 0 is missing"),
        ] {
            fs::write(&file, tampered).unwrap();
            for spelling in [&["audit", "verify"][..], &["--verify-audit"]] {
                assert_has(
                    &machine.sentinel(spelling).run().exits(1).stdout,
                    &format!("{}: FAILED: {complaint}", file.display()),
                );
            }
        }
        fs::write(&file, original).unwrap();
        assert_eq!(
            machine.sentinel(&["audit", "verify", "--json"]).run().succeeds().json()["ok"],
            true
        );
    }
}

#[test]
fn nothing_runs_when_its_intent_cannot_be_recorded() {
    let machine = machine();
    machine.confined(&[], "true").succeeds();
    fs::write(&machine.trail_files()[0], "").unwrap();
    machine.confined(&[], "touch ran").exits(125).says("cannot be extended").says("help: ");
    assert_eq!(machine.read("ran"), None);
}

#[test]
fn parallel_first_uses_leave_one_trail_that_verifies() {
    let machine = machine();
    let children: Vec<_> = (0..12)
        .map(|_| machine.sentinel(&["exec", "true"]).stdout(Stdio::null()).spawn().unwrap())
        .collect();
    assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
    assert_has(&machine.sentinel(&["audit", "verify"]).run().succeeds().stdout, "ok, 37 entries");
}
