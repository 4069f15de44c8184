//! `web_fetch`, `web_search`, and the worker that fetches and searches.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::{Barrier, Mutex, mpsc};

use sentinel_testkit::network::{PRIVATE, PUBLIC, isolated};
use sentinel_testkit::{Machine, Run, Server, Turn, eventually, respond};
use serde_json::{Value, json};

use crate::{as_each_user, assert_has, machine, results, script};

const KEY: &str = "made-up-search-key";

fn fetch(url: impl AsRef<str>) -> Turn {
    Turn::call("web_fetch", json!({ "url": url.as_ref() }))
}

fn search(query: &str) -> Turn {
    Turn::call("web_search", json!({ "query": query }))
}

fn allowing(server: &Server) -> String {
    format!("policy: {{allow: {{networkHosts: ['{}']}}}}", server.address)
}

/// What the model is told of each page, given as its content type and its bytes.
fn read(machine: &Machine, pages: Vec<(&'static str, Vec<u8>)>) -> Vec<String> {
    let count = pages.len();
    let server = Server::start(move |request, stream| {
        let (kind, body) = &pages[request.path[1..].parse::<usize>().unwrap()];
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
        )?;
        stream.write_all(body)
    });
    let turns = (0..count).map(|page| fetch(format!("{}/{page}", server.url())));
    results(machine, &allowing(&server), turns)
}

#[test]
fn pages_arrive_as_readable_text_in_their_own_charset() {
    let page = "<!doctype html><title>Guide</title><style>p{}</style><nav><a href=/>Home</a></nav>
        <h1>Install</h1><p>Read <a href='https://a.test/more'>this</a>.<ul><li>one<li>two</ul>
        <pre>a &lt; b</pre><script>track()</script><footer>Legal</footer>";
    let text = "Title: Guide\n\n# Install\n\nRead [this](https://a.test/more).\n\n- one\n- two\n\n```\na < b\n```";
    let wide: Vec<u8> = "\u{feff}<p>é".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(_, &[u8], _); 9] = [
        ("text/html", page.as_bytes(), text),
        ("TEXT/HTML; charset=\"Shift_JIS\"", b"<p>\x93\xfa\x96\x7b", "日本"),
        ("text/html", b"<meta charset=koi8-r><p>\xcd\xc9\xd2", "мир"),
        ("text/html", &wide, "é"),
        ("", b"<html><p>caf\xe9", "café"),
        ("text/plain; charset=iso-8859-7", b"<p>\xe1", "<p>α"),
        ("application/json", "{\"a\":  \"<b>é\"}\r\n".as_bytes(), "{\"a\":  \"<b>é\"}\r\n"),
        ("image/png", b"\x89PNG\0", "error: the reply (HTTP 200) is not text"),
        ("application/pdf", b"%PDF-1.7", "error: the reply (HTTP 200) is not text"),
    ];
    let pages: Vec<_> = cases.iter().map(|(kind, body, _)| (*kind, body.to_vec())).collect();
    as_each_user(|machine| assert_eq!(read(machine, pages.clone()), cases.map(|case| case.2)));
}

#[test]
fn enormous_and_malformed_pages_give_bounded_text() {
    let links = format!("<base href=/{}/>{}", "a".repeat(1900), "<a href=x>y</a>".repeat(100_000));
    let pages = [
        "<div><ul><li><b>".repeat(10_000) + "deep",
        format!("<p {}>wide", (0..50_000).map(|it| format!("a{it}=b ")).collect::<String>()),
        links,
        "long ".repeat(1 << 20),
    ];
    let told = read(&machine(), pages.map(|page| ("text/html", page.into_bytes())).into());
    assert!(told[0].ends_with("deep") && told[1] == "wide", "{:?}", &told[..2]);
    for text in &told[2..] {
        assert!(text.len() < 30_000 && text.ends_with("[only the first 4 MiB were fetched]"));
    }
}

#[test]
fn a_fetch_is_made_by_a_filtered_process_outside_the_sandbox_that_ends_with_the_run() {
    for (is_reduced, signal) in [(false, "-TERM"), (true, "-TERM"), (false, "-KILL")] {
        let (mut machine, (events, event)) = (machine(), mpsc::channel());
        machine.kernel.is_reduced = is_reduced;
        let events = Mutex::new(events);
        let server = Server::start(move |_, stream| {
            events.lock().unwrap().send("asked").unwrap();
            let _ = stream.read(&mut [0]);
            events.lock().unwrap().send("closed").map_err(std::io::Error::other)
        });
        let _model = script(&machine, &allowing(&server), [fetch(server.url())]);
        let mut run = machine.sentinel(&["run", "work"]).stderr(Stdio::null()).spawn().unwrap();
        assert_eq!(event.recv(), Ok("asked"));

        let children =
            machine.unconfined(&format!("cat /proc/{}/task/*/children", run.id())).stdout;
        let status =
            |pid: &str| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let worker =
            children.split_whitespace().find(|pid| status(pid).contains("sentinel-worker"));
        for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000"] {
            assert_has(&status(worker.unwrap()), line);
        }
        machine.command("kill").args([signal, &run.id().to_string()]).run().succeeds();
        assert_eq!(event.recv(), Ok("closed"));
        assert!(!run.wait().unwrap().success());
        eventually("the worker has gone", || !status(worker.unwrap()).contains("(sleeping)"));
        assert!(!machine.trail_text().contains("stopped answering"));
    }
}

#[test]
fn the_fetches_of_one_reply_go_on_at_once() {
    let all = Barrier::new(4);
    let server = Server::start(move |request, stream| {
        all.wait();
        respond(stream, 200, &[], &request.path)
    });
    let paths = ["/a", "/b", "/c", "/d"];
    let call = |path| ("web_fetch".to_owned(), json!({"url": server.url() + path}).to_string());
    let turn = Turn::Calls(String::new(), paths.map(call).into());
    assert_eq!(results(&machine(), &allowing(&server), [turn]), paths);
}

#[test]
fn files_are_searched_and_pages_fetched_in_the_reduced_mode() {
    let (mut machine, server) = (machine(), Server::saying("page"));
    machine.kernel.is_reduced = true;
    machine.write("a.txt", "needle");
    let turns = [Turn::call("search_files", json!({"pattern": "needle"})), fetch(server.url())];
    assert_eq!(results(&machine, &allowing(&server), turns), ["a.txt:1:needle\n", "page"]);
}

#[test]
fn a_missing_worker_is_named_and_stops_nothing_else() {
    let (mut machine, server) = (machine(), Server::saying("page"));
    machine.install_binaries();
    fs::remove_file(machine.binary("sentinel-worker")).unwrap();
    let turns = [Turn::call("search_files", json!({"pattern": "a"})), fetch(server.url())];
    for told in results(&machine, &allowing(&server), turns) {
        assert_has(&told, "`sentinel-worker` is missing");
    }
}

#[test]
fn the_public_web_is_open_to_web_fetch_alone_and_only_by_grant() {
    isolated(|| {
        let site = Server::at(&format!("{PUBLIC}:80"), |request, stream| {
            match request.path.strip_prefix("/to/") {
                Some(host) => {
                    respond(stream, 302, &[("Location", &format!("http://{host}/end"))], "")
                }
                None => respond(stream, 200, &[], "public"),
            }
        });
        let closed = [format!("{PRIVATE}:80"), format!("{PUBLIC}:81"), "127.0.0.1:80".to_owned()]
            .map(|address| Server::at(&address, |_, stream| respond(stream, 200, &[], "closed")));
        let refused = ["b.public.test", "public.test:81", "private.test", PRIVATE, "localhost"];
        let run = |is_granted: bool| {
            let machine = machine();
            grant(&machine, is_granted);
            let turns = refused.iter().flat_map(|host| {
                [fetch(format!("http://{host}")), fetch(format!("http://public.test/to/{host}"))]
            });
            let first = [
                fetch("http://public.test/to/a.public.test"),
                Turn::command("curl -sf http://public.test/program || echo failed"),
            ];
            let settings = "policy: {forbid: {networkHosts: [b.public.test]}}";
            (results(&machine, settings, first.into_iter().chain(turns)), machine)
        };
        let attested = |machine: &Machine| {
            machine.entries("attestation")[0]["confinement"]["egress"]["public_web"] == true
        };
        let (told, machine) = run(false);
        assert_has(&told[0], "is not allowed");
        assert!(site.requests().is_empty() && !attested(&machine));

        let (told, machine) = run(true);
        assert!(told[0].ends_with("public") && attested(&machine), "{told:?}");
        assert_has(&told[1], "failed");
        let reasons = ["is forbidden", "is not allowed", "internal", "internal", "internal"];
        for (pair, reason) in told[2..].chunks(2).zip(reasons) {
            pair.iter().for_each(|told| assert_has(told, reason));
        }
        assert!(closed.iter().all(|server| server.requests().is_empty()));
        for request in site.requests() {
            let url = format!("\"http://{}{}\"", request.header("host").unwrap(), request.path);
            assert!(request.method == "GET" && request.path != "/program");
            assert_has(&machine.trail_text(), &url);
        }
    });
}

fn grant(machine: &Machine, is_granted: bool) {
    machine.write("../.sentinel/agents/main.yaml", format!("public_web: {is_granted}\n"));
}

/// What the model is told by a provider that gives `reply`, and the request that it got.
fn searched(provider: &str, status: u16, reply: Value) -> (String, sentinel_testkit::Request) {
    let machine = machine();
    let server = Server::start(move |_, stream| respond(stream, status, &[], &reply.to_string()));
    let settings = format!(
        "{}web_search: {{provider: {provider}, endpoint: '{}', api_key_env: FINDER}}",
        crate::ALL_AUTO,
        server.url()
    );
    let model = script(&machine, &settings, [search("tea & é"), Turn::command("env")]);
    machine.sentinel(&["run", "work"]).env("FINDER", KEY).run().succeeds();
    assert!(!(model.results().concat() + &machine.trail_text()).contains(KEY));
    assert_has(&machine.trail_text(), "tea & é");
    (model.results().remove(0), server.requests().remove(0))
}

#[test]
fn each_provider_is_asked_in_its_own_way_and_its_key_stays_with_the_supervisor() {
    let found = |summary: &str| json!([{"title": "Tea", "url": "https://a.test/", summary: format!("hot\n {KEY}")}]);
    let shown = "1. Tea\n   https://a.test/\n   hot [key]\n";

    let (told, request) = searched("searxng", 200, json!({"results": found("content")}));
    assert_eq!((&*told, &*request.path), (shown, "/search?q=tea+%26+%C3%A9&format=json"));

    let (told, request) = searched("brave", 200, json!({"web": {"results": found("description")}}));
    assert_eq!((&*told, request.header("x-subscription-token")), (shown, Some(KEY)));
    assert!(request.path.starts_with("/res/v1/web/search?q=tea+%26+%C3%A9&"));

    let (told, request) = searched("tavily", 200, json!({"results": found("content")}));
    assert_eq!((&*told, &*request.method, &*request.path), (shown, "POST", "/search"));
    assert_eq!(request.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert_eq!(request.json()["query"], "tea & é");
}

#[test]
fn a_failed_search_never_looks_like_an_empty_one() {
    let down = json!({"results": [], "unresponsive_engines": [["bing", "timeout"]]});
    for (provider, status, reply, said) in [
        ("brave", 200, json!({"type": "search"}), "[no results]"),
        ("searxng", 200, down, "engines failed"),
        ("searxng", 403, json!(""), "`search.formats`"),
        ("tavily", 401, json!({ "detail": KEY }), "check the provider's key"),
        ("tavily", 200, json!("<html>"), "not a list of search results"),
    ] {
        assert_has(&searched(provider, status, reply).0, said);
    }
}

#[test]
fn search_is_offered_only_when_configured_and_obeys_the_policy() {
    let (machine, server) = (machine(), Server::saying("{\"results\": []}"));
    let section = |more: &str| {
        format!("web_search: {{provider: brave, endpoint: '{}'{more}}}\n", server.url())
    };
    for (settings, said) in [
        (String::new(), "web_search"),
        (section(", api_key_env: UNSET"), "must set `UNSET`"),
        (section("") + "policy: {forbid: {networkHosts: [localhost]}}", "is forbidden"),
        (section("") + "policy: {allow: {actions: [file_read]}}", "`network_request`"),
    ] {
        let model = script(&machine, &settings, [search("tea")]);
        machine.sentinel(&["run", "work"]).run().succeeds();
        assert_has(&model.results()[0], said);
        let offered = model.0.requests()[0].json()["tools"].to_string().contains("web_search");
        assert_eq!(offered, !settings.is_empty());
    }
    assert!(server.requests().is_empty());

    let _model = script(&machine, &section(""), [search("tea")]);
    machine.sentinel(&["run", "work"]).env("BRAVE_API_KEY", KEY).run().succeeds();
    assert_eq!(server.requests()[0].header("x-subscription-token"), None);
    machine.configure("web_search: {provider: searxng}");
    machine.sentinel(&["run", "work"]).run().fails().says("sentinel.yaml:1").says("`endpoint:");
}
