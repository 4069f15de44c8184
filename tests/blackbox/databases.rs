//! Datasources on a real PostgreSQL and a real MongoDB, which each test starts on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use sentinel_testkit::{Machine, Run, eventually};
use serde_json::json;

use crate::datasources::{TOKEN, sql, told};
use crate::troupe::{ok, refused};
use crate::{assert_has, machine, machine_of, results};

/// It needs escaping in a URL, and is not escaped.
const PASSWORD: &str = "made/up@pass#word";

/// A server in a scratch home of its own, with a certificate for `localhost`.
struct Database {
    process: Option<Child>,
    host: Machine,
    port: u16,
}

impl Database {
    fn new() -> Self {
        // PostgreSQL refuses to run as root.
        let host = machine_of(*Machine::users().last().unwrap());
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        host.write("ca.pem", issued.cert.pem());
        host.write("both.pem", issued.cert.pem() + &issued.signing_key.serialize_pem());
        host.unconfined("chmod 600 both.pem && mkdir data").succeeds();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { process: None, host, port }
    }

    fn start(&mut self, mut server: Command) {
        self.stop();
        let process = self.process.insert(server.stdout(Stdio::null()).spawn().unwrap());
        eventually("the database listens", || {
            assert_eq!(process.try_wait().unwrap(), None, "the database has ended");
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = kill_process(Pid::from_child(&process), Signal::INT);
            let _ = process.wait();
        }
    }

    fn file(&self, name: &str) -> String {
        self.host.workspace.join(name).display().to_string()
    }

    fn postgres() -> Self {
        let mut this = Self::new();
        let options =
            ["-D", "data", "-U", "admin", "-E", "UTF8", "--no-sync", "--auth=scram-sha-256"];
        this.host.write("password", PASSWORD);
        let mut create = this.host.command(program("PEER_POSTGRES", "initdb"));
        create.args(options).arg("--pwfile=password").run().succeeds();
        let mut server = this.host.command(program("PEER_POSTGRES", "postgres"));
        server.args(["-D", "data", "-F", "-l", "-h", "127.0.0.1", "-p", &this.port.to_string()]);
        server.args(["-k", &this.file("")]);
        server.args(["cert", "key"].map(|it| format!("--ssl_{it}_file={}", this.file("both.pem"))));
        this.start(server);
        eventually("it takes queries", || this.psql("SELECT").run().status.success());
        this.admin(&format!(
            "CREATE TABLE items (id serial PRIMARY KEY, name text, price numeric);
             INSERT INTO items (name, price) VALUES ('pear', 1.50), ('{TOKEN}', NULL);
             CREATE TABLE hidden (id int);
             CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON items TO reader"
        ));
        this
    }

    fn psql(&self, statements: &str) -> Command {
        let mut client = self.host.command(program("PEER_POSTGRES", "psql"));
        client.args([
            "-h",
            &self.file(""),
            "-p",
            &self.port.to_string(),
            "-U",
            "admin",
            "postgres",
        ]);
        client.args(["-XAtc", statements]).env("PGPASSWORD", PASSWORD);
        client
    }

    fn admin(&self, statements: &str) -> String {
        self.psql(statements).run().succeeds().stdout
    }

    fn start_mongo(&mut self, options: &[&str]) {
        // Another user may not be able to reach the program, so it runs as this one.
        let mut server = Command::new(program("PEER_MONGODB", "mongod"));
        server.env_clear().current_dir(&self.host.workspace).args(options);
        server.args([
            "--dbpath",
            "data",
            "--bind_ip",
            "127.0.0.1",
            "--port",
            &self.port.to_string(),
        ]);
        server.args(["--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", "--tlsMode", "allowTLS"]);
        server.args(["--tlsCertificateKeyFile", "both.pem", "--tlsCAFile", "ca.pem"]);
        server.arg("--tlsAllowConnectionsWithoutCertificates");
        self.start(server);
    }

    /// `shop` is that database in MongoDB's own driver for Python.
    fn pymongo(&self, login: &str, code: &str) -> String {
        let start = format!(
            "shop = __import__('pymongo').MongoClient('127.0.0.1', {}, {login}).shop",
            self.port
        );
        let mut python = Command::new(program("PEER_PYTHON", "python"));
        python.args(["-c", &format!("{start}\n{code}")]).run().succeeds().stdout
    }

    fn url(&self, scheme: &str, user: &str, rest: &str) -> String {
        format!("{scheme}://{user}:{PASSWORD}@localhost:{}/{rest}", self.port)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.stop();
    }
}

fn program(folder: &str, name: &str) -> PathBuf {
    let found = env::var_os(folder).unwrap_or_else(|| panic!("`scripts/test` sets {folder}"));
    PathBuf::from(found).join(name)
}

/// The password is in one private file, and in nothing else that Sentinel wrote or shows.
fn assert_kept_secret(machine: &Machine) {
    let holders = machine.command("grep").args(["-rlF", PASSWORD]).arg(machine.state()).run();
    assert_eq!(
        holders.stdout.trim(),
        machine.state().join("datasources/db/password").to_str().unwrap()
    );
    machine.unconfined("stat -c %a ../.sentinel/datasources/db/password").prints("600\n");
    assert!(!ok(machine, "datasource list --json").contains("pass#word"));
}

#[test]
fn postgres_answers_queries_within_limits_and_keeps_its_password() {
    let (mut server, machine) = (Database::postgres(), machine());
    let url = server.url("postgres", "reader", "postgres");
    ok(&machine, &format!("datasource add db postgres {url} --max-rows 3 --timeout 2"));
    let [schema, rows, none, many, slow, wrong] = told(
        &machine,
        [
            ("db__schema", json!({})),
            sql("SELECT * FROM items ORDER BY id;"),
            sql("SELECT id FROM items WHERE false"),
            sql("SELECT generate_series(1, 1000000000) AS n"),
            sql("SELECT set_config('statement_timeout', '0', false), pg_sleep(600)"),
            sql("SELECT * FROM hidden"),
        ],
    );
    assert_eq!(
        schema,
        "public.items (id integer NOT NULL, name text, price numeric, PRIMARY KEY (id))"
    );
    assert_eq!(
        rows,
        "[\"id\",\"name\",\"price\"]\n[\"1\",\"pear\",\"1.50\"]\n[\"2\",\"«redacted»\",null]"
    );
    assert_eq!(none, "[\"id\"]\n[no rows]");
    assert_has(&many, "[\"3\"]\n[cut at the limit of 3 rows");
    assert_has(&slow, "time limit");
    assert_has(&wrong, "permission denied for table hidden");
    eventually("the server has ended the slow query", || {
        server.admin("SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader'") == "0\n"
    });
    assert_kept_secret(&machine);

    let query = sentinel_testkit::Turn::call("ds__db__query", json!({"sql": "SELECT 1"}));
    let forbidden = results(&machine, "policy: {forbid: {networkHosts: [localhost]}}", [query]);
    assert_has(&forbidden[0], "is forbidden");
    let file = machine.state().join("datasources/db/datasource.yaml");
    let definition = fs::read_to_string(&file).unwrap();
    fs::write(&file, definition.replace("localhost", "127.0.0.1")).unwrap();
    refused(&machine, "datasource test db", "is for another location");
    fs::write(&file, definition).unwrap();

    server.stop();
    assert_has(&told(&machine, [sql("SELECT 1")])[0], "Connection refused");
    refused(&machine, &format!("datasource add dead postgres {url}"), "cannot reach the database");
    assert!(!machine.state().join("datasources/dead").exists());
}

#[test]
fn postgres_changes_nothing_even_for_a_role_that_could() {
    let (server, machine) = (Database::postgres(), machine());
    server.admin(
        "GRANT ALL ON items TO reader;
         CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM items RETURNING id'",
    );
    ok(
        &machine,
        &format!("datasource add db postgres {}", server.url("postgres", "reader", "postgres")),
    );
    let [unlocked, several, refusals @ ..] = told(
        &machine,
        [
            sql("SELECT set_config('transaction_read_only', NULL, true) AS mode, wipe()"),
            sql("COMMIT; DELETE FROM items RETURNING id"),
            sql("DELETE FROM items"),
            sql("WITH gone AS (DELETE FROM items RETURNING id) SELECT * FROM gone"),
            sql("SELECT wipe()"),
            sql("DO 'BEGIN COMMIT; DELETE FROM items; END'"),
            sql("COPY items TO STDOUT"),
        ],
    );
    assert_has(&several, "multiple commands");
    refusals.iter().for_each(|it| assert_has(it, "the source is read-only"));
    assert_eq!(server.admin("SELECT count(*) FROM items"), "2\n");

    // Where the mode can be reset, only the rollback has kept the rows, and none keeps a sequence.
    server.admin("GRANT UPDATE ON items_id_seq TO reader");
    let [reset] = told(
        &machine,
        [sql("SELECT set_config('transaction_read_only', NULL, true), setval('items_id_seq', 9)")],
    );
    let is_old = server.admin("SHOW server_version_num").as_str() < "160000";
    assert_eq!(unlocked.ends_with("[\"off\",\"1\"]"), is_old, "{unlocked}");
    assert_has(&reset, if is_old { "may change sequences" } else { "cannot be reset" });
    assert_eq!(server.admin("SELECT last_value FROM items_id_seq"), "2\n");
}

#[test]
fn a_postgres_role_with_rights_beyond_its_tables_is_refused_with_the_statements_for_a_reader() {
    let (server, machine) = (Database::postgres(), machine());
    let add =
        |user| format!("datasource add db postgres {}", server.url("postgres", user, "postgres"));
    let ran =
        machine.sentinel(&Vec::from_iter(add("admin").split(' '))).run().fails().says("superuser");
    assert!(!ran.stderr.contains("pass#word"));
    let remedy = &ran.stderr[ran.stderr.find("CREATE ROLE").unwrap()..];
    server.admin(&remedy.replace('…', PASSWORD));
    ok(&machine, &add("sentinel_reader"));

    server.admin("CREATE ROLE between_them NOINHERIT; GRANT between_them TO sentinel_reader");
    for (right, cause) in [
        ("admin", "superuser"),
        ("pg_read_server_files", "pg_read_server_files"),
        ("pg_write_server_files", "pg_write_server_files"),
        ("pg_execute_server_program", "pg_execute_server_program"),
        ("EXECUTE ON FUNCTION pg_read_file(text)", "may call pg_read_file"),
    ] {
        server.admin(&format!("GRANT {right} TO between_them"));
        assert_has(&told(&machine, [sql("SELECT 1")])[0], cause);
        server.admin(&format!("REVOKE {right} FROM between_them"));
    }
    assert_has(&ok(&machine, "datasource test db"), "public.items");
}

#[test]
fn postgres_is_reached_over_a_socket_or_verified_tls() {
    let (server, machine) = (Database::postgres(), machine());
    let socket =
        format!("postgres://reader@/postgres?host={}&port={}", server.file(""), server.port);
    let mut add =
        machine.sentinel(&["datasource", "add", "socket", "postgres", &socket, "--ask-password"]);
    add.run_with_input(b"another word\n").fails().says("password authentication failed");
    add.run_with_input(format!("{PASSWORD}\r\n").as_bytes()).succeeds();

    let url = server.url("postgres", "reader", "postgres?sslmode=require");
    refused(&machine, &format!("datasource add db postgres {url}"), "cannot set up TLS");
    let url = format!("{url}&sslrootcert={}", server.file("ca.pem"));
    let misnamed = url.replace("localhost", "127.0.0.1");
    refused(&machine, &format!("datasource add db postgres {misnamed}"), "not valid for name");
    ok(&machine, &format!("datasource add db postgres {url}"));
    let [tls] = told(&machine, [sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")]);
    assert_eq!(tls, "[\"ssl\"]\n[\"t\"]");
}

#[test]
fn mongo_is_read_only_by_a_user_who_cannot_write_on_a_server_that_checks() {
    let (mut server, machine) = (Database::new(), machine());
    server.start_mongo(&[]);
    server.pymongo(
        "",
        &format!(
            "shop.items.insert_many([{{'_id': n, 'kind': n % 2}} for n in range(300)])
shop.keys.insert_one({{'_id': 1, 'inner': {{'note': '{TOKEN}'}}, 'at': __import__('datetime').datetime(2024, 1, 2)}})
shop.command('createUser', 'reader', pwd='{PASSWORD}', roles=['read'])
shop.command('createUser', 'old', pwd='{PASSWORD}', roles=[{{'role': 'readAnyDatabase', 'db': 'admin'}}], mechanisms=['SCRAM-SHA-1'])
shop.command('createUser', 'writer', pwd='{PASSWORD}', roles=['read', {{'role': 'readWrite', 'db': 'other'}}])"
        ),
    );
    let [reader, writer, old] =
        ["reader", "writer", "old"].map(|user| server.url("mongodb", user, "shop"));
    let add = |url: &str| format!("datasource add db mongo {url}");
    refused(&machine, &add(&reader), "access control is off");
    server.start_mongo(&["--auth"]);
    refused(&machine, &add(&writer), "it can write");
    refused(&machine, &add(&writer), "createUser({user: \"sentinel_reader\"");
    refused(&machine, &add(&reader.replace("made", "other")), "Authentication failed");
    refused(&machine, &add(&format!("{old}?tls=true")), "cannot set up TLS");
    ok(&machine, &add(&format!("{old}?tls=true&tlsCAFile={}", server.file("ca.pem"))));
    ok(&machine, "datasource remove db");
    ok(&machine, &(add(&reader) + " --timeout 2"));

    let items = |mut fields: serde_json::Value| {
        fields["collection"] = "items".into();
        ("db__query", fields)
    };
    let [schema, found, grouped, dated, many, slow, refusals @ ..] = told(
        &machine,
        [
            ("db__schema", json!({})),
            items(
                json!({"filter": {"kind": 1}, "sort": {"_id": -1}, "projection": {"_id": 1}, "limit": 2}),
            ),
            items(json!({"pipeline": [{"$match": {"kind": 0}}, {"$count": "even"}]})),
            (
                "db__query",
                json!({"collection": "keys", "filter": {"at": {"$gt": {"$date": "2024-01-01T00:00:00Z"}}}}),
            ),
            items(json!({})),
            items(
                json!({"filter": {"$expr": {"$function": {"body": "function() { while (true) {} }", "args": [], "lang": "js"}}}}),
            ),
            items(json!({"pipeline": [{"$out": "keys"}]})),
            items(json!({"pipeline": [{"$merge": "keys"}]})),
        ],
    );
    assert_eq!(
        schema,
        "items (_id Int32, kind Int32)\nkeys (_id Int32, at DateTime, inner EmbeddedDocument)"
    );
    assert_eq!((&*found, &*grouped), ("{\"_id\":299}\n{\"_id\":297}", "{\"even\":150}"));
    assert_has(&dated, r#""inner":{"note":"«redacted»"},"at":{"$date":"2024-01-02T00:00:00Z"}"#);
    assert_has(&many, "{\"_id\":199,\"kind\":1}\n[cut at the limit of 200 rows");
    assert_has(&slow, "time limit");
    refusals.iter().for_each(|it| assert_has(it, "the source is read-only"));
    let login = format!("username='reader', password='{PASSWORD}', authSource='shop'");
    assert_eq!(server.pymongo(&login, "print(shop.keys.count_documents({}))"), "1\n");
    assert_kept_secret(&machine);

    server.stop();
    refused(&machine, "datasource test db", "cannot reach the database");
}
