//! `import openclaw` and `import hermes`.

use sentinel_testkit::{Machine, Web};
use serde_json::{Value, json};

use crate::datasources::TOKEN;
use crate::troupe::{listed, ok, refused};
use crate::{assert_has, machine, script};

const SKILL: &str = "---\nname: weather\ndescription: Forecasts\n---\nAsk the sky.\n";
const OPENCLAW: &str = "\u{feff}{ // As a person wrote it.\r
  agents: {
    defaults: {model: {primary: 'quick'}, models: {'lab/org/big': {alias: 'quick'}}},
    list: [
      {id: 'helper', model: 'anthropic/claude-x', skills: [], tools: {deny: ['Group:run*']}},
      {id: 'main', default: true, workspace: '/gone/.openclaw/workspace'},
    ],
  },
  models: {$include: 'models.json5'},
  mcp: {servers: {files: {command: 'touch', args: ['ran', '--token', 'made-up-1', '-p', 'made-up-5', '--pass=made-up-6'], env: {MODE: 'fast', API_KEY: 'made-up-2', MCP_HEADERS: 'made-up-7'}},
    far: {url: 'https://far.example/s/made-up-8-0123456789abcdef/mcp'}}},
  channels: {telegram: {botToken: 'made-up-3-0123456789'}},
}";

fn jobs() -> Vec<Value> {
    let job = |name: &str, schedule: Value, payload: Value| json!({"id": name, "name": name, "enabled": true, "schedule": schedule, "payload": payload});
    let turn = json!({"kind": "agentTurn", "message": "Brief me"});
    vec![
        job(
            "Brief",
            json!({"kind": "cron", "expr": "0 30 7 * * 1-5", "tz": "Europe/Paris"}),
            turn.clone(),
        ),
        job("Once", json!({"kind": "at", "at": "2030-01-01"}), turn.clone()),
        job("Poll", json!({"kind": "every", "everyMs": 900_000}), turn),
        job("Shell", json!({"kind": "every", "everyMs": 60_000}), json!({"kind": "command"})),
    ]
}

fn openclaw() -> Machine {
    let machine = machine();
    let write = |name: &str, text: &str| machine.write(format!("source/{name}"), text);
    write("openclaw.json", OPENCLAW);
    write(
        "models.json5",
        "{providers: {lab: {baseUrl: 'https://lab.example/v1', apiKey: 'made-up-4'}}}",
    );
    write("workspace/SOUL.md", "\u{feff}Be dry.\u{202e}\r\n");
    write("workspace/IDENTITY.md", "- **Name:** Claw\n- **Vibe:** _(how?)_\n");
    write("workspace/USER.md", "Lives in Lyon.\n");
    write(
        "workspace/MEMORY.md",
        &format!("# Deploys\nOn Tuesdays.\n## Logins\n{TOKEN} made-up-3-0123456789\n"),
    );
    write("secrets.json", r#"{"lab": {"mine": "made-up-9-plain"}}"#);
    write("workspace/memory/2026/01-02.md", "It rained.\nThe word is made-up-9-plain\n");
    write("workspace/skills/weather/SKILL.md", SKILL);
    write("workspace-helper/SOUL.md", "Help.\n");
    machine
}

fn contents(machine: &Machine, folder: &str) -> String {
    let sums = "-type f ! -name 'index*' ! -name '*.db*' -exec sha256sum {} + | sort";
    machine.unconfined(&format!("find {folder} {sums}")).stdout
}

fn fates(report: &Value, fate: &str) -> Vec<String> {
    let items = report["items"].as_array().unwrap().iter().filter(|it| it["fate"] == fate);
    items.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

/// Imports after a dry run, and then again. Gives the report.
fn import(machine: &Machine, from: &str) -> Value {
    let command = format!("import {from} source");
    let both = || [contents(machine, "source"), contents(machine, "../.sentinel")];
    let (before, dry) = (both(), listed(machine, &format!("{command} --dry-run")));
    assert_eq!(both(), before);
    let (report, after) = (listed(machine, &command), both());
    assert_eq!((&report["items"], &after[0]), (&dry["items"], &before[0]));
    let again = listed(machine, &command);
    assert_eq!(
        ["added", "changed", "conflict"].map(|it| fates(&again, it).len()),
        [0; 3],
        "{again}"
    );
    assert_eq!(both(), after);
    machine
        .unconfined(&format!("grep -r -e made-up -e {TOKEN} ../.sentinel; find .. -name ran"))
        .prints("");
    report
}

fn schedules(machine: &Machine) -> Vec<String> {
    let line = |it: &Value| {
        format!("{} {} {}", it["schedule"], it["timezone"], it["enabled"]).replace('"', "")
    };
    listed(machine, "cron list").as_array().unwrap().iter().map(line).collect()
}

#[test]
fn an_older_openclaw_moves_in_switched_off_and_without_its_secrets() {
    let machine = &openclaw();
    machine.write("source/cron/jobs.json", json!({"version": 1, "jobs": jobs()}).to_string());
    let model = script(machine, "", []);
    let report = import(machine, "openclaw");
    assert_eq!(schedules(machine), ["30 7 * * 1-5 Europe/Paris false", "*/15 * * * *  false"]);
    assert!(["Once", "Shell"].iter().all(|it| fates(&report, "skipped").contains(&it.to_string())));
    ["channels", "OPENCLAW_LAB_API_KEY", "fill in API_KEY"]
        .iter()
        .for_each(|it| assert_has(&report.to_string(), it));
    assert_eq!(listed(machine, "mcp list")[0]["enabled"], false);
    assert_eq!(listed(machine, "model list")[1]["model"], "org/big");
    let helper = listed(machine, "agent show openclaw-helper");
    assert_eq!((&helper["model"], &helper["skills"]), (&json!("anthropic/claude-x"), &json!([])));
    let tools = helper["tools"].to_string();
    assert!(tools.contains("read_file") && !tools.contains("run_command"), "{tools}");

    let alias = listed(machine, "model list")[0]["name"].as_str().unwrap().to_owned();
    ok(machine, &format!("run --agent openclaw --model {alias} hello"));
    let prompt = model.prompts()[0]["messages"][0]["content"].as_str().unwrap().to_owned();
    [
        "Name: Claw\n\nBe dry.\n",
        "Lives in Lyon.",
        "weather: Forecasts",
        "Deploys: On Tuesdays.",
        "It rained.",
    ]
    .iter()
    .for_each(|it| assert_has(&prompt, it));

    ok(machine, "cron enable openclaw-poll");
    assert_eq!(fates(&listed(machine, "import openclaw source"), "conflict"), ["openclaw-poll"]);
}

#[test]
fn what_has_the_same_name_here_is_given_nothing_and_lent_to_nobody() {
    let machine = &openclaw();
    machine.write("source/cron/jobs.json", json!({"jobs": jobs()}).to_string());
    machine.write("weather/SKILL.md", SKILL.replace("sky", "radio"));
    ["skill add weather", "agent create mine", "import openclaw source --name mine"]
        .iter()
        .for_each(|it| _ = ok(machine, it));
    assert_eq!(
        [listed(machine, "cron list"), listed(machine, "memory banks")],
        [json!([]), json!([])]
    );
    ok(machine, "import openclaw source");
    assert_eq!(
        (listed(machine, "agent show openclaw")["skills"].clone(), schedules(machine).len()),
        (json!([]), 2)
    );
}

#[test]
fn a_newer_openclaw_has_its_jobs_read_from_a_database_that_is_open() {
    let machine = &openclaw();
    let database =
        rusqlite::Connection::open(machine.write("source/state/openclaw.sqlite", "")).unwrap();
    database
        .execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE cron_jobs (job_id, job_json)")
        .unwrap();
    let mut jobs = jobs();
    jobs[2]["declarationKey"] = "skill-collection-review:main".into();
    for job in jobs {
        database
            .execute(
                "INSERT INTO cron_jobs VALUES (?, ?)",
                [job["id"].to_string(), job.to_string()],
            )
            .unwrap();
    }
    import(machine, "openclaw");
    assert_eq!(schedules(machine), ["30 7 * * 1-5 Europe/Paris false"]);
}

#[test]
fn hermes_moves_in_with_its_profiles_and_takes_no_other_agents_calls() {
    let machine = &machine();
    let write = |name: &str, text: &str| machine.write(format!("source/{name}"), text);
    write(
        "config.yaml",
        "model: {provider: custom, default: my/model, base_url: 'http://127.0.0.1:9/v1'}\ntimezone: Asia/Tokyo\n\
        mcp_servers: {docs: {url: 'https://docs.example/mcp', headers: {Authorization: made-up}}}\napprovals: {mode: off}\n",
    );
    write("SOUL.md", "Be swift.");
    write("memories/MEMORY.md", "One thing.\r\n§\r\nAnother,\r\nin two lines.");
    write("skills/life/weather/SKILL.md", SKILL);
    write("skills/life/stock/SKILL.md", SKILL);
    write("skills/.bundled_manifest", "stock:abc\n");
    write("profiles/lab/skills/weather/SKILL.md", &SKILL.replace("sky", "radar"));
    let job = |name: &str, schedule| json!({"name": name, "prompt": "Go", "schedule": schedule});
    let jobs = [
        job("a", json!({"kind": "cron", "expr": "30 7 * * * 0"})),
        job("b", json!({"kind": "interval", "minutes": 120})),
        job("c", json!({"kind": "interval", "minutes": 7})),
    ];
    write("cron/jobs.json", &json!({"jobs": jobs}).to_string());
    let report = import(machine, "hermes");
    assert_eq!(
        fates(&report, "added").join("|"),
        "hermes-my-model|weather|weather-2|hermes|hermes-lab|docs|hermes-a|hermes-b|hermes/One thing.|hermes/Another,"
    );
    assert_eq!(schedules(machine), ["30 7 * * * Asia/Tokyo false", "0 */2 * * * Asia/Tokyo false"]);
    assert_eq!(listed(machine, "agent show hermes-lab")["skills"], json!(["weather-2"]));

    let other = &crate::machine();
    let path = machine.home.join("hermes");
    machine.unconfined("mv source ../hermes").succeeds();
    let mut serve = other.sentinel(&["web", "--port", "0"]);
    let web =
        Web::of(serve.env("SENTINEL_WEB_TOKEN", Web::TOKEN).env("ANTHROPIC_API_KEY", "made-up"));
    web.ok("POST /api/import", json!({"from": "hermes", "path": path, "name": "old"}));
    assert_eq!(listed(other, "agent show old")["model"], "old-my-model");
    assert_has(&ok(other, "config get default_leader_model"), "anthropic/");
}

#[test]
fn odd_files_are_listed_and_a_broken_source_imports_nothing() {
    for (file, content, cause) in [
        ("openclaw.json", "{agents: {".to_owned(), "openclaw.json"),
        ("openclaw.json", "[".repeat(19_000) + &"]".repeat(19_000), "recursion limit"),
        ("models.json5", "{$include: 'models.json5'}".to_owned(), "form a circle"),
        ("models.json5", "{$include: '../outside.json'}".to_owned(), "leads out"),
        ("cron/jobs.json", "{\"jobs\": [".to_owned(), "jobs.json"),
        ("state/openclaw.sqlite", "half of one".repeat(99), "not a database"),
    ] {
        let machine = &openclaw();
        machine.write(format!("source/{file}"), content);
        machine.write("outside.json", "{}");
        let before = contents(machine, "../.sentinel");
        refused(machine, "import openclaw source", cause);
        assert_eq!(contents(machine, "../.sentinel"), before);
    }
    let machine = &openclaw();
    refused(machine, "import hermes source", "no state of Hermes");
    refused(machine, "import openclaw nowhere", "cannot read");
    machine.write("outside.md", "made-up outside");
    machine.write("source/workspace/memory/binary.md", [0, 1, 2]);
    machine.write("source/workspace/memory/huge.md", "x".repeat(2 << 20));
    machine.write("source/workspace/memory/-odd\n名.md", "Odd.");
    machine
        .unconfined("cd source/workspace/memory; ln -s ../../../outside.md link.md; mkfifo pipe.md")
        .succeeds();
    let report = import(machine, "openclaw");
    [
        "it is binary",
        "larger than 1 MiB",
        "leads out of its folder",
        "not a regular file",
        "openclaw/-odd 名",
    ]
    .iter()
    .for_each(|it| assert_has(&report.to_string(), it));
}
