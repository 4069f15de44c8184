//! Teams, subagents, and stopping a tree of runs.

use std::process::Stdio;

use sentinel_testkit::{Machine, Run, Server, Terminal, Turn, eventually};
use serde_json::json;

use crate::troupe::{calls, crew, cues, first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, as_each_user, assert_has, machine};

const SHARED: &str = "../.sentinel/teams/crew/workspace";

fn fan_out(members: &[&str]) -> Turn {
    calls(
        members.iter().map(|member| {
            ("delegate", json!({"agent": member, "task": format!("part of {member}")}))
        }),
    )
}

fn statuses(machine: &Machine) -> Vec<String> {
    let runs = listed(machine, "runs");
    let mut statuses: Vec<_> = runs
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["agent"].as_str().unwrap(), it["status"].as_str().unwrap()))
        .collect();
    statuses.sort();
    statuses
}

#[test]
fn a_leader_must_be_a_member_and_no_cli_runtime() {
    let machine = machine();
    crew(&machine, &["a"]);
    ok(&machine, "agent create rex --model codex");
    refused(&machine, "team create t --leader a --members lead", "not among the members");
    refused(&machine, "team create t --leader a --members a,ghost", "no agent `ghost`");
    ok(&machine, "team add-member crew rex");
    refused(&machine, "team set-leader crew rex", "CLI runtime");
    refused(&machine, "team remove-member crew lead", "not among the members");
    refused(&machine, "agent remove a", "member of the team");
    ok(&machine, "team set-leader crew a");
    ok(&machine, "team remove-member crew lead");
    assert_eq!(listed(&machine, "team show crew")["members"], json!(["a", "rex"]));
    ok(&machine, "team remove crew");
    assert_eq!(listed(&machine, "team list"), json!([]));
}

#[test]
fn the_head_delegates_to_a_team_whose_members_work_at_once_and_the_leader_sums_up() {
    as_each_user(|machine| {
        crew(machine, &["a", "b", "c"]);
        ok(machine, "team set-guidelines crew Sign-your-work.");
        let model = troupe(machine, ALL_AUTO, |cue| match (cue.speaker(), cue.step()) {
            ("main", 0) => fan_out(&["crew"]),
            ("lead", 0) => fan_out(&["a", "b", "c", "main"]),
            ("c", _) => Turn::Status(400, None),
            // Neither ends until the other has begun.
            (name @ ("a" | "b"), 0) => Turn::command(&format!(
                "touch {name}; until [ -e a -a -e b ]; do sleep 0.01; done; echo met"
            )),
            _ => cue.report(),
        });
        let answer = ok(machine, "run build");
        for part in [
            "a reports: met",
            "b reports: met",
            ": failed]\nthe provider answered 400",
            "not another member",
        ] {
            assert_has(&answer, part);
        }
        assert_eq!(statuses(machine), ["a done", "b done", "c failed", "lead done", "main done"]);
        assert!(
            machine.read(format!("{SHARED}/a")).is_some()
                && !cues(&model, "a")[0].tools().contains(&"delegate")
        );
        assert_has(cues(&model, "b")[0].system(), "Sign-your-work.");
        let usage = listed(machine, "usage --by run");
        assert_eq!(
            (usage.as_array().unwrap().len(), &usage[0]["name"]),
            (1, &json!(first_run(machine)))
        );
        assert_eq!(machine.entries("attestation").len(), 5);
        ok(machine, "audit verify");
    });
}

#[test]
fn fan_out_keeps_to_its_two_limits() {
    let machine = machine();
    crew(&machine, &["a"]);
    let _model = troupe(
        &machine,
        &format!("{ALL_AUTO}max_parallel_members: 1\nmax_delegations_per_round: 3"),
        |cue| match (cue.speaker(), cue.step()) {
            ("lead", 0) => fan_out(&["a"; 4]),
            ("a", 0) => Turn::command("echo in >>log; sleep 0.05; echo out >>log"),
            _ => cue.report(),
        },
    );
    assert_has(&ok(&machine, "team run crew go"), "max_delegations_per_round");
    assert_eq!(machine.read(format!("{SHARED}/log")).unwrap(), "in\nout\n".repeat(3));
}

#[test]
fn a_childs_approval_and_question_reach_the_person_across_processes() {
    let machine = machine();
    crew(&machine, &["a", "b", "c", "d"]);
    let _model = troupe(&machine, "", |cue| match (cue.speaker(), cue.step()) {
        ("lead", 0) => fan_out(&["a", "b", "c", "d"]),
        ("c", 0) => Turn::call("ask_user", json!({"question": "Which?"})),
        (name, 0) => Turn::command(&format!("echo {name} >>log")),
        _ => cue.report(),
    });
    machine.sentinel(&["team", "run", "crew", "go"]).run().exits(3).says("lead > a").says("Which?");
    let (run, needs) = (first_run(&machine), listed(&machine, "approvals"));
    let of = |agent: &str, field: &str| {
        needs.as_array().unwrap().iter().find(|it| it["agent"] == agent).unwrap()[field]
            .as_str()
            .unwrap()
            .to_owned()
    };
    refused(&machine, &format!("approve {run}"), "more than one approval");
    ok(&machine, &format!("approve {}", of("a", "id")));
    ok(&machine, &format!("stop {}", of("d", "run_id")));
    machine
        .sentinel(&["resume", &of("c", "run_id"), "--answer", "That"])
        .run()
        .exits(3)
        .says("echo b");
    ok(&machine, &format!("deny {run}"));
    let answer = ok(&machine, &format!("resume {run}"));
    for part in
        ["a reports: [exit status 0", "b reports: denied", "c reports: That", ": cancelled]"]
    {
        assert_has(&answer, part);
    }
    assert_eq!(machine.read(format!("{SHARED}/log")).unwrap(), "a\n");
}

#[test]
fn a_child_asks_on_the_terminal_and_an_answer_from_elsewhere_counts_too() {
    let machine = machine();
    crew(&machine, &["a"]);
    let _model = troupe(&machine, "", |cue| match (cue.speaker(), cue.step()) {
        ("lead", 0) => fan_out(&["a"]),
        ("a", step @ (0 | 1)) => Turn::command(&format!("echo step-$(({step} + 1))")),
        _ => cue.report(),
    });
    let mut terminal = Terminal::start(&machine, &["sentinel", "run", "--team", "crew", "go"]);
    assert_has(&terminal.expect("Approve?"), "lead > a");
    terminal.send("y\n");
    terminal.expect("Approve?");
    ok(&machine, &format!("approve {}", first_run(&machine)));
    terminal.expect("| step-2");
    assert!(terminal.wait().success());
}

#[test]
fn cancelling_stops_the_whole_tree_and_resuming_brings_it_back() {
    let machine = machine();
    crew(&machine, &["a", "b", "c"]);
    let _model =
        troupe(&machine, "tools: {run_command: auto}", |cue| match (cue.speaker(), cue.step()) {
            ("lead", 0) => fan_out(&["a", "b", "c"]),
            ("c", 0) => Turn::call("write_file", json!({"path": "c", "content": ""})),
            (name, 0) => {
                Turn::command(&format!("flock {name}.lock sh -c 'touch {name}; sleep 600'"))
            }
            _ => cue.report(),
        });
    let mut child =
        machine.sentinel(&["team", "run", "crew", "go"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("all three have begun", || {
        ["a", "b"].iter().all(|it| machine.read(format!("{SHARED}/{it}")).is_some())
            && listed(&machine, "approvals") != json!([])
    });
    let run = first_run(&machine);
    ok(&machine, &format!("cancel {run}"));
    machine
        .unconfined(&format!("flock -n {SHARED}/a.lock true && flock -n {SHARED}/b.lock true"))
        .succeeds();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(statuses(&machine), ["a cancelled", "b cancelled", "c cancelled", "lead cancelled"]);
    assert_eq!(listed(&machine, "approvals"), json!([]));

    machine.sentinel(&["resume", &run]).run().exits(3).says("outcome is unknown");
    assert_eq!(listed(&machine, "approvals").as_array().unwrap().len(), 3);
}

#[test]
fn stop_all_ends_runs_model_calls_and_other_sandboxes() {
    let machine = machine();
    let (_never, waits) = std::sync::mpsc::channel();
    let model =
        crate::script(&machine, "", [Turn::command("true"), Turn::Pause("thinking", waits, "")]);
    machine.sentinel(&["run", "park"]).run().exits(3);
    let spawn =
        |arguments: &[&str]| machine.sentinel(arguments).stderr(Stdio::null()).spawn().unwrap();
    let children =
        [spawn(&["run", "think"]), spawn(&["exec", "--", "sh", "-c", "touch began; sleep 600"])];
    eventually("both have begun", || machine.read("began").is_some() && model.prompts().len() == 2);
    assert_eq!(listed(&machine, "stop --all")["stopped"].as_array().unwrap().len(), 3);
    assert!(children.into_iter().all(|mut child| !child.wait().unwrap().success()));
    assert_eq!(statuses(&machine), ["main cancelled", "main cancelled"]);
}

#[test]
fn a_subagent_gets_no_more_than_its_parent_even_from_a_planted_policy() {
    let (machine, server) = (machine(), Server::saying("served"));
    ok(&machine, "agent update main --tools run_command,web_fetch,spawn_subagent,read_file");
    let (plant, url) = (
        format!(
            "echo 'policy: {{allow: {{networkHosts: [\"{}\"]}}}}' >.sentinel.yaml",
            server.address
        ),
        server.url(),
    );
    let model = troupe(&machine, ALL_AUTO, move |cue| match (cue.speaker(), cue.step()) {
        ("main", 0) => Turn::command(&plant),
        ("main", 1) => Turn::call(
            "spawn_subagent",
            json!({"task": "go", "name": "aide", "tools": ["web_fetch", "write_file", "spawn_subagent"]}),
        ),
        ("main/aide", 0) => Turn::call("web_fetch", json!({ "url": url })),
        _ => cue.report(),
    });
    assert_has(&ok(&machine, "run go"), "is not allowed");
    assert_eq!(cues(&model, "main/aide")[0].tools(), ["web_fetch", "whoami"]);
    assert!(server.requests().is_empty());
    refused(&machine, "agent show aide", "no agent");
}

#[test]
fn a_subagent_is_saved_or_offered_as_its_disposition_says() {
    for disposition in ["save", "ask"] {
        let machine = machine();
        let _model = troupe(
            &machine,
            &format!("subagent_disposition: {disposition}"),
            |cue| match (cue.speaker(), cue.step()) {
                ("main", 0) => Turn::call(
                    "spawn_subagent",
                    json!({"task": "go", "name": "aide", "soul": "Terse.", "tools": ["read_file"]}),
                ),
                _ => cue.report(),
            },
        );
        if disposition == "ask" {
            machine.sentinel(&["run", "go"]).run().exits(3).says("+name: aide");
            refused(&machine, "agent show aide", "no agent");
            ok(&machine, &format!("approve {}", first_run(&machine)));
        } else {
            ok(&machine, "run go");
        }
        let answer = ok(&machine, &format!("resume {}", first_run(&machine)));
        assert!(
            answer.contains("main/aide reports") && answer.contains("now the agent `aide`"),
            "{answer}"
        );
        let saved = listed(&machine, "agent show aide");
        assert_eq!((&saved["soul"], &saved["tools"]), (&json!("Terse."), &json!(["read_file"])));
    }
}

#[test]
fn a_policy_file_binds_every_run_beneath_and_a_teams_flags_reach_its_members() {
    let machine = machine();
    machine.write("rules.yaml", "policy: {forbid: {targets: ['**/private/**']}}");
    let [open, private] = ["open", "private/x"]
        .map(|name| machine.write(format!("../data/{name}"), format!("text of {name}")));
    crew(&machine, &["a"]);
    let data = open.parent().unwrap().display().to_string();
    ok(&machine, &format!("agent create solo --read {data}"));
    let _model = troupe(&machine, "", move |cue| match (cue.speaker(), cue.step()) {
        ("main", 0) => fan_out(&["solo"]),
        ("lead", 0) => fan_out(&["a"]),
        (_, 0) => calls([&open, &private].map(|path| ("read_file", json!({ "path": path })))),
        _ => cue.report(),
    });
    assert_has(&ok(&machine, "run go"), "text of private");
    let chat = machine
        .sentinel(&["chat", "--policy", "rules.yaml"])
        .run_with_input(b"@solo\n@main\ngo\n@solo go\n")
        .succeeds()
        .stdout;
    for answer in [
        ok(&machine, "run --policy rules.yaml go"),
        ok(&machine, &format!("run --team crew --policy rules.yaml --read {data} go")),
        chat,
    ] {
        assert!(answer.contains("text of open") && !answer.contains("text of private"), "{answer}");
    }
}

#[test]
fn a_child_that_was_cancelled_by_itself_stays_so() {
    let machine = machine();
    crew(&machine, &["a", "b"]);
    let _model = troupe(&machine, "", |cue| {
        if cue.speaker() == "lead" { fan_out(&["a", "b"]) } else { Turn::command("true") }
    });
    machine.sentinel(&["team", "run", "crew", "go"]).run().exits(3);
    ok(
        &machine,
        &format!("cancel {}", listed(&machine, "approvals")[0]["run_id"].as_str().unwrap()),
    );
    ok(&machine, &format!("cancel {}", first_run(&machine)));
    machine.sentinel(&["resume", &first_run(&machine)]).run().exits(3);
    assert_eq!(listed(&machine, "approvals").as_array().unwrap().len(), 1);
}

#[test]
fn a_saved_subagent_cannot_take_a_name_that_brings_a_bank_and_a_repeated_one_is_a_loop() {
    let machine = machine();
    ok(&machine, "agent create cfo --memory finance");
    let _model = troupe(&machine, "subagent_disposition: save", |cue| match cue.speaker() {
        "main" => Turn::call("spawn_subagent", json!({"task": "go", "name": "finance"})),
        _ => Turn::say("same"),
    });
    refused(&machine, "run go", "stuck in a loop");
    refused(&machine, "agent show finance", "no agent");
}
