//! A confined program's streams, signals, status and privileges.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sentinel_testkit::{Machine, Run};

use crate::{as_each_user, assert_has, machine};

/// Starts a script and waits for its first line.
fn start(machine: &Machine, script: &str) -> (Child, BufReader<ChildStdout>) {
    let mut child =
        machine.sentinel(&["exec", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

#[test]
fn streams_and_status_pass_through() {
    as_each_user(|machine| {
        let ran =
            machine.confined(&[], "echo out; echo err >&2; exit 42").exits(42).prints("out\n");
        assert_eq!(ran.stderr, "err\n");
        let pipeline =
            "head -c 3000000 /dev/urandom >in; \"$0\" exec cat <in | \"$0\" exec cat | cmp - in
            \"$0\" exec yes | head -1
            \"$0\" exec sh -c 'cat /dev/stdin >/dev/stdout' <in >../out; cmp in ../out";
        machine
            .command("sh")
            .args(["-ec", pipeline])
            .arg(machine.binary("sentinel"))
            .run()
            .succeeds()
            .prints("y\n");
        machine.write("data", "");
        machine.sentinel(&["exec", "absent"]).run().exits(127).says("cannot run `absent`");
        machine.sentinel(&["exec", "./data"]).run().exits(126);
        machine
            .sentinel(&["exec", "printf", "%s|", "--help", "", "a b"])
            .run()
            .prints("--help||a b|");
    });
}

#[test]
fn a_file_given_for_reading_cannot_be_reopened_for_writing() {
    let machine = machine();
    let input = machine.write("../notes", "kept");
    let script = ["sh", "-c", "echo changed >/proc/self/fd/0"];
    machine.sentinel(&["exec"]).args(script).stdin(File::open(&input).unwrap()).run().fails();
    assert_eq!(machine.read(&input).unwrap(), "kept");
    machine
        .command(script[0])
        .args(&script[1..])
        .stdin(File::open(&input).unwrap())
        .run()
        .succeeds();
    machine.sentinel(&["exec", "true"]).stdin(File::open(&machine.home).unwrap()).run().exits(125);
}

#[test]
fn signals_reach_the_program_and_its_death_by_one_is_ours() {
    let machine = machine();
    for (signal, name) in
        [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")]
    {
        let (mut child, _output) =
            start(&machine, &format!("trap 'exit 7' {name}; echo ready; sleep 600 & wait"));
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(7), "{name}");

        let (mut child, _output) = start(&machine, "echo ready; exec sleep 600");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
    }
    assert_eq!(machine.confined(&[], "kill -9 $$").status.signal(), Some(9));
    assert_eq!(machine.confined(&[], "kill -SEGV $$").status.signal(), Some(11));
}

#[test]
fn nothing_outlives_the_program_or_a_killed_supervisor() {
    as_each_user(|machine| {
        // Each `sleep` holds the pipe, so reading to its end proves that all of them have gone.
        for (script, kill) in [
            ("setsid sleep 600 & echo ready", false),
            ("setsid sleep 600 & echo ready; sleep 600", true),
        ] {
            let (mut child, mut output) = start(machine, script);
            if kill {
                child.kill().unwrap();
            }
            output.read_to_end(&mut Vec::new()).unwrap();
            assert_eq!(child.wait().unwrap().success(), !kill);
        }
        assert!(
            !fs::read_to_string("/proc/mounts").unwrap().contains(machine.home.to_str().unwrap())
        );
        machine.unconfined("ls -A").prints("");
    });
}

#[test]
fn only_the_standard_streams_and_listed_variables_are_inherited() {
    let machine = machine();
    let exec = |flags: &str| {
        let script = format!(
            "exec 7</dev/null; SECRET=one WANTED=two \"$0\" exec {flags} sh -c 'ls /proc/$$/fd; echo $SECRET-$WANTED-$SET-$LANG'"
        );
        machine.command("sh").args(["-c", &script]).arg(machine.binary("sentinel")).run().succeeds()
    };
    exec("").prints("0\n1\n2\n---C.UTF-8\n");
    exec("--env WANTED --env SET=three").prints("0\n1\n2\n-two-three-C.UTF-8\n");
}

#[test]
fn the_attested_layers_are_those_in_force() {
    as_each_user(|machine| {
        let status = machine.confined(&[], "cat /proc/self/status").succeeds().stdout;
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_has(&status, &format!("{set}:\t0000000000000000"));
        }
        assert_has(&status, "NoNewPrivs:\t1\nSeccomp:\t2");
        assert_has(&status, "SigBlk:\t0000000000000000");

        let attested =
            machine.entries("attestation")[0]["confinement"]["sandbox"]["namespaces"].take();
        assert_eq!(attested.as_array().unwrap().len(), 7);
        for kind in attested.as_array().unwrap() {
            let script = format!(
                "readlink /proc/self/ns/{}",
                kind.as_str().unwrap().replace("mount", "mnt")
            );
            assert_ne!(
                machine.confined(&[], &script).succeeds().stdout,
                machine.unconfined(&script).stdout
            );
        }
        machine.confined(&[], "id -u").prints(&machine.unconfined("id -u").stdout);
    });
}

#[test]
fn outside_processes_and_the_executor_are_beyond_reach() {
    as_each_user(|machine| {
        let mut outsider = machine.command("sleep").arg("600").spawn().unwrap();
        for script in
            [format!("kill -0 {}", outsider.id()), format!("cat /proc/{}/environ", outsider.id())]
        {
            machine.confined(&[], &script).fails();
            machine.unconfined(&script).succeeds();
        }
        outsider.kill().unwrap();
        outsider.wait().unwrap();
        for script in ["readlink /proc/1/fd/3", "cat /proc/1/environ", "exec </proc/1/mem"] {
            machine.confined(&[], script).fails();
        }
        machine
            .confined(&[], "kill -STOP 1; kill -KILL 1; echo alive")
            .succeeds()
            .prints("alive\n");
    });
}

#[test]
fn the_filter_refuses_dangerous_system_calls() {
    const EPERM: &str = "1";
    let probes = [
        "mount",
        "unshare",
        "clone",
        "setns",
        "bpf",
        "keyctl",
        "io_uring",
        "tiocsti",
        "tiocsti_high",
        "tioclinux",
    ];
    let probes = probes.map(|name| (name, EPERM)).into_iter();
    let probes: Vec<_> = probes
        .chain([
            ("clone3", "38"),
            ("packet", "97"),
            ("vsock", "97"),
            ("mptcp", "93"),
            ("icmp", "93"),
        ])
        .collect();
    as_each_user(|machine| {
        machine.write("probe.py", include_str!("probe.py"));
        let script = format!(
            "python3 probe.py {}",
            probes.iter().map(|probe| probe.0).collect::<Vec<_>>().join(" ")
        );
        let (inside, outside) = (
            machine.confined(&[], &script).succeeds().stdout,
            machine.unconfined(&script).succeeds().stdout,
        );
        assert_eq!(
            inside.lines().collect::<Vec<_>>(),
            probes.iter().map(|probe| probe.1).collect::<Vec<_>>()
        );
        // The probes' arguments are invalid, so the kernel's own answer differs from the filter's.
        let differing =
            inside.lines().zip(outside.lines()).filter(|(inside, outside)| inside != outside);
        assert!(differing.count() >= probes.len() - 2, "{outside}");
    });
}

#[test]
fn where_namespaces_are_withheld_nothing_runs() {
    let machine = machine();
    let script = "echo 0 >/proc/sys/user/max_user_namespaces && exec \"$0\" exec touch ran";
    let mut limited = machine.command("unshare");
    limited.args(["--map-root-user", "sh", "-c", script]).arg(machine.binary("sentinel"));
    limited.run().exits(125).says("nothing ran").says("user namespaces");
    assert_eq!(machine.read("ran"), None);
}
