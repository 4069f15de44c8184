//! Driving runs and definitions through `sentinel web`.

use std::sync::mpsc;

use sentinel_testkit::{Run, Turn, Web, clients, network};
use serde_json::{Value, json};

use crate::troupe::{calls, crew, first_run, listed, ok, troupe};
use crate::{ALL_AUTO, assert_has, machine, script};

#[test]
fn the_curl_recipes_work_as_written() {
    let machine = machine();
    let _model = troupe(&machine, "", |cue| Turn::say(&format!("{} did it", cue.speaker())));
    ok(&machine, "agent create backend-dev");
    machine.write("x.py", "print(1)\n");
    machine.write("SKILL.md", "---\nname: tidy\ndescription: Tidy up.\n---\nSweep.\n");
    let web = Web::start(&machine, "web");
    let recipes = r#"
        set -e; H=(-f -H "Authorization: Bearer $TOK" -H 'Content-Type: application/json')
        curl -s "${H[@]}" $URL/api/whoami | jq -r .name
        rid=$(curl -s "${H[@]}" -d '{"scope":"agent:backend-dev","message":"build X"}' $URL/api/chat | jq -r .run_id)
        curl -sN "${H[@]}" $URL/api/runs/$rid/events | grep -c '"type":"run_done"'
        curl -s "${H[@]}" $URL/api/runs | jq -c '.[0] | [has("id", "created"), .status, .kind, .title, .task, .cron_job, .agent, .messages]'
        curl -s "${H[@]}" $URL/api/runs/$rid | jq -c '[.status, .scope, .messages[1].content, .events[0].type]'
        curl -s "${H[@]}" $URL/api/approvals
        curl -s "${H[@]}" -X POST $URL/api/runs/$rid/cancel
        curl -s "${H[@]}" -d '{"message":"also include the error log"}' $URL/api/runs/$rid/steer
        curl -s "${H[@]}" -d '{"name":"smart","provider":"openai","model":"gpt-oss:20b","endpoint":"http://127.0.0.1:11437"}' $URL/api/models | jq -r .model
        curl -s "${H[@]}" $URL/api/models | jq -c 'map(.name)'
        curl -s "${H[@]}" -d '{"name":"rex","model":"codex","cli_reasoning":"high","soul":"backend engineer"}' $URL/api/agents | jq -c .tools
        curl -s "${H[@]}" -X PUT -d '{"tools":["mcp__sentinel-uploads__mytool"]}' $URL/api/agents/rex | jq -c '[.tools, .soul, .cli_reasoning]'
        curl -s "${H[@]}" $URL/api/agents | jq -c 'map(.name)'
        curl -s "${H[@]}" "$URL/api/workspace/roots" | jq -c 'map(.root)'
        curl -s "${H[@]}" -F root=agent:rex -F path= -F file=@./x.py $URL/api/workspace/upload
        curl -s "${H[@]}" "$URL/api/workspace/list?root=agent:rex&path=" | jq -c 'map([.name, .size])'
        curl -s "${H[@]}" -F file=@SKILL.md $URL/api/skills/upload | jq -r .name"#;
    let expected = r#"main
1
[true,true,"done","chat","build X","build X",null,"backend-dev",null]
["done","agent:backend-dev","backend-dev did it","run_started"]
[]
{"stopped":[],"pending":[]}
{"queued":false,"waiting_input":false}
gpt-oss:20b
["test","smart"]
["*"]
[["mcp__sentinel-uploads__mytool"],"backend engineer","high"]
["main","backend-dev","rex"]
["naomi","agent:backend-dev","agent:rex"]
{"paths":["x.py"]}
[["x.py",9]]
tidy
"#;
    machine
        .command("bash")
        .args(["-c", recipes])
        .env("TOK", Web::TOKEN)
        .env("URL", &web.url)
        .run()
        .prints(expected);
}

#[test]
fn a_run_is_approved_answered_and_continued_and_the_trail_says_by_whom() {
    let machine = machine();
    let turns = [
        Turn::command("echo ran"),
        Turn::call("ask_user", json!({"question": "Which?"})),
        Turn::say("first"),
    ];
    let (model, web) = (script(&machine, "", turns), Web::start(&machine, "web"));
    let ada = ok(&machine, "token create ada --role operator");
    let run = web.chat("work");
    let approval = web.run_when(&run, "waiting_approval")["needs"][0]["id"].clone();
    assert_eq!(web.get("/api/approvals")[0]["preview"], "echo ran");
    let approve = format!("POST /api/approvals/{}/approve", approval.as_str().unwrap());
    web.call_as(ada.trim(), &approve, &Value::Null).is(200);
    web.call(&approve, Value::Null).refuses(409, "already answered by ada");
    assert_eq!(machine.entries("approval")[0]["by"], "ada");

    web.run_when(&run, "waiting_input");
    assert_eq!(
        web.ok(&format!("POST /api/runs/{run}/steer"), json!({"message": "x"}))["waiting_input"],
        true
    );
    web.ok(&format!("POST /api/approvals/{run}/answer"), json!({"answer": "the left one"}));
    assert_eq!(web.run_when(&run, "done")["answer"], "first");
    assert_has(&model.results().join(" "), "the left one");
    web.ok("POST /api/chat", json!({"run_id": run, "message": "more"}));
    assert_eq!(web.run_when(&run, "done")["answer"], "done");

    let receipt = web.get(&format!("/api/runs/{run}/receipts/1"));
    assert_has(receipt["entry"].as_str().unwrap(), r#""decision":"allowed""#);
    machine.write("receipt.json", receipt.to_string());
    assert_has(&ok(&machine, "audit verify --proof receipt.json"), "ok: this is entry");
    machine.write("receipt.json", receipt.to_string().replace("echo ran", "echo not"));
    machine.sentinel(&["audit", "verify", "--proof", "receipt.json"]).run().fails();
}

#[test]
fn a_stream_resumes_after_its_last_id_with_nothing_lost_or_repeated() {
    let (machine, (release, held)) = (machine(), mpsc::channel());
    let (_model, web) =
        (script(&machine, "", [Turn::Pause("Hel", held, "lo")]), Web::start(&machine, "web"));
    let mut all = web.stream(Web::TOKEN, "/api/events", "");
    assert_eq!(all.next().unwrap().0, "ready");
    let run = web.chat("greet");
    let (_, first, _) = all.find(|it| it.2["type"] == "run_started").unwrap();
    let mut own =
        web.stream(Web::TOKEN, &format!("/api/runs/{run}/events"), "Last-Event-ID: 2\r\n");
    assert_eq!(own.find(|it| it.0.is_empty()).unwrap().1, "3");
    drop(all);
    release.send(()).unwrap();
    assert!(own.any(|it| it.0 == "text"));
    assert_eq!(own.last().unwrap().0, "end");

    let count = web.run_when(&run, "done")["events"].as_array().unwrap().len();
    let resumed =
        web.stream(Web::TOKEN, &format!("/api/events?after={first}"), "").skip(1).take(count - 1);
    assert_eq!(
        Vec::from_iter(resumed.map(|it| it.2["seq"].as_u64().unwrap() as usize)),
        Vec::from_iter(2..=count)
    );
}

#[test]
fn a_reader_that_takes_nothing_holds_no_run_up() {
    let machine = machine();
    let turns = (0..12).map(|step| {
        Turn::Calls(
            "x ".repeat(400_000),
            vec![("list_dir".into(), format!(r#"{{"path": "{step}"}}"#))],
        )
    });
    let model = script(&machine, "", turns);
    machine.configure(
        &model
            .config("openai")
            .replace("endpoint:", "context_tokens: 9000000, muzzle: {}, endpoint:")
            .replace("models:", "muzzle_enabled: false\nmodels:"),
    );
    let web = Web::start(&machine, "web");
    let _stalled = web.stream(Web::TOKEN, "/api/events", "");
    web.chat("talk");
    sentinel_testkit::eventually("the run is done", || web.get("/api/runs")[0]["status"] == "done");
}

#[test]
fn a_team_is_stopped_with_every_process_and_lists_are_paged() {
    let machine = machine();
    let _model = troupe(&machine, ALL_AUTO, |cue| match cue.speaker() {
        "lead" => calls(["a", "b"].map(|it| ("delegate", json!({"agent": it, "task": "wait"})))),
        _ => Turn::command("sleep 600"),
    });
    crew(&machine, &["a", "b"]);
    let web = Web::start(&machine, "web");
    let run =
        web.ok("POST /api/chat", json!({"scope": "team:crew", "message": "go"}))["run_id"].clone();
    sentinel_testkit::eventually("all three are confined", || {
        web.get("/api/sandboxes").as_array().unwrap().len() == 3
    });
    let stopped = web.ok(&format!("POST /api/runs/{}/cancel", run.as_str().unwrap()), Value::Null);
    assert_eq!(
        (stopped["stopped"].as_array().unwrap().len(), web.get("/api/sandboxes")),
        (3, json!([]))
    );

    let page = web.get("/api/runs?limit=2");
    assert_eq!(
        web.get(&format!("/api/runs?before={}", page[1]["id"].as_str().unwrap()))[0]["id"],
        run
    );
    web.call("GET /api/runs?limit=5000", Value::Null).refuses(422, "1 to 1000");
    assert_has(
        &web.call("GET /metrics", Value::Null).body,
        "sentinel_runs{status=\"cancelled\"} 3\n",
    );
}

#[test]
fn a_run_outlives_its_service_and_a_job_that_failed_waits_in_the_inbox() {
    let machine = machine();
    let _model = troupe(&machine, "", |cue| match (cue.texts("user")[0], cue.step()) {
        ("fail", _) => Turn::Status(400, None),
        (_, 0) => Turn::command("true"),
        _ => cue.report(),
    });
    let web = Web::start(&machine, "web");
    let run = web.chat("work");
    web.run_when(&run, "waiting_approval");
    drop(web);
    ok(&machine, &format!("approve {run}"));
    let web = Web::start(&machine, "web");
    web.run_when(&run, "done");

    web.ok("POST /api/cron", json!({"name": "often", "schedule": "*/2 * * * * *", "task": "fail"}));
    sentinel_testkit::eventually("the failure is counted", || web.get("/ui/count") == 1);
    web.ok("PUT /api/cron/often", json!({"enabled": false}));
    sentinel_testkit::eventually("it is dismissed", || {
        web.ok("POST /api/cron/often/dismiss", Value::Null);
        web.get("/ui/count") == 0
    });
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let machine = machine();
    let web = Web::start(&machine, "web");
    let bearer = format!("Authorization: Bearer {}\r\n", Web::TOKEN);
    web.send("POST /api/chat", &bearer, "{\"message\": ").refuses(400, "not a JSON object");
    web.send("POST /api/chat", &bearer, &"[".repeat(100_000)).refuses(400, "not a JSON object");
    web.send("POST /api/chat", &format!("{bearer}Content-Length: 9999999999\r\n"), "")
        .refuses(413, "2 MiB");
    web.call("POST /api/chat", json!({"mesage": "x"})).refuses(422, "mesage");
    web.call("POST /api/chat", json!({"message": "x", "scope": "agent:nobody"}))
        .refuses(404, "no agent `nobody`");
    web.call("POST /api/agents", json!({"name": "../x"})).refuses(422, "not a valid name");
    web.call("POST /api/agents", json!({"name": "x", "tools": ["raed_file"]}))
        .refuses(422, "raed_file");
    web.call("PUT /api/config/max_steps", json!({"value": "many"})).refuses(422, "sentinel.yaml");
    web.call("PATCH /api/agents", Value::Null).refuses(405, "method");
    assert_eq!(
        (listed(&machine, "agent list").as_array().unwrap().len(), web.get("/api/runs")),
        (1, json!([]))
    );

    machine.write(machine.state().join("agents/bad.yaml"), "modle: x\n");
    assert_has(web.get("/api/agents")[1]["error"].as_str().unwrap(), "bad.yaml:1");
    machine.configure("tools: [");
    assert_has(&web.call("GET /ui/runs", Value::Null).is(200).body, "The configuration is broken");
    web.ok("PUT /api/config", json!({"text": "max_steps: 7\n"}));
    assert_eq!(ok(&machine, "config get max_steps"), "7\n");
}

/// Made-up requests name paths and hosts, so the server gets a network and a read-only root of its own.
#[test]
fn schemathesis_finds_no_fault_in_either_document() {
    network::isolated(|| {
        if !clients::are_installed() {
            return;
        }
        let (machine, tester) = (machine(), clients::installed("PEER_SCHEMATHESIS"));
        let _model = troupe(&machine, "", |cue| cue.report());
        for command in [
            "agent create sample",
            "team create sample --leader sample --members sample",
            "workflow create sample",
            "endpoint create sample --async",
            "cron add sample --schedule @yearly work",
            "memory add --bank sample a b",
            "run work",
        ] {
            ok(&machine, command);
        }
        let (run, here) = (first_run(&machine), machine.workspace.display());
        let existing = format!(
            "[parameters]\n'path.name' = 'sample'\n'path.id' = '{run}'\n'path.trail' = 'harness'\n'query.directory' = '{here}'"
        );
        let examples = if std::env::var_os("SENTINEL_TEST_FULL").is_some() { "50" } else { "4" };
        for (face, parameters) in [("api", ""), ("web", &*existing), ("web", "")] {
            machine.write(
                "schemathesis.toml",
                [include_str!("schemathesis.toml"), parameters].concat(),
            );
            let (mut fenced, home) = (machine.command("bwrap"), machine.home.to_str().unwrap());
            fenced.args([
                "--die-with-parent",
                "--ro-bind",
                "/",
                "/",
                "--dev",
                "/dev",
                "--bind",
                "/proc",
                "/proc",
                "--bind",
                home,
                home,
            ]);
            let web = Web::of(fenced.arg(machine.binary("sentinel")).args([face, "--port", "0"]));
            let mut command = machine.command(&tester);
            command.args(["run", &format!("{}/openapi.json", web.url), "--max-examples", examples]);
            let ran =
                command.args(["--header", &format!("Authorization: Bearer {}", Web::TOKEN)]).run();
            assert!(ran.status.success(), "{}{}", ran.stdout, ran.stderr);
        }
    });
}
