//! Proving to someone else what a guarded agent did.

use std::fs;
use std::path::Path;
use std::process::Command;

use sentinel_testkit::{Hooked, Machine, Run, cannot_run};

use crate::{assert_has, machine};

fn audit(machine: &Machine, arguments: &[&str]) -> String {
    machine.sentinel(&["audit"]).args(arguments).run().succeeds().stdout
}

#[test]
fn verifying_for_an_agent_reports_each_decision() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    drop([hooked.bash("ls"), hooked.read(".env"), Hooked::init(&machine, "codex").bash("pwd")]);
    let report =
        machine.sentinel(&["--verify-audit", "--agent=claude-code"]).run().succeeds().stdout;
    [
        "allowed Bash ls",
        "denied Read ",
        "every signature valid",
        "claude-code: 1 allowed, 0 asked, 1 denied",
    ]
    .iter()
    .for_each(|part| assert_has(&report, part));
    assert!(!report.contains("pwd"));
    assert_eq!(
        machine.sentinel(&["--verify-audit", "--agent=codex", "--json"]).run().json()["decisions"]
            [0]["subject"],
        "pwd"
    );

    fs::remove_file(machine.trail_files()[0].with_extension("head")).unwrap();
    assert_has(
        &machine.sentinel(&["--verify-audit", "--agent=claude-code"]).run().exits(1).stdout,
        "checkpoint is missing",
    );
}

#[test]
fn a_stranger_verifies_a_bundle_with_only_the_public_key() {
    let (machine, stranger) = (machine(), machine());
    let hooked = Hooked::init(&machine, "claude-code");
    let first_key = audit(&machine, &["key", "show"]);
    drop(hooked.bash("echo before"));
    audit(&machine, &["key", "rotate"]);
    drop([hooked.bash("echo during"), hooked.bash("echo after")]);
    machine.sentinel(&["disable", "claude-code"]).run().succeeds();
    let times: Vec<_> = machine
        .entries("decision")
        .iter()
        .map(|it| it["time"].as_str().unwrap().to_owned())
        .collect();

    let verify = |bundle: &str, key: &str| {
        stranger.write("bundle", bundle);
        stranger.write("key", key);
        stranger.sentinel(&["audit", "verify", "bundle", "--key", "key"]).run()
    };
    let whole = audit(&machine, &["export", "--all"]);
    for key in [&first_key, &audit(&machine, &["key", "show"])] {
        let shown = verify(&whole, key).succeeds().stdout;
        ["init by", "│ # Sentinel's policy.", "handed over", "disable by", "all agents: 3 allowed"]
            .iter()
            .for_each(|part| assert_has(&shown, part));
    }
    let window = audit(&machine, &["export", "--since", &times[1], "--until", &times[2]]);
    let shown = verify(&window, &first_key).succeeds().stdout;
    assert!(
        shown.contains("echo during") && shown.contains("init by") && shown.contains("│ policy:"),
        "{shown}"
    );
    assert!(!window.contains("echo before") && !window.contains("echo after"));

    verify(&whole.replace("echo during", "echo honest"), &first_key)
        .exits(1)
        .says("has been changed");
    verify(&whole, &audit(&stranger, &["key", "show"])).exits(1).says("not the one given");
    machine
        .sentinel(&["audit", "export", "--since", "1h", "--until", "2020-01-01"])
        .run()
        .exits(1)
        .says("ends before it starts");
}

#[test]
fn a_checkpoint_kept_elsewhere_catches_a_rollback_and_a_deletion() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    machine.sentinel(&["init", "codex", "--user"]).run().succeeds();
    machine.unconfined("cp -a ~/.sentinel/trails ~/earlier").succeeds();
    drop(hooked.read(".env"));
    machine.write("../kept", audit(&machine, &["checkpoint", "--all"]).replace('\n', "\r\n"));
    let verify = || machine.sentinel(&["audit", "verify", "--checkpoint", "../kept"]).run();
    drop(hooked.read("a"));
    verify().succeeds();

    machine.unconfined("cp ~/earlier/* ~/.sentinel/trails").succeeds();
    audit(&machine, &["verify"]);
    assert_has(&verify().exits(1).stdout, "entry 2 is missing");
    machine.unconfined("rm ~/.sentinel/trails/project-*").succeeds();
    assert_has(&verify().exits(1).stdout, "is gone or was replaced");
}

#[test]
fn after_a_lost_key_the_agent_works_on_in_a_labelled_trail() {
    let machine = machine();
    let hooked = Hooked::init(&machine, "claude-code");
    fs::remove_file(machine.state().join("keys/signing.key")).unwrap();
    assert_eq!(hooked.read("a").0, "pass");
    let report = audit(&machine, &["verify"]);
    assert!(report.contains(".retired-") && report.contains("was lost"), "{report}");
    machine.write("bundle", audit(&machine, &["export", "--all"]));
    assert_has(&audit(&machine, &["verify", "bundle"]), "init by");
}

#[test]
fn gos_verifier_accepts_our_notes_and_proofs() {
    const LIBRARIES: &str = "/usr/share/gocode";
    if !Path::new(LIBRARIES).join("src/golang.org/x/mod").exists() {
        return cannot_run("Go's x/mod is missing; `scripts/test` installs it");
    }
    let machine = machine();
    let verifier = machine.home.join("verifier");
    let mut build = Command::new("/usr/bin/go");
    build
        .env("GO111MODULE", "off")
        .env("GOPATH", LIBRARIES)
        .env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go"));
    build.arg("build").arg("-o").arg(&verifier).arg("tests/blackbox/verifier.go").run().succeeds();

    let hooked = Hooked::init(&machine, "claude-code");
    for size in 3..=8 {
        drop(hooked.bash("echo é"));
        let key = audit(&machine, &["key", "show"]).lines().nth(1).unwrap().to_owned();
        for index in 0..size {
            let proof = audit(&machine, &["prove", &index.to_string(), "--entry", "entry"]);
            let entry = machine.read("entry").unwrap();
            machine
                .command(&verifier)
                .args([&key, &proof, &entry])
                .run()
                .succeeds()
                .prints(&format!("{index} of {size}\n"));
            machine.command(&verifier).args([&key, &proof, &format!("{entry} ")]).run().exits(1);
            assert!(proof.ends_with(&audit(&machine, &["checkpoint"])));
            machine.write("proof", proof);
            audit(&machine, &["verify", "--proof", "proof", "--entry", "entry", "--key", &key]);
        }
    }
    machine.write("entry", "{}");
    machine.sentinel(&["audit", "verify", "--proof", "proof", "--entry", "entry"]).run().exits(1);
    machine.sentinel(&["audit", "prove", "8"]).run().exits(1).says("no proof for entry 8");
}
