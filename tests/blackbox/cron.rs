//! Jobs, the service that fires them, and notifications.

use std::fs::File;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use sentinel_testkit::{Machine, Run, Server, Turn, eventually, respond};
use serde_json::{Value, json};

use crate::troupe::{calls, first_run, listed, ok, refused, troupe};
use crate::{ALL_AUTO, assert_has, machine};

const EACH_SECOND: &str = "* * * * * *";

struct Service(Child);

impl Service {
    fn start(machine: &Machine) -> Self {
        Self(
            machine
                .sentinel(&["cron", "serve"])
                .env("NTFY_TOKEN", "made-up-token")
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn add(machine: &Machine, name: &str, schedule: &str, flags: &[&str]) -> String {
    machine
        .sentinel(&["cron", "add", name, "--schedule", schedule])
        .args(flags)
        .arg("work")
        .run()
        .succeeds()
        .stderr
}

/// Oldest first.
fn firings(machine: &Machine, job: &str) -> Vec<Value> {
    listed(machine, &format!("cron show {job} --limit 2000"))["firings"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .cloned()
        .collect()
}

fn status(machine: &Machine) -> Value {
    listed(machine, &format!("show {}", first_run(machine)))["status"].take()
}

#[test]
fn adding_checks_the_job_and_warns_of_what_would_stop_it() {
    let machine = machine();
    let warned = add(
        &machine,
        "nightly",
        "30 2 * * 1-5",
        &["--timezone", "Asia/Tokyo", "--allow", "write_file"],
    );
    assert!(
        warned.contains("nothing is running")
            && warned.contains("run_command")
            && !warned.contains("write_file"),
        "{warned}"
    );
    assert!(listed(&machine, "cron list")[0]["next"].as_str().unwrap().ends_with("T17:30:00Z"));
    for (flags, saying) in [
        ("--schedule often", "is not a schedule"),
        ("--schedule @daily --timezone Mars/Base", "time zone"),
        ("--schedule @daily --agent ghost", "no agent `ghost`"),
        ("--schedule @daily --allow run_comand", "did you mean"),
        ("--schedule @daily --deliver phone", "no notification channel"),
    ] {
        refused(&machine, &format!("cron add other {flags} work"), saying);
    }
    let _service = Service::start(&machine);
    eventually("the service is up", || {
        machine.sentinel(&["service", "status"]).run().status.success()
    });
    assert!(!add(&machine, "other", "@yearly", &[]).contains("nothing is running"));
    ok(&machine, "cron remove other");
    assert_eq!(listed(&machine, "cron list").as_array().unwrap().len(), 1);
}

#[test]
fn with_several_services_each_due_time_fires_once_and_a_broken_job_stops_no_other() {
    let machine = machine();
    let model = troupe(&machine, "", |_| Turn::say("done"));
    machine.write("../.sentinel/cron/broken.yaml", "task: x\nschedule: never");
    let services = [(); 3].map(|()| Service::start(&machine));
    add(&machine, "tick", EACH_SECOND, &["--overlap", "allow"]);
    eventually("it has run three times", || model.prompts().len() >= 3);
    ok(&machine, "cron disable tick");
    eventually("all have ended", || {
        firings(&machine, "tick").iter().all(|it| it["status"] != "running")
    });
    drop(services);
    let fired = firings(&machine, "tick");
    let seconds = Vec::from_iter(
        fired
            .iter()
            .map(|it| it["due"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()),
    );
    assert!(seconds.array_windows().all(|[a, b]| b - a == 1), "{fired:?}");
    assert_eq!(
        fired.iter().filter(|it| it["fate"] == "started").count(),
        listed(&machine, "runs").as_array().unwrap().len()
    );
    assert_eq!(listed(&machine, "runs")[0]["cron_job"], "tick");
    machine.sentinel(&["cron", "list"]).run().succeeds().says("broken.yaml:2");
}

#[test]
fn missed_times_are_recorded_and_the_latest_runs_unless_that_is_off() {
    let machine = machine();
    let model = troupe(&machine, "", |_| Turn::say("done"));
    // Twelve hours from now, so that no due time falls within the test.
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    for missed in ["run", "skip"] {
        add(
            &machine,
            missed,
            &format!("0 {hour} * * *"),
            &["--timezone", "UTC", "--missed", missed],
        );
        let file = File::open(machine.state().join(format!("cron/{missed}.yaml"))).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3 * 86_400)).unwrap();
    }
    // As if the files had been written by hand, three days ago.
    machine.unconfined("rm ../.sentinel/sentinel.db*").succeeds();
    let _service = Service::start(&machine);
    eventually("both were dealt with", || {
        firings(&machine, "skip").len() == 3 && model.prompts().len() == 1
    });
    let fates = |job| Vec::from_iter(firings(&machine, job).iter().map(|it| it["fate"].clone()));
    assert_eq!(fates("run"), ["missed", "missed", "started"]);
    assert_eq!(fates("skip"), ["missed"; 3]);
}

#[test]
fn a_working_run_makes_its_job_skip_and_a_parked_one_never_blocks_it() {
    let machine = machine();
    let _model = troupe(&machine, "tools: {run_command: auto}", |cue| match cue.speaker() {
        "busy" => Turn::command("sleep 600"),
        _ => Turn::call("ask_user", json!({"question": "Well?"})),
    });
    ok(&machine, "agent create busy");
    add(&machine, "busy", EACH_SECOND, &["--agent", "busy"]);
    add(&machine, "asking", EACH_SECOND, &[]);
    let _service = Service::start(&machine);
    let noted = |job, part| {
        firings(&machine, job).iter().any(|it| it["note"].as_str().unwrap().contains(part))
    };
    eventually("both have met their last run", || {
        noted("busy", "still working") && noted("asking", "waiting for a person")
    });
    assert_eq!(firings(&machine, "busy").iter().filter(|it| it["fate"] == "started").count(), 1);
}

#[test]
fn a_job_holds_narrow_grants_and_delivers_its_result() {
    let (machine, phone) = (machine(), Server::saying(""));
    let channels = format!(
        "notifications: [{{name: phone, kind: ntfy, url: '{}/topic', token_env: NTFY_TOKEN}}]",
        phone.url()
    );
    let write = |path: &str| ("write_file", json!({"path": path, "content": ""}));
    let _model = troupe(&machine, &channels, move |cue| match cue.step() {
        0 => calls([
            ("run_command", json!({"command": "echo fine"})),
            write("out/a"),
            write("out/../b"),
            ("run_command", json!({"command": "echo fine; id"})),
        ]),
        _ => Turn::say("All is well."),
    });
    add(
        &machine,
        "check",
        "@yearly",
        &["--allow", "run_command:echo fine", "--allow", "write_file:out/*", "--deliver", "phone"],
    );
    machine
        .sentinel(&["cron", "run", "check"])
        .run()
        .exits(3)
        .says("+++ b")
        .says("`NTFY_TOKEN` is not set");
    let _service = Service::start(&machine);
    for subject in ["out/../b", "echo fine; id"] {
        eventually("it asks", || listed(&machine, "approvals")[0]["subject"] == subject);
        ok(&machine, &format!("deny {}", first_run(&machine)));
    }
    eventually("all three notices have come", || phone.requests().len() == 3);
    let told = Vec::from_iter(
        phone.requests().iter().map(|it| String::from_utf8_lossy(&it.body).into_owned()),
    );
    assert!(
        told.iter().any(|it| it.ends_with("job check)\nAll is well."))
            && !told.concat().contains("echo"),
        "{told:?}"
    );
    assert_eq!(phone.requests()[0].header("authorization"), Some("Bearer made-up-token"));
    assert!(machine.read("../.sentinel/workspace/out/a").is_some());
}

#[test]
fn a_notification_is_retried_until_it_is_taken_and_holds_no_credential() {
    let (machine, tries, key) = (machine(), AtomicUsize::new(0), "made-up-key-1234");
    let plain = Server::start(move |_, stream| {
        respond(stream, if tries.fetch_add(1, Ordering::SeqCst) < 2 { 503 } else { 200 }, &[], "")
    });
    let detailed = Server::saying("");
    let channels = format!(
        "public_url: https://box.test/\nnotifications: [{{kind: webhook, url: '{}'}}, {{kind: webhook, url: '{}', details: true}}]",
        plain.url(),
        detailed.url()
    );
    let _model = troupe(&machine, &channels, |cue| match cue.texts("user")[0] {
        "fail" => Turn::Status(400, None),
        _ => Turn::command("deploy --token ghp_abcdefghijklmnopqrstuvwxyz0123456789"),
    });
    machine
        .sentinel(&["run", "work"])
        .env("OPENAI_API_KEY", key)
        .run()
        .exits(3)
        .says("will be tried again");
    let _service = Service::start(&machine);
    eventually("it was taken", || plain.requests().len() == 3);
    let (first, last) = (plain.requests()[0].json(), plain.requests()[2].json());
    assert!(
        first == last
            && last["event"] == "approval"
            && last["link"] == "https://box.test/#/inbox"
            && !last.to_string().contains("deploy"),
        "{last}"
    );
    let full = detailed.requests()[0].json().to_string();
    assert!(full.contains("deploy") && !full.contains("ghp_abc"), "{full}");

    machine.sentinel(&["run", "fail"]).run().exits(1);
    eventually("the failure is told", || {
        plain.requests().last().unwrap().json()["event"] == "failed"
    });
    assert_eq!(plain.requests().len(), 4);
}

#[test]
fn a_service_resumes_a_run_whose_process_died_unless_that_is_off() {
    for (settings, end) in [("", "done"), ("auto_resume: false", "failed")] {
        let (machine, (_never, waits)) = (machine(), std::sync::mpsc::channel());
        let model = crate::script(
            &machine,
            &format!("{ALL_AUTO}{settings}"),
            [Turn::command("echo ran >>log"), Turn::Pause("", waits, "")],
        );
        let mut child = machine.sentinel(&["run", "work"]).stderr(Stdio::null()).spawn().unwrap();
        eventually("it waits for the model", || model.prompts().len() == 2);
        let _service = Service::start(&machine);
        let _ = (child.kill(), child.wait());
        eventually("the run has ended", || status(&machine) == end);
        assert_eq!(machine.read("log").unwrap(), "ran\n");
    }
}

#[test]
fn the_head_schedules_only_with_approval() {
    let machine = machine();
    let _model = crate::script(
        &machine,
        "",
        [Turn::call(
            "schedule_job",
            json!({"name": "daily", "schedule": "@daily", "task": "look"}),
        )],
    );
    machine.sentinel(&["run", "plan"]).run().exits(3).says("+schedule");
    assert_eq!(listed(&machine, "cron list"), json!([]));
    ok(&machine, &format!("approve {}", first_run(&machine)));
    ok(&machine, &format!("resume {}", first_run(&machine)));
    assert_eq!(listed(&machine, "cron list")[0]["task"], "look");
}

#[test]
fn the_user_unit_is_valid_holds_no_key_and_a_missing_systemd_is_explained() {
    let machine = machine();
    // The scratch environment has no session bus, so no real user manager can be reached.
    let mut install = machine.sentinel(&["service", "install", "--user"]);
    install
        .env("OPENAI_API_KEY", "made-up-key-1234")
        .env("SENTINEL_CODEX_BIN", "/a b/100%\"")
        .run()
        .exits(1)
        .says("sentinel cron serve");
    let unit = machine.read("../.config/systemd/user/sentinel.service").unwrap();
    assert!(unit.contains("sentinel\" cron serve") && !unit.contains("made-up-key"));
    assert_has(&unit, r#""SENTINEL_CODEX_BIN=/a b/100%%\"""#);
    let verified = machine.unconfined("XDG_RUNTIME_DIR=$HOME systemd-analyze --user verify ~/.config/systemd/user/sentinel.service").succeeds();
    assert!(!verified.stderr.contains("sentinel.service"), "{verified:?}");
}

#[test]
fn a_job_owes_nothing_for_times_at_which_it_was_off_or_absent() {
    let machine = machine();
    let _model = troupe(&machine, "", |cue| cue.report());
    ["off", "gone"].iter().for_each(|job| _ = add(&machine, job, EACH_SECOND, &[]));
    ["cron disable off", "cron remove gone"].iter().for_each(|it| _ = ok(&machine, it));
    let later = jiff::Timestamp::now().as_second() + 3;
    eventually("some due times have passed", || jiff::Timestamp::now().as_second() >= later);
    ok(&machine, "cron enable off");
    add(&machine, "gone", EACH_SECOND, &[]);
    let _service = Service::start(&machine);
    for job in ["off", "gone"] {
        eventually("it has fired", || !firings(&machine, job).is_empty());
        let first: jiff::Timestamp =
            firings(&machine, job)[0]["due"].as_str().unwrap().parse().unwrap();
        assert!(first.as_second() >= later, "{job} fired for {first}");
    }
}

#[test]
fn a_job_whose_file_breaks_is_reported() {
    let (machine, hook) = (machine(), Server::saying(""));
    machine.configure(&format!("notifications: [{{kind: webhook, url: '{}'}}]", hook.url()));
    machine.write("../.sentinel/cron/nightly.yaml", "schedule: '@daily'\nagnet: x\n");
    let _service = Service::start(&machine);
    eventually("a notice has come", || !hook.requests().is_empty());
    assert_has(&hook.requests()[0].json().to_string(), "nightly did not run");
}

#[test]
fn a_workflows_steps_get_their_jobs_hosts_and_its_approval_step_is_warned_of() {
    let (machine, server) = (machine(), Server::saying("reached"));
    let fetch = format!("curl -s {}", server.url());
    let _model =
        troupe(
            &machine,
            "",
            move |cue| if cue.step() == 0 { Turn::command(&fetch) } else { cue.report() },
        );
    ["workflow create plain --step fetch", "workflow create asking"]
        .iter()
        .for_each(|it| _ = ok(&machine, it));
    let job = |name: &str| {
        let words = [
            "cron",
            "add",
            name,
            "--schedule",
            "@daily",
            "--workflow",
            name,
            "--allow",
            "*",
            "--allow-host",
            &server.url()[7..],
        ];
        machine.sentinel(&words).run().succeeds().stderr
    };
    let warnings = job("plain");
    assert!(
        !warnings.contains("run_command") && !warnings.contains("`approval` step"),
        "{warnings}"
    );
    assert_has(&job("asking"), "`approval` step");
    assert_has(&ok(&machine, "cron run plain"), "reached");
}
