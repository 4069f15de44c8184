//! The official MCP servers, `npx`, and the official conformance suite.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use sentinel_testkit::network::isolated;
use sentinel_testkit::{Machine, Run, Server, Turn, cannot_run, clients, eventually, respond};
use serde_json::json;

use crate::mcp::told;
use crate::troupe::ok;
use crate::{assert_has, machine};

/// Runs `test` with the folder of the packages and their Node.
fn with_peers(test: impl FnOnce(&Machine, &str, &str)) {
    if env::var_os("PEER_MCP").is_none() {
        return cannot_run("the official MCP servers are missing; `scripts/test` installs them");
    }
    isolated(|| {
        let folder = clients::installed("PEER_MCP").display().to_string();
        test(&machine(), &folder, &clients::installed("PEER_MCP_NODE").display().to_string());
    });
}

fn program(folder: &str, name: &str) -> String {
    format!("{folder}/node_modules/@modelcontextprotocol/{name}/dist/index.js")
}

pub fn send_file(stream: &mut TcpStream, file: &Path) -> io::Result<()> {
    let content = fs::read(file)?;
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", content.len())?;
    stream.write_all(&content)
}

#[test]
fn the_everything_server_works_over_stdio_and_over_http() {
    with_peers(|machine, folder, node| {
        let everything = program(folder, "server-everything");
        let mut served = machine.command(node);
        served.args([&everything, "streamableHttp"]).env("PORT", "3001");
        let mut served = served.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let tested = std::panic::catch_unwind(|| {
            eventually("the server listens", || TcpStream::connect("127.0.0.1:3001").is_ok());
            ok(machine, "mcp add far --unattended --url http://127.0.0.1:3001/mcp");
            ok(
                machine,
                &format!("mcp add near --unattended --read {folder} -- {node} {everything}"),
            );
            for server in ["near", "far"] {
                let calls = [
                    ("echo", json!({"message": "hi"})),
                    ("get-sum", json!({"a": 2, "b": 3})),
                    ("get-tiny-image", json!({})),
                    ("get-sum", json!({"a": "two"})),
                    ("trigger-long-running-operation", json!({"duration": 0.2, "steps": 2})),
                ];
                let calls = calls.map(|it| Turn::call(&format!("mcp__{server}__{}", it.0), it.1));
                let expected = ["Echo: hi", "is 5", "[image/png content", "error", "completed"];
                let results = told(machine, calls);
                (0..5).for_each(|at| assert_has(&results[at], expected[at]));
            }
        });
        served.kill().and_then(|()| served.wait()).unwrap();
        tested.unwrap();
        let call = Turn::call("mcp__far__echo", json!({"message": "hi"}));
        assert_has(&told(machine, [call])[0], "that it is running");
    });
}

#[test]
fn the_filesystem_server_reaches_only_what_its_sandbox_grants() {
    with_peers(|machine, folder, node| {
        let [open, closed] =
            ["../open/note", "../closed/note"].map(|it| machine.write(it, "a note"));
        let server = program(folder, "server-filesystem");
        ok(
            machine,
            &format!(
                "mcp add fs --unattended --read {folder} --write ../open -- {node} {server} /"
            ),
        );
        let results = told(
            machine,
            [
                Turn::call("mcp__fs__read_text_file", json!({ "path": open })),
                Turn::call("mcp__fs__read_text_file", json!({ "path": closed })),
                Turn::call("mcp__fs__write_file", json!({"path": open, "content": "new"})),
            ],
        );
        assert_eq!(results[0], "a note");
        assert_has(&results[1], "reports an error");
        assert_eq!(machine.read(open).unwrap(), "new");
    });
}

#[test]
fn npx_fetches_a_server_once_the_registry_is_granted() {
    if !Path::new("/usr/bin/npx").exists() {
        return cannot_run("`/usr/bin/npx` is missing");
    }
    isolated(|| {
        let machine = machine();
        let about = json!({"name": "fixture", "version": "1.0.0", "bin": {"fixture": "main.py"}});
        machine.write("package/package.json", about.to_string());
        let code = format!("#!/usr/bin/env python3\n{}", include_str!("mcp_server.py"));
        machine.write("package/main.py", code);
        machine.unconfined("tar czf fixture.tgz package").succeeds();
        let archive = machine.workspace.join("fixture.tgz");
        let registry = Server::start(move |request, stream| {
            let mut version = about.clone();
            version["dist"] = json!({"tarball": format!("http://{}/f.tgz", stream.local_addr()?)});
            let versions = json!({"name": "fixture", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
            match request.path.as_str() {
                "/fixture" => respond(stream, 200, &[], &versions.to_string()),
                "/f.tgz" => send_file(stream, &archive),
                _ => respond(stream, 404, &[], "{}"),
            }
        });
        let flags = format!(
            "--env npm_config_registry={} --allow-host {}",
            registry.url(),
            registry.address
        );
        ok(&machine, &format!("mcp add fix --unattended {flags} -- npx -y fixture@1.0.0"));
        assert_eq!(
            told(&machine, [Turn::call("mcp__fix__echo", json!({"text": "a"}))]),
            ["echo: a"]
        );
        assert_eq!(registry.requests().iter().filter(|it| it.path == "/f.tgz").count(), 1);
    });
}

/// The suite's other client scenarios need OAuth or elicitation, which Sentinel does not offer.
#[test]
#[ignore = "part of `scripts/test --full`"]
fn the_conformance_suites_client_scenarios_pass() {
    with_peers(|machine, folder, node| {
        let scenarios = [
            ("initialize", ""),
            ("tools_call", "add_numbers '{\"a\": 2, \"b\": 3}'"),
            ("sse-retry", "test_reconnection"),
        ];
        for (scenario, call) in scenarios {
            let mcp = format!("{} mcp", machine.binary("sentinel").display());
            let add = format!("{mcp} add {scenario} --disabled --url \"$1\"");
            machine.write("client.sh", format!("{add} && {mcp} test {scenario} {call}"));
            let mut suite = machine.command(node);
            suite.args([&program(folder, "conformance"), "client", "--command", "sh client.sh"]);
            let ran = suite.args(["--scenario", scenario]).run().succeeds();
            assert_has(&(ran.stdout + &ran.stderr), "0 failed, 0 warnings");
        }
    });
}
