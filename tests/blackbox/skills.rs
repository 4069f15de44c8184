//! Skills: what a model is shown and when, files as people write them, and drafts from runs.

use sentinel_testkit::{Run, Turn};
use serde_json::json;

use crate::troupe::{cues, first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, as_each_user, assert_has, machine, script};

const TIDY: &str =
    "---\nname: tidy\ndescription: Keeps files neat\n---\nRun {baseDir}/scripts/tidy.sh.\n";

#[test]
fn the_prompt_names_a_skill_and_its_body_and_files_come_on_demand() {
    as_each_user(|machine| {
        machine.write("tidy/SKILL.md", TIDY);
        machine.write("tidy/scripts/tidy.sh", "#!/bin/sh\necho tidied\n");
        machine.write("other.md", TIDY.replace("tidy", "other"));
        for command in
            ["skill add tidy", "skill add other.md", "agent create dev", "agent add-skill dev tidy"]
        {
            ok(machine, command);
        }
        let script_file = "/run/sentinel/skills/tidy/scripts/tidy.sh";
        let turns = [
            Turn::call("load_skill", json!({"name": "tidy"})),
            Turn::call("read_file", json!({"path": script_file})),
            Turn::command(&format!("{script_file}; ls /run/sentinel/skills; echo >{script_file}")),
            Turn::call("load_skill", json!({"name": "other"})),
        ];
        let model = script(machine, ALL_AUTO, turns);
        ok(machine, "run --agent dev work");
        let (first, results) = (&cues(&model, "dev")[0], model.results());
        assert_has(first.system(), "- tidy: Keeps files neat");
        assert!(!first.system().contains("tidy.sh") && !first.system().contains("- other"));
        assert_has(&results[0], &format!("Run {script_file}."));
        assert_has(&results[1], "echo tidied");
        assert_has(&results[2], "tidied\ntidy\n");
        assert_has(&results[2], "Read-only file system");
        assert_has(&results[3], "no such skill");
    });
}

#[test]
fn a_missing_or_broken_skill_is_a_warning_and_offers_no_tool() {
    let machine = machine();
    machine.write("../.sentinel/skills/torn/SKILL.md", "---\nname: torn\n");
    ok(&machine, "agent create dev --skills torn,gone");
    refused(&machine, "agent add-skill dev absent", "there is no skill `absent`");
    let model = script(&machine, "", []);
    let ran = machine.sentinel(&["run", "--agent", "dev", "work"]).run().succeeds();
    ran.says("torn/SKILL.md:1: the header").says("there is no skill `gone`");
    assert!(!cues(&model, "dev")[0].tools().contains(&"load_skill"));
    machine.sentinel(&["skill", "list"]).run().succeeds().says("`torn` is broken");
    ok(&machine, "skill remove torn");
    refused(&machine, "skill remove torn", "there is no skill");
}

#[test]
fn skills_are_read_as_people_really_save_them() {
    let machine = machine();
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", TIDY.trim_end().replace('\n', "\r\n"));
    let cases = [
        (TIDY.into(), "Keeps files neat", None),
        (wide(&windows), "Keeps files neat", None),
        (windows.into(), "Keeps files neat", None),
        (TIDY.replace("Keeps", "Use: keeps").into(), "Use: keeps files neat", Some("SKILL.md:3")),
        ("# Tidying up\nSteps.".into(), "Tidying up", Some("no `description`")),
    ];
    for (content, description, warning) in cases {
        machine.write("../.sentinel/skills/tidy/SKILL.md", content);
        let shown = listed(&machine, "skill show tidy");
        assert_eq!(shown["description"], description);
        match warning {
            Some(warning) => assert_has(&shown["warnings"].to_string(), warning),
            None => assert_eq!(shown["warnings"], json!([])),
        }
    }
    machine.write("new/SKILL.md", TIDY);
    refused(&machine, "skill add new", "exists already");
    ok(&machine, "skill add new --replace");
    std::os::unix::fs::symlink("SKILL.md", machine.workspace.join("new/link")).unwrap();
    refused(&machine, "skill add new --replace", "no symlink");
    machine.write("huge.md", TIDY.repeat(5000));
    refused(&machine, "skill add huge.md", "larger than 256 KiB");
    assert_eq!(listed(&machine, "skill list")[0]["description"], "Keeps files neat");
}

#[test]
fn a_learned_draft_holds_no_secret_and_is_inert_until_accepted() {
    const KEY: &str = "made-up-provider-key-1234";
    let machine = machine();
    let model = troupe(&machine, ALL_AUTO, |cue| match (cue.speaker(), cue.step()) {
        ("", _) => Turn::say(&format!("```markdown\n{TIDY}Use {KEY}.\n```")),
        ("main", 0) => Turn::command(&format!("echo swept with {KEY}")),
        _ => Turn::say("done"),
    });
    ok(&machine, "run work");
    let learn = ["skill", "learn", &first_run(&machine)];
    machine.sentinel(&learn).env("OPENAI_API_KEY", KEY).run().succeeds();
    let (asked, draft) = (cues(&model, "")[0].0.to_string(), listed(&machine, "skill show tidy"));
    assert_has(&asked, "swept with");
    assert!(!asked.contains(KEY) && !draft.to_string().contains(KEY), "{asked} {draft}");
    assert_eq!(draft["draft"], true);

    ok(&machine, "agent create dev --skills tidy");
    refused(&machine, "agent add-skill dev tidy", "there is no skill");
    for command in ["run --agent dev work", "skill accept tidy", "run --agent dev work"] {
        ok(&machine, command);
    }
    let seen = cues(&model, "dev").into_iter().map(|it| it.system().contains("Keeps files neat"));
    assert_eq!(Vec::from_iter(seen), [false, true]);
}
