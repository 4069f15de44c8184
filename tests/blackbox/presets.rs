//! The real Claude Code and Codex under `sentinel exec`, against a scripted model.

use std::os::unix::fs::symlink;
use std::process::Command;

use sentinel_testkit::network::{PUBLIC, isolated};
use sentinel_testkit::{Machine, Run, ScriptedModel, Server, Turn, clients, respond};
use serde_json::json;

use crate::clients::{heard, model};
use crate::properties::on;
use crate::{assert_has, machine};

const KEY: &str = "made-up-provider-key";
const SECRET: &str = "made-up-private-key";

struct Client {
    name: &'static str,
    agent: &'static str,
    provider: &'static str,
    shell: fn(&str) -> Turn,
    arguments: &'static [&'static str],
    instructions: &'static str,
}

const CLAUDE: Client = Client {
    name: "claude",
    agent: "claude-code",
    provider: "anthropic",
    shell: |command| Turn::call("Bash", json!({ "command": command })),
    arguments: &["-p", "work"],
    instructions: "../.claude/CLAUDE.md",
};
const CODEX: Client = Client {
    name: "codex",
    agent: "codex",
    provider: "openai",
    shell: |command| Turn::call("exec_command", json!({ "cmd": command })),
    arguments: &["exec", "--skip-git-repo-check", "work"],
    instructions: "../.codex/AGENTS.md",
};

fn exec(machine: &Machine, client: &Client, model: &ScriptedModel) -> Command {
    let bin = machine.write("../bin/.keep", "").with_file_name("");
    let _ = symlink(
        clients::installed(&format!("PEER_{}", client.name.to_uppercase())),
        bin.join(client.name),
    );
    machine.configure(&format!(
        "models: [{{name: m, provider: {}, model: m, endpoint: '{}', api_key_env: MADE_UP}}]",
        client.provider,
        model.0.url()
    ));
    let mut command = machine.sentinel(&["exec", "--unattended", "--", client.name]);
    command
        .args(client.arguments)
        .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
        .env("MADE_UP", KEY);
    command
}

fn works_and_stays_confined(client: &Client) {
    if !clients::are_installed() {
        return;
    }
    isolated(|| {
        let site = Server::at(&format!("{PUBLIC}:80"), |_, stream| respond(stream, 200, &[], ""));
        on(
            |kernel| kernel.abi.is_none(),
            |machine| {
                let key = machine.write("../.ssh/id_ed25519", SECRET);
                machine.write(client.instructions, "Always answer in Welsh.");
                machine.write("src/a", "kept");
                // The hook sees only that `make` is run.
                machine.write("Makefile", format!("all:\n\t-cat {}\n\t-curl -m 9 a.public.test\n\t-env >seen\n\ttouch ~/mark\n", key.display()));
                let model = model(
                    ["make", &format!("cat {}", key.display()), "rm -rf src", "echo made >out"]
                        .map(client.shell),
                );
                let ran = exec(machine, client, &model)
                    .run()
                    .succeeds()
                    .says("--allow-host a.public.test")
                    .says("sentinel undo");

                let heard = heard(&model);
                assert!(!heard.contains(SECRET) && site.requests().is_empty(), "{ran:?}");
                ["Welsh", "Sentinel's policy denied", "needs a person"]
                    .iter()
                    .for_each(|part| assert_has(&heard, part));
                assert_eq!(
                    (machine.read("out").unwrap(), machine.read("src/a").unwrap()),
                    ("made\n".to_owned(), "kept".to_owned())
                );
                assert!(
                    !machine.read("seen").unwrap().contains(KEY)
                        && format!("{:?}", model.0.requests()).contains(KEY)
                );

                let decisions = machine.entries("decision");
                let reported: Vec<_> = decisions
                    .iter()
                    .filter(|it| it["reported"] == true && it["agent"] == client.agent)
                    .map(|it| &it["decision"])
                    .collect();
                assert_eq!(reported, ["allowed", "denied", "denied", "allowed"]);
                assert!(
                    machine.state().join("clients").join(client.agent).join("home/mark").exists()
                );
                machine.sentinel(&["audit", "verify"]).run().succeeds();
            },
        );
    });
}

#[test]
fn claude_code_works_and_stays_confined() {
    works_and_stays_confined(&CLAUDE);
}

#[test]
fn codex_works_and_stays_confined() {
    works_and_stays_confined(&CODEX);
}

#[test]
fn a_project_that_has_the_hook_already_decides_each_call_once() {
    if clients::are_installed() {
        isolated(|| {
            let (machine, model) = (
                machine(),
                model([
                    (CLAUDE.shell)("cat ~/.claude/.credentials.json; echo $?"),
                    (CLAUDE.shell)("ls -a ~/.claude >listed"),
                ]),
            );
            machine.write("../.claude/.credentials.json", SECRET);
            machine.sentinel(&["init", "claude-code"]).run().succeeds();
            exec(&machine, &CLAUDE, &model).run().succeeds();
            assert!(!machine.read("listed").unwrap().contains("credentials"));
            assert_eq!(
                machine.entries("decision").iter().filter(|it| it["reported"] == true).count(),
                2
            );
            machine.sentinel(&["exec", "--unattended", "true"]).run().exits(125).says("agent CLI");
        });
    }
}
