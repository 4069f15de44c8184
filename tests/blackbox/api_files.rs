//! Workspaces and changes through the API.

use std::fs;
use std::os::unix::fs::symlink;

use sentinel_testkit::{Run, Turn, Web};
use serde_json::{Value, json};

use crate::troupe::ok;
use crate::{ALL_AUTO, assert_has, machine, script};

#[test]
fn no_path_and_no_planted_link_leaves_a_workspace() {
    let machine = machine();
    let (web, root) = (Web::start(&machine, "web"), machine.state().join("workspace"));
    let outside = machine.write("outside/secret.txt", "outside");
    machine.write(root.join("notes/<b>\"a\r\n.html"), "<script>inside</script>");
    machine.write(root.join(".env"), "KEY=1");
    symlink(outside.parent().unwrap(), root.join("out")).unwrap();
    symlink(&outside, root.join("link")).unwrap();
    machine.unconfined(&format!("mkfifo {}/pipe", root.display())).succeeds();

    let get = |route: &str, path: &str| {
        web.call(&format!("GET /api/workspace/{route}?path={path}"), Value::Null)
    };
    let file = get("file", "notes/%3Cb%3E%22a%0D%0A.html").is(200);
    assert_eq!(file.body, "<script>inside</script>");
    for header in [
        "content-type: application/octet-stream",
        "nosniff",
        "attachment; filename*=utf-8''%3cb%3e%22a%0d%0a%2ehtml",
    ] {
        assert_has(&file.head, header);
    }
    assert_has(
        &web.call("GET /ui/files?path=notes", Value::Null).body,
        "&lt;b&gt;&quot;a<mark class=\"hidden\">U+000D",
    );
    get("list", "out").refuses(422, "");
    ["out/secret.txt", "link"].iter().for_each(|path| get("file", path).refuses(422, "symlink"));
    ["../tokens.json", "/etc/hostname", "a%00b"]
        .iter()
        .for_each(|path| get("file", path).refuses(422, "within the workspace"));
    get("file", "pipe").refuses(422, "not a file");
    get("file", ".env").refuses(403, "forbidden");

    machine.write("new.txt", "new");
    let upload = |fields: &str| {
        let script = format!(
            "curl -s -o /dev/null -w '%{{http_code}}' -H 'Authorization: Bearer {}' {fields} {}/api/workspace/upload",
            Web::TOKEN,
            web.url
        );
        machine.unconfined(&script).stdout
    };
    for (fields, status) in [
        ("-F path=a/b -F file=@new.txt", "200"),
        ("-F path=a/b -F file=@new.txt", "409"),
        ("-F path=a/b -F 'file=@new.txt;filename=first' -F file=@new.txt", "409"),
        ("-F path=a/b -F 'file=@new.txt;filename=first' -F 'file=@new.txt;filename=.envrc'", "422"),
        ("-F path=a/b -F 'file=@new.txt;filename=first' -F 'file=@new.txt;filename=first'", "422"),
        ("-F path=a/b -F 'file=@new.txt;filename=first' -F 'file=@new.txt;filename=second'", "200"),
        ("-F path=out -F file=@new.txt", "422"),
        ("-F path=.. -F file=@new.txt", "422"),
        ("-F 'file=@new.txt;filename=.envrc'", "422"),
        ("-F path=.git/hooks -F file=@new.txt", "403"),
        ("-F 'file=@new.txt;filename=../up.txt'", "200"),
        ("-F overwrite=true -F 'file=@new.txt;filename=link'", "200"),
    ] {
        assert_eq!(upload(fields), status, "{fields}");
    }
    fs::File::create(machine.workspace.join("large")).unwrap().set_len(65 << 20).unwrap();
    assert_eq!(upload("-F file=@large"), "413");
    assert_eq!(
        [root.join("up.txt"), root.join("a/b/new.txt"), outside]
            .map(|it| machine.read(it).unwrap()),
        ["new", "new", "outside"]
    );
    assert_eq!(fs::read_dir(machine.workspace.join("outside")).unwrap().count(), 1);
}

#[test]
fn a_runs_changes_are_shown_and_undone() {
    let machine = machine();
    let file = machine.write(machine.state().join("workspace/a.txt"), "old\n");
    let (_model, web) = (
        script(&machine, ALL_AUTO, [Turn::command("echo new > a.txt")]),
        Web::start(&machine, "web"),
    );
    let run = web.chat("edit");
    web.run_when(&run, "done");
    assert_has(
        web.get(&format!("/api/runs/{run}/changes"))[0]["diff"].as_str().unwrap(),
        "-old\n+new",
    );
    web.ok(&format!("POST /api/runs/{run}/undo"), json!({"dry_run": true}));
    assert_eq!(machine.read(&file).unwrap(), "new\n");
    web.ok(&format!("POST /api/runs/{run}/undo"), Value::Null);
    assert_eq!(machine.read(&file).unwrap(), "old\n");
}

#[test]
fn an_exec_is_listed_with_its_blocked_host_which_one_call_grants() {
    let (machine, server) = (machine(), sentinel_testkit::Server::saying("hello"));
    let (web, fetch) =
        (Web::start(&machine, "web"), format!("curl -sf --noproxy '' {}", server.url()));
    machine.confined(&[], &fetch).fails();
    let exec = &web.get("/api/execs")[0];
    assert_eq!([&exec["blocked"][0]["host"], &exec["exit"]], [&server.url()[7..], "exit 22"]);
    web.ok("POST /api/leash/allow", json!({"host": exec["blocked"][0]["host"], "directory": exec["workspace"], "span": "always"}));
    machine.confined(&[], &fetch).prints("hello");
    assert_eq!(web.get("/api/projects")[0]["directory"], exec["workspace"]);

    let (trail, bundle) = (exec["trail"].as_str().unwrap(), "project.bundle");
    machine.write(bundle, web.call(&format!("GET /api/trails/{trail}/export"), Value::Null).body);
    ok(&machine, &format!("audit verify {bundle}"));
    assert_eq!(web.get(&format!("/api/trails/{trail}/verify"))["ok"], true);
    let file = machine.state().join(format!("trails/{trail}.jsonl"));
    machine.write(&file, machine.read(&file).unwrap().replace("exit 22", "exit 00"));
    assert_eq!(web.get(&format!("/api/trails/{trail}/verify"))["ok"], false);
    machine
        .sentinel(&["exec", "--publish", "8700", "--", "true"])
        .run()
        .exits(125)
        .says("kept for Sentinel's console");
}
