//! The scripts under `examples/`, as they are.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use sentinel_testkit::network::isolated;
use sentinel_testkit::{Machine, Run, ScriptedModel, Turn, clients};
use serde_json::json;

use crate::clients::{heard, model};
use crate::troupe::Cue;
use crate::{assert_has, machine};

fn example(machine: &Machine, name: &str) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = machine.command(root.join("examples").join(name).join("run.sh"));
    let own = machine.binary("sentinel").with_file_name("");
    let more = machine.write("../bin/.keep", "").with_file_name("");
    command.env("PATH", format!("{}:{}:/usr/bin:/bin", own.display(), more.display()));
    command
}

/// What the example prints, having left the person's state alone.
fn printed(machine: &Machine, example: &mut Command) -> String {
    let ran = example.run().succeeds();
    assert_eq!(machine.trail_files().len(), 0);
    ran.stdout
}

fn answered_by<'a>(command: &'a mut Command, model: &ScriptedModel) -> &'a mut Command {
    command.env("OPENAI_BASE_URL", model.0.url()).env("OPENAI_API_KEY", "made-up-key")
}

#[test]
fn the_guarded_repository_passes_denies_and_asks() {
    let machine = machine();
    let shown = printed(&machine, &mut example(&machine, "guard-repository"));
    let answers: Vec<_> = shown.split("Claude Code wants to run: ").skip(1).collect();
    assert_eq!(answers[0].trim(), "sh test.sh");
    assert_has(answers[1], r#""permissionDecision":"deny""#);
    assert_has(answers[2], r#""permissionDecision":"ask""#);
}

#[test]
fn the_confined_claude_code_writes_notes_and_sees_no_secret() {
    if clients::are_installed() {
        isolated(|| {
            let bash = |command| Turn::call("Bash", json!({ "command": command }));
            let (machine, model) = (machine(), model(["cat .env", "echo hi >NOTES.md"].map(bash)));
            let mut command = example(&machine, "confine-claude");
            symlink(clients::installed("PEER_CLAUDE"), machine.workspace.join("../bin/claude"))
                .unwrap();
            command.env("ANTHROPIC_BASE_URL", model.0.url()).env("ANTHROPIC_API_KEY", "made-up");
            assert_has(&printed(&machine, &mut command), "?? NOTES.md");
            assert_has(&heard(&model), "Sentinel's policy denied");
            assert!(!heard(&model).contains("made-up-secret"));
        });
    }
}

#[test]
fn the_nightly_job_runs_its_one_command_and_no_other() {
    let machine = machine();
    let model = ScriptedModel::new([Turn::command("sh test.sh"), Turn::say("All is well")]);
    let shown = printed(&machine, answered_by(&mut example(&machine, "nightly-job"), &model));
    assert_has(&shown, "All is well");
    assert_has(&model.results()[0], "1 test passed");

    let model = ScriptedModel::new([Turn::command("sh greet.sh")]);
    answered_by(&mut example(&machine, "nightly-job"), &model).run().exits(3);
}

#[test]
fn the_coding_teams_branch_is_pushed_only_on_a_yes() {
    let model = ScriptedModel::deciding(|request| {
        let cue = Cue(request.json());
        let hand = |to| Turn::call("delegate", json!({"agent": to, "task": "Do your part"}));
        match (cue.speaker(), cue.step()) {
            ("lead", 0) => hand("coder"),
            ("lead", 1) => hand("reviewer"),
            ("lead", 2) => Turn::call("request_review", json!({"summary": "Greets by name"})),
            ("coder", 0) => {
                Turn::command("sed -i 's/world/${1:-world}/' greet.sh && git commit -qam Greet")
            }
            ("reviewer", 0) => Turn::call("read_file", json!({"path": "greet.sh"})),
            _ => cue.report(),
        }
    });
    for (answer, is_pushed) in [("y\n", true), ("", false)] {
        let machine = machine();
        let mut command = example(&machine, "coding-team");
        command.stdin(std::fs::File::open(machine.write("answer", answer)).unwrap());
        let shown = printed(&machine, answered_by(&mut command, &model));
        assert_has(&shown, "+echo \"Hello, ${1:-world}\"");
        assert_eq!(shown.contains("(sentinel/lead/"), is_pushed, "{shown}");
    }
}
