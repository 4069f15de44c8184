//! What Sentinel adds to a call of an MCP server's tool.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sentinel_testkit::{Machine, Run, ScriptedModel, Turn};
use serde_json::json;

use crate::machine;
use crate::measure::{Target, median, milliseconds, race, row};

const CALLS: usize = 40;

pub fn rows() {
    let machine = machine(0);
    let server = machine.write("server.py", include_str!("../../tests/blackbox/mcp_server.py"));
    let add = ["mcp", "add", "fix", "--unattended", "--read", "server.py", "--", "python3"];
    machine.sentinel(&add).arg(server).run().succeeds();
    (1..=CALLS).for_each(|it| _ = machine.write(it.to_string(), format!("echo: {it}")));
    let [call, read, direct] = race(
        9,
        [
            &mut || step(&machine, "mcp__fix__echo", "text"),
            &mut || step(&machine, "read_file", "path"),
            &mut || direct(&machine),
        ],
    );
    row(
        "a step that calls MCP, less the server's time",
        "ms",
        call - direct,
        ("a step that reads a file, plus 1 ms", read + 1.0),
        Target::AtMost(1.0),
    );
}

/// From the model's reply to the arrival of its next request: the gate, the trail's sync, the
/// call, the store and Muzzle.
fn step(machine: &Machine, tool: &'static str, argument: &'static str) -> f64 {
    let steps = Arc::new(Mutex::new((Vec::new(), Instant::now())));
    let timed = steps.clone();
    let model = ScriptedModel::deciding(move |request| {
        let (steps, replied) = &mut *timed.lock().unwrap();
        let (took, done) = (replied.elapsed(), steps.len());
        let body = str::from_utf8(&request.body).unwrap();
        assert!(done == 0 || body.contains(&format!("echo: {done}")), "call {done} failed");
        steps.push(took.as_secs_f64() * 1000.0);
        *replied = Instant::now();
        match done {
            CALLS => Turn::say("done"),
            _ => Turn::call(tool, json!({argument: (done + 1).to_string()})),
        }
    });
    machine.configure(&(model.config("openai") + "tools: {'mcp__*': auto}"));
    machine.sentinel(&["run", "work"]).run().succeeds();
    median(steps.lock().unwrap().0.clone())
}

/// The same call, written straight to the server's pipe.
fn direct(machine: &Machine) -> f64 {
    let mut command = machine.command("python3");
    command.arg("server.py").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let given = json!({"name": "echo", "arguments": {"text": "1"}});
    let request = format!("{}\n", json!({"id": 1, "method": "tools/call", "params": given}));
    let mut call = || {
        input.write_all(request.as_bytes()).unwrap();
        assert!(output.next().unwrap().unwrap().contains("echo: 1"));
    };
    let took = median((0..CALLS).map(|_| milliseconds(&mut call)).collect());
    drop(input);
    server.wait().unwrap();
    took
}
