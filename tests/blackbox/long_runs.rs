//! Compaction, loops, background commands and parallel reads.

use std::sync::{Arc, Barrier};

use sentinel_testkit::{Run, Server, Turn, respond};
use serde_json::json;

use crate::troupe::{Cue, calls, cues, first_run, listed, ok, troupe};
use crate::{ALL_AUTO, assert_has, machine, results, script};

/// Prints 3 kB a step for 30 steps. It knows where it is only from the latest result.
fn count_to_thirty(cue: &Cue) -> Turn {
    let done =
        cue.texts("tool").last().map_or(0, |it| it.split(' ').next().unwrap().parse().unwrap());
    match (cue.speaker(), done) {
        ("", _) => Turn::say("counting went well"),
        (_, 30) => Turn::say("done"),
        (_, done) => Turn::command(&format!("echo {} $(seq 1000 1600)", done + 1)),
    }
}

#[test]
fn a_long_run_is_compacted_and_keeps_its_task_its_rules_and_its_transcript() {
    let machine = machine();
    let model = troupe(&machine, "", count_to_thirty);
    machine
        .configure(&(model.config("openai").replace('}', ", context_tokens: 10000}") + ALL_AUTO));
    ok(&machine, "agent update main --soul Never-skip.");
    assert_eq!(ok(&machine, "run count to thirty"), "done\n");

    assert!(
        model.0.requests().iter().all(|it| it.body.len() < 40_000) && cues(&model, "").len() >= 2
    );
    let (first, last) = (cues(&model, "main").remove(0), cues(&model, "main").pop().unwrap());
    assert!(last.system() == first.system() && last.system().contains("Never-skip."));
    assert!(
        last.texts("user")[0].starts_with("count to thirty")
            && last.texts("user")[0].ends_with("counting went well")
    );
    let run = first_run(&machine);
    assert_eq!(listed(&machine, &format!("show {run}"))["messages"].as_array().unwrap().len(), 62);
    machine
        .unconfined(&format!("grep -q 'run_command: 1 1000' ~/.sentinel/runs/{run}/transcript-*"))
        .succeeds();
}

#[test]
fn a_provider_that_says_the_context_is_full_gets_less() {
    let machine = machine();
    let model = troupe(&machine, ALL_AUTO, |cue| match cue.0.to_string().len() {
        40_000.. => Turn::Overflow,
        _ => count_to_thirty(cue),
    });
    assert_eq!(ok(&machine, "run count"), "done\n");
    assert!(!cues(&model, "").is_empty());
}

#[test]
fn each_request_extends_the_one_before_even_across_processes() {
    let machine = machine();
    let model = script(&machine, "", [Turn::call("list_dir", json!({})), Turn::command("true")]);
    machine.sentinel(&["run", "work"]).run().exits(3);
    ok(&machine, "memory add New note");
    ok(&machine, &format!("approve {}", first_run(&machine)));
    ok(&machine, &format!("resume {}", first_run(&machine)));
    for [before, after] in model.prompts().array_windows() {
        let [earlier, later] = [before, after].map(|it| it["messages"].as_array().unwrap());
        assert!(later.starts_with(earlier) && before["tools"] == after["tools"]);
    }
}

#[test]
fn a_repeatable_tool_is_never_skipped_as_a_loop() {
    let polls = || (0..50).map(|_| Turn::call("list_dir", json!({})));
    assert!(
        results(&machine(), "repeatable: [list_dir]", polls())
            .iter()
            .all(|it| !it.contains("loop"))
    );
    assert_has(&results(&machine(), "", polls().take(4))[3], "skipped as a loop");
}

#[test]
fn a_background_command_runs_while_the_agent_works() {
    let background =
        |command: &str| Turn::call("run_command", json!({"command": command, "background": true}));
    let told = results(
        &machine(),
        "",
        [
            background(
                "echo early; touch up; until [ -e go ]; do sleep 0.01; done; echo late; exit 3",
            ),
            background("flock held sh -c 'touch locked; yes'"),
            Turn::command("until [ -e up -a -e locked ]; do sleep 0.01; done"),
            Turn::call("command_output", json!({"id": 1})),
            Turn::command("touch go"),
            Turn::call("command_output", json!({"id": 1, "wait": 60})),
            Turn::call("stop_command", json!({"id": 2})),
            Turn::command("flock -w 60 held echo free"),
            Turn::call("command_output", json!({"id": 1})),
        ],
    );
    assert_eq!(
        [&told[0], &told[3], &told[5], &told[7]],
        [
            "started in the background with id 1",
            "early\n[still running]",
            "late\n[exit status 3]",
            "free\n"
        ]
    );
    assert_has(&told[6], "killed by signal 9");
    assert_has(&told[8], "no background command");
}

#[test]
fn reads_of_one_reply_run_at_once_and_keep_their_order_around_a_write() {
    let (machine, meeting) = (machine(), Arc::new(Barrier::new(3)));
    let server = Server::start(move |request, stream| {
        meeting.wait();
        respond(stream, 200, &[], &request.path)
    });
    machine.write("a", "old");
    let fetch = |page| ("web_fetch", json!({"url": format!("{}/{page}", server.url())}));
    let read = || ("read_file", json!({"path": "a"}));
    let turn = calls([
        fetch(1),
        read(),
        fetch(2),
        fetch(3),
        ("write_file", json!({"path": "a", "content": "new"})),
        read(),
    ]);
    let told = results(
        &machine,
        &format!("policy: {{allow: {{networkHosts: ['{}']}}}}", server.address),
        [turn],
    );
    assert_eq!(told, ["/1", "old", "/2", "/3", "wrote 3 bytes to a", "new"]);
}
