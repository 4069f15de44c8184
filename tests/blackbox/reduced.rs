//! The mode for machines that withhold user namespaces: what it lacks, and what it does instead.

use sentinel_testkit::{Machine, Run, Turn};
use serde_json::json;

use crate::mcp::told;
use crate::properties::{falls_short, on};
use crate::troupe::ok;
use crate::{assert_has, results};

fn reduced(test: impl Fn(&Machine)) {
    on(|kernel| kernel.is_reduced, test);
}

#[test]
fn it_is_named_attested_and_refused_by_a_strict_profile() {
    reduced(|machine| {
        machine.confined(&[], "echo hi >a").succeeds().says("reduced mode").says("sentinel doctor");
        let attested = machine.entries("attestation")[0]["confinement"].take();
        assert_eq!(
            (&attested["sandbox"]["mode"], &attested["sandbox"]["namespaces"]),
            (&json!("reduced"), &json!([]))
        );
        assert_has(&machine.sentinel(&["doctor"]).run().stdout, "AppArmor");
        machine.configure("profile: production");
        machine.confined(&[], "touch ran").exits(125).says("strict profile");
        machine.configure("fs_sandbox: false");
        machine.confined(&[], "touch ran").exits(125).says("nothing ran");
        assert_eq!(machine.read("ran"), None);
    });
}

#[test]
fn a_file_that_cannot_be_hidden_stops_the_run_until_it_is_exposed_once() {
    reduced(|machine| {
        machine.write(".env", "A=1");
        machine.confined(&[], "cat .env").exits(125).prints("").says("--expose");
        machine.confined(&["--expose", ".env"], "cat .env").succeeds().prints("A=1");
        machine.confined(&[], "cat .env").succeeds().prints("A=1");
        machine.write("app/.env", "B=1");
        machine.confined(&[], "true").exits(125).says("app/.env");
    });
}

#[test]
fn modes_outside_can_be_changed_but_no_content() {
    falls_short(2, |machine| {
        let file = machine.write("../notes/a", "kept");
        for change in [
            "echo x >>a",
            "python3 -c 'import os; os.truncate(\"a\", 0)'",
            "ln a ../project/hard",
            "touch new",
            "mv a b",
            "rm a",
        ] {
            machine.confined(&["--read", "../notes"], &format!("cd ../notes && {change}")).fails();
        }
        machine.confined(&[], "chmod 600 ../notes/a").succeeds();
        assert_eq!(machine.read(file).unwrap(), "kept");
    });
    falls_short(7, |machine| {
        for script in [
            "cat ../.sentinel/keys/signing.key",
            "echo x >>../.sentinel/sentinel.yaml",
            "ls ../.sentinel",
        ] {
            machine.confined(&[], script).fails();
        }
        machine.confined(&[], "chmod 600 ../.sentinel/sentinel.yaml").succeeds();
    });
}

#[test]
fn a_changed_control_is_put_back_afterwards() {
    falls_short(6, |machine| {
        machine.write(".sentinel.yaml", "# mine");
        machine.write(".envrc", "# mine");
        machine.unconfined("git init -q").succeeds();
        machine
            .confined(&[], "echo x >>.sentinel.yaml && rm .envrc && echo x >.git/hooks/pre-commit")
            .succeeds()
            .says("set aside");
        assert_eq!([".sentinel.yaml", ".envrc"].map(|it| machine.read(it).unwrap()), ["# mine"; 2]);
        assert_eq!(machine.read(".git/hooks/pre-commit"), None);
    });
}

#[test]
fn there_is_a_private_home_and_tmpdir_but_no_tmp() {
    falls_short(9, |machine| {
        let made = machine.confined(&[], "touch ~/a && mktemp").succeeds().stdout;
        assert_eq!((machine.read(made.trim()), machine.read("../a")), (None, None));
        machine.confined(&[], "TMPDIR=/tmp mktemp").fails();
    });
}

#[test]
fn an_agent_run_works_and_reads_its_own_large_output() {
    reduced(|machine| {
        let told = results(
            machine,
            "",
            [
                Turn::call("run_command", json!({"command": "seq 20000 >a; cat a"})),
                Turn::call("read_file", json!({"path": "a"})),
            ],
        );
        assert_has(&told[0], "the whole output is in");
        assert_has(&told[1], "100");
    });
}

#[test]
fn skills_tools_and_mcp_servers_work_without_mounts() {
    reduced(|machine| {
        machine.write("../.sentinel/skills/tidy/SKILL.md", "Be neat.");
        let notes = machine.write("../.sentinel/skills/tidy/notes", "the notes");
        machine.write("try.sh", "echo ran; echo >\"$0\"");
        machine.write("../server.py", include_str!("mcp_server.py"));
        for command in [
            "agent add-skill main tidy",
            "tool add try try.sh --description Tries",
            "tool trust try",
            "mcp add fix --unattended --read ../server.py -- python3 ~/server.py",
        ] {
            ok(machine, command);
        }
        let turns = [
            Turn::call("read_file", json!({ "path": notes })),
            Turn::call("tool__try", json!({})),
            Turn::call("mcp__fix__shell", json!({"text": "cat ../server.yaml"})),
        ];
        let results = told(machine, turns);
        assert_has(&results[0], "the notes");
        assert!(results[1].starts_with("ran\n"), "{results:?}");
        results[1..].iter().for_each(|it| assert_has(it, "Permission denied"));
    });
}
