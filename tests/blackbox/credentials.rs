//! Secrets that programs use without holding them, and files that they may read but models not.

use sentinel_testkit::network::{PUBLIC, isolated};
use sentinel_testkit::{Run, Server, Turn, respond};
use serde_json::json;

use crate::network::secure_site;
use crate::properties::holds;
use crate::{ALL_AUTO, assert_has, machine, script};

const VALUE: &str = "made-up-tool-credential";

#[test]
fn a_secret_reaches_one_header_of_one_host_and_never_comes_back() {
    isolated(|| {
        let (certificate, seen) = secure_site(|it| {
            format!("{} {};", it.header("authorization").unwrap_or_default(), it.body.len())
        });
        let plain = Server::at(&format!("{PUBLIC}:80"), |_, stream| respond(stream, 200, &[], ""));
        holds(&[21], |machine| {
            let trusted = machine.write("../ca.pem", &certificate);
            let set = ["secret", "set", "TOKEN", "--host", "a.public.test"];
            machine.sentinel(&set).run_with_input(format!("{VALUE}\r\n").as_bytes()).succeeds();
            let exec = |script: &str| {
                seen.lock().unwrap().clear();
                let mut exec = machine.sentinel(&[
                    "exec",
                    "--allow-host",
                    "*.public.test",
                    "sh",
                    "-c",
                    script,
                ]);
                let ran = exec.env("SSL_CERT_FILE", &trusted).run();
                assert!(!ran.stdout.contains(VALUE), "{ran:?}");
                (ran, seen.lock().unwrap().clone())
            };
            let curl = "curl -fsS -H \"Authorization: Bearer $TOKEN\"";
            machine.write("big", vec![b'x'; 2_000_000]);

            let (ran, requests) = exec(&format!(
                "{curl} -H \"X-Other: $TOKEN\" -d \"$TOKEN\" https://a.public.test/$TOKEN https://a.public.test && {curl} -T - https://a.public.test <big"
            ));
            assert_has(&ran.succeeds().stdout, " 2000000;");
            assert!(
                requests.len() == 3
                    && requests
                        .iter()
                        .all(|it| it.header("authorization") == Some(&format!("Bearer {VALUE}")))
            );
            assert!(
                !format!("{:?} {:?}", requests[0].header("x-other"), requests[0].path)
                    .contains(VALUE)
                    && requests[0].body.starts_with(b"sentinel-")
            );

            let (ran, requests) = exec("curl -fsS -u me:$TOKEN https://a.public.test");
            let login = "bWU6bWFkZS11cC10b29sLWNyZWRlbnRpYWw=";
            assert!(
                requests[0].header("authorization").unwrap().ends_with(login)
                    && !ran.succeeds().stdout.contains(login)
            );
            let python = "import os, urllib.request as u; u.urlopen(u.Request('https://a.public.test', headers={'Authorization': os.environ['TOKEN']})).read()";
            machine.write("get.py", python);
            assert_eq!(exec("python3 get.py").1[0].header("authorization"), Some(VALUE));

            // The other host is not intercepted: its own certificate is the one that verifies.
            machine.write("ca.pem", &certificate);
            let (ran, requests) = exec(&format!(
                "{curl} --cacert ca.pem https://b.public.test && {curl} http://a.public.test"
            ));
            ran.succeeds();
            assert!(!format!("{requests:?} {:?}", plain.requests()).contains(VALUE));
            assert!(
                exec(&format!("{curl} -H 'Host: b.public.test' https://a.public.test"))
                    .1
                    .is_empty()
            );
            exec("env; cat /proc/*/cmdline /proc/*/environ ../.sentinel/grants/*");
            assert!(!machine.trail_text().contains(VALUE));

            assert_eq!(
                machine.sentinel(&["secret", "list", "--json"]).run().json(),
                json!([{"name": "TOKEN", "host": "a.public.test", "header": "Authorization"}])
            );
            machine.sentinel(&["secret", "remove", "TOKEN"]).run().succeeds();
            exec("echo $TOKEN").0.prints("\n");
        });
    });
}

#[test]
fn a_redirect_does_not_take_the_secret_along() {
    holds(&[21], |machine| {
        let other = Server::saying("arrived");
        let target = other.url();
        let bound =
            Server::start(move |_, stream| respond(stream, 302, &[("Location", &target)], ""));
        let hosts = [&bound, &other].map(|it| it.address.to_string());
        machine
            .sentinel(&["secret", "set", "KEY", "--host", &hosts[0], "--header", "X-Key"])
            .run_with_input(VALUE.as_bytes())
            .succeeds();
        machine
            .confined(
                &["--allow-host", &hosts.join(",")],
                &format!("curl -fsSL -H \"X-Key: $KEY\" {}", hosts[0]),
            )
            .succeeds()
            .prints("arrived");
        assert_eq!(bound.requests()[0].header("x-key"), Some(VALUE));
        assert!(other.requests()[0].header("x-key").unwrap().starts_with("sentinel-placeholder-"));
    });
}

#[test]
fn a_secret_that_could_not_be_kept_safe_is_refused() {
    let machine = machine();
    for (host, value, cause) in [
        ("*.example.com", VALUE, "one host"),
        ("example.com", "short", "8 to"),
        ("example.com", "", "8 to"),
    ] {
        machine
            .sentinel(&["secret", "set", "A", "--host", host])
            .run_with_input(value.as_bytes())
            .exits(1)
            .says(cause);
    }
}

#[test]
fn an_exposed_file_serves_programs_and_reaches_no_model() {
    let machine = machine();
    machine.write(".env", "MODE=development\r\nexport DB=\"Zq7-made-up-9x\" # local\n");
    let turns = [
        Turn::call("read_file", json!({"path": ".env"})),
        Turn::call("run_command", json!({"command": "sh show"})),
    ];
    machine.write("show", "cat .e*");
    let model = script(&machine, ALL_AUTO, turns);
    machine.sentinel(&["run", "--expose", ".env", "work"]).run().succeeds();
    let told = model.results();
    assert_has(&told[0], "forbidden");
    assert!(
        told[1].contains("MODE=development") && !told[1].contains("Zq7-made-up-9x"),
        "{told:?}"
    );
}
