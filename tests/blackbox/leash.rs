//! Changing what a running sandbox reaches, publishing its ports, and the machine's own proxy.

use std::io::{self, BufRead, BufReader, Lines, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Stdio};
use std::thread;

use sentinel_testkit::network::{PUBLIC, isolated};
use sentinel_testkit::{Machine, Run, Server, eventually};
use serde_json::json;

use crate::network::secure_site;
use crate::properties::{everywhere, holds};
use crate::{assert_has, machine};

/// A confined shell that runs each line that it is given.
struct Shell(Child, Lines<BufReader<ChildStdout>>);

impl Shell {
    fn start(machine: &Machine, flags: &[&str]) -> Self {
        let mut command = machine.sentinel(&["exec"]);
        let mut child = command
            .args(flags)
            .arg("sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut shell = Self(child, output);
        assert_eq!(shell.ask("echo ready"), "ready");
        shell
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn hear(&mut self) -> String {
        self.1.next().unwrap().unwrap()
    }

    fn ask(&mut self, line: &str) -> String {
        self.tell(line);
        self.hear()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

fn get(target: impl std::fmt::Display) -> String {
    format!("curl -fs --max-time 50 {target}; echo .")
}

#[test]
fn a_grant_is_for_one_run_and_revoking_it_closes_its_connections() {
    holds(&[19], |machine| {
        let server = Server::start(|request, stream| match request.path.as_str() {
            "/endless" => stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nopen\n"),
            _ => sentinel_testkit::respond(stream, 200, &[], "hello"),
        });
        let (host, leash) = (server.address.to_string(), |words: &[&str]| {
            machine.sentinel(&["leash"]).args(words).run()
        });
        let mut first = Shell::start(machine, &[]);
        let run =
            leash(&["list", "--json"]).json()["running"][0]["run"].as_str().unwrap().to_owned();
        let mut second = Shell::start(machine, &[]);
        assert_eq!(first.ask(&get(&host)), ".");
        leash(&["allow", &host]).exits(1).says("several");
        leash(&["allow", &host, "--run", &run]).succeeds();
        assert_eq!([first.ask(&get(&host)), second.ask(&get(&host))], ["hello.", "."]);

        assert_eq!(first.ask(&format!("curl -sN {host}/endless; echo closed")), "open");
        leash(&["revoke", &host]).succeeds();
        assert_eq!([first.hear(), first.ask(&get(&host))], ["closed", "."]);
        leash(&["revoke", &host]).exits(1).says("not granted");

        leash(&["allow", &host, "--always"]).succeeds();
        assert_eq!(second.ask(&get(&host)), "hello.");
        machine.confined(&[], &get(&host)).prints("hello.\n");
        leash(&["revoke", &host]).succeeds();
        machine.confined(&[], &get(&host)).prints(".\n");
        assert_has(&leash(&["log"]).succeeds().stdout, &format!("allowed   {host}"));
        assert_eq!(machine.entries("change")[0]["what"], format!("allow {host} for this run"));
    });
}

#[test]
fn a_connection_can_wait_for_a_person_who_lets_it_through_once() {
    isolated(|| {
        let _site = Server::at(&format!("{PUBLIC}:80"), |_, stream| {
            sentinel_testkit::respond(stream, 200, &[], "hello")
        });
        everywhere(|machine| {
            machine.configure("policy: {forbid: {networkHosts: [b.public.test]}}");
            let mut shell = Shell::start(machine, &["--ask-hosts"]);
            let waiting = || {
                machine.sentinel(&["leash", "list", "--json"]).run().json()["running"][0]["waiting"]
                    .take()
            };
            let direct = if machine.kernel.is_reduced { "" } else { "--noproxy '*'" };
            for (flags, grant) in [("", &["--once"][..]), (direct, &[])] {
                shell.tell(&get(format!("{flags} a.public.test")));
                eventually("the connection waits", || waiting() == json!(["a.public.test:80"]));
                machine.sentinel(&["leash", "allow", "a.public.test"]).args(grant).run().succeeds();
                assert_eq!(shell.hear(), "hello.");
            }
            machine.sentinel(&["leash", "allow", "b.public.test"]).run();
            assert_eq!(
                [shell.ask(&get("a.public.test")), shell.ask(&get("b.public.test"))],
                ["hello.", "."]
            );
        });
    });
}

#[test]
fn a_published_port_answers_on_the_host() {
    everywhere(|machine| {
        let port =
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        machine.write("page", "served");
        let mut shell = Shell::start(machine, &["--publish", &port]);
        assert_has(
            &shell.ask(&format!("python3 -um http.server -b 127.0.0.1 {port} &")),
            "Serving",
        );
        machine.unconfined(&get(format!("127.0.0.1:{port}/page"))).prints("served.\n");
        if !machine.kernel.is_reduced {
            machine.confined(&["--publish", &port], "true").exits(125).says("cannot publish");
        }
    });
}

#[test]
fn the_machines_own_proxy_is_used_and_sees_only_allowed_hosts() {
    isolated(|| {
        let (machine, (certificate, _)) = (machine(), secure_site(|_| "secure;".to_owned()));
        machine.write("ca.pem", certificate);
        let proxy = Server::start(|_, client| {
            let mut server = TcpStream::connect((PUBLIC, 443))?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(client, &mut server).map(drop)
        });
        let fetch = |host: &str, exempt: &str| {
            let mut exec = machine.sentinel(&[
                "exec",
                "--allow-host",
                "a.public.test",
                "curl",
                "-fsS",
                "--cacert",
                "ca.pem",
                &format!("https://{host}"),
            ]);
            exec.env("HTTPS_PROXY", format!("http://me:p%40ss@{}", proxy.address))
                .env("NO_PROXY", exempt)
                .run()
        };
        fetch("a.public.test", "other.test").succeeds().prints("secure;");
        fetch("b.public.test", "").fails();
        fetch("a.public.test", ".public.test").succeeds().prints("secure;");
        let [seen] = proxy.requests().try_into().unwrap();
        assert_eq!(
            (seen.path.as_str(), seen.header("proxy-authorization")),
            ("a.public.test:443", Some("Basic bWU6cEBzcw=="))
        );
    });
}
