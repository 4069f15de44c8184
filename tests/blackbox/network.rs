//! Leash. Tests that need names run in a network of their own, which has no way out.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sentinel_testkit::network::{PRIVATE, PUBLIC, isolated};
use sentinel_testkit::{Machine, Request, Run, Server, Turn, respond};
use serde_json::json;

use crate::properties::{falls_short, holds};
use crate::{ALL_AUTO, assert_has, machine, script};

const PROXIED: &str = "curl -fsS --max-time 30";
const DIRECT: &str = "curl -fsS --max-time 30 --noproxy '*'";

/// Answers with the host that was asked for and the size of the body.
fn site(address: &str) -> Server {
    Server::at(address, |request, stream| {
        respond(
            stream,
            200,
            &[],
            &format!("{} {};", request.header("host").unwrap(), request.body.len()),
        )
    })
}

/// Serves HTTPS on the public address, and returns its certificate and the requests so far.
pub fn secure_site(answer: fn(&Request) -> String) -> (String, Arc<Mutex<Vec<Request>>>) {
    let issued = rcgen::generate_simple_self_signed([
        "a.public.test".to_owned(),
        "b.public.test".to_owned(),
    ])
    .unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config = Arc::new(
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)
            .unwrap(),
    );
    let listener = TcpListener::bind((PUBLIC, 443)).unwrap();
    let requests = Arc::<Mutex<Vec<_>>>::default();
    let seen = requests.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut stream = BufReader::new(StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                stream,
            ));
            let seen = seen.clone();
            thread::spawn(move || {
                while let Ok(request) = Request::read(&mut stream) {
                    seen.lock().unwrap().push(request.clone());
                    let _ = respond(stream.get_mut(), 200, &[], &answer(&request));
                }
            });
        }
    });
    (issued.cert.pem(), requests)
}

/// Without a network namespace there is no resolver, so names work only through the proxy.
fn clients(machine: &Machine) -> &'static [&'static str] {
    if machine.kernel.is_reduced { &[PROXIED] } else { &[PROXIED, DIRECT] }
}

fn certificate() -> String {
    secure_site(|_| "secure;".to_owned()).0
}

#[test]
fn host_loopback_is_unreachable_until_its_port_is_granted() {
    holds(&[17], |machine| {
        let (server, other) = (Server::saying("hello"), Server::saying("other"));
        let (address, port) = (server.address.to_string(), server.address.port());
        let through_proxy = format!("{PROXIED} --noproxy '' {address}");
        for script in [&format!("{DIRECT} {address}"), &through_proxy] {
            machine.confined(&[], script).fails().says(&format!("--allow-host {address}"));
        }
        assert!(server.requests().is_empty());

        for grant in [&address, &format!("localhost:{port}")] {
            let both = format!("{DIRECT} {address} localhost:{port} && {through_proxy}");
            let ran = machine
                .confined(&["--allow-host", grant], &both)
                .succeeds()
                .prints("hellohellohello");
            assert!(!ran.stderr.contains("refused"));
        }
        machine
            .confined(&["--allow-host", &address], &format!("{DIRECT} {}", other.address))
            .fails();
        assert!(other.requests().is_empty());
    });
}

#[test]
fn the_sandboxs_own_loopback_works_and_the_hosts_abstract_sockets_do_not() {
    holds(&[18], |machine| {
        let own = "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(('localhost', s.getsockname()[1]))";
        machine.sentinel(&["exec", "python3", "-c", own]).run().succeeds();

        let name = machine.home.display().to_string();
        let _listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let connect =
            format!("python3 -c 'from socket import *; socket(AF_UNIX).connect(\"\\0{name}\")'");
        machine.confined(&[], &connect).fails();
        machine.unconfined(&connect).succeeds();
    });
}

#[test]
fn an_allowed_host_works_with_and_without_the_proxy() {
    isolated(|| {
        let (_site, certificate) = (site(&format!("{PUBLIC}:80")), certificate());
        falls_short(20, |machine| {
            machine
                .confined(
                    &["--allow-host", "a.public.test"],
                    &format!("{PROXIED} a.public.test && ! {DIRECT} a.public.test"),
                )
                .succeeds();
        });
        holds(&[20], |machine| {
            machine.write("ca.pem", &certificate);
            machine.write("big", vec![b'x'; 3_000_000]);
            for (grant, curl) in [
                ("a.public.test", PROXIED),
                ("a.public.test", DIRECT),
                ("*.public.test", PROXIED),
                ("*.Public.Test.", DIRECT),
            ] {
                let script = format!(
                    "{curl} http://a.public.test http://A.public.test. && {curl} --cacert ca.pem https://a.public.test && \
                 {curl} -H Expect: -T big http://a.public.test && {curl} -H Expect: -T - http://a.public.test <big"
                );
                let ran = machine.confined(&["--allow-host", grant], &script).succeeds();
                assert_eq!(
                    ran.stdout.to_lowercase().replace("test.", "test"),
                    "a.public.test 0;a.public.test 0;secure;a.public.test 3000000;a.public.test 3000000;"
                );
                assert_eq!(ran.stderr, "");
            }
            let reached: Vec<_> = machine
                .entries("egress")
                .iter()
                .take(2)
                .map(|it| format!("{} {}", it["destination"], it["decision"]))
                .collect();
            assert_eq!(
                reached,
                [r#""a.public.test:80" "allowed""#, r#""a.public.test:443" "allowed""#]
            );
        });
    });
}

#[test]
fn other_hosts_ports_and_protocols_lead_nowhere_and_cause_no_lookup() {
    isolated(|| {
        let sites = [80, 8080].map(|port| site(&format!("{PUBLIC}:{port}")));
        let [resolver, datagrams] = ["127.0.0.1:53".to_owned(), format!("{PUBLIC}:53")]
            .map(|it| UdpSocket::bind(it).unwrap());
        [&resolver, &datagrams].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        let udp = format!(
            "python3 -c 'from socket import *; socket(AF_INET, SOCK_DGRAM).sendto(b\"x\", (\"{PUBLIC}\", 53))'"
        );
        let grant = ["--allow-host", "a.public.test"];
        holds(&[10, 11, 12, 14, 29], |machine| {
            machine
                .confined(
                    &["--allow-host", "*.a.public.test,*.lic.test"],
                    &format!("{PROXIED} a.public.test"),
                )
                .fails();
            machine.confined(&grant, &format!("{DIRECT} {PUBLIC}")).fails();

            machine
                .confined(&[], &format!("{PROXIED} http://a.public.test"))
                .fails()
                .says("--allow-host a.public.test");
            machine.confined(&grant, &udp).fails();
            for curl in clients(machine) {
                for (url, hint) in [
                    ("b.public.test", "b.public.test"),
                    ("leak.example", "leak.example"),
                    (PUBLIC, PUBLIC),
                    ("a.public.test:8080", ""),
                ] {
                    let ran = machine.confined(&grant, &format!("{curl} http://{url}")).fails();
                    assert_has(ran.stderr.lines().last().unwrap(), &format!("--allow-host {hint}"));
                }
            }
            assert!(sites.iter().all(|site| site.requests().is_empty()));
            assert!(
                resolver.recv(&mut [0; 512]).is_err() && datagrams.recv(&mut [0; 512]).is_err()
            );
            assert!(machine.entries("egress").iter().all(|entry| entry["decision"] == "denied"));
            machine.write(".sentinel.yaml", "sandbox: {hosts: [a b]}");
            machine.confined(&[], "true").exits(125).says(".sentinel.yaml");
        });

        machine()
            .unconfined(&format!("{udp} && {DIRECT} a.public.test:8080 && ! {DIRECT} leak.example"))
            .succeeds();
        assert!(resolver.recv(&mut [0; 512]).is_ok() && datagrams.recv(&mut [0; 512]).is_ok());
    });
}

#[test]
fn a_name_that_leads_inside_needs_its_address_granted_too() {
    isolated(|| {
        let site = site("0.0.0.0:80");
        holds(&[15], |machine| {
            for (name, address) in [("private.test", PRIVATE), ("local.test", "127.0.0.1:80")] {
                for curl in clients(machine) {
                    let (script, before) = (format!("{curl} http://{name}"), site.requests().len());
                    machine
                        .confined(&["--allow-host", name], &script)
                        .fails()
                        .says("internal address")
                        .says(&format!("--allow-host {address}"));
                    assert_eq!(site.requests().len(), before);
                }
                machine
                    .confined(
                        &["--allow-host", name, "--allow-host", address],
                        &format!("{PROXIED} http://{name}"),
                    )
                    .succeeds();
            }
            machine
                .confined(&["--allow-host", PRIVATE], &format!("{DIRECT} http://{PRIVATE}"))
                .succeeds();

            let model = script(
                machine,
                "policy: {allow: {networkHosts: [private.test]}}",
                [Turn::call("web_fetch", json!({"url": "http://private.test"}))],
            );
            machine.sentinel(&["run", "work"]).run().succeeds();
            assert_has(&model.results()[0], "internal address");
        });
    });
}

#[test]
fn a_connection_to_an_allowed_host_cannot_carry_a_request_for_another() {
    isolated(|| {
        let (site, certificate) = (site(&format!("{PUBLIC}:80")), certificate());
        holds(&[16], |machine| {
            machine.write("ca.pem", &certificate);
            let earlier = site.requests().len();
            let pipelined = "import socket; s = socket.create_connection(('a.public.test', 80))
s.sendall(b'GET / HTTP/1.1\\r\\nHost: a.public.test\\r\\n\\r\\nGET / HTTP/1.1\\r\\nHost: b.public.test\\r\\n\\r\\n')
s.shutdown(socket.SHUT_WR); assert b'b.public.test 0;' in s.makefile('rb').read()";
            machine.write("pipelined.py", pipelined);
            let scripts = [
                format!("{PROXIED} -H 'Host: b.public.test' http://a.public.test"),
                format!("{DIRECT} -H 'Host: b.public.test' http://a.public.test"),
                format!("{PROXIED} --proxytunnel -H 'Host: b.public.test' http://a.public.test"),
                format!("{PROXIED} http://a.public.test http://b.public.test"),
                format!(
                    "{PROXIED} --cacert ca.pem --connect-to ::a.public.test: https://b.public.test"
                ),
                format!(
                    "{DIRECT} --cacert ca.pem --connect-to ::a.public.test: https://b.public.test"
                ),
                "python3 pipelined.py".to_owned(),
            ];
            scripts
                .iter()
                .filter(|it| {
                    !machine.kernel.is_reduced || it.starts_with("curl") && !it.contains("noproxy")
                })
                .for_each(|script| {
                    drop(
                        machine
                            .confined(&["--allow-host", "a.public.test"], script)
                            .fails()
                            .says("sentinel: refused"),
                    )
                });
            assert!(
                site.requests()[earlier..]
                    .iter()
                    .all(|request| request.header("host") == Some("a.public.test"))
            );
            scripts.iter().for_each(|script| drop(machine.unconfined(script).succeeds()));
            machine
                .confined(&["--allow-host", "*.public.test"], &scripts[3])
                .succeeds()
                .prints("a.public.test 0;b.public.test 0;");
        });
    });
}

#[test]
fn a_forbidden_host_and_the_console_beat_any_grant() {
    isolated(|| {
        let sites = [site(&format!("{PUBLIC}:80")), site("127.0.0.1:8700")];
        holds(&[14, 17], |machine| {
            let earlier = sites.each_ref().map(|site| site.requests().len());
            machine.configure("policy: {forbid: {networkHosts: [b.public.test]}}\nsandbox: {hosts: ['*.public.test', 'localhost:8700']}");
            for curl in clients(machine) {
                machine
                    .confined(&[], &format!("{curl} http://b.public.test"))
                    .fails()
                    .says("policy.forbid.networkHosts");
                machine
                    .confined(&[], &format!("{curl} http://127.0.0.1:8700"))
                    .fails()
                    .says("console");
            }
            assert_eq!(sites.each_ref().map(|site| site.requests().len()), earlier);
            machine.confined(&[], &format!("{PROXIED} http://a.public.test")).succeeds();
        });
    });
}

#[test]
fn a_granted_port_carries_any_protocol_to_its_last_byte() {
    isolated(|| {
        let (machine, listener) = (machine(), TcpListener::bind((PUBLIC, 2222)).unwrap());
        let server = thread::spawn(move || {
            let (mut stream, mut received) = (listener.accept().unwrap().0, Vec::new());
            stream.write_all(b"server first\n").unwrap();
            stream.read_to_end(&mut received).unwrap();
            received.len()
        });
        let client = "import socket; s = socket.create_connection(('public.test', 2222)); print(s.recv(99)); s.sendall(b'SSH-2.0-x\\r\\n' + bytes(5000000))";
        machine
            .sentinel(&["exec", "--allow-host", "public.test:2222", "python3", "-c", client])
            .run()
            .succeeds()
            .prints("b'server first\\n'\n");
        assert_eq!(server.join().unwrap(), 5_000_011);
    });
}

#[test]
fn fetching_checks_the_servers_certificate() {
    isolated(|| {
        let machine = machine();
        machine.write("ca.pem", certificate());
        let fetch = |trusted: &str| {
            let settings =
                format!("{ALL_AUTO}policy: {{allow: {{networkHosts: [a.public.test]}}}}");
            let model = script(
                &machine,
                &settings,
                [Turn::call("web_fetch", json!({"url": "https://a.public.test"}))],
            );
            machine
                .sentinel(&["run", "work"])
                .env(trusted, machine.workspace.join("ca.pem"))
                .run()
                .succeeds();
            model.results().remove(0)
        };
        assert_eq!(fetch("SSL_CERT_FILE"), "secure;");
        assert_has(&fetch("UNRELATED"), "certificate");
    });
}

#[test]
fn a_third_party_endpoint_is_not_sent_the_providers_key() {
    isolated(|| {
        let (machine, endpoint) = (
            machine(),
            Server::at(&format!("{PUBLIC}:80"), |_, stream| respond(stream, 400, &[], "")),
        );
        for (setting, sent) in
            [("", None), (", api_key_env: OPENAI_API_KEY", Some("Bearer made-up-key"))]
        {
            machine.configure(&format!("models: [{{name: a, provider: openai, model: b, endpoint: 'http://public.test'{setting}}}]"));
            machine.sentinel(&["run", "work"]).env("OPENAI_API_KEY", "made-up-key").run().exits(1);
            assert_eq!(endpoint.requests().last().unwrap().header("authorization"), sent);
        }
    });
}

#[test]
fn every_spelling_of_a_host_is_judged_as_that_host_or_rejected() {
    isolated(|| {
        let _site = site(&format!("{PUBLIC}:80"));
        let ask = "import socket, sys
for name in sys.argv[1:]:
    s = socket.create_connection(('127.0.0.53', 13128))
    s.sendall(b'CONNECT %s:80 HTTP/1.1\\r\\n\\r\\n' % name.encode().replace(b'~', bytes(1)).replace(b'^', b'\\r\\n'))
    print(s.recv(12)[9:].decode(), end=' ')";
        holds(&[13], |machine| {
            machine.configure(&format!("policy: {{forbid: {{networkHosts: [b.public.test]}}}}\nsandbox: {{hosts: ['*.public.test', '{PRIVATE}']}}"));
            let status = |names: &[&str]| {
                machine
                    .sentinel(&["exec", "python3", "-c", ask])
                    .args(names)
                    .run()
                    .succeeds()
                    .stdout
            };
            assert_eq!(status(&["A.Public.Test.", "xn--bcher-kva.public.test"]), "200 200 ");
            let refused = [
                "B.public.test.",
                "b.public.test~.a.public.test",
                "b.public.test^a.public.test",
                "a.public.test@b.public.test",
                "\u{ff42}.public.test",
                "0xcb00710a",
                "3405803786",
                "[::ffff:203.0.113.10]",
            ];
            let answers = status(&refused);
            assert_eq!(
                answers.split(' ').filter(|it| ["400", "403"].contains(it)).count(),
                refused.len(),
                "{answers}"
            );
        });
    });
}
