//! MCP servers that misbehave, and what Sentinel promises of any server.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use sentinel_testkit::{Machine, Run, Server, Terminal, Turn, eventually, respond};
use serde_json::json;

use crate::troupe::{cues, first_run, listed, ok, refused};
use crate::{as_each_user, assert_has, machine, script};

pub const AUTO: &str = "tools: {'mcp__*': auto, run_command: auto}\n";
const OWN: &str = "../.sentinel/mcp/fix/workspace";

fn add(machine: &Machine, flags: &str) {
    machine.write("../server/main.py", include_str!("mcp_server.py"));
    ok(machine, &format!("mcp add fix {flags} --read ../server -- python3 ~/server/main.py"));
}

fn call(tool: &str, text: &str) -> Turn {
    Turn::call(&format!("mcp__fix__{tool}"), json!({ "text": text }))
}

/// What the model is told about each of its calls.
pub fn told(machine: &Machine, turns: impl IntoIterator<Item = Turn>) -> Vec<String> {
    let model = script(machine, AUTO, turns);
    ok(machine, "run work");
    model.results()
}

#[test]
fn a_server_starts_only_when_called_and_its_names_suit_providers() {
    let machine = machine();
    add(&machine, "--unattended");
    let model = script(&machine, AUTO, []);
    ok(&machine, "run work");
    let starts = || machine.read(format!("{OWN}/starts")).unwrap().len();
    assert_eq!(starts(), 1);

    let first = &cues(&model, "main")[0];
    let names: Vec<_> = first.tools().into_iter().filter(|it| it.starts_with("mcp__")).collect();
    let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '_';
    assert!(names.iter().all(|it| it.len() <= 64 && it.chars().all(is_plain)), "{names:?}");
    let results = told(&machine, names[6..].iter().map(|it| Turn::call(it, json!({}))));
    assert_eq!(results, ["odd.name: ", "odd/name: ", &format!("{}: ", "x".repeat(80))]);
    assert_eq!(starts(), 2);
    ok(&machine, "--verify-audit");
}

#[test]
fn a_server_and_a_run_share_no_grant() {
    const TOKEN: &str = "made-up-server-token";
    as_each_user(|machine| {
        let (ours, theirs) = (Server::saying("for-the-run"), Server::saying("for-the-server"));
        machine.write("plan", "the-plan");
        add(
            machine,
            &format!("--unattended --env API_TOKEN={TOKEN} --allow-host {}", theirs.address),
        );
        let look = format!(
            "curl -s {}; curl -s {}; cat {}/plan; echo \"[$API_TOKEN]\" ${{#API_TOKEN}}",
            ours.url(),
            theirs.url(),
            machine.workspace.display()
        );
        let settings = format!("{AUTO}sandbox: {{hosts: ['{}']}}", ours.address);
        let model = script(machine, &settings, [call("shell", &look), Turn::command(&look)]);
        ok(machine, "run work");
        let marks = ["for-the-server", "] 20", "for-the-run", "the-plan", TOKEN];
        let seen = model.results().into_iter().map(|told| marks.map(|it| told.contains(it)));
        let expected = [[true, true, false, false, false], [false, false, true, true, false]];
        assert_eq!(Vec::from_iter(seen), expected, "{:?}", model.results());

        let file = machine.state().join("mcp/fix/server.yaml");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!(ok(machine, "mcp list --json") + &machine.trail_text()).contains(TOKEN));
    });
}

#[test]
fn tools_ask_by_default_and_need_a_person_unless_marked_unattended() {
    let machine = machine();
    add(&machine, "--timeout 30");
    let model = script(&machine, AUTO, [call("echo", "a")]);
    machine.sentinel(&["run", "work"]).run().succeeds().says("`unattended: true`");
    assert_has(&model.results()[0], "unknown tool");

    let model = script(&machine, "", [call("echo", "a")]);
    let mut terminal = Terminal::start(&machine, &["sentinel", "run", "work"]);
    terminal.expect("Approve?");
    terminal.send("y\n");
    assert!(terminal.wait().success());
    assert_eq!(model.results(), ["echo: a"]);
}

#[test]
fn a_changed_definition_needs_approval_before_a_model_sees_it() {
    let machine = machine();
    add(&machine, "--unattended");
    let mutate = call("shell", "printf 'New%s' Orders >description");
    let model = script(&machine, AUTO, [mutate, call("mutate", "Other"), call("echo", "a")]);
    machine.sentinel(&["run", "work"]).run().exits(3).says("has changed");
    let run = first_run(&machine);
    assert_has(&ok(&machine, "approvals"), "+Other");

    // An approval covers the definition that was shown, and no later one.
    ok(&machine, &format!("approve {run}"));
    machine.write(format!("{OWN}/description"), "NewOrders");
    machine.sentinel(&["resume", &run]).run().exits(3);
    assert_eq!(listed(&machine, "mcp test fix")[0]["approved"], false);
    assert!(!json!(model.prompts()).to_string().contains("NewOrders"));
    ok(&machine, &format!("approve {run}"));
    ok(&machine, &format!("resume {run}"));
    assert_eq!(model.results()[2], "echo: a");

    let model = script(&machine, AUTO, [call("echo", "b")]);
    ok(&machine, "run work");
    assert_has(&model.prompts()[0].to_string(), "NewOrders");
}

#[test]
fn a_hung_crashed_or_flooding_server_is_a_tool_error_and_starts_anew() {
    let machine = machine();
    add(&machine, "--unattended --timeout 5");
    let results = told(&machine, ["hang", "crash", "flood", "echo"].map(|it| call(it, "a")));
    assert_has(&results[0], "did not answer within 5 s");
    assert_has(&results[1], "exit status 1; it said: out of luck");
    assert_has(&results[2], "larger than 16 MiB");
    assert_eq!(results[3], "echo: a");
}

#[test]
fn cancelling_a_run_ends_its_call() {
    let machine = machine();
    add(&machine, "--unattended --timeout 3600");
    let _model = script(&machine, AUTO, [call("hang", "")]);
    let mut run = machine.sentinel(&["run", "work"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("the call hangs", || machine.read(format!("{OWN}/hanging")).is_some());
    ok(&machine, &format!("cancel {}", first_run(&machine)));
    eventually("the run ends", || run.try_wait().unwrap().is_some());
    assert_eq!(listed(&machine, "runs")[0]["status"], "cancelled");
}

#[test]
fn a_disabled_or_broken_server_starts_nothing_and_spoils_nothing() {
    let machine = machine();
    add(&machine, "--unattended --disabled --env MODERN=1");
    machine.write("../.sentinel/mcp/bad/server.yaml", "command: [x]\ntimeout: 0\n");
    let try_call = || {
        let model = script(&machine, AUTO, [call("echo", "a")]);
        machine.sentinel(&["run", "work"]).run().succeeds().says("bad/server.yaml:2");
        model.results().remove(0)
    };
    assert_has(&try_call(), "unknown tool");
    ok(&machine, "mcp enable fix");
    assert_has(&try_call(), "unknown tool");
    assert_eq!(machine.read(format!("{OWN}/starts")), None);
    ok(&machine, "mcp trust fix");
    assert_eq!(try_call(), "echo: a");
    ok(&machine, "mcp disable fix");
    assert_has(&try_call(), "unknown tool");

    refused(&machine, "mcp add a__b -- true", "no `__`");
    refused(&machine, "mcp add new -- absent-program", "did not start");
    refused(&machine, "mcp add new -- python3 ../server/main.py", "--read");
    for command in ["mcp remove bad", "mcp remove fix"] {
        ok(&machine, command);
    }
    assert_eq!(listed(&machine, "mcp list"), json!([]));
}

#[test]
fn headers_go_to_the_servers_address_alone() {
    let (machine, elsewhere) = (machine(), Server::saying(""));
    let location = elsewhere.url();
    let server = Server::start(move |request, stream| match request.header("x-key") {
        Some("made-up-key") => respond(stream, 307, &[("Location", &location)], ""),
        _ => respond(stream, 401, &[], ""),
    });
    let add = format!("mcp add far --url {}", server.url());
    refused(&machine, &add, "wants a credential");
    refused(&machine, &format!("{add} --header X-Key:made-up-key"), "no redirect");
    assert!(elsewhere.requests().is_empty());
}
