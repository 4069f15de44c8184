//! `sentinel run`: providers, the choice of model, streaming and the stored history.

use std::io::Read;
use std::process::Stdio;
use std::sync::mpsc;

use sentinel_testkit::{Run, ScriptedModel, Server, Turn, respond};
use serde_json::json;

use crate::{ALL_AUTO, as_each_user, assert_has, machine, script};

#[test]
fn each_provider_drives_a_confined_run_that_the_trail_proves() {
    as_each_user(|machine| {
        for provider in ["ollama", "openai", "anthropic"] {
            let calls = [
                ("write_file", json!({"path": "a.txt", "content": "héllo"})),
                ("run_command", json!({"command": "cat a.txt; hostname"})),
            ];
            let calls = calls.map(|(name, arguments)| (name.to_owned(), arguments.to_string()));
            let model = ScriptedModel::new([
                Turn::Calls("Let me see.".into(), calls.into()),
                Turn::say("All done."),
            ]);
            machine.configure(&(model.config(provider) + ALL_AUTO));

            machine
                .sentinel(&["run", "greet"])
                .run()
                .succeeds()
                .prints("All done.\n")
                .says("Let me see.")
                .says("> run_command cat a.txt");
            assert_eq!(
                model.results(),
                ["wrote 6 bytes to a.txt", "héllosentinel\n"],
                "{provider}"
            );
            assert_eq!(machine.read("a.txt").unwrap(), "héllo");
            let size = model.0.requests()[0].body.len();
            assert!(size < 8000, "{size}");
        }
        assert_eq!(machine.entries("decision").len(), 6);
        assert_eq!(machine.entries("outcome").len(), 6);
        machine.sentinel(&["audit", "verify"]).run().succeeds();
    });
}

#[test]
fn with_no_configuration_a_key_is_used_and_named() {
    for (key, base, header, value) in [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "x-api-key", "made-up-key-1234"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL", "authorization", "Bearer made-up-key-1234"),
    ] {
        let (machine, model) = (machine(), ScriptedModel::new([Turn::say("hi")]));
        let mut run = machine.sentinel(&["run", "greet"]);
        run.env(key, "made-up-key-1234\n").env(base, format!("{}/v1/", model.0.url()));
        run.run().succeeds().prints("hi\n").says(&format!("because `{key}` is set"));
        assert_eq!(model.0.requests()[0].header(header), Some(value));
    }
}

#[test]
fn with_no_key_a_local_model_that_calls_tools_is_used() {
    let (machine, model) = (machine(), ScriptedModel::new([Turn::say("hi")]));
    let mut run = machine.sentinel(&["run", "greet"]);
    run.env("OLLAMA_HOST", model.0.address.to_string())
        .run()
        .succeeds()
        .prints("hi\n")
        .says("model scripted (ollama at");
    assert_eq!(model.prompts()[0]["options"]["num_ctx"], 16384);
}

#[test]
fn with_neither_it_says_what_to_do_and_stores_nothing() {
    let machine = machine();
    machine
        .sentinel(&["run", "greet"])
        .run()
        .exits(1)
        .says("ANTHROPIC_API_KEY")
        .says("ollama pull");
    assert_eq!(machine.sentinel(&["runs", "--json"]).run().json(), json!([]));
}

#[test]
fn a_key_reaches_no_sandbox_no_record_and_no_redirect() {
    let (machine, key) = (machine(), "made-up-key-1234");
    let model =
        script(&machine, ALL_AUTO, [Turn::command("env; cat /proc/*/environ /proc/*/cmdline")]);
    let ran = machine.sentinel(&["run", "work"]).env("OPENAI_API_KEY", key).run().succeeds();
    assert_has(&model.results()[0], "HOME=");
    assert!(!model.results()[0].contains(key) && !ran.stderr.contains(key));
    machine.unconfined(&format!("grep -r {key} ~/.sentinel")).exits(1);

    let elsewhere = Server::saying("");
    let target = elsewhere.url();
    let redirector = ScriptedModel(Server::start(move |_, stream| {
        respond(stream, 307, &[("Location", &target)], key)
    }));
    machine.configure(&redirector.config("openai"));
    let ran = machine
        .sentinel(&["run", "work"])
        .env("OPENAI_API_KEY", key)
        .run()
        .exits(1)
        .says("redirects are not followed");
    assert!(elsewhere.requests().is_empty() && !ran.stderr.contains(key));
}

#[test]
fn a_reply_is_shown_before_it_has_ended() {
    let (machine, (go, wait)) = (machine(), mpsc::channel());
    let model = ScriptedModel::new([Turn::Pause("first half", wait, ", second half")]);
    machine.configure(&model.config("anthropic"));
    let mut child = machine
        .sentinel(&["run", "talk"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut progress, mut byte) = (Vec::new(), [0]);
    while !progress.ends_with(b"first half") {
        child.stderr.as_mut().unwrap().read_exact(&mut byte).unwrap();
        progress.extend(byte);
    }
    go.send(()).unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"first half, second half\n");
}

#[test]
fn runs_and_show_read_the_history_and_the_attestation() {
    let machine = machine();
    let hidden = machine.write(".env", "A=1");
    let _model =
        script(&machine, "sandbox: {hosts: [a.test]}", [Turn::call("list_dir", json!({}))]);
    let result = machine.sentinel(&["run", "--json", "look\n around"]).run().succeeds().json();
    let id = result["id"].as_str().unwrap();
    assert_eq!((&result["status"], &result["answer"]), (&json!("done"), &json!("done")));

    let listed = machine.sentinel(&["runs", "--json"]).run().json();
    assert_eq!(
        (&listed[0]["id"], &listed[0]["task"], &listed[0]["status"]),
        (&json!(id), &json!("look around"), &json!("done"))
    );
    assert_has(&machine.sentinel(&["runs"]).run().stdout, id);
    assert_has(&machine.sentinel(&["show", &id[..6]]).run().stdout, "> list_dir .");
    machine.sentinel(&["show", "nothing"]).run().exits(1).says("there is no run `nothing`");

    let shown = machine.sentinel(&["show", id, "--json"]).run().json();
    let events = shown["events"].as_array().unwrap();
    let kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    let expected = "run_started fs_sandbox security_attestation model_chosen briefed model_replied tool_started tool_finished model_replied run_done";
    assert_eq!(kinds.join(" "), expected);
    assert_eq!(
        (&events[1]["write"], &events[1]["hidden"]),
        (&json!([machine.workspace, "/run/sentinel/cache"]), &json!([hidden]))
    );
    assert!(events[1]["landlock_abi"].as_u64().unwrap() >= 1);
    assert_eq!(
        events[2]["egress"],
        json!({"default": "deny", "hosts": ["a.test"], "secrets": [], "published": [], "public_web": false})
    );
    assert_eq!(
        events[5]["usage"],
        json!({"input_tokens": 11, "output_tokens": 7, "cached_tokens": 0})
    );
}

#[test]
fn a_models_text_never_controls_the_terminal() {
    let (machine, hostile) = (machine(), "a\x1b]0;title\x07\u{9b}2J\rb");
    let model = ScriptedModel::new([
        Turn::command(hostile),
        Turn::raw_call(hostile, "{}"),
        Turn::say(hostile),
    ]);
    machine.configure(&(model.config("openai") + ALL_AUTO));
    let ran = machine.sentinel(&["run", hostile]).run().succeeds();
    let id =
        machine.sentinel(&["runs", "--json"]).run().json()[0]["id"].as_str().unwrap().to_owned();
    let shown = machine.sentinel(&["show", &id, "--json"]).run();
    assert_eq!(shown.json()["answer"], hostile);
    for ran in
        [ran, shown, machine.sentinel(&["runs"]).run(), machine.sentinel(&["show", &id]).run()]
    {
        assert!(!(ran.stdout + &ran.stderr).contains(['\x1b', '\x07', '\u{9b}', '\r']));
    }
}
