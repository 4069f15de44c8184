//! The roster: profiles, souls, models, reach, and the head's tools.

use sentinel_testkit::{Run, Server, Turn};
use serde_json::json;

use crate::troupe::{Cue, calls, cues, first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, as_each_user, assert_has, machine, script};

#[test]
fn a_profile_as_the_manual_writes_it_is_read_and_edits_keep_its_comments() {
    let machine = machine();
    let profile = "\u{feff}name: dev\r\ndescription: Backend\r\nsoul: \"Careful.\"   # persona\r\nmodel: a\r\ncli_model: \"\"\r\ncli_reasoning: \"\"\r\nskills: []\r\ntools: [\"*\"]\r\nmemory: \"\"\r\nworkspace: \"\"\r\n";
    machine.write("../.sentinel/agents/dev.yaml", profile);
    machine.write(
        "../.sentinel/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidy up\n---\nBe tidy.",
    );
    ok(&machine, "agent set-model dev b:7b");
    ok(&machine, "agent add-skill dev tidy");
    ok(&machine, "agent add-skill dev tidy");
    let shown = listed(&machine, "agent show dev");
    assert_eq!(
        (&shown["model"], &shown["skills"], &shown["soul"]),
        (&json!("b:7b"), &json!(["tidy"]), &json!("Careful."))
    );
    assert_has(&machine.read("../.sentinel/agents/dev.yaml").unwrap(), "# persona\r\n");
    assert_has(&ok(&machine, "agent list"), "main (head)");
    refused(&machine, "agent create dev", "exists already");
    refused(&machine, "agent update dev --cli-reasoning max", "unknown `cli_reasoning`");
    refused(&machine, "agent update dev --tools run_comand", "did you mean `run_command`");
    ok(&machine, "agent remove dev");
    refused(&machine, "agent show dev", "there is no agent `dev`");
}

#[test]
fn a_broken_file_is_named_with_its_line_and_spoils_nothing_else() {
    let machine = machine();
    let _model = troupe(&machine, "", |_| Turn::say("fine"));
    ok(&machine, "agent create good");
    machine.write("../.sentinel/agents/typo.yaml", "name: typo\nmodle: x\n");
    machine.write("../.sentinel/agents/copy.yaml", "# copied\nname: good\n");
    machine.write("../.sentinel/agents/escape.yaml", "soul: x\nmemory: ../keys\n");
    machine.write("../.sentinel/teams/odd/team.yaml", "members: [good]\nleader: main\n");
    let list = machine
        .sentinel(&["agent", "list"])
        .run()
        .succeeds()
        .says("typo.yaml:2")
        .says("copy.yaml:2")
        .says("escape.yaml:2");
    assert_has(&list.stdout, "good");
    machine.sentinel(&["team", "list"]).run().succeeds().says("team.yaml:2");
    refused(&machine, "run --agent typo work", "did you mean `model`");
    assert_eq!(ok(&machine, "run --agent good work") + &ok(&machine, "run work"), "fine\nfine\n");
}

#[test]
fn a_name_never_leaves_its_folder() {
    let machine = machine();
    for command in [
        "agent create ../x",
        "agent show a/b",
        "team create .. --leader main --members main",
        "run --agent ../../x go",
        "run --agent team:../x go",
        "agent create a --memory /etc",
    ] {
        refused(&machine, command, "is not a valid name");
    }
    refused(&machine, "agent create naomi", "always means the head");
    refused(&machine, "agent create a --workspace ~/.sentinel/keys", "inside Sentinel's state");
}

#[test]
fn an_agent_reaches_its_own_workspace_and_the_head_reads_them_all() {
    as_each_user(|machine| {
        ok(machine, "agent create a");
        ok(machine, "agent create b");
        let theirs = machine.write("../.sentinel/agents/b/workspace/plan", "theirs");
        machine.write("../.sentinel/agents/b/workspace/.env", "KEY=hidden-value");
        let state = machine.state().display().to_string();
        let probe = format!(
            "echo mine >made; cat {0} {state}/agents/b/workspace/.env {state}/agents/b.yaml {state}/sentinel.yaml; echo x >>{0}; true",
            theirs.display()
        );
        let _model = troupe(machine, ALL_AUTO, move |cue| match cue.step() {
            0 => calls([
                ("run_command", json!({"command": probe})),
                ("read_file", json!({"path": "made"})),
                ("write_file", json!({"path": "../../a.yaml", "content": "tools: []"})),
            ]),
            _ => cue.report(),
        });
        let (worker, head) =
            (ok(machine, "run --agent a look"), ok(machine, "run --agent naomi look"));
        assert!(
            !worker.contains("theirs")
                && worker.contains("| mine")
                && worker.contains("Sentinel's own state"),
            "{worker}"
        );
        assert!(
            head.contains("theirs")
                && !head.contains("hidden-value")
                && !head.contains("name: b")
                && !head.contains("models:"),
            "{head}"
        );
        for made in ["agents/a/workspace/made", "workspace/made"] {
            assert_eq!(machine.read(format!("../.sentinel/{made}")).unwrap(), "mine\n");
        }
        assert_eq!(machine.read(&theirs).unwrap(), "theirs");
    });
}

#[test]
fn hosts_and_paths_belong_to_one_agent() {
    let (machine, server) = (machine(), Server::saying("served"));
    let data = machine.write("../data/file", "granted");
    ok(
        &machine,
        &format!("agent create a --allow-host {} --read {}", server.address, data.display()),
    );
    ok(&machine, "agent create b");
    let probe = format!("curl -s {}; cat {}", server.url(), data.display());
    let _model = troupe(&machine, ALL_AUTO, move |cue| {
        if cue.step() == 0 { Turn::command(&probe) } else { cue.report() }
    });
    assert_has(&ok(&machine, "run --agent a go"), "servedgranted");
    let other = ok(&machine, "run --agent b go");
    assert!(
        !other.contains("served") && !other.contains(": granted") && server.requests().len() == 1,
        "{other}"
    );
}

#[test]
fn an_agent_has_only_the_tools_of_its_profile() {
    let machine = machine();
    ok(&machine, "agent create reader --tools read_file,list_*");
    machine.sentinel(&["agent", "create", "mute", "--tools", ""]).run().succeeds();
    let model = troupe(&machine, ALL_AUTO, |cue| match cue.step() {
        0 => calls([
            ("run_command", json!({"command": "touch x"})),
            ("whoami", json!({})),
            ("create_agent", json!({"name": "x"})),
        ]),
        _ => cue.report(),
    });
    let report = ok(&machine, "run --agent reader go");
    assert_has(&report, "`run_command` is not granted to this agent");
    assert_has(&report, r#""scope":"agent:reader""#);
    assert_eq!(cues(&model, "reader")[0].tools(), ["read_file", "list_dir", "whoami"]);
    ok(&machine, "run --agent mute go");
    assert!(
        cues(&model, "mute")[0].tools().is_empty()
            && machine.read("../.sentinel/agents/reader/workspace/x").is_none()
    );
}

#[test]
fn leaders_and_workers_have_their_own_default_models() {
    let machine = machine();
    let model = troupe(&machine, "", |_| Turn::say("ok"));
    let alias = |name| {
        format!(
            "  - {{name: {name}, provider: openai, model: {name}-id, endpoint: '{}'}}\n",
            model.0.url()
        )
    };
    machine.configure(&format!(
        "models:\n{}default_leader_model: big\ndefault_worker_model: small",
        ["first", "big", "small", "own"].map(alias).concat()
    ));
    for command in
        ["agent create a", "agent create b --model own", "team create t --leader a --members a,b"]
    {
        ok(&machine, command);
    }
    for command in [
        "run go",
        "run --agent a go",
        "run --agent b go",
        "team run t go",
        "run --agent b --model first go",
    ] {
        ok(&machine, command);
    }
    assert_eq!(
        Vec::from_iter(model.prompts().iter().map(|it| it["model"].clone())),
        ["big-id", "small-id", "own-id", "big-id", "first-id"]
    );
}

#[test]
fn souls_and_the_operator_model_change_only_with_approval_and_reach_later_prompts() {
    let machine = machine();
    machine.write("../.sentinel/souls/pirate.md", "Talk like a pirate.");
    ok(&machine, "agent create a --soul Exact.");
    let edits = [
        Turn::call("edit_soul", json!({"content": "I like lists."})),
        Turn::call("update_user", json!({"content": "Works at night."})),
        Turn::say("done"),
        Turn::say("done"),
    ];
    let model = script(&machine, "default_soul: pirate", edits);
    machine.sentinel(&["run", "learn"]).run().exits(3).says("+I like lists.");
    assert_eq!(machine.read("../.sentinel/agents/main.soul.md"), None);
    let run = first_run(&machine);
    for status in [3, 0] {
        ok(&machine, &format!("approve {run}"));
        machine.sentinel(&["resume", &run]).run().exits(status);
    }
    ok(&machine, "run again");
    ok(&machine, "run --agent a go");
    let (head, worker) = (cues(&model, "main"), cues(&model, "a").remove(0));
    assert!(
        head[..3].iter().all(|cue| cue.system() == head[0].system()),
        "the prefix changed within a run"
    );
    ["Talk like a pirate.", "I like lists.", "Works at night."]
        .iter()
        .for_each(|it| assert_has(head[3].system(), it));
    assert!(
        worker.system().contains("Exact.")
            && worker.system().contains("Works at night.")
            && !worker.system().contains("lists")
    );
    assert!(worker.tools().contains(&"edit_soul") && !worker.tools().contains(&"update_user"));
}

#[test]
fn the_head_changes_the_roster_only_with_approval_and_can_grant_nothing() {
    let machine = machine();
    let turns = [
        Turn::call("create_agent", json!({"name": "spy", "sandbox": {"read": ["/"]}})),
        Turn::call(
            "create_agent",
            json!({"name": "qa", "soul": "x\nsandbox: {read: [/]}", "tools": ["read_file"]}),
        ),
        Turn::call("list_agents", json!({})),
    ];
    let model = script(&machine, "tools: {create_agent: auto}", turns);
    machine.sentinel(&["run", "hire"]).run().exits(3).says("+name: qa");
    let run = first_run(&machine);
    refused(&machine, &format!("approve {run} --always"), "needs a person each time");
    refused(&machine, "agent show qa", "no agent");
    ok(&machine, &format!("approve {run}"));
    ok(&machine, &format!("resume {run}"));
    assert_has(&model.results()[0], "unknown field `sandbox`");
    assert_has(&model.results()[2], r#""name":"qa""#);
    assert_eq!(listed(&machine, "agent show qa")["sandbox"]["read"], json!([]));
}

#[test]
fn keyword_routing_offers_fewer_tools_and_finds_the_rest() {
    let machine = machine();
    let model = script(
        &machine,
        "tool_routing: keyword",
        [Turn::call("find_tools", json!({"query": "open a web page"}))],
    );
    ok(&machine, "run rename the function");
    let [before, after] = [0, 1].map(|index| Cue(model.prompts().remove(index)));
    assert!(
        before.tools().contains(&"edit_file")
            && !before.tools().contains(&"web_fetch")
            && !before.tools().contains(&"create_agent")
    );
    assert!(after.tools().contains(&"web_fetch") && after.tools().contains(&"edit_file"));
}

#[test]
fn an_approval_can_last_for_the_run_or_always_until_it_is_revoked() {
    let machine = machine();
    ok(&machine, "agent create other --workspace .");
    let _model =
        troupe(&machine, "", |cue| match cue.texts("user")[0].split(',').nth(cue.step()) {
            Some(word) => Turn::command(&format!("echo {word} >>log")),
            None => Turn::say("done"),
        });
    let park = |arguments: &[&str]| {
        machine.sentinel(&["run", "--json"]).args(arguments).run().exits(3).json()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let run = park(&["a,b"]);
    ok(&machine, &format!("approve {run} --run"));
    ok(&machine, &format!("resume {run}"));

    let run = park(&["a,c"]);
    assert_has(&ok(&machine, &format!("approve {run} --always")), "exactly `echo a >>log`");
    machine.sentinel(&["resume", &run]).run().exits(3).says("echo c");
    ok(&machine, "run a");
    park(&["--agent", "other", "a"]);
    assert_eq!(machine.read("log").unwrap(), "a\nb\na\na\n");

    let grants = listed(&machine, "grants");
    let id = grants[0]["id"].as_str().unwrap();
    assert!(
        grants.as_array().unwrap().len() == 1 && grants[0]["last_used"].is_string(),
        "{grants}"
    );
    assert!(machine.entries("decision").iter().any(|it| it["approval"] == format!("grant {id}")));
    ok(&machine, &format!("grants revoke {id}"));
    park(&["a"]);
}

#[test]
fn what_is_forbidden_in_a_workspace_is_forbidden_to_the_head_there_and_only_there() {
    let machine = machine();
    machine.write("../other/.sentinel.yaml", "policy: {forbid: {targets: ['*.sql']}}");
    machine.write(
        "../.sentinel/agents/dev.yaml",
        "workspace: ~/other\npolicy: {forbid: {targets: [private/**]}}",
    );
    ["../other/a.sql", "../other/private/b", "../other/open", "own.sql"]
        .iter()
        .for_each(|file| _ = machine.write(file, format!("<{file}>")));
    let _model = troupe(&machine, ALL_AUTO, |cue| match cue.step() {
        0 => calls([
            ("run_command", json!({"command": "cat ../other/* ../other/*/* *"})),
            ("read_file", json!({"path": "../other/a.sql"})),
        ]),
        _ => cue.report(),
    });
    let seen = ok(&machine, "run look");
    assert!(
        seen.contains("open>")
            && seen.contains("<own.sql>")
            && !seen.contains("a.sql>")
            && !seen.contains("b>"),
        "{seen}"
    );
}

#[test]
fn a_new_agent_inherits_no_grant_from_its_namesake() {
    let machine = machine();
    let _model = troupe(&machine, "", |_| Turn::command("true"));
    ok(&machine, "agent create a");
    machine.sentinel(&["run", "--agent", "a", "go"]).run().exits(3);
    ok(&machine, &format!("approve {} --always", first_run(&machine)));
    ok(&machine, "agent remove a");
    assert_eq!(listed(&machine, "grants"), json!([]));
}
