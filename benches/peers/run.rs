//! Headless runs against a model that answers at once and checks each command's real output.

use sentinel_testkit::{Request, ScriptedModel, Turn, clients};
use serde_json::json;

use crate::machine;
use crate::measure::{Target, peak_memory, race, row, time};

pub fn rows() {
    let machine = machine(100);
    let model = ScriptedModel::deciding(next_step);
    machine.configure(&(model.config("openai") + "tools: {run_command: auto}"));
    let ours = |steps: usize| machine.sentinel(&["run", &format!("steps={steps};")]);
    let floor = &mut || time(machine.command("/bin/sh").args(["-c", "/bin/true"]));

    let [one, many, floor] =
        race(60, [&mut || time(&mut ours(1)), &mut || time(&mut ours(21)), floor]);
    let first_request = model.0.requests()[0].body.len() as f64 / 1000.0;
    let [theirs] = race(10, [&mut || time(&mut clients::codex_exec(&machine, &model, "steps=1;"))]);
    row("run, one shell step", "ms", one, ("Codex", theirs), Target::AtMost(0.12));
    row("run, peak memory", "MiB", peak_memory(&ours(1)), ("limit", 23.0), Target::AtMost(1.0));
    row(
        "run, each further step",
        "ms",
        (many - one) / 20.0,
        ("`sh -c /bin/true`", floor),
        Target::AtMost(2.7),
    );
    row("run, first request", "kB", first_request, ("limit", 8.0), Target::AtMost(1.0));
}

/// Step `n` prints `result-n`, which appears in a request only if the command really ran.
fn next_step(request: &Request) -> Turn {
    let body = str::from_utf8(&request.body).unwrap();
    let wanted: usize =
        body.split_once("steps=").unwrap().1.split_once(';').unwrap().0.parse().unwrap();
    let done = body.matches("echo result-$((").count();
    assert!(done == 0 || body.contains(&format!("result-{done}\\n")), "step {done} gave no output");
    let command = format!("/bin/echo result-$(({done} + 1))");
    match request.path.as_str() {
        _ if done == wanted => Turn::say("done"),
        "/v1/responses" => Turn::call("exec_command", json!({ "cmd": command })),
        _ => Turn::command(&command),
    }
}
