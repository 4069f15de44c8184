//! Each file that people write, saved in each of the ways that editors save it.

use sentinel_testkit::{Machine, Ran, Run};

use crate::{assert_has, machine, script};

/// A file in the state, its text, and the command that reads it. For `run`, the result is
/// what the model is told.
const KINDS: &[(&str, &str, &str)] = &[
    (
        "../project/.sentinel.yaml",
        "policy:\n  forbid:\n    targets:\n      - café\n",
        "policy explain cat café",
    ),
    ("sentinel.yaml", "# Mine\ndefault_soul: |\n  Un café\n  noir\n", "config get default_soul"),
    ("agents/a.yaml", "name: a\nsoul: |\n  Un café\n  noir\n", "agent show a --json"),
    (
        "teams/t/team.yaml",
        "description: café\nleader: main\nmembers:\n  - main\n",
        "team show t --json",
    ),
    ("teams/t/guidelines.md", "Un café\nnoir\n", "team show t --json"),
    (
        "workflows/w.yaml",
        "steps:\n  - task: |\n      Un café\n      noir\n",
        "workflow show w --json",
    ),
    ("workflows/w.yaml", "steps:\n  - task: |\n      Un café\n      noir\n", "workflow show w"),
    ("cron/j.yaml", "schedule: 0 0 29 2 *\ntask: |\n  Un café\n  noir\n", "cron show j --json"),
    ("mcp/m/server.yaml", "command:\n  - echo\n  - café\n", "mcp list --json"),
    ("tools/t/tool.yaml", "description: |\n  Un café\n  noir\nscript: t.sh\n", "tool list --json"),
    (
        "skills/s/SKILL.md",
        "---\nname: s\ndescription: café\n---\nOne\nTwo\n",
        "skill show s --json",
    ),
    ("memory/main/vault/n.md", "---\ntitle: Drinks\n---\nUn café\nnoir\n", "memory list --json"),
    ("souls/assistant.md", "Un café\nnoir\n", "run work"),
    ("operator.md", "Un café\nnoir\n", "run work"),
];

/// The ways that must give the same result, and those that may be refused by name instead.
fn savings(text: &str) -> [(&'static str, Vec<u8>, bool); 9] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    [
        ("a byte-order mark", format!("\u{feff}{text}").into(), false),
        ("CRLF", text.replace('\n', "\r\n").into(), false),
        ("CR", text.replace('\n', "\r").into(), false),
        ("mixed line ends", text.replacen('\n', "\r\n", 1).into(), false),
        ("a mark and CRLF", windows.clone().into(), false),
        ("UTF-16LE", wide(&windows, u16::to_le_bytes), false),
        ("UTF-16BE", wide(&windows, u16::to_be_bytes), false),
        ("UTF-16 with no mark", wide(text, u16::to_le_bytes), true),
        ("Latin-1", text.chars().map(|it| u8::try_from(it).unwrap()).collect(), true),
    ]
}

/// Without what differs by right: the digest of the bytes, and the time of saving.
fn result(machine: &Machine, command: &str) -> String {
    let model = (command == "run work").then(|| script(machine, "", []));
    let Ran { stdout, stderr, .. } = machine.sentinel(&Vec::from_iter(command.split(' '))).run();
    if let Some(prompt) = model.and_then(|it| it.prompts().pop()) {
        let system = prompt["messages"][0]["content"].as_str().unwrap();
        return system.split("\n\n").filter(|it| it.contains("caf")).collect::<String>();
    }
    let stays = |it: &&str| !["\"digest\":", "\"modified\":"].iter().any(|key| it.contains(key));
    stdout.split(',').filter(stays).collect::<String>() + &stderr
}

#[test]
fn a_file_gives_the_same_result_however_it_is_saved_or_is_refused_by_cause() {
    let mut wrong = Vec::new();
    for (file, text, command) in KINDS {
        let machine = machine();
        let file = match file.strip_prefix("../project/") {
            Some(name) => machine.workspace.join(name),
            None => machine.state().join(file),
        };
        machine.write(machine.state().join("tools/t/t.sh"), "true\n");
        machine.write(machine.state().join("teams/t/team.yaml"), "{leader: main, members: [main]}");
        machine.write(&file, text);
        let clean = result(&machine, command);
        assert_has(&clean, "café");
        for (way, bytes, may_be_refused) in savings(text) {
            machine.write(&file, bytes);
            let found = result(&machine, command);
            if found != clean && !(may_be_refused && found.contains("save it as UTF-8")) {
                wrong.push(format!("`{command}` with {way}: {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
