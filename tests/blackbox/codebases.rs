//! `git` datasources.

use std::ffi::OsStr;
use std::io::{self, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sentinel_testkit::network::{PRIVATE, isolated};
use sentinel_testkit::{Machine, Request, Run, Server, Turn, respond};
use serde_json::json;

use crate::datasources::{TOKEN, told, told_under};
use crate::troupe::{listed, ok, refused};
use crate::{as_each_user, assert_has, machine, results};

/// Commits all that is in `../origin`.
pub fn commit(machine: &Machine, subject: &str) {
    let git = "git -c user.name=Tester -c user.email=tester@example.org";
    let script =
        format!("cd ../origin && git init -qb main && git add -Af && {git} commit -qm '{subject}'");
    machine.unconfined(&script).succeeds();
}

pub fn attach(machine: &Machine, flags: &str) {
    commit(machine, "Begin");
    ok(machine, &format!("datasource add code git ../origin{flags}"));
    ok(machine, "datasource sync code");
}

#[test]
fn a_codebase_is_empty_until_it_is_synced_and_then_shows_that_commit() {
    as_each_user(|machine| {
        machine.write("../origin/src/retry.rs", "one\nfn retry(a.b)\nthree\nfour\n");
        machine.write("../origin/src/deep/retry.py", "def retry(axb)\n");
        machine.write("../origin/.env", "retry=1\n");
        machine.write("../origin/.claude/settings.json", "{}\n");
        commit(machine, "Begin");
        machine.write("../origin/uncommitted.rs", "retry\n");
        ok(machine, "datasource add code git ../origin");
        let search = |arguments| ("code__search", arguments);
        let empty = told(machine, [("code__schema", json!({})), search(json!({"query": "retry"}))]);
        empty.iter().for_each(|it| assert_has(it, "never synced"));

        machine.sentinel(&["datasource", "sync"]).run().succeeds();
        let [schema, literal, regex, glob, path, range, beyond, tree] = told(
            machine,
            [
                ("code__schema", json!({})),
                search(json!({"query": "retry(a.b)"})),
                search(json!({"query": r"retry\(a.b\)", "regex": true})),
                search(json!({"query": "retry", "glob": "*.py"})),
                search(json!({"query": "retry", "path": "src/deep"})),
                ("code__read", json!({"file": "src/retry.rs", "start": 2, "end": 3})),
                ("code__read", json!({"file": "src/retry.rs", "start": 5})),
                ("code__tree", json!({})),
            ],
        );
        let head = machine.unconfined("git -C ../origin rev-parse --short=12 HEAD").stdout;
        assert_has(&schema, &format!("commit {}, without history", head.trim()));
        let (rust, python) =
            ("src/retry.rs:2: fn retry(a.b)", "src/deep/retry.py:1: def retry(axb)");
        assert_eq!(
            [literal, regex, glob, path],
            [rust, &format!("{python}\n{rust}"), python, python]
        );
        assert_eq!(range, "[src/retry.rs, 4 lines]\n2: fn retry(a.b)\n3: three");
        assert_has(&beyond, "has 4 lines");
        assert_eq!(tree, ".claude/settings.json\nsrc/deep/ (1 file)\nsrc/retry.rs");
        assert_has(
            &results(machine, "", [Turn::call("ds__code__log", json!({}))])[0],
            "unknown tool",
        );
    });
}

#[test]
fn a_sync_replaces_the_snapshot_and_one_that_fails_keeps_it() {
    let mut machine = machine();
    machine.kernel.is_reduced = true;
    machine.write("../origin/old.py", "def old(): pass\n");
    machine.write("../origin/kept.py", "def kept(): pass\n");
    attach(&machine, "");
    let map = || told(&machine, [("code__map", json!({}))]);
    assert_eq!(map(), ["kept.py: kept\nold.py: old"]);
    machine.unconfined("cd ../origin && rm old.py && echo 'def new(): pass' >new.py").succeeds();
    commit(&machine, "Renew");
    ok(&machine, "datasource sync code");
    assert_eq!(map(), ["kept.py: kept\nnew.py: new"]);
    assert_eq!(machine.state().join("datasources/code/snapshots").read_dir().unwrap().count(), 1);

    machine.unconfined("cd ../origin && git checkout -q --orphan empty").succeeds();
    refused(&machine, "datasource sync code", "the repository is empty");
    refused(&machine, "datasource test code", "the repository is empty");
    assert_eq!(map(), ["kept.py: kept\nnew.py: new"]);
    ok(&machine, "datasource add named git ../origin --branch main");
    ok(&machine, "datasource add absent git ../origin --branch absent");
    refused(&machine, "datasource sync", "no branch `absent`");
    let all = listed(&machine, "datasource list");
    assert_eq!((&all[0]["synced"], &all[2]["synced"]["files"]), (&json!(null), &json!(2)));
    ok(&machine, "datasource remove code");
    assert!(!machine.state().join("datasources/code").exists());
}

#[test]
fn the_map_names_the_top_level_symbols_of_seven_languages() {
    let machine = machine();
    let files = [
        (
            "a.c",
            "#ifndef A\nstruct point { int x; };\ntypedef int (*hook)(void);\nchar *name(void) { int inner; }\nint declared(int);\n#endif",
            "point, hook, name, declared",
        ),
        (
            "a.go",
            "package a\ntype Box struct{}\nconst ( Max = 1 )\nvar ( Now = 2 )\nfunc (b Box) Open() {}\nfunc Run() { var inner int }",
            "Box, Max, Now, Open, Run",
        ),
        (
            "a.java",
            "import b.C;\npublic class Box { void inner() {} }\ninterface Lid {}\nrecord Pair() {}",
            "Box, Lid, Pair",
        ),
        (
            "a.js",
            "export default class Box { inner() {} }\nexport const open = () => {};\nasync function run() { let inner; }",
            "Box, open, run",
        ),
        (
            "a.py",
            "\u{feff}LIMIT = 1\r\n@cached\r\ndef run():\r\n    inner = 1\r\nclass Box:\r\n    def inner(self): pass\r\n",
            "LIMIT, run, Box",
        ),
        (
            "a.rs",
            "use b::C;\npub struct Box;\ntrait Lid { fn inner(); }\nmod part { fn inner() {} }\nfn run() {}",
            "Box, Lid, part, run",
        ),
        (
            "a.ts",
            "export interface Lid {}\ntype Id = string;\nenum Side {}\nexport function run<T>(it: T) {}",
            "Lid, Id, Side, run",
        ),
        ("a.tsx", "export const View = () => <p>text</p>;", "View"),
    ];
    files.iter().for_each(|(name, text, _)| _ = machine.write(format!("../origin/{name}"), text));
    machine.write("../origin/README.md", "# Read me\n");
    attach(&machine, "");
    let expected: String = files.map(|(name, _, symbols)| format!("{name}: {symbols}\n")).concat();
    assert_eq!(
        told(&machine, [("code__map", json!({}))]),
        [expected + "[other files:]\nREADME.md"]
    );
}

#[test]
fn a_map_fits_its_budget_and_a_kept_one_obeys_a_new_forbid() {
    let machine = machine();
    for file in 0..200 {
        machine.write(format!("../origin/deep/er/file_{file}.rs"), "fn one() {}\nfn two() {}\n");
    }
    machine.write("../origin/secrets/plan.rs", "fn takeover() {}\n");
    attach(&machine, "");
    let map = || [("code__map", json!({"budget": 1000}))];
    let [small] = told(&machine, map());
    assert!(small.len() <= 1000, "{small}");
    for part in ["secrets/plan.rs: takeover", " of 201 source files fit", "The rest:]\ndeep/ (1"] {
        assert_has(&small, part);
    }
    assert_eq!(told(&machine, map()), [small]);
    let [bound] = told_under(&machine, "policy: {forbid: {targets: ['secrets/**']}}", map());
    assert_has(&bound, " of 200 source files fit");
    assert!(!bound.contains("takeover"));

    let search = || [("code__search", json!({"query": "takeover", "glob": "secrets/*.rs"}))];
    assert_eq!(told(&machine, search()), ["secrets/plan.rs:1: fn takeover() {}"]);
    let outside = ("code__search", json!({"query": "takeover", "glob": "!secrets/"}));
    assert_eq!(told(&machine, [outside]), ["[no matches]"]);
    let forbid = "policy: {forbid: {targets: [secrets]}}";
    assert_eq!(told_under(&machine, forbid, search()), ["[no matches]"]);
}

#[test]
fn the_log_is_there_when_history_was_fetched() {
    let machine = machine();
    machine.write("../origin/first.txt", "1");
    machine.write("../origin/.env", "A=1");
    attach(&machine, "");
    machine.write("../origin/part/second.txt", "2");
    commit(&machine, &format!("Use {TOKEN}"));
    machine
        .unconfined("echo 'history: true' >>../.sentinel/datasources/code/datasource.yaml")
        .succeeds();
    ok(&machine, "datasource sync code");
    let log = |arguments| ("code__log", arguments);
    let [all, latest, path, words] = told(
        &machine,
        [
            log(json!({})),
            log(json!({"limit": 1})),
            log(json!({"path": "part"})),
            log(json!({"query": "begin"})),
        ],
    );
    assert!(latest.ends_with(" Tester: Use «redacted»\n  part/second.txt"), "{latest}");
    assert!(words.ends_with(" Tester: Begin\n  first.txt"), "{words}");
    assert_eq!((all, path), (format!("{latest}\n{words}"), latest));
}

#[test]
fn odd_names_symlinks_and_the_middle_of_a_key_are_safe_to_read() {
    let machine = machine();
    machine.write(OsStr::from_bytes(b"../origin/bad\xff\n.txt"), "odd needle\n");
    machine.write("../origin/-über 100%.txt", "plain needle\n");
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    machine.write("../origin/notes.txt", format!("{key}after\n"));
    machine.write("../outside.txt", "outside needle\n");
    machine.unconfined("ln -s \"$HOME/outside.txt\" ../origin/link").succeeds();
    attach(&machine, "");
    let [found, odd, plain, link, middle] = told(
        &machine,
        [
            ("code__search", json!({"query": "needle"})),
            ("code__read", json!({"file": "bad%FF%0A.txt"})),
            ("code__read", json!({"file": "-über 100%.txt"})),
            ("code__read", json!({"file": "link"})),
            ("code__read", json!({"file": "notes.txt", "start": 3})),
        ],
    );
    assert_eq!(found, "-über 100%.txt:1: plain needle\nbad%FF%0A.txt:1: odd needle");
    assert_has(&odd, "1: odd needle");
    assert_has(&plain, "1: plain needle");
    assert!(link.ends_with("/outside.txt"), "{link}");
    assert_has(&middle, "\n3: «redacted»\n");
    assert!(middle.ends_with(&format!("\n{}: after", key.lines().count() + 1)), "{middle}");
}

/// git's own server, for whoever logs in as `bot` with `made-up-token`.
pub fn serve(root: &Path, request: &Request, stream: &mut impl Write) -> io::Result<()> {
    if request.header("authorization") != Some("Basic Ym90Om1hZGUtdXAtdG9rZW4=") {
        return respond(stream, 401, &[("WWW-Authenticate", "Basic")], "");
    }
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let body = tempfile::NamedTempFile::new()?;
    std::fs::write(&body, &request.body)?;
    let mut backend = Command::new("/usr/bin/git");
    backend.arg("http-backend").env_clear().env("GIT_PROJECT_ROOT", root).stdin(body.reopen()?);
    backend.envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", request.header("content-type").unwrap_or_default()),
        ("GIT_PROTOCOL", request.header("git-protocol").unwrap_or_default()),
    ]);
    let reply = backend.output()?.stdout;
    let length = reply.len() - reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap() - 4;
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n")?;
    stream.write_all(&reply)
}

#[test]
fn a_repository_is_fetched_with_a_token_that_is_kept_apart() {
    let machine = machine();
    machine.write("../origin/a.txt", "text\n");
    commit(&machine, "Begin");
    let root = machine.home.clone();
    let server = Server::start(move |request, stream| serve(&root, request, stream));
    let url = |login: &str| format!("http://{login}{}/origin", server.address);
    ok(&machine, &format!("datasource add open git {}", url("")));
    refused(&machine, "datasource sync open", "wants a login");
    ok(&machine, &format!("datasource add code git {}", url("bot:made-up-token@")));
    assert_has(&ok(&machine, "datasource test code"), "never synced");
    ok(&machine, "datasource sync code");
    assert_eq!(told(&machine, [("code__tree", json!({}))]), ["a.txt"]);
    let holders = "cd ../.sentinel && grep -rl -e made-up-token -e Ym90Om1hZGUtdXAtdG9rZW4 .";
    machine.unconfined(holders).prints("./datasources/code/password\n");
    assert_eq!(listed(&machine, "datasource list")[0]["location"], url(""));
}

#[test]
fn a_repository_on_an_internal_host_is_fetched_over_verified_tls() {
    isolated(|| {
        let machine = machine();
        machine.write("../origin/a.txt", "text\n");
        commit(&machine, "Begin");
        let issued = rcgen::generate_simple_self_signed(["private.test".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
        let config =
            Arc::new(config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap());
        let (listener, root) = (TcpListener::bind((PRIVATE, 443)).unwrap(), machine.home.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let tls = ServerConnection::new(config.clone()).unwrap();
                let mut stream = BufReader::new(StreamOwned::new(tls, stream));
                while let Ok(request) = Request::read(&mut stream) {
                    let _ = serve(&root, &request, stream.get_mut());
                }
            }
        });
        ok(&machine, "datasource add code git https://bot:made-up-token@private.test/origin");
        refused(&machine, "datasource sync code", "git failed");
        let trusted = machine.write("../ca.pem", issued.cert.pem());
        machine.sentinel(&["datasource", "sync"]).env("SSL_CERT_FILE", trusted).run().succeeds();
        assert_eq!(listed(&machine, "datasource list")[0]["synced"]["files"], 1);
    });
}
