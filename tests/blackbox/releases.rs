//! Updates and add-ons, from a release server that the test runs and signs for with OpenSSL.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use sentinel_testkit::{Machine, Run, Server, Web, eventually, respond};
use serde_json::Value;

use crate::troupe::{listed, ok, refused};
use crate::{assert_has, machine};

const GREETER: &str = r#"
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "g", "version": "1"}},
        "tools/list": {"tools": [{"name": "greet", "description": "Greets.", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["SENTINEL_ADDON_CONFIG"]}]},
    }
    if "id" in request:
        reply = {"result": results[request["method"]]} if request["method"] in results else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"#;

pub struct Releases {
    folder: PathBuf,
    server: Server,
    pub url: String,
    pub key: String,
}

impl Releases {
    pub fn at(machine: &Machine, address: &str) -> Self {
        let folder = machine
            .write(machine.home.join("releases/addon/server.py"), GREETER)
            .ancestors()
            .nth(2)
            .unwrap()
            .to_owned();
        let served = folder.clone();
        let server = Server::at(address, move |request, stream| {
            match std::fs::read(served.join(&request.path[1..])) {
                Ok(bytes) => stream.write_all(
                    &[
                        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", bytes.len())
                            .as_bytes(),
                        &bytes,
                    ]
                    .concat(),
                ),
                Err(_) => respond(stream, 404, &[], ""),
            }
        });
        let mut releases = Self { folder, url: server.url(), server, key: String::new() };
        releases.key = releases.sh("openssl genpkey -algorithm ed25519 -out key.pem; openssl pkey -in key.pem -pubout | sed -n 2p").trim().to_owned();
        releases
    }

    /// Its programs are scripts that give this version, do `first`, and then become the `real` ones.
    pub fn publish(&self, version: &str, real: &str, first: &str) {
        self.sh(&format!(
            r#"mkdir -p sentinel/bin
            for name in sentinel sentinel-broker; do
              printf '#!/bin/sh\n[ "$1" != --version ] || exec echo sentinel {version}\n%s\nexec {real}/%s "$@"\n' '{first}' $name >sentinel/bin/$name
            done
            chmod +x sentinel/bin/*; tar czf sentinel.tar.gz sentinel
            printf 'command: [/usr/bin/python3, ./server.py]\nconfig: "greeting: hello"\n' >addon/addon.yaml; tar czf greeter.tar.gz -C addon .
            entry() {{ printf '{{"version": "{version}", "file": "%s", "sha256": "%s"}}' $1 $(sha256sum $1 | cut -c-64); }}
            echo "{{\"format\": 1, \"expires\": \"2999-01-01T00:00:00Z\", \"sentinel\": {{\"$(uname -m)\": $(entry sentinel.tar.gz)}}, \"addons\": {{\"greeter\": $(entry greeter.tar.gz)}}}}" >manifest.json"#
        ));
        self.sign();
    }

    fn sign(&self) {
        self.sh(
            "openssl pkeyutl -sign -rawin -inkey key.pem -in manifest.json -out manifest.json.sig",
        );
    }

    fn sh(&self, script: &str) -> String {
        Command::new("sh").args(["-ec", script]).current_dir(&self.folder).run().succeeds().stdout
    }

    fn configure(&self, machine: &Machine, more: &str) {
        machine
            .configure(&format!("release_url: {}\nrelease_key: '{}'\n{more}", self.url, self.key));
    }
}

#[test]
fn an_update_must_be_signed_whole_and_newer_and_is_taken_back_if_it_fails() {
    let mut machine = machine();
    machine.install_binaries();
    let (releases, dist) = (Releases::at(&machine, "127.0.0.1:0"), machine.binary("../install.sh"));
    machine
        .command("cp")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/install.sh"))
        .arg(&dist)
        .run()
        .succeeds();
    let install = |flags: &[&str]| {
        machine.command(&dist).env("SENTINEL_PREFIX", machine.home.join(".local")).args(flags).run()
    };
    install(&["--dryrun"]).exits(2).says("means nothing here");
    install(&[]).succeeds();
    let (link, real) = (
        machine.home.join(".local/bin/sentinel"),
        machine.home.join(".local/share/sentinel/current/bin").canonicalize().unwrap(),
    );
    let (update, version) = (
        || machine.command(&link).arg("update").run(),
        || machine.command(&link).arg("--version").run().stdout,
    );
    let (real, old) = (real.to_str().unwrap(), version());
    update().fails().says("no release server is set");
    releases.configure(&machine, "");

    releases.publish("0.0.1", real, "");
    assert_has(&update().stdout, "is the newest");
    releases.publish("9.0.0", real, "");
    for (tampering, is_signed, refusal) in [
        ("echo >>sentinel.tar.gz", false, "not the file that was signed"),
        ("sed -i s/2999/2001/ manifest.json", false, "not signed by `release_key`"),
        ("true", true, "has expired"),
    ] {
        releases.sh(tampering);
        is_signed.then(|| releases.sign());
        update().fails().says(refusal);
    }
    releases.publish("9.0.0", real, "exit 1");
    update().fails().says("the earlier version is back");
    assert_eq!(version(), old);

    releases.publish("9.0.0", real, "");
    refused(&machine, "update", "not put here by `install.sh`");
    update().succeeds().says("backups/sentinel-");
    assert_eq!(version(), "sentinel 9.0.0\n");
    assert_eq!(
        machine.read("../.sentinel/sentinel.artifact-sha256").unwrap(),
        releases.sh("sha256sum sentinel.tar.gz | cut -c-64")
    );
    // The stand-in runs this version's code, as if that had been put back by hand.
    assert_has(&machine.command(&link).args(["update", "--check"]).run().stdout, "9.0.0 is out");
    // This update prunes the first version, so its stand-in runs other programs.
    releases.publish(env!("CARGO_PKG_VERSION"), machine.binary("").to_str().unwrap(), "");
    assert_has(&update().stdout, "is installed");
    assert_has(&update().stdout, "is the newest");
}

#[test]
fn an_addon_becomes_a_confined_server_and_keeps_its_configuration() {
    let machine = machine();
    let releases = Releases::at(&machine, "127.0.0.1:0");
    releases.publish("1.0.0", "", "");
    releases.configure(&machine, "");
    assert_has(&ok(&machine, "addon install greeter"), "mcp__greeter__greet");
    machine.write("../.sentinel/addons/greeter.yaml", "greeting: mine");
    releases.sh("echo '# newer' >>addon/server.py");
    releases.publish("1.1.0", "", "");
    assert_eq!(listed(&machine, "addon list")[0]["outdated"], true);
    ok(&machine, "addon install greeter");
    assert_eq!(ok(&machine, "mcp test greeter greet"), "greeting: mine\n");

    releases.sh("ln -s /etc/hostname addon/link");
    releases.publish("1.2.0", "", "");
    refused(&machine, "addon install greeter", "neither a file nor a folder");
    ok(&machine, "addon remove greeter");
    assert_eq!(listed(&machine, "mcp list"), Value::Array(Vec::new()));
}

#[test]
fn phone_home_decides_who_may_look_and_applies_without_a_restart() {
    let machine = machine();
    let releases = Releases::at(&machine, "127.0.0.1:0");
    releases.publish("9.0.0", "", "");
    machine.write("tool.py", "print(1)\n");
    ok(&machine, "tool add one tool.py --description One. --requirement six");
    releases.configure(&machine, "profile: airgapped");
    ["update", "addon install greeter", "tools install-reqs"]
        .iter()
        .for_each(|it| refused(&machine, it, "airgapped"));
    releases.configure(&machine, "phone_home: disabled");
    let web = Web::start(&machine, "web");
    web.call("POST /api/updates/check", Value::Null).refuses(422, "`disabled`");
    assert_eq!(releases.server.requests().len(), 0);

    ok(&machine, "config set phone_home on_demand");
    assert_eq!(web.ok("POST /api/updates/check", Value::Null)["newer"], "9.0.0");
    assert_has(&web.call("GET /ui/guardrails", Value::Null).body, "Version 9.0.0 is out");
    std::fs::remove_file(machine.state().join("releases.json")).unwrap();
    assert_eq!(releases.server.requests().len(), 2);
    ok(&machine, "config set phone_home automatic");
    eventually("it has looked by itself", || web.get("/api/updates")["newer"] == "9.0.0");
}

#[test]
fn the_runtime_for_macos_hands_lima_each_word_and_passes_the_status_on() {
    let machine = machine();
    machine.write("lima/limactl", "#!/bin/sh\nprintf '<%s>' \"$@\"; cat; exit 3\n");
    let runtime = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/macos/sentinel-runtime");
    machine
        .unconfined(&format!(
            "chmod +x lima/*; echo typed | PATH=lima:$PATH '{runtime}' cli run 'a $b; c' ''"
        ))
        .exits(3)
        .prints("<shell><--workdir></><sentinel><sudo><sentinel><run><a $b; c><>typed\n");
    machine
        .unconfined(&format!("PATH=/nonexistent '{runtime}' cli status"))
        .fails()
        .says("brew install lima");
}
