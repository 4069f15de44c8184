//! `sentinel chat`, on a terminal and from a pipe, and steering.

use std::process::Stdio;

use sentinel_testkit::{Machine, Run, Terminal, Turn, eventually};
use serde_json::json;

use crate::troupe::{Cue, cues, first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, assert_has, machine};

const WAIT: &str = "touch began; until [ -e go ]; do sleep 0.01; done";

fn echo(cue: &Cue) -> Turn {
    Turn::say(&format!("{} heard {}.", cue.speaker(), cue.texts("user").join("+")))
}

fn piped(machine: &Machine, arguments: &[&str], lines: &str) -> String {
    machine.sentinel(arguments).run_with_input(lines.as_bytes()).succeeds().stdout
}

#[test]
fn a_chat_lasts_across_processes_until_a_new_one_begins() {
    let machine = machine();
    let _model = troupe(&machine, "", echo);
    assert_eq!(
        piped(&machine, &["chat"], "one\n\ntwo\r\n"),
        "main heard one.\nmain heard one+two.\n"
    );
    assert_eq!(
        piped(&machine, &["chat"], "three\n/new\nfour\n"),
        "main heard one+two+three.\nmain heard four.\n"
    );
    assert_eq!(piped(&machine, &["chat", "--new"], "five\n/exit\nunsaid\n"), "main heard five.\n");
    assert_eq!(listed(&machine, "chats").as_array().unwrap().len(), 3);
    assert_eq!(
        piped(&machine, &["restore", &first_run(&machine)[..6]], "six\n"),
        "main heard one+two+three+six.\n"
    );
    assert_has(&piped(&machine, &["chat"], "/etc/hosts?\n"), "six+/etc/hosts?.");
    machine.sentinel(&["chat"]).run_with_input(b"/nonsense\n").exits(1).says("/help lists them");
}

#[test]
fn an_at_sign_addresses_another_agent_once_or_for_good() {
    let machine = machine();
    let _model = troupe(&machine, "", echo);
    ok(&machine, "agent create rex");
    let said = piped(&machine, &["chat"], "a\n@rex b\nc\n@rex\nd\n@main e\n");
    assert_eq!(
        said,
        "main heard a.\nrex heard b.\nmain heard a+c.\nrex heard b+d.\nmain heard a+c+e.\n"
    );
    machine.sentinel(&["chat"]).run_with_input(b"@ghost hi\n").exits(1).says("no agent `ghost`");
}

#[test]
fn on_a_terminal_it_asks_inline_takes_steering_and_survives_ctrl_c() {
    let machine = machine();
    let model = troupe(&machine, "", |cue| match cue.step() {
        0 => Turn::command(WAIT),
        2 => Turn::command("touch again; sleep 600"),
        _ => echo(cue),
    });
    let mut terminal = Terminal::start(&machine, &["sentinel", "chat"]);
    terminal.expect("main> ");
    terminal.send("start\n");
    terminal.expect("Approve?");
    terminal.send("r\n");
    eventually("the command runs", || machine.read("began").is_some());
    terminal.send("and more\n");
    terminal.expect("queued");
    machine.write("go", "");
    terminal.expect("main heard start+and more.");

    terminal.expect("main> ");
    terminal.send("slow\n");
    eventually("the second runs unasked", || machine.read("again").is_some());
    terminal.send("\x03");
    terminal.expect("cancelled");
    terminal.expect("main> ");
    terminal.send("next\n");
    terminal.expect("slow+next.");
    assert_has(cues(&model, "main").pop().unwrap().texts("tool")[1], "may have taken effect");
    terminal.expect("main> ");
    terminal.send("\x04");
    assert!(terminal.wait().success());
    assert_has(&machine.read("../.sentinel/chat-history").unwrap(), "slow\nnext");
}

#[test]
fn the_arrow_key_brings_back_a_line_from_an_earlier_chat() {
    let machine = machine();
    let _model = troupe(&machine, "", echo);
    for (keys, answer) in [("hello\r", "heard hello."), ("\x1b[A\r", "heard hello+hello.")] {
        let mut terminal = Terminal::start(&machine, &["env", "TERM=xterm", "sentinel", "chat"]);
        terminal.expect("main> ");
        terminal.send(keys);
        terminal.expect(answer);
        terminal.expect("main> ");
    }
}

#[test]
fn a_parked_turn_is_answered_with_a_command() {
    let machine = machine();
    let _model = troupe(&machine, "", |cue| {
        if cue.step() == 0 { Turn::command("echo ran") } else { cue.report() }
    });
    assert_eq!(piped(&machine, &["chat"], "go\n/approve\n"), "main reports: ran\n");
}

#[test]
fn steering_from_another_process_arrives_once_at_the_next_step() {
    let machine = machine();
    let _model =
        troupe(
            &machine,
            ALL_AUTO,
            |cue| if cue.step() == 0 { Turn::command(WAIT) } else { echo(cue) },
        );
    let child = machine
        .sentinel(&["run", "work"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the command runs", || machine.read("began").is_some());
    let run = first_run(&machine);
    ok(&machine, &format!("steer {run} also this"));
    assert_eq!(listed(&machine, &format!("show {run}"))["queued"][0]["text"], "also this");
    machine.write("go", "");
    assert_eq!(child.wait_with_output().unwrap().stdout, b"main heard work+also this.\n");
    assert_eq!(listed(&machine, &format!("show {run}"))["queued"], json!([]));
    refused(&machine, &format!("steer {run} late"), "has ended");
}

#[test]
fn steering_comes_before_a_call_that_has_not_begun() {
    let machine = machine();
    let two = || {
        crate::troupe::calls(
            [WAIT, "touch b"].map(|command| ("run_command", json!({ "command": command }))),
        )
    };
    let _model =
        troupe(&machine, ALL_AUTO, move |cue| if cue.step() == 0 { two() } else { cue.report() });
    let child = machine
        .sentinel(&["run", "work"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the command runs", || machine.read("began").is_some());
    ok(&machine, &format!("steer {} leave b", first_run(&machine)));
    machine.write("go", "");
    assert_has(
        &String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout),
        "not run: the user has spoken",
    );
    assert_eq!(machine.read("b"), None);
}

#[test]
fn a_chosen_model_stays_with_the_chat() {
    let machine = machine();
    let model = troupe(&machine, "", echo);
    machine.configure(&format!(
        "{}  - {{name: b, provider: openai, model: b-id, endpoint: '{}'}}",
        model.config("openai"),
        model.0.url()
    ));
    piped(&machine, &["chat", "--model", "test"], "one\n/model b\ntwo\n");
    piped(&machine, &["chat"], "three\n");
    assert_eq!(
        Vec::from_iter(model.prompts().iter().map(|it| it["model"].clone())),
        ["scripted", "b-id", "b-id"]
    );
}
