//! A chat call with a 40 kB prompt, through each gateway to a server that answers at once.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use sentinel_testkit::{Machine, Served, clients, eventually};
use serde_json::json;

use crate::machine;
use crate::measure::{Target, median, milliseconds, race, row};

const UPSTREAM: &str = "127.0.0.1:9001";
const NGINX: &str = "127.0.0.1:9002";
const LITELLM: &str = "127.0.0.1:9003";
const CONNECTIONS: usize = 16;
const BURST: Duration = Duration::from_secs(2);

struct Peer(Child);

struct Client {
    reader: BufReader<TcpStream>,
    request: Vec<u8>,
}

pub fn rows() {
    let machine = machine(0);
    let _peers = [nginx(&machine, "upstream"), nginx(&machine, "proxy")];
    machine.configure(&format!(
        "models: [{{name: m, provider: openai, model: m, endpoint: 'http://{UPSTREAM}'}}]"
    ));
    let served = Served::start(&machine);
    let _litellm = litellm(&machine, &served.key);
    let (ours, body) = (served.url.trim_start_matches("http://"), prompt());
    let connect = |address| Client::connect(address, &served.key, &body);

    let latency = |address, calls| {
        let mut client = connect(address);
        median((0..calls).map(|_| milliseconds(|| client.call())).collect())
    };
    let [direct, own, floor, theirs] = race(
        7,
        [
            &mut || latency(UPSTREAM, 300),
            &mut || latency(ours, 300),
            &mut || latency(NGINX, 300),
            &mut || latency(LITELLM, 30),
        ],
    );
    let peer = format!("nginx {:.2} ms; LiteLLM", floor - direct);
    row(
        "Muzzle, added to a call",
        "ms",
        own - direct,
        (&peer, theirs - direct),
        Target::AtMost(0.04),
    );

    let rate = |address| {
        let started = Instant::now();
        let work = || {
            let mut client = connect(address);
            (0..).take_while(|_| started.elapsed() < BURST).map(|_| client.call()).count()
        };
        let calls: usize = thread::scope(|scope| {
            [(); CONNECTIONS]
                .map(|()| scope.spawn(work))
                .into_iter()
                .map(|it| it.join().unwrap())
                .sum()
        });
        calls as f64 / started.elapsed().as_secs_f64()
    };
    let [own, floor, theirs] =
        race(3, [&mut || rate(ours), &mut || rate(NGINX), &mut || rate(LITELLM)]);
    let peer = format!("nginx {floor:.0} /s; LiteLLM");
    row("Muzzle, calls on 16 connections", "/s", own, (&peer, theirs), Target::AtLeast(50.0));
    assert!(!machine.entries("inspection").is_empty(), "the prompt's secret was not found");
}

/// An agent's conversation: ten reads of real source code, and one secret.
fn prompt() -> String {
    let files = ["shell.rs", "shell/parse.rs", "shell/expand.rs", "survey.rs", "sweep.rs"];
    let read = |name| {
        fs::read_to_string(format!(
            "{}/crates/policy/src/inspect/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    };
    let source: Vec<_> = files.map(read).concat().chars().take(37_000).collect();
    let mut messages =
        vec![json!({"role": "user", "content": format!("Deploy with ghp_{}", "a1B".repeat(12))})];
    for (id, part) in source.chunks(3700).enumerate() {
        let call = json!({"id": id.to_string(), "type": "function", "function": {"name": "read_file", "arguments": "{\"path\": \"a.rs\"}"}});
        messages.push(json!({"role": "assistant", "tool_calls": [call]}));
        messages.push(json!({"role": "tool", "tool_call_id": id.to_string(), "content": String::from_iter(part)}));
    }
    let body = json!({"model": "m", "messages": messages}).to_string();
    assert!(body.len() >= 40_000);
    body
}

fn nginx(machine: &Machine, role: &str) -> Peer {
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": "pong"}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10});
    let reply = json!({"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage});
    let (address, action) = match role {
        "upstream" => (UPSTREAM, format!("default_type application/json; return 200 '{reply}';")),
        _ => (
            NGINX,
            "proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection '';"
                .to_owned(),
        ),
    };
    let scratch: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path .; "))
        .concat();
    let config = format!(
        "daemon off; master_process off; user root; pid {role}.pid; events {{}} http {{ access_log off; {scratch}\
         keepalive_requests 10000000; client_body_buffer_size 128k; upstream model {{ server {UPSTREAM}; keepalive 32; }} \
         server {{ listen {address}; location / {{ {action} }} }} }}"
    );
    let mut command = machine.command("/usr/sbin/nginx");
    command
        .args(["-e", "stderr", "-p"])
        .arg(&machine.workspace)
        .arg("-c")
        .arg(machine.write(role, config));
    Peer::start(command, address)
}

fn litellm(machine: &Machine, key: &str) -> Peer {
    let model = format!("model: openai/m, api_base: 'http://{UPSTREAM}/v1', api_key: made-up");
    let config = machine.write(
        "litellm.yaml",
        format!("model_list: [{{model_name: m, litellm_params: {{{model}}}}}]"),
    );
    let mut command = machine.command(clients::installed("PEER_LITELLM"));
    command
        .env("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        .env("LITELLM_MASTER_KEY", key)
        .stderr(Stdio::null());
    command
        .args(["--host", "127.0.0.1", "--port", "9003", "--num_workers", "1", "--config"])
        .arg(config);
    Peer::start(command, LITELLM)
}

impl Peer {
    fn start(mut command: Command, address: &str) -> Self {
        let peer = Self(command.stdout(Stdio::null()).spawn().unwrap());
        eventually(&format!("{command:?} listens"), || TcpStream::connect(address).is_ok());
        peer
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Client {
    fn connect(address: &str, key: &str, body: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        let request = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        Self { reader: BufReader::new(stream), request: request.into_bytes() }
    }

    fn call(&mut self) {
        self.reader.get_mut().write_all(&self.request).unwrap();
        let head =
            self.reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let lengths = head.filter_map(|line| {
            line.to_lowercase().strip_prefix("content-length: ")?.parse::<usize>().ok()
        });
        let mut body = vec![0; lengths.sum::<usize>()];
        self.reader.read_exact(&mut body).unwrap();
        let body = String::from_utf8(body).unwrap();
        assert!(body.contains("pong"), "{body}");
    }
}
