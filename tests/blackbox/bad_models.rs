//! Models and providers that misbehave get an error or end the run with a reason.

use std::iter::repeat_with;

use sentinel_testkit::{Machine, Run, ScriptedModel, Server, Turn, respond};
use serde_json::json;

use crate::{ALL_AUTO, assert_has, machine, results, script};

/// Runs to failure, and checks that the reason and the history were stored.
fn failure(machine: &Machine, model: &ScriptedModel, settings: &str) -> (String, String) {
    machine.configure(&format!("{}{ALL_AUTO}{settings}", model.config("openai")));
    let result = machine.sentinel(&["run", "--json", "work"]).run().exits(1).json();
    let id = result["id"].as_str().unwrap().to_owned();
    let shown = machine.sentinel(&["show", &id, "--json"]).run().json();
    assert_eq!(
        (&shown["status"], &shown["error"], &shown["messages"][0]["content"]),
        (&json!("failed"), &result["error"], &json!("work"))
    );
    machine.sentinel(&["audit", "verify"]).run().succeeds();
    (id, result["error"].as_str().unwrap().to_owned())
}

#[test]
fn unusable_calls_get_a_tool_error_in_every_format() {
    for provider in ["ollama", "openai", "anthropic"] {
        let machine = machine();
        let model = ScriptedModel::new([
            Turn::raw_call("read_file", "{\"path\": "),
            Turn::call("launch_rockets", json!({})),
            Turn::call("write_file", json!({"path": "a"})),
            Turn::call("read_file", json!({"path": 7})),
            Turn::say("sorry"),
        ]);
        machine.configure(&model.config(provider));
        machine.sentinel(&["run", "work"]).run().succeeds().prints("sorry\n");
        let expected = [
            "invalid arguments for `read_file`",
            "unknown tool `launch_rockets`",
            "missing field `content`",
            "expected a string",
        ];
        assert_eq!(model.results().len(), expected.len());
        model.results().iter().zip(expected).for_each(|(result, part)| assert_has(result, part));
    }
}

#[test]
fn hostile_arguments_take_nothing_down() {
    let told = results(
        &machine(),
        "",
        [
            Turn::raw_call("read_file", &"[".repeat(100_000)),
            Turn::call("read_file", json!({"path": "a\0b"})),
            Turn::command("echo \0"),
            Turn::command(&format!(": {}", "x".repeat(200_000))),
            Turn::call("search_files", json!({"pattern": "(", "regex": true})),
            Turn::call("run_command", json!({"command": "exit 1", "timeout": u64::MAX})),
        ],
    );
    assert!(
        told[..5].iter().all(|result| result.starts_with("error: ") && result.len() < 2000),
        "{told:?}"
    );
}

#[test]
fn the_same_call_again_and_again_is_skipped_and_then_ends_the_run() {
    let machine = machine();
    let model = ScriptedModel::new(repeat_with(|| Turn::command("echo ran >>log")).take(100));
    assert_has(&failure(&machine, &model, "").1, "stuck in a loop");
    assert_has(model.results().last().unwrap(), "skipped as a loop");
    assert_eq!(machine.read("log").unwrap().lines().count(), 3);
}

#[test]
fn a_repeated_call_whose_result_changes_is_no_loop() {
    let told =
        results(&machine(), "", repeat_with(|| Turn::command("echo >>log; wc -l <log")).take(12));
    assert_eq!(told[11], "12\n");
}

#[test]
fn a_run_ends_at_its_limit_of_steps() {
    let model = ScriptedModel::new((0..100).map(|n| Turn::command(&format!("echo {n}"))));
    assert_has(&failure(&machine(), &model, "max_steps: 4").1, "limit of 4 steps");
    assert_eq!(model.prompts().len(), 4);
}

#[test]
fn an_endless_empty_or_unreadable_reply_ends_the_run_with_its_reason() {
    assert_has(
        &failure(&machine(), &ScriptedModel::new([Turn::Endless]), "").1,
        "did not end within 2 MiB",
    );
    assert_has(&failure(&machine(), &ScriptedModel::new([Turn::say(" ")]), "").1, "empty reply");
    let web_page = ScriptedModel(Server::start(|_, stream| respond(stream, 200, &[], "<html>\n")));
    assert_has(&failure(&machine(), &web_page, "").1, "`<html>` is not JSON");
}

#[test]
fn a_busy_provider_is_retried_and_half_a_call_is_never_run() {
    let machine = machine();
    let cut = Turn::Cut(Box::new(Turn::command("touch half")));
    let model = script(
        &machine,
        ALL_AUTO,
        [cut, Turn::Status(429, Some("0")), Turn::Status(503, Some("0"))],
    );
    machine
        .sentinel(&["run", "work"])
        .run()
        .succeeds()
        .prints("done\n")
        .says("429: scripted trouble; retrying");
    assert_eq!((model.prompts().len(), machine.read("half")), (4, None));
}

#[test]
fn retries_are_bounded_and_the_failed_run_can_be_resumed() {
    for (status, wait, attempts) in [(500, "0", 5), (429, "86400", 1), (401, "0", 1)] {
        let machine = machine();
        let trouble = repeat_with(move || Turn::Status(status, Some(wait))).take(attempts);
        let model = ScriptedModel::new(
            [Turn::command("echo ran >>log")].into_iter().chain(trouble).chain([Turn::say("back")]),
        );
        let (id, reason) = failure(&machine, &model, "");
        assert_has(&reason, &format!("answered {status}"));
        machine.sentinel(&["resume", &id]).run().succeeds().prints("back\n");
        assert_eq!(machine.read("log").unwrap(), "ran\n");
    }
}
