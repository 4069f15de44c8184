//! `sentinel diff` and `sentinel undo`.

use sentinel_testkit::{Machine, Run, Turn};
use serde_json::json;

use crate::processes::crash_after;
use crate::properties::everywhere;
use crate::{assert_has, machine, results};

/// Every name, mode, link and byte of the workspace and of `../shared`.
fn tree(machine: &Machine) -> String {
    let list = "find . ../shared -name .git -prune -o -printf '%p %y %m %l ' -type f -exec cksum {} ';' -o -printf '\\n' | sort";
    machine.unconfined(list).stdout
}

fn id_in(text: &str) -> String {
    text.split("sentinel undo ").nth(1).unwrap()[..12].to_owned()
}

#[test]
fn undo_restores_exact_bytes_and_can_itself_be_undone() {
    everywhere(|machine| {
        for path in [
            "text",
            "gone",
            "tool",
            "dir/deep/a",
            "becomes-dir",
            "ignored.log",
            "../shared/a",
            "swap/a",
            "src/target/mod.rs",
            "closed/a",
        ] {
            machine.write(path, "one\r\ntwo\n");
        }
        machine.write("binary", [0, 255, 1]);
        machine.write("../outside/a", "mine");
        machine.unconfined("git init -q; echo '*.log' >.gitignore; ln -s text link; mkdir empty; chmod 555 closed; echo x >\"$(printf 'odd\\377\\033')\"").succeeds();
        let before = tree(machine);
        let script = "echo three >>text; chmod 755 closed; rm -r closed src gone dir empty becomes-dir odd* swap; chmod 700 tool; mkdir -p becomes-dir/new; echo x >becomes-dir/new/a; chmod 555 becomes-dir/new
            ln -sf gone link; ln -s ../outside swap; : >ignored.log; echo x >binary; echo x >../shared/a; git add text; git -c user.name=t -c user.email=t@example.com commit -qm Kept";
        let run =
            id_in(&machine.confined(&["--undo", "--write", "../shared"], script).succeeds().stderr);
        let after = tree(machine);

        let diff = machine.sentinel(&["diff", &run[..8]]).run().succeeds().stdout;
        [
            "modified text\n",
            "\n+three",
            "deleted dir/deep/a",
            "added becomes-dir/new/a",
            "(mode 700)",
            "(binary content",
        ]
        .iter()
        .for_each(|part| assert_has(&diff, part));
        assert!(!diff.contains('\x1b'));
        assert_has(
            &machine.sentinel(&["undo", &run, "--dry-run"]).run().succeeds().stdout,
            "restore gone\n",
        );
        assert_eq!(tree(machine), after);

        let undo = id_in(&machine.sentinel(&["undo", &run]).run().succeeds().stderr);
        assert_eq!(tree(machine), before);
        assert_eq!(machine.read("../outside/a").unwrap(), "mine");
        machine.unconfined("git log --format=%s").prints("Kept\n");
        machine.sentinel(&["undo", &undo]).run().succeeds();
        assert_eq!(tree(machine), after);
    });
}

#[test]
fn an_agents_run_is_recorded_and_later_edits_are_kept() {
    let machine = machine();
    ["a", "b", "c"].iter().for_each(|name| drop(machine.write(name, "old")));
    machine.write(".env", "A=made-up-secret");
    results(
        &machine,
        "",
        [Turn::call(
            "run_command",
            json!({"command": "echo new | tee a b c d; mkdir made; truncate -s 17M large"}),
        )],
    );
    let run =
        machine.sentinel(&["runs", "--json"]).run().json()[0]["id"].as_str().unwrap().to_owned();
    machine.write("b", "mine");
    machine.write("made/later", "mine");

    machine.sentinel(&["undo", &run, "a"]).run().succeeds().prints("restore a\n");
    assert_eq!(machine.read("c").unwrap(), "new\n");
    let ran = machine.sentinel(&["undo", &run]).run().exits(1).says("not restored: made");
    assert_has(&ran.stdout, "keep    b: it has changed since the run");
    assert_has(&ran.stdout, "keep    large: it is too large");
    assert_eq!(
        ["a", "b", "c", "d", "made/later"].map(|it| machine.read(it).unwrap_or_default()),
        ["old", "mine", "old", "", "mine"]
    );
    machine.unconfined("grep -r made-up-secret ../.sentinel").exits(1);
    machine.sentinel(&["diff", "ffff0"]).run().exits(1).says("no changes are recorded");
}

#[test]
fn after_a_crash_only_named_paths_are_restored() {
    let machine = machine();
    machine.write("a", "old");
    crash_after(&machine, &["--undo"], "echo new >a");
    let run = machine.entries("decision")[0]["run"].as_str().unwrap().to_owned();
    machine.sentinel(&["undo", &run]).run().exits(1).says("name the paths");
    machine.sentinel(&["undo", &run, "a"]).run().succeeds();
    assert_eq!(machine.read("a").unwrap(), "old");
}

#[test]
fn what_may_be_the_only_copy_is_never_removed_and_no_secret_is_copied() {
    let machine = machine();
    machine.write("node_modules/patched.js", "mine");
    machine.unconfined("git init -q; echo x | git hash-object -w --stdin").succeeds();
    for (from, to) in [("node_modules", "moved"), (".git/objects", "objects")] {
        let run = id_in(
            &machine
                .confined(
                    &["--undo"],
                    &format!("mv {from} {to}; echo A=made-up-$((6*7)) >.env.{to}"),
                )
                .succeeds()
                .stderr,
        );
        let before = tree(&machine);
        assert_has(
            &machine.sentinel(&["undo", &run]).run().exits(1).stdout,
            &format!("keep    {from}: the run removed it"),
        );
        assert_eq!(tree(&machine), before);
    }
    machine.unconfined("grep -r made-up-42 ../.sentinel").exits(1);
}
