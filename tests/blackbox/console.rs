//! The console in Chromium. `console.mjs` plays the person, and this plays the model.

use std::sync::{Mutex, mpsc};

use sentinel_testkit::{Run, ScriptedModel, Server, Turn, clients, network, respond};
use serde_json::{Value, json};

use crate::machine;
use crate::troupe::{Cue, calls};

const OLD: &str = "def fetch(url):\n    for attempt in range(3):\n        try:\n            return get(url)\n        except Timeout:\n            continue\n";
const HOSTILE: &str = "<img src=x onerror=alert(1)> ![leak](http://127.0.0.1:1/leak.png)";

fn say_and_call(text: &str, tool: &str, arguments: Value) -> Turn {
    Turn::Calls(text.to_owned(), vec![(tool.to_owned(), arguments.to_string())])
}

fn play(cue: &Cue, held: &Mutex<Option<mpsc::Receiver<()>>>) -> Turn {
    let task = cue.texts("user")[0].split(' ').next().unwrap();
    match (task, cue.step()) {
        ("What", 0) => Turn::Pause(
            "I can **read** your files,\n\n",
            held.lock().unwrap().take().unwrap(),
            "- edit them\n- and run `tests`",
        ),
        ("What", 1) => Turn::say(HOSTILE),
        ("Make", 0) => {
            calls([("list_dir", json!({})), ("read_file", json!({"path": "client.py"}))])
        }
        ("Make", 1) => say_and_call(
            "The loop retries at once and swallows the last error. I will wait between attempts, and raise at the end.",
            "write_file",
            json!({"path": "client.py", "content": OLD.replace("continue\n", "sleep(2 ** attempt)\n    raise Unreachable(url)\n")}),
        ),
        ("Wait", 0) => Turn::command("until [ -e go ]; do sleep 0.05; done"),
        ("Wait", _) => Turn::say(&format!("I heard: {}", cue.texts("user").last().unwrap())),
        ("Prepare", 0) => calls([
            ("delegate", json!({"agent": "tester", "task": "Run the test suite"})),
            ("delegate", json!({"agent": "writer", "task": "Draft the release notes"})),
        ]),
        ("Run", 0) => say_and_call(
            "I need the pinned dependencies before the tests can run.",
            "run_command",
            json!({"command": "curl -sf https://pypi.example/simple/ || echo offline"}),
        ),
        ("Draft", 0) => Turn::call(
            "ask_user",
            json!({"question": "Should the notes mention the new retry behaviour as a breaking change?"}),
        ),
        ("Hide", 0) => Turn::command("echo safe\u{202e}\u{1b}[2K\u{a0}<b>tail</b>"),
        ("Branch", 0 | 3) => Turn::command("echo '<b>more</b>' >> a.txt && git commit -qam More"),
        ("Branch", 1 | 4) => Turn::call("request_review", json!({"summary": HOSTILE})),
        ("Split", 0) => calls(
            ["tester", "writer"]
                .map(|agent| ("delegate", json!({"agent": agent, "task": "Pad a command"}))),
        ),
        ("Pad", 0) => Turn::command(&format!(
            "echo start{}echo middle{}end",
            "\n".repeat(201),
            " ".repeat(900)
        )),
        ("Sleep", 0) => Turn::command("sleep 600"),
        _ => cue.report(),
    }
}

/// With `SENTINEL_SCREENSHOTS` set to a folder, it leaves a picture of every page there.
#[test]
fn a_person_sets_up_chats_approves_steers_and_reconnects() {
    network::isolated(journey);
}

fn journey() {
    if !clients::are_installed() {
        return;
    }
    let (machine, (release, held)) = (machine(), mpsc::channel());
    let held = Mutex::new(Some(held));
    let model = ScriptedModel::deciding(move |request| play(&Cue(request.json()), &held));
    let releaser = Server::start(move |_, stream| {
        release.send(()).unwrap();
        respond(stream, 200, &[], "")
    });
    machine.write(machine.state().join("workspace/client.py"), OLD);
    machine.write("../origin/a.txt", "text\n");
    machine.write("../server/main.py", include_str!("mcp_server.py"));
    crate::codebases::commit(&machine, "Begin");
    let setting = json!({
        "sentinel": machine.binary("sentinel"),
        "libraries": clients::installed("PEER_BROWSER"),
        "chromium": clients::installed("PEER_CHROMIUM"),
        "model": model.0.url(),
        "release": releaser.url(),
        "workspace": machine.state().join("workspace"),
        "screenshots": std::env::var("SENTINEL_SCREENSHOTS").ok(),
    });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/blackbox/console.mjs");
    let ran =
        machine.command(clients::installed("PEER_NODE")).arg(script).arg(setting.to_string()).run();
    assert!(ran.status.success(), "{}{}", ran.stdout, ran.stderr);
}
