//! `sentinel api`: the operator's endpoints, and agents as OpenAI's models.

use sentinel_testkit::{Run, Turn, Web, clients, eventually};
use serde_json::{Value, json};

use crate::troupe::{cues, ok, refused, troupe};
use crate::{assert_has, machine};

#[test]
fn an_endpoints_token_starts_only_its_scope_and_within_its_rate() {
    let machine = machine();
    let model = troupe(&machine, "", |cue| {
        Turn::say(&format!("{} heard {}", cue.speaker(), cue.texts("user")[0].len()))
    });
    ok(&machine, "agent create helper");
    refused(&machine, "endpoint create lost --agent nobody", "no agent `nobody`");
    let [ask, hook] = ["ask --agent helper --rate-limit 2", "hook --async --prompt Triage."]
        .map(|it| ok(&machine, &format!("endpoint create {it}")));
    let (api, ask, hook, hello) =
        (Web::start(&machine, "api"), ask.trim(), hook.trim(), json!({"message": "hello"}));

    let answered = api.call_as(ask, "POST /endpoints/ask", &hello).is(200).json();
    assert_eq!([&answered["status"], &answered["answer"]], ["done", "helper heard 5"]);
    api.call_as(ask, "POST /endpoints/hook", &hello).refuses(403, "not that endpoint's");
    api.call_as(ask, "GET /api/runs", &Value::Null).is(404);
    api.call_as(ask, "POST /endpoints/ask", &hello).is(200);
    assert_has(&api.call_as(ask, "POST /endpoints/ask", &hello).is(429).head, "retry-after: ");

    let sent = machine
        .unconfined(&format!(
            "curl -s -d '{{\"action\": \"opened\"}}' http://any:{hook}@{}/endpoints/hook",
            api.authority()
        ))
        .json();
    let poll = |run: &Value| {
        api.call_as(
            hook,
            &format!("GET /endpoints/hook/runs/{}", run["run_id"].as_str().unwrap()),
            &Value::Null,
        )
    };
    eventually("the run is done", || poll(&sent).json()["status"] == "done");
    let task = cues(&model, "main")[0].texts("user")[0].to_owned();
    assert!(task.starts_with("Triage.") && task.ends_with("{\"action\": \"opened\"}"), "{task}");
    poll(&answered).refuses(404, "no run");

    ok(&machine, "endpoint token hook");
    poll(&sent).is(401);
    ok(&machine, "endpoint remove ask");
    api.call_as(ask, "POST /endpoints/ask", &hello).is(401);
}

#[test]
fn a_caller_that_waits_too_long_gets_the_runs_id_and_cannot_approve() {
    let machine = machine();
    let _model = troupe(&machine, "", |cue| {
        if cue.step() == 0 { Turn::command("echo ran") } else { cue.report() }
    });
    let token = ok(&machine, "endpoint create ask");
    machine.write(machine.state().join("endpoints/ask.yaml"), "timeout: 1\n");
    let api = Web::start(&machine, "api");
    let waiting =
        api.call_as(token.trim(), "POST /endpoints/ask", &json!({"message": "go"})).is(202).json();
    let run = waiting["run_id"].as_str().unwrap();
    let poll = || {
        api.call_as(token.trim(), &format!("GET /endpoints/ask/runs/{run}"), &Value::Null).json()
    };
    eventually("it waits", || poll()["status"] == "waiting_approval");
    Web::start(&machine, "web")
        .call_as(token.trim(), &format!("POST /api/approvals/{run}/approve"), &Value::Null)
        .is(403);
    ok(&machine, &format!("approve {run}"));
    eventually("it is done", || poll()["answer"].as_str().is_some_and(|it| it.contains("ran")));
}

#[test]
fn the_official_sdk_takes_agents_for_models() {
    sentinel_testkit::network::isolated(with_the_sdk);
}

fn with_the_sdk() {
    if !clients::are_installed() {
        return;
    }
    let machine = machine();
    let model = troupe(&machine, "", |cue| match cue.step() {
        _ if cue.texts("user")[0] == "fail" => Turn::Status(400, None),
        0 => Turn::Calls("Looking.".to_owned(), vec![("list_dir".to_owned(), "{}".to_owned())]),
        _ => Turn::say(&format!("I am {}.", cue.speaker())),
    });
    ok(&machine, "agent create helper");
    let (narrow, api) =
        (ok(&machine, "endpoint create ask --agent helper"), Web::start(&machine, "api"));
    let script = machine.write("agents.mjs", include_str!("agents.mjs"));
    let mut node = machine.command(clients::installed("PEER_NODE"));
    node.arg(script)
        .arg(clients::installed("PEER_SDKS"))
        .args([&api.url, Web::TOKEN, narrow.trim()])
        .run()
        .succeeds();
    assert_has(
        cues(&model, "helper")[0].texts("user")[0],
        r#"{"role":"system","content":"Be brief."}"#,
    );
    assert_eq!(cues(&model, "main").iter().filter(|it| it.texts("user")[0] == "fail").count(), 1);
}
