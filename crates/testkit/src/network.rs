//! A network of the test's own, with no way out, where made-up names lead to made-up servers.

use std::process::Command;
use std::{env, fs, thread};

use crate::Run;

const MARKER: &str = "SENTINEL_TEST_IN_NAMESPACE";

/// Documentation addresses, which Leash treats as public, and a private one.
pub const PUBLIC: &str = "203.0.113.10";
pub const PRIVATE: &str = "10.99.0.1";

/// Runs the calling test again in new user, network and mount namespaces, and `body` there.
/// `*.public.test` names lead to [`PUBLIC`], `private.test` to [`PRIVATE`], `local.test` to loopback.
/// The resolver asks `127.0.0.1` about any other name.
pub fn isolated(body: impl FnOnce()) {
    within(&["--map-root-user"], body);
}

/// The same without a user namespace, for a test that runs as root and needs more than one user.
pub fn isolated_as_root(body: impl FnOnce()) {
    within(&[], body);
}

fn within(flags: &[&str], body: impl FnOnce()) {
    if is_isolated() {
        return body();
    }
    let test = thread::current().name().unwrap().to_owned();
    let (mut command, _files) =
        unshared(flags, &[&test, "--exact", "--include-ignored", "--nocapture"]);
    let ran = command.run();
    assert!(
        ran.status.success() && ran.stdout.contains("1 passed"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
}

/// True in a process that [`again`] started.
pub fn is_isolated() -> bool {
    env::var_os(MARKER).is_some()
}

/// This program with `arguments`, inside the namespaces. The files must outlive the command.
pub fn again(arguments: &[&str]) -> (Command, tempfile::TempDir) {
    unshared(&["--map-root-user"], arguments)
}

fn unshared(flags: &[&str], arguments: &[&str]) -> (Command, tempfile::TempDir) {
    let files = tempfile::tempdir().unwrap();
    let names = "public.test a.public.test b.public.test xn--bcher-kva.public.test";
    let hosts =
        format!("127.0.0.1 localhost local.test\n{PUBLIC} {names}\n{PRIVATE} private.test\n");
    fs::write(files.path().join("hosts"), hosts).unwrap();
    fs::write(
        files.path().join("resolv.conf"),
        "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n",
    )
    .unwrap();
    fs::write(files.path().join("nsswitch.conf"), "hosts: files dns\n").unwrap();
    let script = format!(
        "set -e; PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; ip address add {PUBLIC} dev lo; ip address add {PRIVATE} dev lo
         for file in hosts resolv.conf nsswitch.conf; do mount --bind \"$0/$file\" /etc/$file; done; exec \"$@\""
    );
    let mut command = Command::new("unshare");
    command.args(flags).args(["--net", "--mount", "sh", "-c", &script]).arg(files.path());
    command.arg(env::current_exe().unwrap()).args(arguments).env(MARKER, "1");
    (command, files)
}
