//! New connections and throughput through each sandbox's proxy, to a server on loopback.

use std::env;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use sentinel_testkit::{Run, clients};

use crate::machine;
use crate::measure::{Target, median, milliseconds, race, row};

const CONNECTIONS: usize = 1000;
const BULK_BYTES: usize = 2 << 30;
const BLOCK_BYTES: usize = 1 << 20;

const CODEX_PROXY: &str = r#"
features.network_proxy = true
default_permissions = "b"
permissions.b.extends = ":workspace"
permissions.b.network = { enabled = true, allow_local_binding = true, domains = { "127.0.0.1" = "allow" } }
"#;

pub fn rows() {
    let (machine, server) = (machine(0), serve());
    let client = machine.workspace.join("client");
    std::fs::copy(env::current_exe().unwrap(), &client).unwrap();
    for (job, name, unit, target) in [
        ("connect", "Leash, a new connection", "ms", Target::AtMost(0.5)),
        ("bulk", "Leash, throughput", "GB/s", Target::AtLeast(2.0)),
    ] {
        let figure = |mut sandbox: Command| {
            let ran =
                sandbox.arg("--").arg(&client).args(["client", job, &server]).run().succeeds();
            ran.stdout.trim().parse::<f64>().unwrap()
        };
        let ours = &mut || figure(machine.sentinel(&["exec", "--allow-host", &server]));
        let theirs = &mut || {
            let mut sandbox = clients::codex(&machine, CODEX_PROXY);
            sandbox.arg("sandbox");
            figure(sandbox)
        };
        let [ours, theirs] = race(5, [ours, theirs]);
        row(name, unit, ours, ("Codex", theirs), target);
    }
}

/// Answers one request at a time, with two bytes or with a great many.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let block = vec![0; BLOCK_BYTES];
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 256];
            let length = stream.read(&mut request).unwrap_or(0);
            if request[..length].starts_with(b"GET /bulk") {
                (0..BULK_BYTES / BLOCK_BYTES).for_each(|_| stream.write_all(&block).unwrap());
            } else {
                let _ = stream.write_all(b"ok");
            }
        }
    });
    address
}

/// Runs inside a sandbox and prints one figure.
pub fn client(arguments: &[&str]) {
    let [job, server] = arguments else { panic!("expected a job and a server") };
    let proxy = env::var("HTTPS_PROXY").unwrap();
    let tunnel = || {
        let mut stream = TcpStream::connect(proxy.trim_start_matches("http://")).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
            .write_all(format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n\r\n").as_bytes())
            .unwrap();
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert!(head[0].contains(" 200"), "{head:?}");
        stream
            .write_all(format!("GET /{job} HTTP/1.1\r\nHost: {server}\r\n\r\n").as_bytes())
            .unwrap();
        stream
    };
    if *job == "connect" {
        let exchange = |_| milliseconds(|| tunnel().read_exact(&mut [0; 2]).unwrap());
        return println!("{}", median((0..CONNECTIONS).map(exchange).collect()));
    }
    let (mut stream, mut block) = (tunnel(), vec![0; BLOCK_BYTES]);
    let took = milliseconds(|| {
        (0..BULK_BYTES / BLOCK_BYTES).for_each(|_| stream.read_exact(&mut block).unwrap())
    });
    println!("{}", BULK_BYTES as f64 / took / 1e6);
}
