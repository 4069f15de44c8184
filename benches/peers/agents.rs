//! A team's fan-out, and a step late in a long run.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use sentinel_testkit::{Run, ScriptedModel, Turn};
use serde_json::json;

use crate::machine;
use crate::measure::{Target, median, race, row, time};

const MEMBERS: usize = 16;

pub fn rows() {
    team();
    long_run();
    workflow();
}

fn team() {
    let machine = machine(0);
    let model = ScriptedModel::deciding(|request| {
        let body = str::from_utf8(&request.body).unwrap();
        let delegate = |member| {
            (
                "delegate".to_owned(),
                json!({"agent": format!("m{member}"), "task": "work"}).to_string(),
            )
        };
        match (body.contains("You are lead,"), body.matches("result-2").count()) {
            (true, 0) => Turn::Calls(String::new(), (0..MEMBERS).map(delegate).collect()),
            (false, 0) => Turn::command("/bin/echo result-$((1 + 1))"),
            (true, MEMBERS) | (false, 1) => Turn::say("result-2"),
            _ => panic!("a member's result is missing"),
        }
    });
    machine.configure(&(model.config("openai") + "tools: {run_command: auto}"));
    let names: Vec<_> =
        (0..MEMBERS).map(|member| format!("m{member}")).chain(["lead".to_owned()]).collect();
    names.iter().for_each(|name| _ = machine.sentinel(&["agent", "create", name]).run().succeeds());
    machine
        .sentinel(&["team", "create", "crew", "--leader", "lead", "--members", &names.join(",")])
        .run()
        .succeeds();
    let [team, alone] = race(
        15,
        [&mut || time(&mut machine.sentinel(&["team", "run", "crew", "work"])), &mut || {
            time(&mut machine.sentinel(&["run", "--agent", "m0", "work"]))
        }],
    );
    row(
        "a team of 16, one shell step each",
        "ms",
        team,
        ("17 runs in a row", alone * 17.0),
        Target::AtMost(1.0),
    );
}

/// A step is the time from the model's reply to the arrival of the next request.
fn long_run() {
    let (machine, steps) = (machine(100), Arc::new(Mutex::new((Vec::new(), Instant::now()))));
    let timed = steps.clone();
    let model = ScriptedModel::deciding(move |request| {
        let (steps, replied) = &mut *timed.lock().unwrap();
        let (took, body) = (replied.elapsed(), str::from_utf8(&request.body).unwrap());
        if body.contains("You summarise") {
            return Turn::say("all went well");
        }
        let done = steps.len();
        assert!(
            done == 0 || body.contains(&format!("result-{done}\\n")),
            "step {done} gave no output"
        );
        steps.push(took.as_secs_f64() * 1000.0);
        *replied = Instant::now();
        if done == 1010 {
            Turn::say("done")
        } else {
            Turn::command(&format!("/bin/echo result-$(({done} + 1))"))
        }
    });
    machine.configure(&(model.config("openai") + "tools: {run_command: auto}"));
    time(&mut machine.sentinel(&["run", "work"]));
    let around = |step: usize| median(steps.lock().unwrap().0[step - 9..=step + 9].to_vec());
    row("run, step 1,000", "ms", around(1000), ("step 10", around(10)), Target::AtMost(2.0));
}

/// What a workflow's step costs beyond the run that does it.
fn workflow() {
    let (machine, model) = (machine(0), ScriptedModel::deciding(|_| Turn::say("done")));
    machine.configure(&model.config("openai"));
    for steps in [1, 21] {
        machine.write(
            format!("../.sentinel/workflows/w{steps}.yaml"),
            format!("steps:\n{}", "- task: work\n".repeat(steps)),
        );
    }
    let timed = |arguments: &[&str]| time(&mut machine.sentinel(arguments));
    let [one, many, alone] = race(
        15,
        [
            &mut || timed(&["workflow", "run", "w1"]),
            &mut || timed(&["workflow", "run", "w21"]),
            &mut || timed(&["run", "--agent", "main", "work"]),
        ],
    );
    row(
        "a workflow's step, its run included",
        "ms",
        (many - one) / 20.0,
        ("that run alone", alone),
        Target::AtMost(1.0),
    );
}
