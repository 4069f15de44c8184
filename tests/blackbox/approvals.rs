//! Approvals and questions, on a terminal and across processes.

use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use sentinel_testkit::{Machine, Run, Terminal, Turn, eventually};
use serde_json::{Value, json};

use crate::{ALL_AUTO, assert_has, machine, script};

fn park(machine: &Machine) -> String {
    machine.sentinel(&["run", "--json", "work"]).run().exits(3).json()["id"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn pending(machine: &Machine) -> Value {
    machine.sentinel(&["approvals", "--json"]).run().succeeds().json()
}

fn latest_run(machine: &Machine) -> Value {
    machine.sentinel(&["runs", "--json"]).run().json()[0].take()
}

#[test]
fn a_parked_run_goes_on_from_other_processes_once_approved() {
    let machine = machine();
    let _model = script(&machine, "", [Turn::command("echo ran >>log")]);
    let run = park(&machine);
    assert_eq!(
        (machine.read("log"), &latest_run(&machine)["status"]),
        (None, &json!("waiting_approval"))
    );
    assert_has(&machine.sentinel(&["approvals"]).run().stdout, "echo ran >>log");
    machine.sentinel(&["resume", &run]).run().exits(3).says("sentinel approve");

    let approval = pending(&machine)[0]["id"].as_str().unwrap().to_owned();
    machine.sentinel(&["approve", &approval]).run().succeeds();
    machine.sentinel(&["deny", &approval]).run().exits(1).says("already answered");
    assert_eq!((machine.read("log"), pending(&machine)), (None, json!([])));
    for _ in 0..2 {
        machine.sentinel(&["resume", &run]).current_dir("/").run().succeeds().prints("done\n");
    }
    assert_eq!(machine.read("log").unwrap(), "ran\n");

    let (decisions, approvals) = (machine.entries("decision"), machine.entries("approval"));
    assert_eq!(
        [&decisions[0]["decision"], &approvals[0]["decision"], &decisions[1]["decision"]],
        ["asked", "allowed", "allowed"]
    );
    assert_eq!(
        (&decisions[1]["approval"], &decisions[1]["digest"]),
        (&json!(approval), &approvals[0]["digest"])
    );
    machine.sentinel(&["--verify-audit"]).run().succeeds();
}

#[test]
fn a_denial_and_its_note_reach_the_model() {
    let machine = machine();
    let model =
        script(&machine, "", [Turn::call("write_file", json!({"path": "a", "content": "x"}))]);
    let run = park(&machine);
    machine.sentinel(&["deny", &run, "--note", "use b"]).run().succeeds();
    machine.sentinel(&["resume", &run]).run().succeeds();
    assert_has(&model.results()[0], "a person declined this call, saying: use b");
    assert_eq!(machine.read("a"), None);
}

#[test]
fn an_approval_covers_one_call_and_not_its_twin() {
    let machine = machine();
    let twin = ("run_command".to_owned(), json!({"command": "echo ran >>log"}).to_string());
    let _model = script(&machine, "", [Turn::Calls(String::new(), vec![twin.clone(), twin])]);
    let run = park(&machine);
    machine.sentinel(&["approve", &run]).run().succeeds();
    machine.sentinel(&["resume", &run]).run().exits(3);
    assert_eq!(machine.read("log").unwrap(), "ran\n");
}

#[test]
fn a_changed_target_voids_the_approval() {
    let machine = machine();
    machine.write("important", "keep");
    let _model =
        script(&machine, "", [Turn::call("write_file", json!({"path": "notes", "content": "x"}))]);
    let run = park(&machine);
    machine.sentinel(&["approve", &run]).run().succeeds();
    symlink("important", machine.workspace.join("notes")).unwrap();
    machine.sentinel(&["resume", &run]).run().exits(3).says("-keep");
    assert_eq!(machine.read("important").unwrap(), "keep");
}

#[test]
fn work_done_since_the_approval_is_not_overwritten_unseen() {
    let machine = machine();
    let _model =
        script(&machine, "", [Turn::call("write_file", json!({"path": "notes", "content": "x"}))]);
    let run = park(&machine);
    machine.write("notes", "my own work");
    machine.sentinel(&["approve", &run]).run().succeeds();
    machine
        .sentinel(&["resume", &run])
        .run()
        .exits(3)
        .says("-my own work")
        .says("has changed since");
    assert_eq!(machine.read("notes").unwrap(), "my own work");
}

#[test]
fn a_forbid_added_after_the_approval_still_wins() {
    let machine = machine();
    let model =
        script(&machine, "", [Turn::call("write_file", json!({"path": "a", "content": "x"}))]);
    let run = park(&machine);
    machine.sentinel(&["approve", &run]).run().succeeds();
    machine.write(".sentinel.yaml", "policy: {forbid: {targets: [a]}}");
    machine.sentinel(&["resume", &run]).run().succeeds();
    assert_has(&model.results()[0], "is forbidden");
}

#[test]
fn deny_and_interactive_only_never_run_unattended() {
    let machine = machine();
    let turns = [Turn::command("touch a"), Turn::call("list_dir", json!({}))];
    let model = script(&machine, "tools: {run_command: interactive_only, list_dir: deny}", turns);
    machine.sentinel(&["run", "work"]).run().succeeds();
    assert_has(&model.results()[0], "nobody is at a terminal");
    assert_has(&model.results()[1], "tools.list_dir");
    assert!(
        machine.read("a").is_none()
            && !model.prompts()[0]["tools"].to_string().contains("list_dir")
    );
}

#[test]
fn on_a_terminal_it_shows_the_diff_or_command_and_asks_there() {
    let machine = machine();
    machine.write("a.txt", "old line\n");
    let model = script(
        &machine,
        "tools: {run_command: interactive_only}",
        [
            Turn::call("edit_file", json!({"path": "a.txt", "old_text": "old", "new_text": "new"})),
            Turn::command("touch b\rls"),
            Turn::call("ask_user", json!({"question": "Which colour?"})),
        ],
    );
    let mut terminal = Terminal::start(&machine, &["sentinel", "run", "work"]);
    for (shown, prompt, keys) in [
        ("-old line\r\n  │ +new line", "Approve?", "y\n"),
        ("touch b\\rls", "Approve?", "n not now\n"),
        ("Which colour?", "Answer:", "green\n"),
    ] {
        assert_has(&terminal.expect(prompt), shown);
        terminal.send(keys);
    }
    terminal.expect("done");
    assert!(terminal.wait().success());
    assert_eq!(machine.read("a.txt").unwrap(), "new line\n");
    assert_has(&model.results()[1], "not now");
    assert_eq!(model.results()[2], "green");
}

#[test]
fn a_question_parks_the_run_until_it_is_answered() {
    let machine = machine();
    let model =
        script(&machine, "", [Turn::call("ask_user", json!({"question": "Which colour?"}))]);
    let run = park(&machine);
    assert_eq!(latest_run(&machine)["status"], "waiting_input");
    machine.sentinel(&["resume", &run]).run().exits(3).says("Which colour?");
    machine.sentinel(&["resume", &run, "--answer", "green"]).run().succeeds();
    assert_eq!(model.results(), ["green"]);
}

#[test]
fn a_command_cut_off_by_a_crash_is_not_repeated_unasked() {
    let machine = machine();
    let model = script(&machine, ALL_AUTO, [Turn::command("echo ran >>log; sleep 600")]);
    let mut child = machine.sentinel(&["run", "work"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("the command has started", || {
        machine.read("log").is_some_and(|log| !log.is_empty())
    });
    let run = latest_run(&machine)["id"].as_str().unwrap().to_owned();
    assert_eq!(machine.entries("decision").len(), 1);
    machine.sentinel(&["resume", &run]).run().exits(1).says("another process");
    child.kill().unwrap();
    child.wait().unwrap();

    machine.sentinel(&["resume", &run]).run().exits(3).says("outcome is unknown");
    machine.sentinel(&["deny", &run]).run().succeeds();
    machine.sentinel(&["resume", &run]).run().succeeds();
    assert_has(&model.results()[0], "an earlier attempt may have run");
    assert_eq!(machine.read("log").unwrap(), "ran\n");
}

#[test]
fn an_interrupt_cancels_the_run() {
    let machine = machine();
    let _model = script(&machine, "", [Turn::command("true")]);
    let mut terminal = Terminal::start(&machine, &["sentinel", "run", "work"]);
    terminal.expect("Approve?");
    terminal.send("\x03");
    assert_eq!(terminal.wait().signal(), Some(2));
    assert_eq!(
        (&latest_run(&machine)["status"], pending(&machine)),
        (&json!("cancelled"), json!([]))
    );
}
