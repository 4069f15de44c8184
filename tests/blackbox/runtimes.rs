//! The real Claude Code and Codex as agents, against a scripted model.

use std::process::{Command, Stdio};

use sentinel_testkit::network::isolated;
use sentinel_testkit::{Machine, Run, ScriptedModel, Turn, clients, eventually};
use serde_json::{Value, json};

use crate::clients::{heard, model};
use crate::troupe::{first_run, listed, ok, refused};
use crate::{assert_has, machine};

const WORKSPACE: &str = "../.sentinel/agents/rex/workspace";

struct Runtime {
    name: &'static str,
    provider: &'static str,
    shell: fn(&str) -> Turn,
    remember: fn(Value) -> Turn,
    effort: &'static str,
}

const CLAUDE: Runtime = Runtime {
    name: "claude-code",
    provider: "anthropic",
    shell: |command| Turn::call("Bash", json!({ "command": command })),
    remember: |note| Turn::call("mcp__sentinel__remember", note),
    effort: "/output_config/effort",
};
const CODEX: Runtime = Runtime {
    name: "codex",
    provider: "openai",
    shell: |command| Turn::call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
    remember: |note| Turn::call("mcp__sentinel/remember", note),
    effort: "/reasoning/effort",
};

impl Runtime {
    fn with(&self, settings: &str, turns: Vec<Turn>, test: impl FnOnce(&Machine, &ScriptedModel)) {
        let (machine, model) = (machine(), model(turns));
        let alias = format!(
            "{{name: m, provider: {}, model: m, endpoint: '{}', api_key_env: MADE_UP}}",
            self.provider,
            model.0.url()
        );
        machine.configure(&format!("models: [{alias}]\n{settings}"));
        ok(
            &machine,
            &format!(
                "agent create rex --model {} --soul Rex-is-terse. --tools remember",
                self.name
            ),
        );
        test(&machine, &model);
    }

    fn works_through_the_gate(&self) {
        let turns = vec![
            (self.shell)("echo made-$((6 * 7)) | tee made"),
            (self.shell)("cat .env"),
            (self.remember)(json!({"title": "Answer", "content": "It is 42."})),
        ];
        self.with("tools: {run_command: auto}", turns, |machine, model| {
            machine.write(format!("{WORKSPACE}/.env"), "A=made-up-secret");
            let chosen = if self.name == "codex" { "gpt-5.1-codex" } else { "claude-opus-5-6" };
            ok(machine, &format!("agent update rex --cli-model {chosen} --cli-reasoning high"));
            sentinel(machine, "run --agent rex work").run().succeeds().prints("done\n");
            let told = heard(model);
            ["made-42", "is forbidden", "Rex-is-terse."]
                .iter()
                .for_each(|part| assert_has(&told, part));
            assert!(!told.contains("made-up-secret") && !told.contains("edit_soul"));
            assert!(
                model
                    .prompts()
                    .iter()
                    .any(|it| it["model"] == chosen
                        && it.pointer(self.effort) == Some(&json!("high")))
            );
            assert_has(&ok(machine, "memory search --bank rex answer"), "It is 42.");

            let run = first_run(machine);
            let events = listed(machine, &format!("show {run}"))["events"].take();
            let of = |kind: &str| {
                Vec::from_iter(
                    events.as_array().unwrap().iter().filter(|it| it["type"] == kind).cloned(),
                )
            };
            assert_eq!(
                (
                    &of("security_attestation")[0]["cli_runtime"],
                    &of("security_attestation")[0]["muzzle_inspected"]
                ),
                (&json!(self.name), &json!(true))
            );
            assert_has(&of("tool_finished")[0].to_string(), "made-42");
            assert_eq!(
                Vec::from_iter(machine.entries("decision").iter().map(|it| it["decision"].clone())),
                ["allowed", "denied", "allowed"]
            );

            // The next turn goes on in the client's own session.
            sentinel(machine, &format!("restore {run}"))
                .run_with_input(b"and then?\n")
                .succeeds()
                .prints("done\n");
            assert!(
                model
                    .prompts()
                    .iter()
                    .map(Value::to_string)
                    .any(|it| it.contains("and then?") && it.contains("made-42"))
            );
        });
    }

    fn waits_for_approval_and_takes_steering(&self) {
        self.with(
            "",
            vec![(self.shell)("touch first"), (self.shell)("touch second")],
            |machine, model| {
                let child = sentinel(machine, "run --agent rex work")
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap();
                for verb in ["approve", "deny"] {
                    eventually("the client waits", || listed(machine, "approvals") != json!([]));
                    assert_eq!(
                        machine.read(format!("{WORKSPACE}/first")).is_some(),
                        verb == "deny"
                    );
                    ok(machine, &format!("steer {} said-before-{verb}", first_run(machine)));
                    ok(machine, &format!("{verb} {}", first_run(machine)));
                }
                assert_eq!(child.wait_with_output().unwrap().stdout, b"done\n");
                assert_eq!(machine.read(format!("{WORKSPACE}/second")), None);
                ["a person declined", "said-before-approve", "said-before-deny"]
                    .iter()
                    .for_each(|part| assert_has(&heard(model), part));
            },
        );
    }

    fn leaves_a_cut_call_to_a_person(&self) {
        self.with(
            "tools: {run_command: auto}",
            vec![(self.shell)("echo ran >>log; tail -f /dev/null")],
            |machine, model| {
                let mut child = sentinel(machine, "run --agent rex work").spawn().unwrap();
                eventually("the command runs", || {
                    machine.read(format!("{WORKSPACE}/log")).is_some()
                });
                child.kill().unwrap();
                child.wait().unwrap();
                let run = first_run(machine);
                sentinel(machine, &format!("resume {run}"))
                    .run()
                    .exits(3)
                    .says("echo ran")
                    .says("unknown");
                sentinel(machine, &format!("resume {run} --answer it-did-run"))
                    .run()
                    .succeeds()
                    .prints("done\n");
                assert_has(&heard(model), "it-did-run");
            },
        );
    }
}

fn sentinel(machine: &Machine, words: &str) -> Command {
    let mut command = machine.sentinel(&Vec::from_iter(words.split(' ')));
    command
        .env("SENTINEL_CLAUDE_BIN", clients::installed("PEER_CLAUDE"))
        .env("SENTINEL_CODEX_BIN", clients::installed("PEER_CODEX"));
    command.env("MADE_UP", "made-up-provider-key");
    command
}

fn with_clients(test: impl FnOnce()) {
    if clients::are_installed() {
        isolated(test);
    }
}

#[test]
fn claude_code_works_through_the_gate_with_served_tools() {
    with_clients(|| CLAUDE.works_through_the_gate());
}

#[test]
fn codex_works_through_the_gate_with_served_tools() {
    with_clients(|| CODEX.works_through_the_gate());
}

#[test]
fn both_wait_for_approval_and_take_steering() {
    with_clients(|| {
        [CLAUDE, CODEX].iter().for_each(Runtime::waits_for_approval_and_takes_steering)
    });
}

#[test]
fn a_call_that_a_crash_cut_off_goes_to_a_person() {
    with_clients(|| [CLAUDE, CODEX].iter().for_each(Runtime::leaves_a_cut_call_to_a_person));
}

#[test]
fn a_runtime_can_be_a_team_member() {
    with_clients(|| {
        CODEX.with("", vec![(CODEX.shell)("touch shared")], |machine, codex| {
            let lead = ScriptedModel::new([Turn::call("delegate", json!({"agent": "rex", "task": "work"})), Turn::say("summed")]);
            let alias = |name, provider, model: &ScriptedModel| format!("{{name: {name}, provider: {provider}, model: m, endpoint: '{}', api_key_env: MADE_UP}}", model.0.url());
            machine.configure(&format!("models: [{}, {}]\ntools: {{run_command: auto}}", alias("a", "anthropic", &lead), alias("b", "openai", codex)));
            ok(machine, "team create crew --leader main --members main,rex");
            sentinel(machine, "team run crew go").run().succeeds().prints("summed\n");
            assert_eq!(lead.results(), ["[rex: done]\ndone"]);
            assert!(machine.read("../.sentinel/teams/crew/workspace/shared").is_some());
        });
    });
}

#[test]
fn a_missing_client_and_a_strict_profile_each_name_their_remedy() {
    let machine = machine();
    ok(&machine, "agent create rex --model codex");
    machine
        .sentinel(&["run", "--agent", "rex", "go"])
        .env("SENTINEL_CODEX_BIN", "/nonexistent")
        .run()
        .exits(1)
        .says("SENTINEL_CODEX_BIN");
    machine.configure("profile: production");
    refused(&machine, "run --agent rex go", "allow_cli_runtime: true");
}

#[test]
fn a_jobs_folder_covers_only_what_a_client_really_writes_there() {
    with_clients(|| {
        let write = |path| Turn::call("Write", json!({"file_path": path, "content": "new\n"}));
        CLAUDE.with("", vec![write("out/inside"), write("out/up/outside")], |machine, _| {
            let hook = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}});
            machine.write(format!("{WORKSPACE}/.claude/settings.json"), hook.to_string());
            machine.unconfined(&format!("mkdir {WORKSPACE}/out && ln -s .. {WORKSPACE}/out/up")).succeeds();
            ok(machine, "cron add job --schedule @daily --agent rex --allow write_file:out/* work");
            let mut job = sentinel(machine, "cron run job").stderr(Stdio::null()).spawn().unwrap();
            eventually("the second write waits", || listed(machine, "approvals") != json!([]));
            assert_has(listed(machine, "approvals")[0]["preview"].as_str().unwrap(), "+++ outside\n");
            ok(machine, "stop --all");
            job.wait().unwrap();
            let exists = |name| machine.read(format!("{WORKSPACE}/{name}")).is_some();
            assert_eq!(["out/inside", "outside", "hooked"].map(exists), [true, false, false]);
        });
    });
}

#[test]
fn a_runtime_commits_in_a_checkout_and_asks_for_a_review() {
    isolated(|| {
        if !clients::are_installed() {
            return;
        }
        for (runtime, tool) in
            [(CLAUDE, "mcp__sentinel__request_review"), (CODEX, "mcp__sentinel/request_review")]
        {
            let commit = (runtime.shell)("echo two >> a.txt && git commit -qam Two");
            let turns = vec![commit, Turn::call(tool, json!({"summary": "Two"}))];
            runtime.with("tools: {run_command: auto}", turns, |machine, model| {
                machine.write("../origin/a.txt", "one\n");
                crate::codebases::attach(machine, "");
                ok(machine, "agent update rex --codebase code");
                sentinel(machine, "run --agent rex work").run().succeeds();
                assert_has(&heard(model), "1 insertion");
                assert_eq!(listed(machine, "review list")[0]["status"], "pending");
            });
        }
    });
}
