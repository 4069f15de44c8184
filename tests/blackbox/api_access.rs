//! Who may reach `sentinel web`, and as what.

use std::io::BufRead;

use sentinel_testkit::{Run, Turn, Web, network};
use serde_json::{Value, json};

use crate::troupe::{listed, ok, refused};
use crate::{assert_has, machine, script};

/// All that takes less than an admin and is no `GET`.
const OPERATORS: &str = "chat steer cancel resume stop undo run approve deny answer extend grants dismiss learn notes note sync workspace revoke reviews";
const ADMINS_READ: &[&str] = &[
    "/api/tokens",
    "/api/backups",
    "/file",
    "/api/config",
    "/api/config/{key}",
    "/api/tools/{tool}",
    "/api/leash",
    "/api/policy",
];
const OPERATORS_READ: &[&str] =
    &["/api/workspace/file", "/changes", "/api/reviews/{id}", "/recover"];

#[test]
fn every_route_refuses_every_lesser_role_and_takes_its_own() {
    let machine = machine();
    let web = Web::start(&machine, "web");
    let made =
        ["endpoint create hook", "token create v --role viewer", "token create o --role operator"]
            .map(|it| ok(&machine, it));
    let tokens = ["", "wrong", made[0].trim(), made[1].trim(), made[2].trim(), Web::TOKEN];
    let document = web.send("GET /openapi.json", "", "").json();
    let routes = document["paths"].as_object().unwrap().iter().flat_map(|(path, it)| {
        it.as_object().unwrap().keys().map(move |method| (method.to_uppercase(), path.as_str()))
    });
    let pages =
        ["/ui/inbox", "/ui/count", "/ui/runs/{id}/draft"].map(|path| ("GET".to_owned(), path));
    let mut count = 0;
    for (method, path) in
        routes.chain(pages).filter(|it| !["/openapi.json", "/api/login"].contains(&it.1))
    {
        let ends = |list: &[&str]| list.iter().any(|it| path.ends_with(it));
        let least = match method.as_str() {
            "GET" if ends(OPERATORS_READ) => 4,
            "GET" if ends(ADMINS_READ) => 5,
            "POST" if path == "/api/datasources/{name}/test" => 4,
            _ if method == "GET" || path == "/api/logout" => 3,
            _ if path.split('/').any(|part| OPERATORS.split(' ').any(|it| it == part)) => 4,
            _ => 5,
        };
        let address = format!("{method} {}", path.replace(['{', '}'], ""));
        for (rank, token) in tokens.iter().enumerate().take(least + 1) {
            let mut status = String::new();
            let stream = web.open(&address, &format!("Authorization: Bearer {token}\r\n"), "");
            std::io::BufReader::new(stream).read_line(&mut status).unwrap();
            let refusal = ["401", "403"].into_iter().find(|it| status.contains(it));
            assert_eq!(
                refusal,
                (rank < least).then_some(if rank < 2 { "401" } else { "403" }),
                "{address} as rank {rank}"
            );
        }
        count += 1;
    }
    assert!(count > 100);
    web.send(&format!("GET /api/whoami?token={}", Web::TOKEN), "", "").is(401);
}

#[test]
fn only_an_admin_approves_a_change_to_a_definition() {
    let machine = machine();
    let turns = [
        Turn::call("create_agent", json!({"name": "qa"})),
        Turn::call("update_agent", json!({"name": "qa", "soul": "Thorough"})),
        Turn::call(
            "create_team",
            json!({"name": "crew", "leader": "main", "members": ["main", "qa"]}),
        ),
        Turn::call("schedule_job", json!({"name": "daily", "schedule": "@daily", "task": "look"})),
        Turn::command("true"),
    ];
    let (_model, web) = (script(&machine, "", turns), Web::start(&machine, "web"));
    let (operator, run) = (ok(&machine, "token create o --role operator"), web.chat("hire"));
    let approve = |id: &str| format!("POST /api/approvals/{id}/approve");
    let as_operator = |address: &str| web.call_as(operator.trim(), address, &Value::Null);
    let waiting = |tool: &str| {
        sentinel_testkit::eventually(tool, || web.get("/api/approvals")[0]["tool"] == tool);
        web.get("/api/approvals")[0]["id"].as_str().unwrap().to_owned()
    };
    for tool in ["create_agent", "update_agent", "create_team", "schedule_job"] {
        let id = waiting(tool);
        [&id, &run].iter().for_each(|id| as_operator(&approve(id)).refuses(403, "takes an admin"));
        assert_has(&as_operator("GET /ui/inbox").body, "Only an admin can approve");
        web.ok(&approve(&id), Value::Null);
    }
    as_operator(&approve(&waiting("run_command"))).is(200);
    web.run_when(&run, "done");
}

#[test]
fn only_an_admin_sees_the_credentials_in_a_definition() {
    let machine = machine();
    let (web, viewer) = (Web::start(&machine, "web"), ok(&machine, "token create v --role viewer"));
    let task = "Fetch https://me:hunter22@a.example/";
    web.ok("POST /api/cron", json!({"name": "job", "schedule": "@daily", "task": task}));
    web.ok("POST /api/agents", json!({"name": "helper", "description": task}));
    web.ok("POST /api/mcp", json!({"name": "db", "command": ["serve-db", "hunter22"]}));
    for path in
        ["/api/cron", "/ui/automation", "/ui/cron/job", "/ui/agents", "/api/mcp", "/api/mcp/db"]
    {
        let seen = |token| web.call_as(token, &format!("GET {path}"), &Value::Null).is(200).body;
        assert_has(&seen(Web::TOKEN), "hunter22");
        assert!(!seen(viewer.trim()).contains("hunter22"), "{path}");
    }
    let server = web.call_as(viewer.trim(), "GET /api/mcp/db", &Value::Null).json();
    assert_eq!(server["command"], json!(["serve-db"]));
}

#[test]
fn a_login_link_works_once_and_a_revoked_login_loses_its_stream() {
    let machine = machine();
    let mut web = Web::start(&machine, "web");
    let mut line = String::new();
    web.output.read_line(&mut line).unwrap();
    let code = line.trim().split_once("/#login=").unwrap().1;
    web.call_as(code, "GET /api/whoami", &Value::Null).is(401);
    let login = web.call_as(code, "POST /api/login", &Value::Null).is(200).json();
    web.call_as(code, "POST /api/login", &Value::Null).refuses(401, "has been used");

    let (name, token) = (login["name"].as_str().unwrap(), login["token"].as_str().unwrap());
    let stored = machine.read(machine.state().join("tokens.json")).unwrap() + &machine.trail_text();
    assert!(stored.contains(name) && !stored.contains(token));
    let mut stream = web.stream(token, "/api/events?brief=true", "");
    assert_eq!(stream.next().unwrap().0, "ready");
    ok(&machine, &format!("token revoke {name}"));
    stream.for_each(drop);
    web.call_as(token, "GET /api/whoami", &Value::Null).is(401);
}

#[test]
fn the_first_token_is_an_admins_and_a_change_names_its_token() {
    let machine = machine();
    let [first, _] = ["first", "second"].map(|name| ok(&machine, &format!("token create {name}")));
    let roles = listed(&machine, "token list");
    assert_eq!([&roles[0]["role"], &roles[1]["role"]], ["admin", "viewer"]);
    refused(&machine, "token create first", "exists already");
    Web::start(&machine, "web")
        .call_as(first.trim(), "POST /api/agents", &json!({"name": "x"}))
        .is(200);
    assert_has(&ok(&machine, "audit log --trail harness"), "create the agent x: , by first");
    machine
        .sentinel(&["web", "--port", "0"])
        .env("SENTINEL_WEB_TOKEN", "short")
        .run()
        .fails()
        .says("too short");
}

#[test]
fn host_and_origin_must_be_the_servers_own_or_the_public_url() {
    let machine = machine();
    let web = Web::start(&machine, "web");
    let status = |headers: &str| {
        web.send(
            "GET /api/whoami",
            &format!("Authorization: Bearer {}\r\n{headers}\r\n", Web::TOKEN),
            "",
        )
        .status
    };
    let (port, proxied) =
        (web.url.rsplit(':').next().unwrap(), "Host: box.example\r\nOrigin: https://box.example");
    assert_eq!(status(&format!("Host: localhost:{port}\r\nOrigin: http://localhost:{port}")), 200);
    assert_eq!(status(&format!("Host: rebound.example:{port}")), 421);
    assert_eq!(
        [status("Origin: http://127.0.0.1:1"), status("Origin: null"), status(proxied)],
        [403, 403, 421]
    );
    refused(&machine, "web pair", "public_url");

    ok(&machine, "config set public_url https://box.example");
    assert_eq!(
        [status(proxied), status("Host: box.example\r\nOrigin: http://box.example")],
        [200, 403]
    );
    let paired = machine.sentinel(&["web", "pair"]).run().succeeds().says("█").stdout;
    let code = paired.trim().strip_prefix("https://box.example/#login=").unwrap();
    assert_eq!(web.call_as(code, "POST /api/login", &Value::Null).json()["role"], "operator");

    let shell = web.send("GET /", "", "").is(200);
    assert!(
        shell.head.contains("frame-ancestors 'none'")
            && !shell.head.contains("set-cookie")
            && !shell.head.contains("access-control")
    );
}

#[test]
fn beyond_loopback_only_tls_or_a_declared_proxy_is_served() {
    network::isolated(|| {
        let machine = machine();
        let serve =
            |flags: &[&str]| machine.sentinel(&[&["web", "--host", "0.0.0.0"], flags].concat());
        serve(&[]).run().fails().says("unencrypted");
        let fetch = |flags: &str, url: &str| {
            machine
                .unconfined(&format!(
                    "curl -s -o /dev/null -w '%{{http_code}}' {flags} {url}:8700/"
                ))
                .stdout
        };
        let plain = Web::of(&mut serve(&["--allow-external"]));
        assert_eq!(fetch("", &format!("http://{}", network::PRIVATE)), "200");
        serve(&["--tls-selfsigned"]).run().fails().says("cannot listen on");
        drop(plain);

        let [certificate, key] =
            ["crt", "key"].map(|it| format!("{}/tls/console.{it}", machine.state().display()));
        for flags in [&["--tls-selfsigned"][..], &["--tls-cert", &certificate, "--tls-key", &key]] {
            let _web = Web::of(&mut serve(flags));
            assert_eq!(fetch(&format!("--cacert {certificate}"), "https://localhost"), "200");
            assert_eq!(
                [fetch("-k", "https://private.test"), fetch("", "http://localhost")],
                ["421", "000"]
            );
        }
        serve(&["--tls-cert", &key, "--tls-key", &key]).run().fails().says("holds no certificate");
    });
}

#[test]
fn no_sandbox_reaches_the_console_on_whichever_port_it_has() {
    let machine = machine();
    let (web, other) = (Web::start(&machine, "web"), sentinel_testkit::Server::saying("open"));
    let fetch =
        |url: &str| machine.confined(&["--allow-host", &url[7..]], &format!("curl -sf {url}/"));
    fetch(&other.url()).prints("open");
    fetch(&web.url).fails();
}
