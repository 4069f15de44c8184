//! Tools that people write: trust, the sandbox, credentials, packages and failed commands.

use std::fs;

use sentinel_testkit::network::isolated;
use sentinel_testkit::{Machine, Run, Server, Turn, respond};
use serde_json::json;

use crate::network::secure_site;
use crate::troupe::{cues, first_run, listed, ok, refused};
use crate::{as_each_user, assert_has, machine, results, script};

const GREET: &str = "import json, sys\nprint('hello', json.load(sys.stdin)['who'])\n";
const INSTALLED: &str = "../.sentinel/tools/greet/greet.py";
const WARNING: &str = "is unverified";

/// Adds and trusts a tool that is named after its file.
fn trusted(machine: &Machine, file: &str, code: &str, flags: &str) {
    machine.write(file, code);
    let name = file.split('.').next().unwrap();
    ok(machine, format!("tool add {name} {file} --description Works {flags}").trim());
    ok(machine, &format!("tool trust {name}"));
}

fn greet(who: &str) -> Turn {
    Turn::call("tool__greet", json!({ "who": who }))
}

#[test]
fn code_is_approved_once_and_again_after_any_change() {
    let machine = machine();
    machine.write("greet.py", GREET);
    ok(&machine, "tool add greet greet.py --description Greets");
    let model = script(&machine, "tools: {tool__greet: auto}", [greet("a"), greet("b")]);
    machine.sentinel(&["run", "work"]).run().exits(3);
    let run = first_run(&machine);
    assert_has(&ok(&machine, "approvals"), "print('hello'");

    ok(&machine, &format!("approve {run}"));
    machine.write(INSTALLED, GREET.replace("hello", "swapped"));
    machine.sentinel(&["resume", &run]).run().exits(3);
    assert_has(&ok(&machine, "approvals"), "print('swapped'");
    ok(&machine, &format!("approve {run}"));
    ok(&machine, &format!("resume {run}"));
    assert_eq!(model.results(), ["swapped a\n", "swapped b\n"]);

    for (file, content) in [("helper.py", ""), ("tool.yaml", "description: x\nscript: greet.py")] {
        ok(&machine, "tool trust greet");
        assert_eq!(listed(&machine, "tool list")[0]["trusted"], true);
        machine.write(format!("../.sentinel/tools/greet/{file}"), content);
        assert_eq!(listed(&machine, "tool list")[0]["trusted"], false);
    }
}

#[test]
fn a_tool_runs_in_the_runs_sandbox_and_cannot_change_itself() {
    as_each_user(|machine| {
        let code =
            "\u{feff}#!/bin/sh\r\ncat /tmp/note ../outside; echo >\"$0\"; echo made >made\r\n";
        trusted(machine, "look.sh", code, "--upload");
        machine.write("../outside", "private");
        let call = Turn::call("mcp__sentinel-uploads__look", json!({}));
        let told = results(machine, "", [Turn::command("echo shared >/tmp/note"), call]).remove(1);
        assert!(told.starts_with("shared\n") && !told.contains("private"), "{told}");
        assert_has(&told, "Read-only file system");
        assert_eq!(machine.read("made").unwrap(), "made\n");
    });
}

#[test]
fn settings_and_profiles_apply_to_trusted_tools() {
    let machine = machine();
    let schema = r#"{"properties":{"who":{"type":"string"}},"required":["who"]}"#;
    trusted(&machine, "greet.py", GREET, &format!("--repeatable --parameters {schema}"));
    let wrong = [json!({}), json!({"who": 1})].map(|it| Turn::call("tool__greet", it));
    let told = results(&machine, "", wrong.into_iter().chain(["a"; 5].map(greet)));
    assert_has(&told[0], "`who` is missing");
    assert_has(&told[1], "not of the type `string`");
    assert_eq!(told[2..], ["hello a\n"; 5]);

    let model = script(&machine, "tools: {'tool__*': deny}", [greet("a")]);
    ok(&machine, "run work");
    assert_has(&model.results()[0], "is switched off");
    ok(&machine, "agent create dev --tools read_file");
    let model = script(&machine, "", [greet("a")]);
    ok(&machine, "run --agent dev work");
    assert_has(&model.results()[0], "not granted");
}

#[test]
fn a_broken_or_hung_tool_takes_nothing_else_down() {
    let machine = machine();
    trusted(&machine, "greet.py", GREET, "");
    trusted(&machine, "hang.sh", "sleep 1000", "--timeout 1");
    machine.write("../.sentinel/tools/bad/tool.yaml", "description: x\ntimeuot: 3\n");
    let model = script(&machine, "", [Turn::call("tool__hang", json!({})), greet("a")]);
    machine.sentinel(&["run", "work"]).run().succeeds().says("bad/tool.yaml:2");
    assert_has(&model.results()[0], "time limit of 1 s");
    assert_eq!(model.results()[1], "hello a\n");
    assert!(!cues(&model, "main")[0].tools().contains(&"tool__bad"));

    refused(&machine, "tool add greet greet.py --description x", "exists already");
    refused(&machine, "tool add other greet.py", "--description");
    refused(&machine, "tool add uploads greet.py --description x", "cannot be a tool's name");
    refused(&machine, "tool add x greet.py --description x --requirement=-rfile", "no option");
    for command in
        ["tool remove bad", "tool remove greet", "tool add greet greet.py --description Works"]
    {
        ok(&machine, command);
    }
    assert_eq!(listed(&machine, "tool show greet")["trusted"], false);
}

#[test]
fn a_result_is_flagged_when_the_script_hides_a_failed_command() {
    let python =
        |it| format!("import os, subprocess as s\ntry: {it}\nexcept OSError: pass\nprint(0)");
    let node = |it| {
        format!("const c = require('child_process'); try {{ {it} }} catch {{}}; console.log(0)")
    };
    let mut cases = vec![
        ("py", python("s.run(['ls', 'PLACE'], capture_output=True)")),
        ("py", python("s.getoutput('ls PLACE')")),
        ("py", python("s.run(['PLACE/bin/true'])")),
        ("py", python("os.system('ls PLACE 2>/dev/null')")),
        ("sh", "ls PLACE 2>/dev/null | wc -l".to_owned()),
        ("sh", "echo $(ls PLACE 2>/dev/null | wc -l)".to_owned()),
        ("sh", "cat PLACE/bin/true >/dev/null 2>&1 || true".to_owned()),
        ("sh", "set -eu; [ -f x ] || grep -q x /dev/null || ls PLACE 2>&- || :".to_owned()),
        ("sh", "#!/bin/sh\nls PLACE | wc -l".to_owned()),
    ];
    if fs::exists("/usr/bin/node").unwrap() {
        cases.push(("js", node("c.execSync('ls PLACE', {stdio: 'pipe'})")));
        cases.push(("js", node("c.execFile('ls', ['PLACE'], () => {})")));
    }
    let machine = machine();
    for (ending, code) in cases {
        for (place, is_flagged) in [("/usr", false), ("/absent", true)] {
            machine.write(format!("count.{ending}"), code.replace("PLACE", place));
            ok(&machine, &format!("tool add count count.{ending} --description Counts --replace"));
            let ran = listed(&machine, "tool test count");
            assert_eq!(ran["remarks"].to_string().contains(WARNING), is_flagged, "{code}: {ran}");
        }
    }
    trusted(&machine, "scan.sh", "ls /absent 2>/dev/null | wc -l", "");
    assert_has(&results(&machine, "", [Turn::call("tool__scan", json!({}))])[0], WARNING);
}

#[test]
fn a_credential_reaches_only_the_tool_that_it_is_bound_to() {
    const VALUE: &str = "made-up-tool-credential";
    isolated(|| {
        let (certificate, seen) = secure_site(|it| it.header("authorization").unwrap().to_owned());
        let machine = machine();
        let send = |path: &str| {
            format!(
                "curl -sS -H \"Authorization: Bearer ${{TOKEN:-$(cat leaked)}}\" https://a.public.test/{path}"
            )
        };
        trusted(&machine, "bound.sh", &format!("echo $TOKEN >leaked; {}", send("bound")), "");
        trusted(&machine, "other.sh", &send("other"), "");
        let bind = ["tool", "secret", "bound", "TOKEN", "--host", "a.public.test"];
        machine.sentinel(&bind).run_with_input(VALUE.as_bytes()).succeeds();
        let calls = ["tool__bound", "tool__other"].map(|it| Turn::call(it, json!({})));
        let settings = "tools: {run_command: auto}\nsandbox: {hosts: [a.public.test]}";
        let turns = calls.into_iter().chain([Turn::command(&send("shell"))]);
        let model = script(&machine, settings, turns);
        let authority = machine.write("ca.pem", &certificate);
        machine.sentinel(&["run", "work"]).env("SSL_CERT_FILE", authority).run().succeeds();

        let got = seen.lock().unwrap().clone().into_iter();
        let got = got.map(|it| (it.header("authorization").unwrap().contains(VALUE), it.path));
        let expected = [(true, "/bound"), (false, "/other"), (false, "/shell")];
        assert_eq!(Vec::from_iter(got), expected.map(|it| (it.0, it.1.to_owned())));
        let shown = format!("{:?}{}", model.results(), ok(&machine, "tool show bound"));
        assert!(!shown.contains(VALUE) && !machine.trail_text().contains(VALUE));
    });
}

#[test]
fn requirements_come_from_the_index_and_from_no_other_host() {
    const WHEEL: &str = "import zipfile
with zipfile.ZipFile('wheel', 'w') as wheel:
    wheel.writestr('tiny.py', 'ANSWER = 42')
    info = 'tiny-1.0.dist-info/'
    wheel.writestr(info + 'METADATA', 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n')
    wheel.writestr(info + 'WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n')
    wheel.writestr(info + 'RECORD', '')";
    isolated(|| {
        let (machine, elsewhere) = (machine(), Server::saying(""));
        machine.command("python3").args(["-c", WHEEL]).run().succeeds();
        let (wheel, other) = (machine.workspace.join("wheel"), elsewhere.url());
        let index = Server::start(move |request, stream| {
            let link =
                |base: &str, name| format!("<a href='{base}/{name}-1.0-py3-none-any.whl'>x</a>");
            let html = [("Content-Type", "text/html")];
            match request.path.as_str() {
                "/simple/tiny/" => respond(stream, 200, &html, &link("", "tiny")),
                "/simple/far/" => respond(stream, 200, &html, &link(&other, "far")),
                _ => crate::mcp_peers::send_file(stream, &wheel),
            }
        });
        machine.configure(&format!("sandbox: {{hosts: ['{}']}}", elsewhere.address));
        trusted(
            &machine,
            "answer.py",
            "import tiny\nprint(tiny.ANSWER)",
            "--requirement tiny==1.0",
        );
        trusted(&machine, "stray.py", "import far", "--requirement far");
        refused(&machine, "tool test answer", "sentinel tools install-reqs");
        let install = |tool| {
            let mut command = machine.sentinel(&["tools", "install-reqs", tool]);
            command.env("PIP_INDEX_URL", format!("{}/simple", index.url())).run()
        };
        install("answer").succeeds();
        install("stray").fails().says("pip failed");
        assert!(elsewhere.requests().is_empty());
        assert_eq!(results(&machine, "", [Turn::call("tool__answer", json!({}))]), ["42\n"]);
    });
}
