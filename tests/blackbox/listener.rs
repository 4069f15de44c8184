//! Muzzle as other programs see it: raw HTTP, the official SDKs and the real agent CLIs.

use std::io::Write;
use std::sync::mpsc;
use std::{env, thread};

use sentinel_testkit::{
    Machine, Run, ScriptedModel, Served, Server, Turn, cannot_run, clients, eventually, network,
    provider, respond,
};
use serde_json::{Value, json};

use crate::inspection::secret;
use crate::{assert_has, machine};

const CHAT: &str = "/v1/chat/completions";

/// Serves every provider from `upstream`.
fn serve(machine: &Machine, upstream: &Server, settings: &str) -> Served {
    let alias = |it| {
        format!(
            "  - {{name: {it}, provider: {it}, model: real-{it}, endpoint: '{}'}}\n",
            upstream.url()
        )
    };
    machine.configure(&format!(
        "{settings}\nmodels:\n{}",
        ["openai", "anthropic", "gemini", "ollama"].map(alias).concat()
    ));
    Served::start(machine)
}

fn chat(text: &str) -> Value {
    json!({"model": "m", "max_tokens": 100, "messages": [{"role": "user", "content": text}]})
}

/// What each SDK makes of the reply, whole and streamed. An error is its message.
fn through_sdks(machine: &Machine, served: &Served, prompt: &str) -> Vec<(String, Value)> {
    let (Some(sdks), Some(node)) = (env::var_os("PEER_SDKS"), env::var_os("PEER_NODE")) else {
        cannot_run("the providers' SDKs are missing; `scripts/test` installs them");
        return Vec::new();
    };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/blackbox/sdks.mjs");
    let ran =
        machine.command(node).arg(script).arg(sdks).args([&served.url, &served.key, prompt]).run();
    let results = ran.succeeds().json().as_object().unwrap().clone();
    assert_eq!(results.len(), 10);
    results.into_iter().collect()
}

#[test]
fn the_official_sdks_work_and_both_directions_are_masked() {
    let (machine, padding, arguments) =
        (machine(), "Wörds go by. ".repeat(40), json!({"path": "a", "content": "é\n"}));
    let text = format!("{padding}{0} {padding}{0}", secret());
    let upstream = provider(&text, &arguments);
    let served = serve(&machine, &upstream, "muzzle: {secrets: {reply: redact}}");
    let results = through_sdks(&machine, &served, &format!("use {}", secret()));
    for (way, result) in &results {
        assert_eq!(
            *result,
            json!([text.replace(&secret(), "«redacted»"), "write_file", arguments]),
            "{way}"
        );
    }
    for request in upstream.requests() {
        assert_has(str::from_utf8(&request.body).unwrap(), "use «redacted»");
        assert!(!format!("{request:?}").contains(&served.key));
        assert_eq!(format!("{request:?}").contains(Served::REAL_KEY), request.path != "/api/chat");
    }
    let usage = machine.sentinel(&["usage", "--json"]).run().json();
    let tokens = |field: &str| usage[0][field].as_u64().unwrap_or(0) as usize;
    assert_eq!(
        (tokens("input_tokens"), tokens("output_tokens")),
        (11 * results.len(), 7 * results.len())
    );
}

#[test]
fn a_call_that_writes_a_mask_back_reaches_no_sdk_in_working_order() {
    let machine = machine();
    let upstream = provider("so", &json!({"path": "a", "content": "KEY=«redacted»"}));
    let served = serve(&machine, &upstream, "");
    for (prompt, name) in [
        ("plain".to_owned(), "write_file"),
        ("it held «redacted»".to_owned(), "sentinel_refused_this_call"),
        (secret(), "sentinel_refused_this_call"),
    ] {
        for (way, result) in through_sdks(&machine, &served, &prompt) {
            assert_eq!(
                (&result[1], result[2]["reason"].is_string()),
                (&json!(name), name != "write_file"),
                "{way}"
            );
        }
    }
}

#[test]
fn every_sdk_reports_a_block() {
    let (machine, upstream) = (machine(), provider("about Bluebird", &json!({})));
    for (settings, prompt, said) in [
        (
            "muzzle: {denylist: [bluebird]}",
            "Bluebird?",
            "blocked a listed term (term) in a request",
        ),
        ("muzzle: {denylist: [bluebird]}", "what?", "blocked a listed term (term) in a reply"),
        ("muzzle: {tool_calls: block}", "what?", "blocked a tool call (write_file)"),
    ] {
        for (way, result) in through_sdks(&machine, &serve(&machine, &upstream, settings), prompt) {
            assert!(result.as_str().is_some_and(|it| it.contains(said)), "{way}: {result}");
        }
    }
}

#[test]
fn only_its_own_key_and_endpoints_that_it_can_inspect_pass() {
    let (machine, upstream) = (machine(), provider("hi", &json!({})));
    let served = serve(&machine, &upstream, "");
    let (body, key) = (chat("hi").to_string(), format!("\r\nx-api-key: {}", served.key));
    for (line, headers, body, status) in [
        ("POST /v1/messages", "", &*body, 401),
        ("POST /v1/messages", "\r\nx-api-key: someone-elses", &body, 401),
        ("POST /v1/files", &key, &body, 403),
        ("POST /v1/messages/batches", &key, &body, 403),
        ("POST /api/pull", &key, &body, 403),
        ("POST /v1beta/models/../files:generateContent", &key, &body, 403),
        ("POST /v1/messages", &format!("{key}\r\ncontent-encoding: zstd"), &body, 415),
        ("POST /v1/messages", &format!("{key}\r\ncontent-length: 99999999999"), "", 413),
        ("POST /v1/messages", &key, "[1]", 400),
        ("POST /v1/messages", &key, &"{\"a\":".repeat(10_000), 400),
        ("POST /v1/chat/completions", &key, r#"{"stream": true, "n": 2}"#, 400),
        ("\0", "", "", 400),
    ] {
        let (found, response) = served.send(&format!("{line} HTTP/1.1{headers}"), body);
        assert_eq!(found, status, "{line}: {response}");
        assert_has(&response, "\\n help: ");
    }
    assert!(upstream.requests().is_empty());
    assert_eq!(
        served
            .send(&format!("POST /v1/messages HTTP/1.1{key}\r\nauthorization: Bearer other"), &body)
            .0,
        200
    );
    assert_eq!(upstream.requests()[0].header("authorization"), None);
    machine.sentinel(&["muzzle", "serve", "--host", "0.0.0.0"]).run().exits(1).says("unencrypted");
}

#[test]
fn unknown_fields_and_signed_blocks_pass_unaltered_and_an_alias_is_resolved() {
    let (machine, upstream) = (machine(), provider("hi", &json!({})));
    let request = |model: &str, note: &str| {
        let thinking = json!({"type": "thinking", "thinking": secret(), "signature": "c2ln"});
        json!({"model": model, "novel": {"note": note}, "messages": [{"role": "assistant", "content": [thinking]}]})
    };
    let (_, response) =
        serve(&machine, &upstream, "").post("/v1/messages", &request("anthropic", &secret()));
    assert_has(&response, r#""novel":1"#);
    assert_eq!(upstream.requests()[0].json(), request("real-anthropic", "«redacted»"));
    let actions: Vec<_> =
        machine.entries("inspection").iter().map(|it| it["action"].clone()).collect();
    assert_eq!(actions, ["redact", "log"]);
}

#[test]
fn a_hosted_tool_needs_a_grant() {
    let (machine, upstream) = (machine(), provider("hi", &json!({})));
    let request =
        json!({"model": "m", "tools": [{"type": "web_search_20250305", "name": "web_search"}]});
    let (status, response) =
        serve(&machine, &upstream, "muzzle_enabled: false").post("/v1/messages", &request);
    assert_eq!((status, upstream.requests().len()), (400, 0));
    assert_has(&response, "hosted_tools: [web_search]");
    assert_eq!(
        serve(&machine, &upstream, "muzzle: {hosted_tools: [web_search]}")
            .post("/v1/messages", &request)
            .0,
        200
    );
}

#[test]
fn a_providers_error_arrives_with_its_wait_and_without_the_key() {
    let body =
        json!({"error": {"message": format!("slow down, {}", Served::REAL_KEY)}}).to_string();
    let upstream =
        Server::start(move |_, stream| respond(stream, 429, &[("Retry-After", "7")], &body));
    let (status, response) = serve(&machine(), &upstream, "").post(CHAT, &chat("hi"));
    assert_eq!(status, 429);
    assert_has(&response, "retry-after: 7");
    assert_has(&response, r#"{"error":{"message":"slow down, «redacted»"}}"#);
}

#[test]
fn half_a_tool_call_never_leaves() {
    let model = ScriptedModel::new([Turn::Cut(Box::new(Turn::command("touch half")))]);
    let (_, response) = serve(&machine(), &model.0, "").post(CHAT, &json!({"stream": true}));
    assert_has(&response, "broke off");
    assert!(!response.contains("run_command") && !response.contains("[DONE]"), "{response}");
}

#[test]
fn a_call_after_the_first_finish_reason_passes_only_if_it_is_finished_too() {
    let call = |name: &str, end: Value| {
        let delta =
            json!({"tool_calls": [{"id": name, "function": {"name": name, "arguments": "{}"}}]});
        format!("data: {}\n\n", json!({"choices": [{"delta": delta, "finish_reason": end}]}))
    };
    for (end, passes) in [(json!("tool_calls"), true), (Value::Null, false)] {
        let body = call("first", json!("tool_calls")) + &call("second", end);
        let upstream = Server::start(move |_, stream| respond(stream, 200, &[], &body));
        let (_, response) = serve(&machine(), &upstream, "").post(CHAT, &json!({"stream": true}));
        assert_eq!(
            (response.contains("second"), response.contains("broke off")),
            (passes, !passes)
        );
    }
}

#[test]
fn a_finding_that_cannot_be_recorded_fails_the_call() {
    let (machine, upstream) = (machine(), provider("hi", &json!({})));
    let served = serve(&machine, &upstream, "");
    assert_eq!(served.post(CHAT, &chat(&secret())).0, 200);
    machine.unconfined("truncate -s 0 ~/.sentinel/trails/*.jsonl").succeeds();
    assert_eq!(
        (served.post(CHAT, &chat(&format!("{}x", secret()))).0, upstream.requests().len()),
        (500, 1)
    );
}

#[test]
fn a_call_in_flight_holds_its_share_of_the_budget_against_other_processes() {
    let (machine, (go, wait)) = (machine(), mpsc::channel());
    let model = ScriptedModel::new([Turn::Pause("a", wait, "b"), Turn::say("c")]);
    let [first, second] =
        [(); 2].map(|()| serve(&machine, &model.0, "budgets: {day: {tokens: 200}}"));
    thread::scope(|scope| {
        let slow = scope.spawn(|| first.post(CHAT, &chat("hi")).0);
        eventually("the first call is in flight", || model.prompts().len() == 1);
        let (status, response) = second.post(CHAT, &chat("hi"));
        go.send(()).unwrap();
        assert_eq!((status, slow.join().unwrap()), (402, 200));
        assert_has(&response, "budgets.day.tokens");
    });
    assert_eq!(second.post(CHAT, &chat("hi")).0, 200);
}

#[test]
fn a_reply_ends_at_its_last_event_even_if_the_server_holds_on() {
    let upstream = Server::start(|request, stream| {
        let end = match request.path.as_str() {
            CHAT => "data: {\"choices\": [{\"finish_reason\": \"stop\"}]}\n\ndata: [DONE]\n\n",
            "/api/chat" => "{\"done\": true}\n",
            _ => "data: {\"type\": \"message_stop\"}\n\n",
        };
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{end}\r\n",
            end.len()
        )
    });
    let served = serve(&machine(), &upstream, "");
    for path in [CHAT, "/api/chat", "/v1/messages"] {
        let (status, response) = served.post(path, &json!({"stream": true}));
        assert!(
            status == 200 && !response.contains("error") && response.ends_with("0\r\n\r\n"),
            "{response}"
        );
    }
}

#[test]
fn the_real_clients_work_through_it_and_never_send_a_secret_on() {
    if !clients::are_installed() {
        return;
    }
    network::isolated(|| {
        let machine = machine();
        machine.write("notes.txt", format!("deploy with {}\n", secret()));
        let model = ScriptedModel::deciding(|request| {
            let body = String::from_utf8_lossy(&request.body);
            match request.path.as_str() {
                _ if body.contains("deploy with") => Turn::say("done"),
                "/v1/responses" => Turn::call("exec_command", json!({"cmd": "cat notes.txt"})),
                _ => Turn::call("Bash", json!({"command": "cat notes.txt"})),
            }
        });
        let served = serve(&machine, &model.0, "");
        let mut claude = clients::claude(&machine, &model, "read");
        claude.env("ANTHROPIC_BASE_URL", &served.url).env("ANTHROPIC_API_KEY", &served.key);
        assert_has(&claude.run().succeeds().stdout, "done");
        let provider = format!(
            "name = 'm', base_url = '{}/v1', wire_api = 'responses', env_key = 'KEY'",
            served.url
        );
        let mut codex = clients::codex(
            &machine,
            &format!("model_provider = 'm'\nmodel_providers.m = {{ {provider} }}"),
        );
        codex.env("KEY", &served.key).args([
            "exec",
            "--skip-git-repo-check",
            "-s",
            "workspace-write",
            "read",
        ]);
        assert_has(&codex.run().succeeds().stdout, "done");
        let sent: Vec<_> = model.prompts().iter().map(Value::to_string).collect();
        assert_eq!(sent.iter().filter(|it| it.contains("deploy with «redacted»")).count(), 2);
        assert!(sent.iter().all(|it| !it.contains(&secret())));
        assert_eq!(machine.entries("inspection").len(), 1, "{}", machine.trail_text());
    });
}
