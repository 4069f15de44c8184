//! A codebase's `search` and `map`, on the sources of the crates that Cargo has fetched.

use std::env;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sentinel_testkit::{Machine, Run, ScriptedModel, Turn};
use serde_json::{Value, json};

use crate::machine;
use crate::measure::{Target, milliseconds, race, row};

const MIN_FILES: u64 = 20_000;
/// Each has few enough matches that the search goes through the whole tree.
const SEARCHES: &[(&str, &str, bool)] =
    &[("literal", "fn spawn_blocking_on", false), ("regex", r"fn \w+_blocking_on\b", true)];

pub fn rows() {
    let machine = machine(0);
    let cargo =
        env::var_os("CARGO_HOME").map_or(env::home_dir().unwrap().join(".cargo"), Into::into);
    let tree = env::var_os("PEER_TREE").map_or(cargo.join("registry/src"), PathBuf::from);
    let git = "git -c user.name=Bench -c user.email=bench@example.org -c core.compression=1 -c gc.auto=0 --git-dir ../origin.git";
    let commit = format!(
        "git init -q --bare ../origin.git && {git} --work-tree \"$0\" add -Af && {git} --work-tree \"$0\" commit -qm all"
    );
    machine.command("sh").args(["-c", &commit]).arg(&tree).run().succeeds();
    machine.sentinel(&["datasource", "add", "code", "git", "../origin.git"]).run().succeeds();
    let synced = machine.sentinel(&["datasource", "sync", "--json"]).run().succeeds().json();
    let files = synced[0]["synced"]["files"].as_u64().unwrap();
    assert!(files >= MIN_FILES, "{tree:?} has {files} files; set PEER_TREE to a larger tree");
    let snapshots = machine.state().join("datasources/code/snapshots");
    let snapshot = snapshots.read_dir().unwrap().next().unwrap().unwrap().path().join("tree");

    for &(what, query, regex) in SEARCHES {
        let mut ripgrep = machine.command("/usr/bin/rg");
        ripgrep.args(["--hidden", "--no-ignore", "--line-number"]).args((!regex).then_some("-F"));
        ripgrep.arg(query).arg(&snapshot);
        let expected = ripgrep.run().succeeds().stdout.lines().count();
        let [ours, theirs] = race(
            11,
            [
                &mut || {
                    let (took, told) =
                        step(&machine, "search", json!({"query": query, "regex": regex}));
                    assert_eq!(
                        told.lines().filter(|it| !it.starts_with('[')).count(),
                        expected,
                        "{told}"
                    );
                    took
                },
                &mut || milliseconds(|| _ = ripgrep.run().succeeds()),
            ],
        );
        let name = format!("a step that searches {files} files, {what}");
        row(&name, "ms", ours, ("ripgrep", theirs), Target::AtMost(1.2));
    }
    let [map] = race(
        11,
        [&mut || {
            let (took, told) = step(&machine, "map", json!({}));
            assert!(told.contains("source files fit"), "{told}");
            took
        }],
    );
    row("a step that repeats their map", "ms", map, ("the limit of", 50.0), Target::AtMost(1.0));
}

/// From the model's reply to the arrival of its next request, and what that holds.
fn step(machine: &Machine, tool: &str, arguments: Value) -> (f64, String) {
    let times = Arc::new(Mutex::new(Vec::new()));
    let (timed, tool) = (times.clone(), format!("ds__code__{tool}"));
    let model = ScriptedModel::deciding(move |_| {
        let mut times = timed.lock().unwrap();
        times.push(Instant::now());
        if times.len() == 1 { Turn::call(&tool, arguments.clone()) } else { Turn::say("done") }
    });
    machine.configure(&model.config("openai"));
    machine.sentinel(&["run", "work"]).run().succeeds();
    let times = times.lock().unwrap();
    ((times[1] - times[0]).as_secs_f64() * 1000.0, model.results().remove(0))
}
