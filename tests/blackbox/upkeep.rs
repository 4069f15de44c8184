//! Backups, pruning, and the gate of a profile.

use std::fs;
use std::process::Stdio;

use sentinel_testkit::{Machine, Run, Turn, eventually};
use serde_json::{Value, json};

use crate::troupe::{first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, assert_has, machine};

const SECRET: &str = "a-made-up-secret-value";
const PASSPHRASE: (&str, &str) = ("SENTINEL_BACKUP_PASSPHRASE", "a long enough passphrase");

/// A finished run, a note, and a secret of each kind.
fn furnish(machine: &Machine) {
    [
        "agent create rex",
        "run --agent rex work",
        "memory add --bank rex Tea Green.",
        &format!("mcp add notes --disabled --env TOKEN={SECRET} -- true"),
    ]
    .iter()
    .for_each(|it| _ = ok(machine, it));
    machine
        .sentinel(&["secret", "set", "API", "--host", "api.test"])
        .run_with_input(SECRET.as_bytes())
        .succeeds();
    machine.write("../.sentinel/agents/rex/workspace/.env", SECRET);
    std::os::unix::fs::symlink(
        machine.write("outside", SECRET),
        machine.state().join("agents/rex/workspace/link"),
    )
    .unwrap();
}

#[test]
fn a_backup_made_during_a_run_brings_everything_back_and_repeats_nothing() {
    let machine = machine();
    let _model = troupe(&machine, ALL_AUTO, |cue| match (cue.texts("user")[0], cue.step()) {
        ("wait", 0) => Turn::command("touch begun; until [ -e go ]; do sleep 0.02; done"),
        (_, 0) => Turn::command("echo made > made"),
        _ => cue.report(),
    });
    furnish(&machine);
    let mut live = machine
        .sentinel(&["run", "wait"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("it is under way", || machine.read("begun").is_some());
    machine
        .sentinel(&["backup", "../copy.tar.gz"])
        .run()
        .succeeds()
        .says("keys/signing.key")
        .says("mcp/notes/server.yaml");
    refused(&machine, "restore-backup ../copy.tar.gz", "is using the state");
    machine.write("go", "");
    assert!(live.wait().unwrap().success());
    let plain = machine.unconfined("zcat ../copy.tar.gz").stdout;
    assert!(
        plain.contains("Green.")
            && !plain.contains(SECRET)
            && !plain.contains("sentinel-ed25519-secret")
    );

    let (token, later) =
        (ok(&machine, "token create later"), ok(&machine, "audit checkpoint --trail harness"));
    ["agent remove rex", "memory forget --bank rex Tea"].iter().for_each(|it| _ = ok(&machine, it));
    let restored = listed(&machine, "restore-backup ../copy.tar.gz");
    assert_eq!(
        (restored["stopped"].as_array().unwrap().len(), &restored["missing"]),
        (1, &json!([]))
    );
    assert!(fs::exists(format!("{}/sentinel.db", restored["replaced"].as_str().unwrap())).unwrap());
    assert_eq!(
        Vec::from_iter(
            listed(&machine, "runs").as_array().unwrap().iter().map(|it| it["status"].clone())
        ),
        ["cancelled", "done"]
    );
    assert_has(&ok(&machine, "memory search --bank rex green"), "Tea");
    assert_eq!(machine.read("../.sentinel/agents/rex/workspace/made").unwrap(), "made\n");
    assert_eq!(listed(&machine, "secret list")[0]["name"], "API");

    // Whatever is signed from now on is signed under another origin than the checkpoint from before.
    ok(&machine, "run --agent rex more");
    assert_has(&ok(&machine, "audit verify"), "harness.restored-");
    assert_ne!(
        ok(&machine, "audit checkpoint --trail harness").lines().next(),
        later.lines().next()
    );
    let web = sentinel_testkit::Web::start(&machine, "web");
    web.call_as(
        token.trim(),
        &format!("GET /api/runs/{}/receipts/1", first_run(&machine)),
        &Value::Null,
    )
    .is(200);
}

#[test]
fn only_an_encrypted_backup_carries_secrets_and_a_damaged_one_changes_nothing() {
    let (machine, other) = (machine(), machine());
    let _model = troupe(&machine, "", |cue| cue.report());
    furnish(&machine);
    let sealed = machine.sentinel(&["backup"]).envs([PASSPHRASE]).run().succeeds().stdout;
    let (plain, bytes) = (ok(&machine, "backup"), fs::read(sealed.trim()).unwrap());
    other.configure("");
    ok(&other, "agent create mine");
    let restore = |file: &str, passphrase| {
        other.sentinel(&["restore-backup", file]).env(PASSPHRASE.0, passphrase).run()
    };
    restore(sealed.trim(), "another long passphrase").fails().says("passphrase is wrong");
    other.write("cut", &bytes[..bytes.len() - 1]);
    other.unconfined(&format!("head -c -4 {0} >short; mkdir x; tar xf {0} -C x; sed -i s/rex/max/ x/trails/harness.jsonl; tar czf forged -C x .", plain.trim())).succeeds();
    for (file, cause) in [
        ("cut", "damaged"),
        ("short", "cannot be restored"),
        ("forged", "does not verify"),
        ("x/backup.json", "cannot be restored"),
    ] {
        restore(file, PASSPHRASE.1).fails().says(cause).says("nothing was changed");
    }
    assert_eq!(listed(&other, "agent list")[1]["name"], "mine");

    restore(plain.trim(), "").succeeds().says("agents/rex/workspace/.env");
    ok(&other, "audit verify");
    restore(sealed.trim(), PASSPHRASE.1).succeeds();
    assert_eq!(other.read("../.sentinel/agents/rex/workspace/.env").unwrap(), SECRET);
    ["run --agent rex again", "audit verify"].iter().for_each(|it| _ = ok(&other, it));

    ok(&machine, "config set backup_retention 2");
    ok(&machine, "backup");
    assert_eq!(
        (
            fs::read_dir(machine.state().join("backups")).unwrap().count(),
            fs::exists(sealed.trim()).unwrap()
        ),
        (2, false)
    );
}

#[test]
fn what_is_old_is_pruned_without_a_service_and_a_parked_run_is_not() {
    let machine = machine();
    let _model = troupe(&machine, "tools: {run_command: auto}", |cue| {
        match (cue.texts("user")[0], cue.step()) {
            (task, 0) => Turn::command(&format!("echo {task} > file; seq 100000")),
            ("park", _) => Turn::call("ask_user", json!({"question": "Go on?"})),
            _ => Turn::say("done"),
        }
    });
    machine.write("file", "first\n");
    let [done, parked] = ["finish", "park"].map(|task| {
        machine.sentinel(&["run", "--json", task]).run().json()["id"].as_str().unwrap().to_owned()
    });
    let removed = |flags: &str| {
        Vec::from_iter(
            listed(&machine, &format!("gc{flags}"))
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["removed"].as_u64().unwrap()),
        )
    };
    assert_eq!(removed(""), [0, 0, 0]);
    machine.unconfined("find ../.sentinel -exec touch -h -d '40 days ago' {} +").succeeds();
    assert_eq!(removed(" --dry-run"), [2, 1, 1]);
    assert_has(&ok(&machine, &format!("diff {done}")), "-first");

    fs::create_dir(machine.home.join("other")).unwrap();
    machine
        .sentinel(&["exec", "--", "true"])
        .current_dir(machine.home.join("other"))
        .run()
        .succeeds();
    eventually("the sweep is over", || removed(" --dry-run") == [0, 0, 0]);
    refused(&machine, &format!("diff {done}"), "no changes are recorded");
    assert_has(&ok(&machine, &format!("diff {parked}")), "-finish\n+park");
    assert_eq!(
        [&done, &parked].map(|run| machine.state().join("runs").join(run).exists()),
        [false, true]
    );
    ok(&machine, "audit verify");
}

#[test]
fn a_strict_profile_passes_no_machine_that_lacks_the_leashed_user() {
    let machine = machine();
    assert_has(&ok(&machine, "preflight"), "ok    disk");
    machine.configure("profile: production");
    assert_has(&machine.sentinel(&["preflight"]).run().fails().stdout, "FAIL  leashed user");
    machine.confined(&[], "true").exits(125).says("sentinel init --leash");
    refused(&machine, "init --leash nobody --dry-run", "installing takes root");
}
