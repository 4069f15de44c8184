//! Runs in a codebase, and the review of their branches.

use sentinel_testkit::{Machine, Run, Server, Turn, Web};
use serde_json::{Value, json};

use crate::codebases::{attach, commit, serve};
use crate::troupe::{calls, first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, as_each_user, assert_has, machine, script};

fn coder(machine: &Machine) {
    machine.write("../origin/a.txt", "old\n");
    commit(machine, "Earlier");
    machine.write("../origin/a.txt", "one\n");
    attach(machine, "");
    ok(machine, "agent create coder --codebase code");
}

fn ask() -> Turn {
    Turn::call("request_review", json!({"summary": "Adds a line"}))
}

fn add(line: &str) -> Turn {
    Turn::command(&format!("echo {line} >> a.txt && git commit -qam {line}"))
}

/// What the model was told, once `command` has driven a run to its end.
fn play(machine: &Machine, command: &str, turns: Vec<Turn>) -> Vec<String> {
    let model = script(machine, ALL_AUTO, turns);
    ok(machine, command);
    model.results()
}

fn work(machine: &Machine, turns: Vec<Turn>) -> (Vec<String>, String) {
    let told = play(machine, "run --agent coder work", turns);
    (told, listed(machine, "runs")[0]["id"].as_str().unwrap().to_owned())
}

fn shown(machine: &Machine, run: &str, field: &str) -> String {
    listed(machine, &format!("review show {run}"))[field].as_str().unwrap().to_owned()
}

fn refs(machine: &Machine) -> String {
    machine.unconfined("git -C ../origin show-ref").stdout
}

fn has_checkout(machine: &Machine, run: &str) -> bool {
    machine.state().join("checkouts").join(run).exists()
}

#[test]
fn a_run_has_its_own_checkout_and_only_the_reviewed_commit_is_pushed() {
    as_each_user(|machine| {
        coder(machine);
        let look = Turn::command("git branch --show-current; git remote; git tag mine; cat a.txt");
        let dirty = Turn::command("echo two >> a.txt; echo x > 'new file'");
        let hook = "mkdir h; printf '#!/bin/sh\\nexit 1' > h/pre-commit; chmod +x h/*; git config core.hooksPath h";
        let finish = Turn::command(&format!("{hook}; rm new*; git commit -qam Two; rm -r h"));
        let (told, run) = work(machine, vec![look, ask(), dirty, ask(), finish, ask()]);
        assert_has(&told[0], &format!("sentinel/coder/{run}\none\n"));
        assert_has(&told[1], "changes nothing");
        assert_has(&told[3], "dirty:\n M a.txt\n?? \"new file\"");
        assert_has(&told[5], "1 insertion");
        assert!(!has_checkout(machine, &run));
        assert_has(&work(machine, vec![Turn::command("tail -1 a.txt")]).0[0], "one");

        let (text, before) = (ok(machine, &format!("review show {run}")), refs(machine));
        ["Adds a line", "a.txt | 1 +", "│ +two"].iter().for_each(|it| assert_has(&text, it));
        let [reviewed, base] = ["commit", "base"].map(|it| shown(machine, &run, it));
        refused(machine, &format!("review push {run} {base}"), "not the commit under review");
        refused(machine, "datasource remove code", "would be lost");
        assert_eq!(refs(machine), before);
        ok(machine, &format!("review push {run} {reviewed}"));
        assert_eq!(refs(machine), format!("{before}{reviewed} refs/heads/sentinel/coder/{run}\n"));
        assert_has(&machine.trail_text(), &format!("push {reviewed}"));
        machine.unconfined("git -C ../origin fsck").succeeds();
        ok(machine, "datasource remove code");
    });
}

#[test]
fn a_branch_that_moved_on_or_was_rejected_is_pushed_only_after_a_new_request() {
    let machine = &machine();
    coder(machine);
    let (_, run) = work(machine, vec![add("two"), ask(), add("three")]);
    let push = || format!("review push {run} {}", shown(machine, &run, "commit"));
    refused(machine, &push(), "has moved on");
    ok(machine, &format!("review reject {run}"));
    refused(machine, &push(), "is rejected");

    machine.write("../origin/b.txt", "later\n");
    commit(machine, "Later");
    ok(machine, "datasource sync code");
    ok(machine, &format!("review comment {run} Add a fourth"));
    let model = script(machine, ALL_AUTO, [add("four"), ask()]);
    ok(machine, &format!("resume {run}"));
    assert_has(&model.prompts()[0].to_string(), "Add a fourth");
    assert!(shown(machine, &run, "diff").ends_with(" one\n+two\n+three\n+four\n"));
    ok(machine, &push());
}

#[test]
fn nothing_in_the_agents_repository_changes_the_diff_and_unsound_objects_stay_out() {
    let machine = &machine();
    coder(machine);
    let disguise = "echo '* -diff' > .gitattributes; git add -A; git commit -qm Plain; plain=$(git rev-parse HEAD); \
        echo hidden >> a.txt; git commit -qa --amend -m Real; git config diff.external true; \
        git replace $(git rev-parse HEAD:a.txt) $(git rev-parse $plain:a.txt)";
    let (_, run) = work(machine, vec![Turn::command(disguise), ask()]);
    assert_has(&shown(machine, &run, "diff"), "\n+hidden\n");

    let unsound = "git update-ref HEAD $(git cat-file commit HEAD | sed \"/^parent/d; s/^author .*/parent $(git rev-parse HEAD)\\nauthor nobody/\" | git hash-object -t commit -w --literally --stdin)";
    let (told, run) = work(machine, vec![Turn::command(unsound), ask()]);
    assert_has(&told[1], "fsck");
    assert!(has_checkout(machine, &run), "what cannot be saved stays");

    let (leave, rewrite) =
        ("git switch -qc other", "git switch -q -; git commit -q --amend -m New");
    let (told, _) = work(machine, vec![Turn::command(leave), ask(), Turn::command(rewrite), ask()]);
    assert_has(&told[1], "left your branch");
    assert_has(&told[3], "lost the commit that it started from");
}

#[test]
fn uncommitted_work_comes_back_as_a_patch_and_in_the_runs_next_checkout() {
    let machine = &machine();
    machine.write("../origin/.env", "TOKEN=1\n");
    machine.write("../origin/.claude/settings.json", "{}\n");
    coder(machine);
    let leave = Turn::command("echo three >> a.txt; printf '\\0\\377' > '-odd\nname'");
    let tidy = Turn::command("echo x >> a.txt; git stash -q && git reset -q --hard && echo tidy");
    let (told, run) = work(machine, vec![tidy, add("two"), ask(), leave]);
    assert_has(&told[0], "tidy");
    assert_has(&told[2], "1 file changed");
    assert!(!has_checkout(machine, &run));
    assert_has(&ok(machine, "review list"), "with uncommitted work");
    ok(machine, &format!("review recover {run} --output ../work.patch"));
    refused(machine, &format!("review recover {run} --output ../work.patch"), "exists");
    machine
        .unconfined(
            "cd ../origin && git apply ../work.patch && cat a.txt .env && od -An -tx1 ./-odd*",
        )
        .prints("one\ntwo\nthree\nTOKEN=1\n 00 ff\n");

    ok(machine, &format!("review comment {run} Finish"));
    let told = play(machine, &format!("resume {run}"), vec![Turn::command("git status -s")]);
    assert_has(told.last().unwrap(), " M a.txt\n?? \"-odd\\nname\"");
}

#[test]
fn neither_work_after_a_push_nor_a_repository_within_is_dropped() {
    let machine = &machine();
    coder(machine);
    let (_, run) = work(machine, vec![add("two"), ask()]);
    ok(machine, &format!("review push {run} {}", shown(machine, &run, "commit")));
    ok(machine, &format!("review comment {run} More"));
    play(machine, &format!("resume {run}"), vec![add("three")]);
    refused(machine, "datasource remove code", "would be lost");
    ok(machine, &format!("review reject {run}"));

    let nest = "git init -q lib; git -C lib -c user.name=a -c user.email=a@a.test commit -qm One --allow-empty; git add -A; git commit -qm Lib";
    let (told, run) = work(machine, vec![Turn::command(nest), ask()]);
    assert_has(&told[1], "holds another repository");
    assert!(has_checkout(machine, &run));
}

#[test]
fn a_local_origin_runs_no_hook_and_a_bare_one_that_agents_can_write_gets_no_push() {
    let machine = &machine();
    coder(machine);
    let hook = "printf '#!/bin/sh\\ngit branch planted\\n' > ../bare.git/hooks/post-receive";
    machine.unconfined(&format!("git clone -q --bare ../origin ../bare.git; mkdir -p ../bare.git/hooks; {hook}; chmod +x ../bare.git/hooks/*")).succeeds();
    ["datasource add bare git ../bare.git", "datasource sync bare"]
        .iter()
        .for_each(|it| _ = ok(machine, it));
    machine.write("../.sentinel/agents/coder.yaml", "codebase: bare\n");
    let (_, run) = work(machine, vec![add("two"), ask()]);
    let push = format!("review push {run} {}", shown(machine, &run, "commit"));
    machine.write("../.sentinel/agents/other.yaml", "sandbox: {write: [~/bare.git]}\n");
    refused(machine, &push, "an agent can write");
    ok(machine, "agent remove other");
    ok(machine, &push);
    let branches = machine.unconfined("git -C ../bare.git branch").stdout;
    assert!(branches.contains(&run) && !branches.contains("planted"), "{branches}");
}

#[test]
fn a_parked_run_keeps_its_checkout_until_it_is_cancelled() {
    let machine = &machine();
    coder(machine);
    let write = Turn::call("write_file", json!({"path": "draft.txt", "content": "draft\n"}));
    let _model = script(machine, "tools: {write_file: auto}\n", [write, Turn::command("true")]);
    let parked = machine.sentinel(&["run", "--agent", "coder", "work", "--json"]).run().exits(3);
    let run = first_run(machine);
    assert_has(parked.json()["approval"]["directory"].as_str().unwrap(), &run);
    assert_eq!(listed(machine, "review list"), json!([]));
    assert!(has_checkout(machine, &run));
    ok(machine, &format!("cancel {run}"));
    ok(machine, &format!("review recover {run}"));
    assert_has(&machine.read(format!("{run}.patch")).unwrap(), "+draft");
    assert!(!has_checkout(machine, &run));
}

#[test]
fn a_branch_is_pushed_over_http_with_a_token_that_the_run_never_has() {
    let machine = &machine();
    machine.write("../origin/a.txt", "one\n");
    commit(machine, "Begin");
    machine.unconfined("git -C ../origin config http.receivepack true").succeeds();
    let root = machine.home.clone();
    let server = Server::start(move |request, stream| serve(&root, request, stream));
    ok(machine, "agent create coder --codebase code");
    let _model = script(machine, "", []);
    refused(machine, "run --agent coder work", "there is no datasource `code`");
    let url = format!("http://bot:made-up-token@{}/origin", server.address);
    ok(machine, &format!("datasource add code git {url}"));
    refused(machine, "run --agent coder work", "never synced");
    ok(machine, "datasource sync code");
    let look = Turn::command("env; cat .git/config");
    let (told, run) = work(machine, vec![look, add("two"), ask()]);
    assert!(!told[0].contains("LOGIN") && !told[0].contains("/origin"), "{}", told[0]);

    let web = Web::start(machine, "web");
    let call = |address: &str, body: Value| web.call_as(Web::TOKEN, address, &body);
    let review = call(&format!("GET /api/reviews/{run}"), Value::Null).is(200).json();
    assert_has(review["diff"].as_str().unwrap(), "+two");
    let push = format!("POST /api/reviews/{run}/push");
    call(&push, json!({"commit": review["base"]})).is(422);
    assert_eq!(call(&push, json!({"commit": review["commit"]})).is(200).json()["status"], "pushed");
    assert_has(&refs(machine), review["commit"].as_str().unwrap());
}

#[test]
fn members_share_their_leaders_checkout_unless_they_have_a_codebase() {
    let machine = &machine();
    coder(machine);
    ["lead --codebase code", "aide"]
        .iter()
        .for_each(|it| _ = ok(machine, &format!("agent create {it}")));
    ok(machine, "team create crew --leader lead --members lead,aide,coder");
    let to = |agent| ("delegate", json!({"agent": agent, "task": "go"}));
    let _model = troupe(machine, ALL_AUTO, move |cue| match (cue.speaker(), cue.step()) {
        ("lead", 0) => calls([to("aide"), to("coder")]),
        ("aide" | "coder", 0) => add(cue.speaker()),
        ("lead" | "coder", 1) => ask(),
        _ => cue.report(),
    });
    ok(machine, "run --team crew work");
    let reviews = listed(machine, "review list");
    for (agent, line) in [("lead", " one\n+aide\n"), ("coder", " one\n+coder\n")] {
        let review = reviews.as_array().unwrap().iter().find(|it| it["agent"] == agent).unwrap();
        assert!(shown(machine, review["run_id"].as_str().unwrap(), "diff").ends_with(line));
    }
}

#[test]
fn a_branch_is_reviewed_and_pushed_in_the_reduced_mode_too() {
    crate::properties::on(
        |kernel| kernel.is_reduced,
        |machine| {
            coder(machine);
            let (_, run) = work(machine, vec![add("two"), ask()]);
            assert!(!has_checkout(machine, &run));
            ok(machine, &format!("review push {run} {}", shown(machine, &run, "commit")));
            assert_has(&refs(machine), &run);
        },
    );
}
