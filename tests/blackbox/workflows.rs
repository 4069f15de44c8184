//! Workflows: checking, order, branches, approvals and resuming.

use std::sync::atomic::{AtomicBool, Ordering};

use sentinel_testkit::{Machine, Run, Turn};
use serde_json::json;

use crate::troupe::{Cue, first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, assert_has, machine};

fn define(machine: &Machine, text: &str) {
    machine.write("../.sentinel/workflows/flow.yaml", text);
}

fn echo(cue: &Cue) -> Turn {
    Turn::say(&format!("{}({})", cue.speaker(), cue.texts("user")[0]))
}

#[test]
fn steps_use_inputs_and_earlier_outputs_and_branches_run_at_once() {
    let machine = machine();
    ok(&machine, "agent create a");
    let _model =
        troupe(&machine, ALL_AUTO, |cue| match cue.texts("user")[0].split(' ').next().unwrap() {
            side @ ("left" | "right") if cue.step() == 0 => Turn::command(&format!(
                "touch {side}; until [ -e left -a -e right ]; do sleep 0.01; done"
            )),
            _ => echo(cue),
        });
    let text = "\u{feff}inputs:\r\n  topic:\r\n  tone: 3\r\nsteps:\r\n- {id: one, task: '{{ inputs.topic }} {{inputs.tone}} {{ other }}'}\r\n- parallel:\r\n  - {id: l, agent: a, task: left}\r\n  - steps:\r\n    - {id: r, agent: a, task: right}\r\n    - {id: rr, task: '{{ steps.r.output }} {{ steps.one.output }}'}\r\n- task: '{{ steps.l.output }} {{ steps.rr.output }}'\r\n";
    machine.write("flow.yaml", text);
    ok(&machine, "workflow create flow --file flow.yaml");
    refused(&machine, "workflow create flow", "exists already");
    refused(&machine, "workflow run flow", "needs the input `topic`");
    refused(&machine, "workflow run flow --input topic=x --input topics=y", "no input `topics`");
    assert_eq!(listed(&machine, "runs"), json!([]));
    let answer = ok(&machine, "workflow run flow --input topic={{inputs.tone}}");
    assert_eq!(answer, "main(a(left) main(a(right) main({{inputs.tone}} 3 {{ other }})))\n");
    assert_eq!(listed(&machine, "workflow list")[0]["name"], "flow");
}

#[test]
fn a_flaw_is_named_with_its_line_before_anything_starts() {
    let machine = machine();
    for (steps, saying) in [
        (
            "- task: a\n- task: '{{ steps.later.output }}'\n- {id: later, task: b}",
            "flow.yaml:3: `steps.later.output` is not known",
        ),
        (
            "- parallel:\n  - {id: a, task: a}\n  - task: '{{ steps.a.output }}'",
            "flow.yaml:4: `steps.a.output` is not known",
        ),
        ("- task: a\n- {agent: ghost, task: b}", "flow.yaml:3: there is no agent `ghost`"),
        ("- {id: a, task: x}\n- {id: a, task: y}", "its id is taken"),
        ("- {id: both, task: x, approval: y}", "flow.yaml:2: step 1: it needs exactly one"),
        ("- task: a\n  agnet: b", "flow.yaml:3:3: unknown key `agnet`"),
        ("", "no steps"),
    ] {
        define(&machine, &format!("steps:\n{steps}\n"));
        refused(&machine, "workflow run flow", saying);
    }
    ok(&machine, "workflow create example");
    assert_has(
        &machine.sentinel(&["workflow", "list"]).run().succeeds().says("`flow` is broken").stdout,
        "example",
    );
    assert_eq!(listed(&machine, "runs"), json!([]));
}

#[test]
fn it_resumes_after_an_approval_a_denial_and_a_failure_and_repeats_no_step() {
    let (machine, has_failed) = (machine(), AtomicBool::new(false));
    let model = troupe(&machine, "", move |cue| match cue.texts("user")[0] {
        "flaky" if !has_failed.swap(true, Ordering::SeqCst) => Turn::Status(400, None),
        _ => echo(cue),
    });
    define(
        &machine,
        "steps:\n- {id: a, task: draft}\n- approval: 'Send {{ steps.a.output }}?'\n- parallel: [{task: steady}, {id: b, task: flaky}]\noutput: 'sent {{ steps.b.output }}'",
    );
    machine.sentinel(&["workflow", "run", "flow"]).run().exits(3).says("Send main(draft)?");
    define(&machine, "broken: [");
    let run = first_run(&machine);
    let resume = || machine.sentinel(&["resume", &run]).run();
    ok(&machine, &format!("deny {run} --note later"));
    resume().exits(1).says("declined the step `step-2`: later");
    resume().exits(3);
    ok(&machine, &format!("approve {run}"));
    resume().exits(1).says("the step `b` did not finish");
    resume().succeeds().prints("sent main(flaky)\n");
    assert_eq!((model.prompts().len(), machine.entries("approval").len()), (4, 2));
}

#[test]
fn a_steps_own_approval_parks_the_workflow() {
    let machine = machine();
    let _model = troupe(&machine, "", |cue| {
        if cue.step() == 0 { Turn::command("echo ran") } else { cue.report() }
    });
    ok(&machine, "workflow create flow --step work");
    machine.sentinel(&["workflow", "run", "flow"]).run().exits(3).says("flow > main");
    ok(&machine, &format!("approve {}", first_run(&machine)));
    assert_eq!(ok(&machine, &format!("resume {}", first_run(&machine))), "main reports: ran\n");
}
