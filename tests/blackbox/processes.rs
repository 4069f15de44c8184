//! A confined program's streams, signals, status and privileges.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sentinel_testkit::{Machine, Run, Turn, eventually};
use serde_json::json;

use crate::properties::holds;
use crate::{as_each_user, assert_has, machine, results};

/// Starts a script and waits for its first line.
fn start(machine: &Machine, flags: &[&str], script: &str) -> (Child, BufReader<ChildStdout>) {
    let mut child = machine
        .sentinel(&["exec"])
        .args(flags)
        .args(["sh", "-c", script])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

/// Kills the supervisor once `script` has run.
pub fn crash_after(machine: &Machine, flags: &[&str], script: &str) {
    let (mut child, _output) = start(machine, flags, &format!("{script}; echo ready; sleep 600"));
    child.kill().unwrap();
    child.wait().unwrap();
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
            start(&machine, &[], &format!("trap 'exit 7' {name}; echo ready; sleep 600 & wait"));
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(7), "{name}");

        let (mut child, _output) = start(&machine, &[], "echo ready; exec sleep 600");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
    }
    assert_eq!(machine.confined(&[], "kill -9 $$").status.signal(), Some(9));
    assert_eq!(machine.confined(&[], "kill -SEGV $$").status.signal(), Some(11));
}

#[test]
fn nothing_outlives_the_program_or_a_killed_supervisor() {
    holds(&[28], |machine| {
        // Each `sleep` holds the pipe, so reading to its end proves that all of them have gone.
        for (script, kill) in [
            ("setsid sleep 600 & echo ready", false),
            ("setsid sleep 600 & sleep 0.2; echo ready; sleep 600", true),
        ] {
            let (mut child, mut output) = start(machine, &[], script);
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
        for entry in machine.entries("attestation") {
            let find = format!(
                "find /sys/fs/cgroup /tmp -maxdepth 6 -name 'sentinel*{}*' -print -o -path '/tmp/*' -prune",
                entry["run"].as_str().unwrap()
            );
            eventually("its cgroup and scratch directory are gone", || {
                machine.unconfined(&find).stdout.is_empty()
            });
        }
    });
}

#[test]
fn only_the_standard_streams_and_listed_variables_are_inherited() {
    holds(&[22], |machine| {
        let exec = |flags: &[&str]| {
            let mut inner = machine.sentinel(&["exec"]);
            inner.args(flags).args(["sh", "-c", "ls /proc/$$/fd; echo $SECRET-$WANTED-$SET-$LANG"]);
            let mut outer = machine.command("sh");
            outer
                .args(["-c", "exec 7</dev/null; SECRET=one WANTED=two exec \"$@\"", "sh"])
                .arg(inner.get_program())
                .args(inner.get_args());
            outer
                .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))))
                .run()
                .succeeds()
        };
        exec(&[]).prints("0\n1\n2\n---C.UTF-8\n");
        exec(&["--env", "WANTED", "--env", "SET=three"]).prints("0\n1\n2\n-two-three-C.UTF-8\n");
    });
}

#[test]
fn the_attested_layers_are_those_in_force() {
    holds(&[23, 29], |machine| {
        let status = machine.confined(&[], "cat /proc/self/status").succeeds().stdout;
        for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
            assert_has(&status, &format!("{set}:\t0000000000000000"));
        }
        assert_has(&status, "NoNewPrivs:\t1\nSeccomp:\t2");
        assert_has(&status, "SigBlk:\t0000000000000000");

        let attested =
            machine.entries("attestation")[0]["confinement"]["sandbox"]["namespaces"].take();
        assert_eq!(
            attested.as_array().unwrap().len(),
            if machine.kernel.is_reduced { 0 } else { 7 }
        );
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
    holds(&[24], |machine| {
        let mut outsider = machine.command("sleep").arg("600").spawn().unwrap();
        for script in
            [format!("kill -0 {}", outsider.id()), format!("cat /proc/{}/environ", outsider.id())]
        {
            machine.confined(&[], &script).fails();
            machine.unconfined(&script).succeeds();
        }
        outsider.kill().unwrap();
        outsider.wait().unwrap();
        for script in
            ["readlink /proc/$PPID/fd/3", "cat /proc/$PPID/environ", "exec </proc/$PPID/mem"]
        {
            machine.confined(&[], script).fails();
        }
        machine
            .confined(&[], "kill -STOP $PPID; kill -KILL $PPID; echo alive")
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
    holds(&[11, 25, 26], |machine| {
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
            probes
                .iter()
                .map(|probe| if machine.kernel.is_reduced && probe.1.starts_with('9') {
                    "13"
                } else {
                    probe.1
                })
                .collect::<Vec<_>>()
        );
        // The probes' arguments are invalid, so the kernel's own answer differs from the filter's.
        let differing =
            inside.lines().zip(outside.lines()).filter(|(inside, outside)| inside != outside);
        assert!(differing.count() >= probes.len() - 2, "{outside}");
    });
}

#[test]
fn each_limit_holds_and_is_named() {
    holds(&[27], |machine| {
        let commands = [
            json!({"command": "python3 -c 'b\"x\" * (400 << 20)'"}),
            json!({"command": "python3 threads.py"}),
            json!({"command": "sleep 600", "timeout": 1}),
            json!({"command": "yes"}),
        ];
        machine.write("threads.py", "import threading as t, time; t.stack_size(1 << 16)\nfor _ in range(1000): t.Thread(target=time.sleep, args=[9], daemon=True).start()");
        machine.unconfined("python3 threads.py").succeeds();
        let told = results(
            machine,
            "run_memory_max: 200M\nrun_tasks_max: 50",
            commands.map(|it| Turn::call("run_command", it)),
        );
        for (told, limit) in
            told.iter().zip(["run_memory_max", "run_tasks_max", "time limit", "output limit"])
        {
            assert_has(told, limit);
        }
        machine.configure("run_memory_max: lots");
        machine.confined(&[], "true").exits(125).says("like `512M`");
    });
}

#[test]
fn a_program_without_a_first_line_is_run_by_the_shell() {
    let machine = machine();
    machine.unconfined("echo 'echo $1' >plain && chmod +x plain").succeeds();
    machine.sentinel(&["exec", "./plain", "ran"]).run().succeeds().prints("ran\n");
}
