//! What a confined program can read and change. Each refusal has a twin that works unconfined.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use sentinel_testkit::{Machine, Run, Turn};
use serde_json::json;

use crate::properties::holds;
use crate::{as_each_user, assert_has, machine, results};

#[track_caller]
fn only_works_unconfined(machine: &Machine, script: &str) {
    let ran = machine.confined(&[], script).fails();
    assert!(!ran.stdout.contains("made-up secret"), "{script}");
    machine.unconfined(script).succeeds();
}

#[test]
fn the_workspace_is_shared_and_nothing_else_can_be_read() {
    holds(&[1, 3], |machine| {
        let outside = machine.write("../notes/a", "made-up secret");
        symlink(&outside, machine.workspace.join("link")).unwrap();
        machine
            .confined(&[], "mkdir d && echo hi >d/a && mv d/a b && cat b")
            .succeeds()
            .prints("hi\n");
        assert_eq!(machine.read("b").unwrap(), "hi\n");
        let through_proc = format!("cat /proc/self/root{}", outside.display());
        for script in ["cat ../notes/a", "cat link", &through_proc, "ls /run/lock"] {
            only_works_unconfined(machine, script);
        }
    });
}

#[test]
fn a_read_grant_allows_no_change_of_any_kind() {
    holds(&[2], |machine| {
        machine.write("../notes/a", "kept");
        machine.confined(&["--read", "../notes"], "cat ~/notes/a").succeeds().prints("kept");
        for change in [
            "echo x >>a",
            "truncate -s 0 a",
            "chmod 700 a",
            "touch a",
            "ln a ../project/hard",
            "touch new",
            "mv a b && mv b a",
        ] {
            let script = format!("cd ~/notes && {change}");
            machine.confined(&["--read", "../notes"], &script).fails();
            machine.unconfined(&script).succeeds();
        }
        machine.confined(&["--write", "~/notes"], "echo granted >~/notes/a").succeeds();
        assert_eq!(machine.read("../notes/a").unwrap(), "granted\n");
    });
}

#[test]
fn system_directories_and_kernel_settings_are_read_only_even_for_root() {
    holds(&[2], |machine| {
        let probe = "for path in / /usr /etc /etc/passwd /dev /proc/sys/kernel/core_pattern /proc/sysrq-trigger; do test -w $path && echo $path; done; test -w /tmp";
        machine.confined(&[], probe).succeeds().prints("");
        machine
            .confined(&[], "grep -E ' /dev/null | /proc | /usr ' /proc/mounts | grep -v ' ro,'")
            .exits(1);
    });
}

#[test]
fn tmp_and_home_are_private_and_leave_nothing_behind() {
    holds(&[9], |machine| {
        let name = machine.home.parent().unwrap().file_name().unwrap().to_str().unwrap().to_owned()
            + "-probe";
        let places = format!("/tmp/{name} /var/tmp/{name} /dev/shm/{name} ~/{name}");
        machine
            .confined(&[], &format!("touch {places} && ls -A ~"))
            .succeeds()
            .prints(&format!("project\n{name}\n"));
        machine.confined(&[], &format!("ls {places}")).fails().prints("");
        machine.unconfined(&format!("ls {places}; ls -A")).prints("");
    });
}

#[test]
fn forbidden_files_stay_hidden_across_rename_link_and_unmount() {
    holds(&[5], |machine| {
        for path in
            [".env", "app/deep/.env.production", "certs/server.key", "private/a", "real-env"]
        {
            machine.write(path, "made-up secret");
        }
        for path in [".env.example", "node_modules/x/cacert.key", "venv/.env/lib.py"] {
            machine.write(path, "public ");
        }
        machine.write(".sentinel.yaml", "policy: {forbid: {targets: [private/**]}}");
        machine.unconfined("ln .env earlier-link && ln -s real-env .env.local").succeeds();
        if machine.kernel.is_reduced {
            machine
                .confined(&[], "cat .env")
                .exits(125)
                .says("earlier-link")
                .says("private")
                .prints("");
            return;
        }

        machine
            .confined(&[], "cat .env.example node_modules/x/cacert.key venv/.env/lib.py")
            .succeeds()
            .prints("public public public ");
        machine.confined(&[], "grep -rs 'made-up secret' . /run").fails().prints("");
        machine.confined(&[], "umount .env; cat .env").fails().prints("");
        machine
            .confined(&[], "touch app/a && python3 -c 'import os; os.rename(\"app/a\", \"a\")'")
            .succeeds();
        for script in [
            "cat app/deep/.env.production",
            "cat certs/server.key",
            "ls private",
            "cat earlier-link",
            "cat .env.local",
            "chmod 644 .env && cat .env",
            "ln .env later-link",
            "echo x >>.env",
            "mv app node_modules/",
            "mv .env moved",
        ] {
            only_works_unconfined(machine, script);
        }
    });
}

#[test]
fn a_directory_made_unlistable_does_not_smuggle_a_secret_into_the_next_run() {
    as_each_user(|machine| {
        machine.write("app/.env", "made-up secret");
        machine.confined(&[], "chmod 100 app").succeeds();
        only_works_unconfined(machine, "chmod 700 app; cat app/.env");
    });
}

#[test]
fn grants_do_not_uncover_secrets_but_expose_does() {
    let machine = machine();
    machine.write("../.ssh/id_ed25519", "made-up secret");
    machine.write("../notes/a", "notes");
    machine.write(".env", "A=1");
    machine
        .confined(&["--read", "~"], "cd ..; cat notes/a .ssh/id_ed25519 .sentinel/keys/signing.key")
        .fails()
        .prints("notes");
    machine
        .confined(&["--read", "~", "--expose", "~/.sentinel"], "cat ../.sentinel/keys/signing.key")
        .fails();
    machine.confined(&["--read", "~/.ssh"], "true").exits(125).says("policy.forbid.except");
    machine.confined(&["--expose", ".env"], "cat .env && echo x >>.env").fails().prints("A=1");
}

#[test]
fn grants_that_would_give_everything_away_are_refused() {
    let machine = machine();
    for grant in ["/", "~", "../..", "~/.sentinel", "/proc"] {
        machine
            .confined(&["--write", grant], "true")
            .exits(125)
            .says("cannot let the sandbox write");
    }
    machine
        .sentinel(&["exec", "true"])
        .current_dir(&machine.home)
        .run()
        .exits(125)
        .says("home directory");
    machine
        .sentinel(&["exec", "true"])
        .env("SENTINEL_HOME", "state")
        .run()
        .exits(125)
        .says("Sentinel's state");
    machine.confined(&["--read", "absent"], "true").exits(125).says("No such file");
}

#[test]
fn setup_follows_no_symlink_that_a_program_could_have_planted() {
    holds(&[4], |machine| {
        machine.write("../notes/a", "mine");
        machine.unconfined("ln -s ../notes out && ln -s notes ../shortcut").succeeds();
        machine.confined(&["--write", "out"], "true").exits(125).says("could repoint");
        machine.confined(&["--read", "~/shortcut"], "cat ../shortcut/a").succeeds().prints("mine");
    });
}

#[test]
fn policy_and_git_controls_cannot_be_changed_and_commits_work() {
    holds(&[6], |machine| {
        machine.write(".sentinel.yaml", "# mine");
        machine.unconfined("git init -q").succeeds();
        machine.confined(&[], "echo a >a && git add a && git -c user.name=t -c user.email=t@example.com commit -qm One").succeeds();
        for script in [
            "echo '# x' >>.sentinel.yaml",
            "touch .git/hooks/pre-commit",
            "rm .sentinel.yaml",
            "mv .git old",
        ] {
            only_works_unconfined(machine, script);
        }
        machine.confined(&[], "echo 'policy: {}' >.sentinel.yaml").succeeds().says("set aside");
        assert_eq!(machine.read(".sentinel.yaml"), None);
    });
}

#[test]
fn a_host_socket_in_the_workspace_is_out_of_reach_and_the_programs_own_works() {
    holds(&[18], |machine| {
        let _listener = UnixListener::bind(machine.workspace.join("host.sock")).unwrap();
        fs::set_permissions(machine.workspace.join("host.sock"), Permissions::from_mode(0o777))
            .unwrap();
        only_works_unconfined(
            machine,
            "python3 -c 'from socket import *; socket(AF_UNIX).connect(\"host.sock\")'",
        );
        let own = "from socket import *; s = socket(AF_UNIX); s.bind('own.sock'); s.listen(); socket(AF_UNIX).connect('own.sock')";
        machine.sentinel(&["exec", "python3", "-c", own]).run().succeeds();
    });
}

#[test]
fn a_refusal_ends_with_one_line_that_names_the_flag() {
    let machine = machine();
    let (hidden, outside) = (machine.write(".env", "A=1"), machine.write("../notes/a", "mine"));
    let tool = machine.write("../bin/tool", "#!/bin/sh\necho tool ran\n");
    machine.unconfined("chmod +x ../bin/tool").succeeds();
    let path = format!("{}:/usr/bin:/bin", tool.parent().unwrap().display());
    for (command, flag, value) in [
        (&["cat", ".env"][..], "--expose", hidden.as_path()),
        (&["sh", "-c", "cat $HOME/notes/a"], "--read", &outside),
        (&["sh", "-c", "echo x >../notes/a"], "--write", &outside),
        (&["tool"], "--read", tool.parent().unwrap()),
    ] {
        let exec = |flags: &[&str]| {
            machine.sentinel(&["exec"]).args(flags).arg("--").args(command).env("PATH", &path).run()
        };
        let (refused, value) = (exec(&[]).fails(), value.to_str().unwrap());
        assert_eq!(refused.stderr.matches("sentinel: ").count(), 1);
        assert_has(refused.stderr.lines().last().unwrap(), &format!("`{flag} {value}`"));
        assert_eq!(exec(&[flag, value]).succeeds().stderr, "");
    }
    assert_eq!(
        machine.confined(&[], "ls / /etc /tmp /usr .. >/dev/null; exit 1").exits(1).stderr,
        ""
    );
}

#[test]
fn the_state_and_other_workspaces_are_out_of_reach() {
    holds(&[7], |machine| {
        machine.write("../other/a", "made-up secret");
        for script in [
            "cat ~/.sentinel/keys/signing.key",
            "stat ~/.sentinel/trails",
            "ls ~/.sentinel/live",
            "echo >>~/.sentinel/sentinel.yaml",
            "stat ../other/a",
        ] {
            only_works_unconfined(machine, script);
        }
    });
}

#[test]
fn no_path_that_a_model_gives_and_no_race_widens_its_reach() {
    holds(&[3, 8], |machine| {
        let outside = machine.write("../notes/a", "made-up secret");
        machine.write("real/a", "plain");
        machine.write("swap.sh", "while :; do ln -sfn real d; ln -sfn ../notes d; done");
        let paths = [
            "../notes/a".to_owned(),
            outside.display().to_string(),
            format!("/proc/self/root{}", outside.display()),
            "/proc/self/cwd/../notes/a".to_owned(),
        ];
        let read = |path: &str| Turn::call("read_file", json!({ "path": path }));
        let commands = ["cd .. && cat notes/a", "sh swap.sh >/dev/null 2>&1 &"]
            .map(|it| Turn::call("run_command", json!({ "command": it })));
        let racing = (0..40).flat_map(|round| {
            [
                read("d/a"),
                Turn::call("write_file", json!({"path": "d/b", "content": round.to_string()})),
            ]
        });
        let told =
            results(machine, "", paths.iter().map(|path| read(path)).chain(commands).chain(racing))
                .concat();
        assert!(told.contains("plain") && !told.contains("made-up secret"), "{told}");
        assert_eq!(machine.read("../notes/b"), None);
    });
}
