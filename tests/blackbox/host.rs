//! An installed host, under a real systemd that `host.sh` boots in namespaces of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use sentinel_testkit::network::{self, PUBLIC};
use sentinel_testkit::{Ran, Run, ScriptedModel, Server, Turn, cannot_run, eventually, respond};
use serde_json::Value;

use crate::releases::Releases;
use crate::troupe::Cue;
use crate::{assert_has, machine};

const KEY: &str = "made-up-provider-key";
const WORKSPACE: &str = "/var/lib/sentinel-home/workspace";

struct Host {
    holder: Child,
    init: String,
}

impl Host {
    fn boot(root: &std::path::Path) -> Self {
        let (here, programs) = (
            env!("CARGO_MANIFEST_DIR"),
            std::path::Path::new(env!("CARGO_BIN_EXE_sentinel")).parent().unwrap(),
        );
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "sh"])
            .arg(format!("{here}/tests/blackbox/host.sh"))
            .args([root, programs])
            .arg(format!("{here}/install.sh"));
        let (mut holder, mut init) =
            (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut init).unwrap();
        assert_ne!(init, "", "systemd did not start");
        let host = Self { holder, init: init.trim().to_owned() };
        eventually("systemd is up", || {
            host.sh("systemctl is-active basic.target").status.success()
        });
        host
    }

    /// As its root.
    fn sh(&self, script: &str) -> Ran {
        let mut command = Command::new("/usr/bin/nsenter");
        command
            .args(["--target", &self.init, "--all", "--root", "--wd", "/bin/sh", "-ec", script])
            .env_clear()
            .stdin(Stdio::null());
        command.env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin").env("HOME", "/root").run()
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        let ran = self.sh(script);
        assert!(
            ran.status.success(),
            "{}{}{}",
            ran.stdout,
            ran.stderr,
            self.sh("journalctl --no-pager --lines 30").stdout
        );
        ran.stdout
    }

    /// As the leashed user outside any sandbox, which is where an escape would end.
    fn loose(&self, command: &str) -> Ran {
        self.sh(&format!("setpriv --reuid naomi --regid naomi --clear-groups env HOME=/var/lib/sentinel-home {command}"))
    }

    fn api(&self, method: &str, path: &str, body: &str) -> Value {
        let curl = format!(
            ". /etc/sentinel/web.env; curl -s -H \"Authorization: Bearer $SENTINEL_WEB_TOKEN\" -X {method} -d '{body}' 127.0.0.1:8700/api/{path}"
        );
        serde_json::from_str(&self.sh(&curl).stdout).unwrap_or_default()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        let _ = self.holder.wait();
    }
}

#[test]
fn a_host_is_installed_restarted_in_the_middle_of_a_run_and_uninstalled() {
    if !rustix::process::geteuid().is_root() {
        return cannot_run("booting systemd with several users takes root");
    }
    network::isolated_as_root(|| {
        let machine = machine();
        let (host, site) = (
            Host::boot(&machine.workspace),
            Server::at(&format!("{PUBLIC}:80"), |_, stream| {
                respond(stream, 200, &[], "from outside")
            }),
        );
        let model = ScriptedModel::deciding_at(&format!("{PUBLIC}:8080"), |request| {
            match Cue(request.json()) {
                _ if request.header("authorization") != Some(&format!("Bearer {KEY}")) => {
                    Turn::Status(401, None)
                }
                cue if cue.tools() == ["say"] => Turn::say("ok"),
                cue if cue.step() == 0 => {
                    Turn::command("echo once >> effects; curl -s http://public.test/")
                }
                cue => held(&cue),
            }
        });
        installs(&host);
        drives_a_run(&host, &model);
        holds_an_escaped_program(&host, &site);
        airgaps(&host);
        updates(&host, &Releases::at(&machine, &format!("{PUBLIC}:8081")));
        uninstalls(&host);
    });
}

static IS_RESTARTED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);

/// It answers only once the service has been restarted.
fn held(cue: &Cue) -> Turn {
    eventually("the restart", || IS_RESTARTED.load(std::sync::atomic::Ordering::SeqCst));
    cue.report()
}

fn installs(host: &Host) {
    assert_has(
        &host.ok("/dist/install.sh --dry-run"),
        "write   /etc/systemd/system/sentinel-broker.service",
    );
    host.sh("/dist/install.sh --dryrun").fails();
    host.sh("/dist/install.sh --leash messagebus").fails().says("somebody's account");
    host.ok("test ! -e /etc/sentinel; test ! -e /opt/sentinel; id naomi && exit 1 || true");
    let printed = host.ok(&format!("SENTINEL_MODEL_API_KEY={KEY} /dist/install.sh --provider openai --model scripted --endpoint http://public.test:8080 --yes"));
    ["The console is at http://127.0.0.1:8700", "#login=", "ok    broker", "ok    keys"]
        .iter()
        .for_each(|part| assert_has(&printed, part));
    let modes = "cd /etc/sentinel; stat -c '%a %U:%G' sentinel.yaml web.env addons provider-keys/* /var/lib/sentinel-home";
    host.ok(modes)
        .lines()
        .zip([
            "640 root:naomi",
            "600 root:naomi",
            "2755 root:naomi",
            "640 root:sentinel-gateway",
            "700 naomi:naomi",
        ])
        .for_each(|(is, wanted)| assert_eq!(is, wanted));

    let before = host.ok("cat /etc/sentinel/web.env /etc/sentinel/sentinel.yaml");
    host.ok("sentinel init --leash naomi --muzzle; sentinel preflight");
    assert_eq!(
        host.ok("cat /etc/sentinel/web.env; grep -v muzzle_enabled /etc/sentinel/sentinel.yaml"),
        before
    );
    assert_has(&host.ok("sentinel status"), "sentinel-web.service active");
    let log = host.ok("sentinel logs web");
    assert!(log.contains("The console is at") && !log.contains("#login="), "{log}");
    assert_eq!(
        host.ok("ps -eo user:20,comm | grep sentinel | grep ^root"),
        "root                 sentinel-broker\n"
    );
}

fn drives_a_run(host: &Host, model: &ScriptedModel) {
    assert_eq!(host.api("PUT", "config/tools.run_command", r#"{"value": "auto"}"#)["ok"], true);
    assert_has(
        &host.api("PUT", "config/profile", r#"{"value": "development"}"#).to_string(),
        "the console changes only",
    );
    host.api("POST", "agents/naomi/hosts", r#"{"host": "public.test"}"#);
    let run =
        host.api("POST", "chat", r#"{"message": "work"}"#)["run_id"].as_str().unwrap().to_owned();
    let shown = || host.api("GET", &format!("runs/{run}"), "");
    eventually("the command has run", || {
        assert_ne!(shown()["status"], "failed", "{}", shown()["error"]);
        model.prompts().last().unwrap().to_string().contains("from outside")
    });
    host.ok("systemctl restart sentinel.target");
    IS_RESTARTED.store(true, std::sync::atomic::Ordering::SeqCst);
    eventually("the run is done", || shown()["status"] == "done");
    assert_has(shown()["answer"].as_str().unwrap(), "from outside");
    assert_eq!(
        host.ok(&format!("stat -c %U {WORKSPACE}/effects; cat {WORKSPACE}/effects")),
        "naomi\nonce\n"
    );
    host.ok(&format!("sentinel audit verify; grep -r {KEY} /var/lib/sentinel-home && exit 1; test -z \"$(find /var/lib/sentinel-home ! -user naomi)\""));
}

fn holds_an_escaped_program(host: &Host, site: &Server) {
    let (direct, reached) =
        (format!("curl -s --max-time 10 http://{PUBLIC}/"), site.requests().len());
    let confined = |prefix: &str| {
        host.sh(&format!("cd {WORKSPACE}; {prefix} sentinel exec --allow-host public.test -- curl -s http://public.test/"))
    };
    host.loose(&direct).fails();
    host.loose("sh -c 'cat /etc/sentinel/provider-keys/*'").fails();
    host.loose("sentinel config set tools.write_file auto")
        .fails()
        .says("only Sentinel's own services");
    let service = host.ok("systemctl show --property MainPID --value sentinel-web");
    host.loose(&format!("cat /proc/{}/environ", service.trim())).fails().says("denied");
    // Claiming to be a service does not make it one.
    assert_has(&confined("INVOCATION_ID=1").stdout, "--machine");
    assert_eq!(site.requests().len(), reached);
    assert_eq!(host.ok(&direct), "from outside");
    host.ok("sentinel leash allow public.test --machine");
    confined("").prints("from outside");

    host.ok("nft flush ruleset");
    host.loose(&direct).prints("from outside");
    confined("").succeeds();
    host.loose(&direct).fails();
    host.ok("systemctl stop sentinel-broker.socket sentinel-broker.service");
    confined("").exits(125).says("a strict profile refuses");
    host.sh("sentinel preflight").fails();
    host.ok("systemctl restart sentinel.target");
}

fn airgaps(host: &Host) {
    host.ok(
        "sentinel leash revoke public.test --machine; sentinel config set profile airgapped; cd /",
    );
    host.sh("sentinel preflight").fails();
    host.sh("cd /; sentinel run work").fails().says("does not let the model at");
    host.ok("sentinel leash allow public.test:8080 --machine; sentinel preflight; cd /; sentinel run work");
    host.ok("sentinel config set profile production");
    host.sh("sentinel backup /root/copy").fails().says("runs as the leashed user");
    host.sh("sentinel backup").succeeds().says("copy it yourself");
}

fn updates(host: &Host, releases: &Releases) {
    let real = host.ok("readlink -f /opt/sentinel/current/bin");
    releases.publish("9.0.0", real.trim(), "");
    host.ok(&format!(
        "sentinel config set release_url {}; sentinel config set release_key '\"{}\"'",
        releases.url, releases.key
    ));
    eventually("the console is back", || host.api("POST", "addons/greeter", "")["addon"] == true);
    assert_eq!(host.ok("cd /etc/sentinel/addons; stat -c '%a %U:%G' greeter.yaml; test -s greeter.artifact-sha256"), "640 root:naomi\n");
    assert_has(
        &host.ok("sentinel addon install greeter; sentinel mcp test greeter greet"),
        "greeting: hello",
    );
    assert_has(
        &host.ok(
            "sentinel update; sentinel --version; test -s /etc/sentinel/sentinel.artifact-sha256",
        ),
        "sentinel 9.0.0",
    );
    host.ok("ls /var/lib/sentinel-home/.sentinel/backups/sentinel-*");
}

fn uninstalls(host: &Host) {
    host.ok(&format!("/dist/install.sh --uninstall; nft list table inet sentinel && exit 1; pgrep sentinel && exit 1; test -e {WORKSPACE}/effects; test -e /etc/sentinel/web.env"));
    assert_eq!(host.ok("ls /etc/systemd/system | grep -c sentinel || true"), "0\n");
    assert_has(&host.ok("/dist/install.sh >/dev/null; sentinel runs"), "done");
}
