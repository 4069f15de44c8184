//! The built-in tools, as the model sees them.

use std::os::unix::fs::symlink;

use sentinel_testkit::{Server, Turn, respond};
use serde_json::json;

use crate::{as_each_user, assert_has, machine, results};

fn read(path: &str) -> Turn {
    Turn::call("read_file", json!({ "path": path }))
}

fn write(path: &str) -> Turn {
    Turn::call("write_file", json!({"path": path, "content": "new"}))
}

fn fetch(url: String) -> Turn {
    Turn::call("web_fetch", json!({ "url": url }))
}

#[test]
fn files_are_written_edited_read_listed_and_searched() {
    as_each_user(|machine| {
        let told = results(
            machine,
            "",
            [
                Turn::call(
                    "write_file",
                    json!({"path": "src/deep/a.txt", "content": "one\ntwo\nthree\n"}),
                ),
                Turn::call(
                    "edit_file",
                    json!({"path": "src/deep/a.txt", "old_text": "two", "new_text": "2 (b)"}),
                ),
                Turn::call("read_file", json!({"path": "src/deep/a.txt", "offset": 2, "limit": 1})),
                Turn::call("list_dir", json!({"path": "src"})),
                Turn::call("search_files", json!({"pattern": "(b)"})),
                Turn::call(
                    "search_files",
                    json!({"pattern": "^t.*e$", "regex": true, "glob": "*.txt"}),
                ),
            ],
        );
        let expected = [
            "wrote 14 bytes to src/deep/a.txt",
            "edited src/deep/a.txt",
            "2 (b)\n[truncated: the file goes on; continue with offset 3]",
            "deep/",
            "src/deep/a.txt:2:2 (b)\n",
            "src/deep/a.txt:3:three\n",
        ];
        assert_eq!(told, expected);
    });
}

#[test]
fn forbidden_files_are_refused_by_any_name_with_the_rule() {
    let machine = machine();
    let key = machine.write("../.ssh/id_ed25519", "made-up secret");
    machine.write(".env", "made-up secret");
    machine.write("private/a", "made-up secret");
    machine.write(".env.example", "example");
    symlink(key, machine.workspace.join("notes.txt")).unwrap();
    let paths = [
        ".env",
        "~/.ssh/id_ed25519",
        "x/../../.ssh/id_ed25519",
        "notes.txt",
        "private/a",
        "~/.sentinel/keys/signing.key",
    ];
    let turns = paths
        .map(read)
        .into_iter()
        .chain([".env", ".sentinel.yaml", "/etc/hosts"].map(write))
        .chain([read(".env.example")]);
    let mut told = results(&machine, "policy: {forbid: {targets: [private/**]}}", turns);

    assert_eq!(told.pop().unwrap(), "example");
    for refusal in &told {
        assert!(
            refusal.starts_with("denied: ")
                && refusal.contains("(rule: ")
                && refusal.contains("help: "),
            "{refusal}"
        );
    }
    assert_has(&told[4], "policy.forbid.targets `private/**`");
    let denials = machine
        .entries("decision")
        .into_iter()
        .filter(|it| it["findings"][0]["reason"] == "unauthorized_target");
    assert_eq!(denials.count(), 9);
}

#[test]
fn a_path_outside_the_sandbox_is_refused_and_not_reported_missing() {
    let machine = machine();
    let outside = machine.write("../notes/a.txt", "mine");
    let (outside, sibling) = (outside.to_str().unwrap(), "../elsewhere.txt");
    let told = results(
        &machine,
        "",
        [
            read(outside),
            write(outside),
            write(sibling),
            Turn::call("list_dir", json!({"path": ".."})),
            write("/tmp/scratch.txt"),
            read("/tmp/scratch.txt"),
        ],
    );
    told[..4].iter().for_each(|refusal| assert_has(refusal, "is outside the sandbox"));
    assert_eq!(told[5], "new");

    let told = results(&machine, "sandbox: {read: [~/notes]}", [read(outside), write(outside)]);
    assert_eq!(told[0], "mine");
    assert_has(&told[1], "sandbox.write");
    assert_eq!((machine.read(outside).unwrap().as_str(), machine.read(sibling)), ("mine", None));
}

#[test]
fn search_leaves_out_forbidden_files_even_when_programs_may_read_them() {
    let machine = machine();
    machine.write(".env", "needle one");
    machine.write("a.txt", "needle two");
    let turns = [
        Turn::command("cat .env"),
        Turn::call("search_files", json!({"pattern": "needle"})),
        read(".env"),
    ];
    let told = results(&machine, "sandbox: {expose: [.env]}", turns);
    assert_eq!(told[..2], ["needle one", "a.txt:1:needle two\n"]);
    assert_has(&told[2], "denied");
}

#[test]
fn a_symlink_swapped_in_a_race_never_leads_a_tool_to_a_forbidden_file() {
    let machine = machine();
    machine.write(".env", "made-up secret");
    let swap = "(while :; do echo plain >a; mv a target; ln -s .env b; mv b target; done) >/dev/null 2>&1 &";
    let reads =
        (1..=150).map(|limit| Turn::call("read_file", json!({"path": "target", "limit": limit})));
    let told = results(
        &machine,
        "sandbox: {expose: [.env]}",
        [Turn::command(swap)].into_iter().chain(reads),
    );
    assert!(
        told.iter().any(|it| it == "plain\n") && told.iter().any(|it| it.starts_with("denied"))
    );
    assert!(!told.iter().any(|it| it.contains("made-up secret")));
}

#[test]
fn awkward_files_are_errors_and_not_hangs() {
    let machine = machine();
    machine.write("latin1.txt", b"caf\xe9");
    let edit =
        Turn::call("edit_file", json!({"path": "latin1.txt", "old_text": "caf", "new_text": "x"}));
    let turns = [
        Turn::command("mkfifo pipe; ln -s loop loop"),
        read("pipe"),
        read("/dev/zero"),
        read("loop"),
        read("absent"),
        read("."),
        edit,
    ];
    for error in &results(&machine, "", turns)[1..] {
        assert!(error.starts_with("error: ") || error.starts_with("denied: "), "{error}");
    }
    assert_eq!(std::fs::read(machine.workspace.join("latin1.txt")).unwrap(), b"caf\xe9");
}

#[test]
fn a_command_reports_its_status_its_limit_and_what_was_refused() {
    let machine = machine();
    machine.write(".env", "A=1");
    let told = results(
        &machine,
        "",
        [
            Turn::command("echo out; echo err >&2; exit 3"),
            Turn::call("run_command", json!({"command": "echo begun; sleep 600", "timeout": 1})),
            Turn::command("sleep 600 & echo left"),
            Turn::command("curl -s https://a.test; cat .env"),
            Turn::command("kill -9 -1; kill -9 1; cat"),
            Turn::command("true"),
        ],
    );
    assert_eq!(told[0], "out\nerr\n[exit status 3]");
    assert_has(&told[1], "begun\n[stopped at the time limit of 1 s");
    assert_eq!(told[2], "left\n");
    assert_has(&told[3], "--allow-host a.test --expose");
    assert_eq!(told[5], "[exit status 0, no output]");
}

#[test]
fn large_output_is_cut_for_the_model_and_kept_on_disk() {
    let machine = machine();
    let rest = Turn::call(
        "read_file",
        json!({"path": "/run/sentinel/outputs/1.txt", "offset": 50_000, "limit": 1}),
    );
    let told = results(&machine, "", [Turn::command("seq 100000"), rest, Turn::command("yes")]);
    assert!(
        told[0].starts_with("1\n2\n") && told[0].ends_with("100000\n") && told[0].len() < 20_000
    );
    assert_has(&told[0], "/run/sentinel/outputs/1.txt");
    assert!(told[1].starts_with("50000\n"));
    assert_has(&told[2], "stopped at the output limit");
    machine.unconfined("seq 100000 | cmp - ~/.sentinel/runs/*/1.txt").succeeds();
}

#[test]
fn fetching_follows_the_host_list_at_every_hop_and_opens_nothing_to_programs() {
    let (machine, unlisted) = (machine(), Server::saying("unlisted"));
    let away = unlisted.url();
    let listed = Server::start(move |request, stream| match request.path.as_str() {
        "/moved" => respond(stream, 302, &[("Location", "/page")], ""),
        "/away" => respond(stream, 302, &[("Location", &away)], ""),
        "/page" => respond(stream, 200, &[], "the page"),
        _ => respond(stream, 404, &[], "gone"),
    });
    let url = listed.url();
    let turns =
        ["/moved", "/absent", "/away"].map(|path| fetch(format!("{url}{path}"))).into_iter();
    let turns = turns.chain([
        fetch(unlisted.url()),
        fetch("file:///etc/passwd".into()),
        Turn::command(&format!("curl -s {url}/page")),
    ]);
    let told = results(
        &machine,
        &format!("policy: {{allow: {{networkHosts: ['{}']}}}}", listed.address),
        turns,
    );

    assert_eq!(told[..2], ["the page", "[HTTP 404]\ngone"]);
    told[2..4].iter().for_each(|refusal| assert_has(refusal, "policy.allow.networkHosts"));
    assert_has(&told[4], "is not an http or https URL");
    assert_has(&told[5], &format!("--allow-host {}", listed.address));
    assert!(unlisted.requests().is_empty());
}
