//! Killing a run anywhere loses nothing and repeats nothing.

use std::process::Stdio;

use sentinel_testkit::{Machine, Run, ScriptedModel, Turn, eventually};
use serde_json::json;

use crate::troupe::{calls, first_run, listed, ok, troupe};
use crate::{ALL_AUTO, assert_has, machine};

fn mark(word: &str) -> Turn {
    Turn::command(&format!("echo {word} >>log"))
}

/// Three effects, one of them a child's, around a read.
fn errand(machine: &Machine) -> ScriptedModel {
    troupe(machine, ALL_AUTO, |cue| match (cue.speaker(), cue.step()) {
        ("main", 0) => mark("one"),
        ("main", 1) => calls([
            ("list_dir", json!({})),
            ("spawn_subagent", json!({"task": "help", "name": "aide"})),
        ]),
        ("main/aide", 0) => mark("two"),
        ("main", 2) => mark("three"),
        _ => Turn::say("done"),
    })
}

/// Resumes as a careful person would, who looks before allowing a call again. Gives how often they were asked.
fn see_through(machine: &Machine) -> usize {
    let run = first_run(machine);
    (0..3)
        .find(|_| {
            let resumed = machine.sentinel(&["resume", "--json", &run]).run();
            let result = resumed.json();
            if result["status"] == "done" {
                return true;
            }
            assert_eq!(result["approval"]["finding"]["reason"], "outcome_unknown", "{resumed:?}");
            let word = result["approval"]["subject"].as_str().unwrap().split(' ').nth(1).unwrap();
            let has_run = machine.read("log").is_some_and(|log| log.contains(word));
            ok(machine, &format!("{} {run}", if has_run { "deny" } else { "approve" }));
            false
        })
        .unwrap()
}

/// Kills the supervisor at its first such system call, then at its second, and so on to the end.
fn kill_at_each(call: &str, stride: usize) {
    let (mut kills, mut asked) = (0, 0);
    for nth in (1..).step_by(stride) {
        let machine = machine();
        let _model = errand(&machine);
        // The database and the key exist, so that the count starts in the run itself.
        ok(&machine, "agent update main --description head");
        ok(&machine, "runs");
        let inject = format!("inject={call}:signal=KILL:when={nth}");
        let mut traced = machine.command("strace");
        traced.args(["-qq", "-o", "/dev/null", "-e", &format!("trace={call}"), "-e", &inject]);
        if traced.arg(machine.binary("sentinel")).args(["run", "work"]).run().status.success() {
            break;
        }
        if listed(&machine, "runs") == json!([]) {
            assert_eq!(machine.read("log"), None);
            continue;
        }
        (kills, asked) = (kills + 1, asked + see_through(&machine));
        assert_eq!(machine.read("log").unwrap(), "one\ntwo\nthree\n", "killed at {call} {nth}");
        let history = listed(&machine, &format!("show {}", first_run(&machine)));
        assert_eq!(
            (
                history["messages"].as_array().unwrap().len(),
                history["children"].as_array().unwrap().len()
            ),
            (9, 1),
            "killed at {call} {nth}"
        );
        ok(&machine, "audit verify");
    }
    assert!(
        kills >= 3 && (asked > 0 || call == "sendto"),
        "{call}: {kills} kills, {asked} unknown outcomes"
    );
}

#[test]
fn a_kill_at_any_sync_of_the_trail_loses_and_repeats_nothing() {
    kill_at_each("fdatasync", 1);
}

#[test]
fn a_kill_at_any_request_to_the_model_loses_and_repeats_nothing() {
    kill_at_each("sendto", 1);
}

#[test]
fn a_kill_at_any_request_to_the_sandbox_or_within_a_step_loses_and_repeats_nothing() {
    kill_at_each("sendmsg", 1);
    kill_at_each("recvmsg", 1);
}

#[test]
fn a_kill_at_any_write_to_the_database_loses_and_repeats_nothing() {
    kill_at_each("pwrite64", if std::env::var_os("SENTINEL_TEST_FULL").is_some() { 1 } else { 7 });
}

#[test]
fn a_kill_while_a_child_works_leaves_its_outcome_to_a_person() {
    for victim in ["supervisor", "executors"] {
        let machine = machine();
        let _model = troupe(&machine, ALL_AUTO, |cue| match (cue.speaker(), cue.step()) {
            ("main", 0) => Turn::call("spawn_subagent", json!({"task": "help", "name": "aide"})),
            ("main/aide", 0) => Turn::command("echo two >>log; sleep 600"),
            _ => cue.report(),
        });
        let mut child = machine
            .sentinel(&["run", "work"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the child's command has begun", || {
            machine.read("log").is_some_and(|it| !it.is_empty())
        });
        match victim {
            "supervisor" => child.kill().unwrap(),
            _ => {
                _ = machine
                    .unconfined(&format!("kill -KILL $(cat /proc/{}/task/*/children)", child.id()))
                    .succeeds()
            }
        }
        child.wait().unwrap();
        assert_eq!(see_through(&machine), 1, "{victim}");
        assert_eq!(machine.read("log").unwrap(), "two\n");
        assert_has(
            &ok(&machine, &format!("resume {}", first_run(&machine))),
            "an earlier attempt may have run",
        );
    }
}

#[test]
fn what_a_loss_of_power_takes_from_the_database_is_found_on_the_trail() {
    let machine = machine();
    let model = troupe(&machine, "", |cue| match cue.step() {
        0 => mark("one"),
        1 => mark("two"),
        _ => cue.report(),
    });
    machine.sentinel(&["run", "work"]).run().exits(3);
    let run = first_run(&machine);
    ok(&machine, &format!("approve {run} --run"));
    machine.unconfined("mkdir ~/kept && cp ~/.sentinel/sentinel.db* ~/kept").succeeds();
    ok(&machine, &format!("resume {run}"));
    machine.unconfined("rm ~/.sentinel/sentinel.db* && cp ~/kept/* ~/.sentinel").succeeds();

    assert_eq!(see_through(&machine), 2);
    assert_eq!(machine.read("log").unwrap(), "one\ntwo\n");
    assert_has(&model.prompts().pop().unwrap().to_string(), "your last steps were lost");
}

#[test]
fn of_many_processes_that_resume_a_run_one_drives_it() {
    let machine = machine();
    let _model =
        troupe(&machine, "", |cue| if cue.step() == 0 { mark("one") } else { Turn::say("done") });
    machine.sentinel(&["run", "work"]).run().exits(3);
    let run = first_run(&machine);
    let crowd = |verb: &str| {
        let spawn = |_| {
            machine
                .sentinel(&[verb, &run])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        (0..8)
            .map(spawn)
            .collect::<Vec<_>>()
            .into_iter()
            .filter_map(|mut it| it.wait().unwrap().success().then_some(()))
            .count()
    };
    assert_eq!(crowd("approve"), 1);
    assert!(crowd("resume") >= 1);
    assert_eq!(
        (machine.read("log").unwrap().as_str(), machine.entries("approval").len()),
        ("one\n", 1)
    );
}
