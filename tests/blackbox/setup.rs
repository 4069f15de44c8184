//! `setup`, `model`, `config`, `status` and `doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use sentinel_testkit::{Machine, Run, ScriptedModel, Server, Terminal, Turn, respond};
use serde_json::json;

use crate::{ALL_AUTO, as_each_user, assert_has, machine};

const KEY: &str = "a-made-up-provider-key";

fn config(machine: &Machine) -> String {
    machine.read("../.sentinel/sentinel.yaml").unwrap()
}

fn wanting_key(turn: impl Fn(&str) -> Turn + Send + Sync + 'static) -> ScriptedModel {
    ScriptedModel::deciding(move |request| match request.header("authorization") {
        Some(given) if given.ends_with(KEY) => turn(&String::from_utf8_lossy(&request.body)),
        _ => Turn::Status(401, None),
    })
}

#[test]
fn setup_saves_only_a_key_that_works_and_no_sandbox_can_read_it() {
    let machine = machine();
    let model =
        wanting_key(|body| match body.contains("snoop") && !body.contains("tool_call_id") {
            true => Turn::command("grep -r made-up ~/.sentinel; env | grep made-up; echo looked"),
            false => Turn::say("ok"),
        });
    let before = format!("# mine\n{ALL_AUTO}");
    machine.configure(&before);
    let setup = |key: &str| {
        let arguments = [
            "setup",
            "--leash",
            "naomi",
            "--provider",
            "openai",
            "--model",
            "gpt-4.1",
            "--yes",
            "--endpoint",
        ];
        machine.sentinel(&arguments).arg(model.0.url()).env("SENTINEL_MODEL_API_KEY", key).run()
    };
    setup("wrong").exits(1).says("401").says("no model was saved");
    assert_eq!(config(&machine), before);
    assert_has(&setup(KEY).succeeds().stdout, "ok    upstream gpt-4.1");
    setup(KEY).succeeds();
    assert!(config(&machine).starts_with(&before) && !config(&machine).contains(KEY));

    machine.sentinel(&["run", "snoop"]).run().succeeds();
    assert!(model.results()[0].contains("looked") && !model.results()[0].contains("redacted"));
    let keys = || fs::read_dir(machine.state().join("provider-keys")).unwrap().flatten();
    assert_eq!(
        keys().map(|it| it.metadata().unwrap().permissions().mode() & 0o777).collect::<Vec<_>>(),
        [0o600]
    );
    let status = machine.sentinel(&["status", "--json"]).run().json();
    assert_eq!(
        json!([status["agent"], status["model"], status["tokens_today"]]),
        json!(["naomi", "gpt-4.1", 72])
    );
    machine.sentinel(&["model", "remove", "gpt-4.1"]).run().succeeds();
    assert_eq!(keys().count(), 0);
    machine.sentinel(&["run", "work"]).run().exits(1).says("no model is available");
}

#[test]
fn setup_asks_on_a_terminal_and_does_not_show_the_key() {
    let (machine, model) = (machine(), wanting_key(|_| Turn::say("ok")));
    // Any address but `127.0.0.1` and `localhost` may want a key.
    let endpoint = model.0.url().replace("127.0.0.1", "0.0.0.0");
    let mut terminal = Terminal::start(&machine, &["sentinel", "setup", "--endpoint", &endpoint]);
    for (prompt, answer) in
        [("head agent", "ada"), ("Provider", "openai"), ("Model", "m"), ("not shown", KEY)]
    {
        terminal.expect(prompt);
        terminal.send(&format!("{answer}\n"));
    }
    assert!(!terminal.expect("is now the default").contains(KEY));
    assert!(terminal.wait().success() && terminal.is_cooked());
    machine.sentinel(&["config", "get", "default_agent"]).run().prints("ada\n");
}

#[test]
fn setup_pulls_a_missing_ollama_model() {
    let ollama = Server::start(|request, stream| {
        let body = match request.path.as_str() {
            "/api/pull" if request.json()["model"] == "typo" => {
                r#"{"error": "file does not exist"}"#
            }
            "/api/pull" => {
                "{\"status\": \"pulling\", \"total\": 8000000, \"completed\": 4000000}\n{\"status\": \"success\"}"
            }
            "/api/chat" => r#"{"message": {"content": "ok"}, "done": true}"#,
            _ => "{}",
        };
        respond(stream, 200, &[], body)
    });
    let machine = machine();
    machine.sentinel(&["setup", "--yes"]).run().exits(1).says("no Ollama answers");
    machine.sentinel(&["setup", "--provider", "gemini", "--yes"]).run().exits(1).says("--model");
    machine
        .sentinel(&["setup", "--provider", "gemini", "--model", "m"])
        .run()
        .exits(1)
        .says("needs a key");
    machine.configure(&format!("muzzle_endpoint: {}", ollama.url()));
    machine.sentinel(&["setup"]).run().exits(1).says("add `--yes`");
    machine
        .sentinel(&["setup", "--yes", "--model", "typo"])
        .run()
        .exits(1)
        .says("file does not exist");
    let mut terminal = Terminal::start(&machine, &["sentinel", "setup", "--yes"]);
    terminal.expect("50% of 8 MB");
    assert!(terminal.wait().success());
    machine.sentinel(&["config", "get", "models.qwen2.5:7b.provider"]).run().prints("ollama\n");
}

#[test]
fn edits_keep_comments_and_line_ends_and_a_wrong_one_changes_nothing() {
    let machine = machine();
    let before = "# top\r\nphone_home: automatic  # why\r\nmodels:\r\n  - name: a  # first\r\n    provider: ollama\r\n    model: one\r\n";
    machine.configure(before);
    let sentinel = |line: &str| machine.sentinel(&line.split(' ').collect::<Vec<_>>()).run();
    sentinel("config set phone_home sometimes").exits(1).says("unknown value `sometimes`");
    sentinel("config set phone_hom disabled").exits(1).says("did you mean `phone_home`");
    sentinel("config set sandbox.hosts [a").exits(1).says("help: ");
    sentinel("model add a --model two").exits(1).says("already");
    sentinel("model add b --model two --endpoint nonsense").exits(1).says("help: ");
    sentinel("model remove b").exits(1).says("there is no model `b`");
    assert_eq!(config(&machine), before);
    sentinel("config set phone_home on_demand").succeeds();
    sentinel("model add b --provider openai --model gpt-oss:20b --endpoint http://127.0.0.1:1 --fallback a").succeeds();
    assert_eq!(sentinel("model list --json").json()[1]["fallbacks"], json!(["a"]));
    sentinel("model remove a").exits(1).says("falls back");
    sentinel("model remove b").succeeds();
    assert_eq!(config(&machine), before.replace("automatic", "on_demand"));
    sentinel("config set tool_routing off").succeeds();
    sentinel("config get tool_routing --json").prints("\"off\"\n");
    sentinel("config get tools.run_command").prints("needs_approval\n");
    sentinel("config set tools.run_command auto").succeeds();
    sentinel("config get tools --json").prints("{\"run_command\":\"auto\"}\n");
    sentinel("config get nonsense").exits(1).says("is not set");
}

#[test]
fn doctor_passes_a_healthy_machine_and_names_the_fix_for_each_fault() {
    as_each_user(|machine| {
        let model = ScriptedModel::new([Turn::say("ok"), Turn::say(" "), Turn::Status(404, None)]);
        let doctor = |settings: &str, flags: &[&str]| {
            machine.configure(settings);
            machine.sentinel(&["doctor"]).args(flags).run()
        };
        let healthy = doctor(&model.config("openai"), &[]).succeeds().stdout;
        for name in [
            "sandbox namespaces",
            "sandbox files",
            "sandbox Landlock",
            "sandbox seccomp",
            "leash",
            "muzzle",
            "backend",
        ] {
            assert_has(&healthy, &format!("ok    {name}: "));
        }
        let keyless = "  - {name: b, provider: anthropic, model: m}";
        for (settings, flags, failure, fix) in [
            (model.config("openai"), &[][..], "backend", "empty reply"),
            (model.config("openai"), &[], "backend", "check the model's name"),
            (String::new(), &[], "models", "sentinel setup"),
            ("modls: []".to_owned(), &[], "configuration", "did you mean `models`"),
            (
                model.config("openai") + "muzzle: {tool_calls: block}",
                &["--no-probe"],
                "tool_calls",
                "config set muzzle.tool_calls allow",
            ),
            (model.config("openai") + keyless, &["--no-probe"], "upstream b", "ANTHROPIC_API_KEY"),
        ] {
            let report = doctor(&settings, flags).exits(1).stdout;
            assert_has(report.split_once(&format!("FAIL  {failure}: ")).unwrap().1, fix);
        }
        assert_eq!(model.prompts().len(), 3);
    });
}

#[test]
fn a_key_stays_with_its_server_and_setup_tests_the_key_that_is_then_used() {
    let (machine, own, other) =
        (machine(), wanting_key(|_| Turn::say("ok")), ScriptedModel::new([Turn::say("ok")]));
    machine.configure("models: [{name: a, provider: openai, model: m, endpoint: 'http://127.0.0.1:1', api_key_env: OLD}]");
    let mut setup = machine.sentinel(&[
        "setup",
        "--provider",
        "openai",
        "--model",
        "m",
        "--name",
        "a",
        "--yes",
        "--endpoint",
        &own.0.url(),
    ]);
    setup.env("SENTINEL_MODEL_API_KEY", KEY).env("OLD", "made-up-old-key").run().succeeds();
    machine.sentinel(&["run", "work"]).env("OLD", "made-up-old-key").run().succeeds();
    machine.sentinel(&["config", "set", "models.a.endpoint", &other.0.url()]).run().succeeds();
    machine.sentinel(&["run", "work"]).run().succeeds();
    assert_eq!(other.0.requests()[0].header("authorization"), None);
}

#[test]
fn parallel_edits_are_saved_or_refused_and_never_lost() {
    let machine = machine();
    let add = |number| {
        machine.sentinel(&["model", "add", &format!("n{number}"), "--model", "x"]).spawn().unwrap()
    };
    let saved = Vec::from_iter((0..8).map(add))
        .iter_mut()
        .filter_map(|it| it.wait().unwrap().success().then_some(()))
        .count();
    assert!(saved > 0 && config(&machine).matches("name:").count() == saved);
}
