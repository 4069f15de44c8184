//! A developer's ordinary day, with the real programs and with registries on loopback.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use sentinel_testkit::network::isolated;
use sentinel_testkit::{Machine, Run, Server, Turn, respond};
use serde_json::json;

use crate::processes::crash_after;
use crate::properties::{everywhere, holds};
use crate::{assert_has, machine, results};

const IDENTITY: &str = "[user]\n\tname = Test User\n\temail = user@example.com\n[credential]\n\thelper = made-up-helper\n";

/// Serves the files of `~/site`.
fn registry(machine: &Machine) -> Server {
    let root = machine.home.join("site");
    Server::start(move |request, stream| {
        let path = root.join(request.path.trim_start_matches('/'));
        let (file, kind) = if path.is_dir() {
            (path.join("index.html"), "text/html")
        } else {
            (path, "application/json")
        };
        let Ok(body) = fs::read(file) else { return respond(stream, 404, &[], "") };
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nCache-Control: max-age=600\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )?;
        stream.write_all(&body)
    })
}

/// Serves the repositories in the home directory, through git's own backend.
fn remote(machine: &Machine) -> Server {
    let root = machine.home.join("remote");
    Server::start(move |request, stream| {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut backend = Command::new("git");
        backend
            .arg("http-backend")
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("GIT_PROJECT_ROOT", &root)
            .env("GIT_HTTP_EXPORT_ALL", "1");
        backend
            .env("GIT_CONFIG_GLOBAL", root.join("config"))
            .env("REMOTE_USER", "t")
            .env("REQUEST_METHOD", &request.method);
        backend
            .env("PATH_INFO", path)
            .env("QUERY_STRING", query)
            .env("CONTENT_TYPE", request.header("content-type").unwrap_or_default());
        let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        backend.stdin.take().unwrap().write_all(&request.body)?;
        stream.write_all(
            &[b"HTTP/1.1 200 OK\r\nConnection: close\r\n", &backend.wait_with_output()?.stdout[..]]
                .concat(),
        )?;
        Err(std::io::ErrorKind::UnexpectedEof.into())
    })
}

#[test]
fn git_clones_commits_as_the_user_pushes_and_works_in_worktrees() {
    holds(&[30], |machine| {
        machine.write("../.gitconfig", IDENTITY);
        machine.write("../remote/config", "[safe]\n\tdirectory = *\n");
        machine.unconfined("git init -q --bare -b main ../remote/r.git").succeeds();
        let server = remote(machine);
        let grant = ["--allow-host", &server.address.to_string()];
        let script = format!(
            "git clone -q {}/r.git . && git checkout -qb main && echo a >a && git add a && git commit -qm One && git push -qu origin main && git worktree add -q inner && ! git config credential.helper",
            server.url()
        );
        assert!(!machine.confined(&grant, &script).succeeds().stderr.contains("set aside"));
        machine.unconfined("git log --format='%an %ae' origin/main; git config branch.main.remote; git worktree add -q ../side").prints("Test User user@example.com\norigin\n");

        let mut inside = machine.sentinel(&["exec", "sh", "-c", "echo b >b && git add b && git commit -qm Two; git config core.fsmonitor x; cat ../project/a"]);
        inside.current_dir(machine.home.join("side")).run().fails().says("core.fsmonitor");
        machine
            .unconfined("git log -1 --format=%s side; git config core.fsmonitor")
            .prints("Two\n");
    });
}

#[test]
fn pip_installs_into_a_venv_and_multiprocessing_works() {
    holds(&[30], |machine| {
        machine.write("../wheel/tiny.py", "def square(x): return x * x");
        machine.write(
            "../wheel/tiny-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        );
        machine.write(
            "../wheel/tiny-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        machine.write("../wheel/tiny-1.dist-info/RECORD", "");
        machine.write(
            "../site/tiny/index.html",
            "<a href=\"/tiny-1-py3-none-any.whl\">tiny-1-py3-none-any.whl</a>",
        );
        machine
            .unconfined("cd ../wheel && python3 -m zipfile -c ../site/tiny-1-py3-none-any.whl *")
            .succeeds();
        let server = registry(machine);
        let script = format!(
            "python3 -m venv .venv && .venv/bin/pip install -q --disable-pip-version-check -i {} tiny && .venv/bin/python -c 'import multiprocessing as m, tiny; print(m.Pool(2).map(tiny.square, [2, 3]), m.Manager().list([1]))'",
            server.url()
        );
        machine
            .confined(&["--allow-host", &server.address.to_string()], &script)
            .succeeds()
            .prints("[4, 9] [1]\n");
    });
}

#[test]
fn npm_installs_and_keeps_its_cache_for_this_project_alone() {
    let node = Path::new(
        &Command::new("sh").args(["-c", "readlink -f \"$(command -v node)\""]).run().stdout,
    )
    .ancestors()
    .nth(2)
    .unwrap()
    .to_owned();
    // There the ordinary user is the current one under another id, and can reach the toolchain.
    isolated(|| {
        holds(&[30], |machine| {
            let server = registry(machine);
            machine.write("../package/package.json", r#"{"name": "tiny", "version": "1.0.0"}"#);
            machine.write("../package/index.js", "console.log('loaded')");
            machine.write("../site/tiny", json!({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": {"tarball": server.url() + "/tiny.tgz"}}}}).to_string());
            machine.write("../other/package.json", "{}");
            machine
                .unconfined("tar -C .. -czf ../site/tiny.tgz package && echo {} >package.json")
                .succeeds();
            let install = |directory: &str, flags: &[&str], option: &str| {
                let script = format!(
                    "rm -rf node_modules; npm install --silent --no-audit --no-update-notifier --registry {} {option} tiny && node -e 'require(\"tiny\")'",
                    server.url()
                );
                let mut exec = machine.sentinel(&["exec"]);
                if !node.starts_with("/usr") {
                    exec.arg("--read").arg(&node);
                }
                exec.args(flags)
                    .args(["sh", "-c", &script])
                    .env("PATH", format!("{}/bin:/usr/bin:/bin", node.display()))
                    .current_dir(machine.home.join(directory))
                    .run()
            };
            install("project", &["--allow-host", &server.address.to_string()], "")
                .succeeds()
                .prints("loaded\n");
            install("project", &[], "--offline").succeeds().prints("loaded\n");
            install("other", &[], "--offline").fails();
        })
    });
}

#[test]
fn cargo_builds_with_the_users_toolchain_and_a_registry() {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    // There the ordinary user is the current one under another id, and can reach the toolchain.
    isolated(|| {
        holds(&[30], |machine| {
            let server = registry(machine);
            machine
                .write("../tiny-1.0.0/Cargo.toml", "[package]\nname = 'tiny'\nversion = '1.0.0'\n");
            machine.write("../tiny-1.0.0/src/lib.rs", "pub const N: u8 = 7;");
            machine.write(
                "../site/config.json",
                json!({"dl": server.url() + "/{crate}.crate"}).to_string(),
            );
            let sum = machine
                .unconfined(
                    "cd .. && tar -czf site/tiny.crate tiny-1.0.0 && sha256sum <site/tiny.crate",
                )
                .stdout;
            machine.write("../site/ti/ny/tiny", json!({"name": "tiny", "vers": "1.0.0", "deps": [], "cksum": &sum[..64], "features": {}}).to_string());
            machine.write(
                ".cargo/config.toml",
                format!("registries.local.index = 'sparse+{}/'", server.url()),
            );
            machine.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ntiny = { version = '1', registry = 'local' }");
            machine.write("src/main.rs", "fn main() { print!(\"{}\", tiny::N) }");
            let run = |flags: &[&str]| {
                let mut exec = machine.sentinel(&["exec", "--read", toolchain.to_str().unwrap()]);
                exec.args(flags)
                    .args(["cargo", "run", "-q"])
                    .env("PATH", format!("{}/bin:/usr/bin:/bin", toolchain.display()))
                    .run()
            };
            run(&["--allow-host", &server.address.to_string()]).succeeds().prints("7");
            run(&[]).succeeds().prints("7");
        })
    });
}

#[test]
fn toolchains_in_the_home_run_read_only_and_without_their_credentials() {
    let machine = machine();
    let roots = [".cargo", ".nvm/versions/node/v22", ".pyenv", "miniconda3"];
    for (number, root) in roots.iter().enumerate() {
        machine.write(format!("../{root}/bin/tool{number}"), format!("echo {number}"));
    }
    let credentials = [
        ".cargo/credentials.toml",
        ".nvm/versions/node/v22/etc/npmrc",
        "miniconda3/.condarc",
        ".npmrc",
    ];
    credentials.iter().for_each(|file| drop(machine.write(format!("../{file}"), "made-up secret")));
    machine.write("../.rustup/toolchains/stable/version", "rustup\n");
    machine.unconfined("cd .. && chmod -R +x .cargo .nvm .pyenv miniconda3").succeeds();
    let path = roots.map(|root| format!("{}/{root}/bin:", machine.home.display())).concat()
        + "/usr/bin:/bin";
    let exec =
        |script: &str| machine.sentinel(&["exec", "sh", "-c", script]).env("PATH", &path).run();
    exec("tool0; tool1; tool2; tool3; cat $RUSTUP_HOME/toolchains/stable/version")
        .succeeds()
        .prints("0\n1\n2\n3\nrustup\n");
    exec(&format!("cd; cat {}", credentials.join(" "))).fails().prints("");
    exec("echo x >>~/.cargo/bin/tool0 || touch ~/.pyenv/new || touch $RUSTUP_HOME/new").fails();
}

#[test]
fn a_server_started_by_one_command_answers_the_next() {
    let machine = machine();
    let server = "python3 -um http.server -b 127.0.0.1 8123 & until curl -so /dev/null 127.0.0.1:8123; do sleep 0.05; done";
    machine.write("page", "served");
    let commands = [server, "curl -s 127.0.0.1:8123/page", "curl -s 127.0.0.1:8123/page"];
    assert_eq!(
        results(
            &machine,
            "",
            commands.map(|command| Turn::call("run_command", json!({ "command": command })))
        )[1..],
        ["served"; 2]
    );
}

#[test]
fn what_would_run_later_is_set_aside_at_the_end() {
    everywhere(|machine| {
        machine.unconfined("git init -q").succeeds();
        let planted = [
            ".envrc",
            "app/.sentinel.yaml",
            ".claude/settings.json",
            ".vscode/tasks.json",
            ".mcp.json",
            ".git/commondir",
            ".git/modules/m/hooks/post-checkout",
            "nested/.git/hooks/pre-commit",
        ];
        let script = format!(
            "for file in {}; do mkdir -p $(dirname $file); echo x >$file; done; echo x >.git/modules/m/HEAD; chmod 0 app",
            planted.join(" ")
        );
        let ran = machine
            .confined(&[], &format!("git config core.pager x; git config user.name Kept; {script}"))
            .succeeds();
        for file in planted {
            assert_has(&ran.stderr, &format!("{file}` would run"));
            assert_eq!(machine.read(file), None);
        }
        machine.unconfined("git config core.pager; git config user.name").prints("Kept\n");
        assert_eq!(machine.entries("set_aside").len(), planted.len() + 1);
        assert!(!machine.confined(&[], "true").stderr.contains("aside"));
    });
}

#[test]
fn what_a_killed_run_planted_is_set_aside_before_the_next_reads_policy() {
    everywhere(|machine| {
        crash_after(machine, &[], "echo '[' >.sentinel.yaml");
        machine.confined(&[], "true").succeeds().says("did not end cleanly");
        assert_eq!(machine.read(".sentinel.yaml"), None);
    });
}

#[test]
fn a_hidden_file_that_git_tracks_is_named_and_never_committed_as_changed() {
    let machine = machine();
    machine.write("../.gitconfig", IDENTITY);
    machine.write(".env", "A=1");
    machine.write("app/a", "");
    machine.unconfined("git init -q && git add -A && git commit -qm One").succeeds();
    machine.write("app/[x].key", "untracked");
    machine
        .confined(&[], "echo b >app/a; git commit -qam Two")
        .fails()
        .says("git tracks the hidden file")
        .says("--assume-unchanged");
    machine.unconfined("git update-index --assume-unchanged .env").succeeds();
    machine.confined(&[], "echo c >c; git add -A && git commit -qm Three").succeeds();
    machine
        .unconfined("git log --format=%s -- .env; git status --short")
        .prints("One\n?? app/[x].key\n");
    machine
        .sentinel(&["exec", "git", "status"])
        .current_dir(machine.workspace.join("app"))
        .run()
        .fails()
        .says("starts above the workspace");
}

#[test]
fn the_operator_can_add_writable_paths_that_programs_do_not_see_listed() {
    let machine = machine();
    let vault = machine.write("../vault/a", "").with_file_name("");
    let mut exec =
        machine.sentinel(&["exec", "sh", "-c", "echo new$SENTINEL_EXTRA_RW >../vault/a"]);
    exec.env("SENTINEL_EXTRA_RW", format!("/:relative:{}/../vault", vault.display()))
        .run()
        .succeeds();
    assert_eq!(machine.read("../vault/a").unwrap(), "new\n");
    assert_eq!(
        machine.entries("attestation")[0]["confinement"]["sandbox"]["write"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn git_keeps_the_users_worktrees_hooks_ignores_and_logins_safe() {
    everywhere(|machine| {
        machine.write("../.gitconfig", IDENTITY);
        machine.write("../.config/git/ignore", "notes.txt");
        ["notes.txt", "scripts/hooks/pre-commit", ".vscode/settings.json"]
            .iter()
            .for_each(|file| drop(machine.write(file, "# mine")));
        machine.unconfined("git init -q && git add -A && git commit -qm One && git config core.hooksPath scripts/hooks && git worktree add -q ../side").succeeds();
        machine.confined(&[], "git worktree prune; git add -A; git worktree add -q inner; echo x >>scripts/hooks/pre-commit; echo x >scripts/hooks/pre-push");
        machine.unconfined("git -C ../side status -s && git -C inner status -s && git ls-files notes.txt && cat scripts/hooks/pre-commit && ! test -e scripts/hooks/pre-push").succeeds().prints("# mine");

        machine
            .unconfined("git remote add origin https://me:made-up@example.test/x.git")
            .succeeds();
        let ran = machine
            .confined(&[], "git remote get-url origin; mv .git old; grep -s made-up old/config");
        if machine.kernel.is_reduced {
            ran.exits(125).says("--expose");
        } else {
            ran.prints("https://example.test/x.git\n").says("holds a login");
            machine
                .unconfined("git remote get-url origin")
                .prints("https://me:made-up@example.test/x.git\n");
        }
    });
}
