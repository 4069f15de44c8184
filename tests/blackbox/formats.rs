//! What a release has stored opens in every later one. Each folder of `tests/stored` is a release's.
//!
//! `cargo test --test blackbox formats` with `SENTINEL_STORE=1` makes this release's folder.

use std::fs;
use std::path::Path;

use sentinel_testkit::{Machine, Run, Turn, Web};
use serde_json::Value;

use crate::troupe::{first_run, listed, ok, troupe};
use crate::{ALL_AUTO, assert_has, machine};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
const PASSPHRASE: (&str, &str) = ("SENTINEL_BACKUP_PASSPHRASE", "a passphrase for fixtures");

#[test]
fn every_releases_state_backups_bundle_and_package_open() {
    let own = Path::new(STORED).join(env!("CARGO_PKG_VERSION"));
    if std::env::var_os("SENTINEL_STORE").is_some() {
        store(&own);
    }
    assert!(own.exists(), "this release has stored nothing yet");
    for release in fs::read_dir(STORED).unwrap().map(|it| it.unwrap().path()) {
        let (file, unpacked) = (|name| release.join(name).display().to_string(), &machine());
        unpacked
            .unconfined(&format!("tar xf '{}' -C ../.sentinel", file("state.tar.gz")))
            .succeeds();
        is_whole(unpacked);
        assert_has(&ok(unpacked, &format!("diff {}", first_run(unpacked))), "+made");
        let token = fs::read_to_string(file("token")).unwrap();
        Web::start(unpacked, "web").call_as(token.trim(), "GET /api/runs", &Value::Null).is(200);

        for backup in ["backup.tar.gz", "backup.tar.gz.sealed"] {
            let restored = &machine();
            restored
                .sentinel(&["restore-backup", &file(backup)])
                .envs([PASSPHRASE])
                .run()
                .succeeds();
            is_whole(restored);
        }
        // This project has another id than the stored one, whose grants are put in place of its own.
        unpacked.unconfined("mv ../.sentinel/grants/project-*.json stored").succeeds();
        ok(unpacked, "leash allow a.test --always");
        unpacked.unconfined("cp stored ../.sentinel/grants/project-*.json").succeeds();
        assert_eq!(listed(unpacked, "secret list")[0]["name"], "API");

        let (other, key) = (&machine(), fs::read_to_string(file("key")).unwrap());
        other
            .sentinel(&["audit", "verify", &file("trails.bundle"), "--key", key.trim()])
            .run()
            .succeeds();
        other.sentinel(&["package", "import", &file("rex.sentinelpkg")]).run().succeeds();
        assert_eq!(listed(other, "agent show rex")["soul"], "Be brief.");
    }
}

/// It is all there, and takes more.
fn is_whole(machine: &Machine) {
    let _model = troupe(machine, "", |cue| cue.report());
    assert_has(&ok(machine, &format!("show {}", first_run(machine))), "echo made");
    assert_has(&ok(machine, "memory search --bank rex green"), "Tea");
    assert_eq!(listed(machine, "cron list")[0]["name"], "nightly");
    assert_eq!(listed(machine, "team list")[0]["name"], "crew");
    ["run --agent rex again", "audit verify"].iter().for_each(|it| _ = ok(machine, it));
}

fn store(folder: &Path) {
    let machine = &machine();
    let _model = troupe(machine, ALL_AUTO, |cue| match cue.step() {
        0 => Turn::command("echo made > made"),
        _ => cue.report(),
    });
    machine.write("../.sentinel/agents/rex.yaml", "soul: Be brief.\n");
    machine
        .sentinel(&["cron", "add", "nightly", "--schedule", "0 3 1 1 *", "tidy"])
        .run()
        .succeeds();
    machine
        .sentinel(&["secret", "set", "API", "--host", "api.test"])
        .run_with_input(b"a-made-up-secret")
        .succeeds();
    for command in [
        "team create crew --leader rex --members rex",
        "run --agent rex work",
        "memory add --bank rex Tea Green.",
        "exec -- true",
        "audit key rotate",
        "audit export --all --output trails.bundle",
        "package export rex",
        "backup backup.tar.gz",
    ] {
        ok(machine, command);
    }
    machine.write("token", ok(machine, "token create reader --role viewer"));
    machine.write("key", ok(machine, "audit key show").lines().next().unwrap());
    machine.sentinel(&["backup", "backup.tar.gz.sealed"]).envs([PASSPHRASE]).run().succeeds();
    let pack = "tar czf state.tar.gz --owner 0 --group 0 --exclude sentinel.yaml -C ../.sentinel .";
    machine
        .unconfined(&format!("{pack} && mkdir -p '{0}' && cp * '{0}'", folder.display()))
        .succeeds();
}
