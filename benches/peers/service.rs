//! `sentinel web`: its memory at rest, and its lists over a long history.

use sentinel_testkit::{Machine, Run, ScriptedModel, Turn, Web};
use serde_json::Value;

use crate::machine;
use crate::measure::{Target, milliseconds, race, row};

pub fn rows() {
    let model = ScriptedModel::deciding(|_| Turn::say("done"));
    let machines = [100, 100_000].map(|runs| with_history(&model, runs));
    let [few, many] = machines.each_ref().map(|it| Web::start(it, "web"));
    for (name, path) in
        [("runs", "/api/runs"), ("runs in the console", "/ui/runs"), ("the inbox", "/ui/inbox")]
    {
        let get =
            |web: &Web| milliseconds(|| _ = web.call(&format!("GET {path}"), Value::Null).is(200));
        let [long, short] = race(200, [&mut || get(&many), &mut || get(&few)]);
        row(
            &format!("service, first page of {name} at 100,000 runs"),
            "ms",
            long,
            ("at 100", short),
            Target::AtMost(1.5),
        );
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", many.child.id())).unwrap();
    let resident = status
        .lines()
        .find_map(|it| it.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok());
    row(
        "service, idle memory",
        "MiB",
        resident.unwrap() / 1024.0,
        ("limit", 24.0),
        Target::AtMost(1.0),
    );
}

/// One real run, and copies of it with all its events.
fn with_history(model: &ScriptedModel, runs: usize) -> Machine {
    let machine = machine(0);
    machine.configure(&model.config("openai"));
    machine
        .sentinel(&["run", "Summarise what changed in this project during the last week"])
        .run()
        .succeeds();
    let copies = format!(
        "WITH RECURSIVE copy(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copy WHERE n < {runs})
         INSERT INTO runs (number, id, root, status, agent, task, created, updated, workspace)
         SELECT n, printf('%012x', n), printf('%012x', n), status, agent, task, created, updated, workspace FROM copy, runs WHERE number = 1;
         INSERT INTO events SELECT number, seq, time, body FROM runs, (SELECT * FROM events) WHERE number > 1"
    );
    rusqlite::Connection::open(machine.state().join("sentinel.db"))
        .unwrap()
        .execute_batch(&copies)
        .unwrap();
    machine
}
