//! An installed host: the leashed user, `/etc/sentinel`, and the services.

pub mod account;
pub mod install;
mod units;

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use sentinel_guard::read_text;
use sentinel_harness::HarnessError;
use sentinel_policy::HostRule;

pub use self::units::{SUPERVISORS, TARGET};
use crate::HostError;

pub const GATEWAY_USER: &str = "sentinel-gateway";
pub const CONFIG: &str = "/etc/sentinel/sentinel.yaml";
const HOSTS: &str = "/etc/sentinel/leash.allow";
const FIREWALL: &str = "/etc/sentinel/firewall.nft";

/// Whether this is root, with nothing in its environment that names another Sentinel than the machine's.
pub fn is_administrator() -> bool {
    let is_unset = |name| env::var_os(name).is_none_or(|it| it.is_empty());
    rustix::process::geteuid().is_root()
        && ["SENTINEL_HOME", "SENTINEL_CONFIG"].into_iter().all(is_unset)
}

pub fn is_installed() -> bool {
    units::path(TARGET).exists()
}

/// Each unit, with what systemd says of it.
pub fn services() -> Vec<(&'static str, String)> {
    let names = units::names().filter(|it| *it != "sentinel-gateway.service");
    let said = Command::new("systemctl")
        .arg("is-active")
        .args(names.clone())
        .stderr(Stdio::null())
        .output();
    let said = said.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default();
    names.zip(said.lines().chain(std::iter::repeat("unknown")).map(str::to_owned)).collect()
}

/// The hosts that the leashed user's commands may reach.
pub fn hosts() -> Result<Vec<HostRule>, HostError> {
    let text = read_text(Path::new(HOSTS))?.unwrap_or_default();
    let lines = text.lines().map(|it| it.split('#').next().unwrap_or_default().trim()).enumerate();
    let rule = |(index, line): (usize, &str)| {
        line.parse().map_err(|cause| {
            HostError::invalid(
                format!(
                    "{HOSTS}:{}: {}",
                    index + 1,
                    format!("{cause}").lines().next().unwrap_or_default()
                ),
                "write one host on each line",
            )
        })
    };
    lines.filter(|it| !it.1.is_empty()).map(rule).collect()
}

pub fn list_host(host: &HostRule, is_allowed: bool) -> Result<(), HostError> {
    if !is_administrator() || !is_installed() {
        return Err(HostError::invalid(
            "`--machine` is for root, on an installed host",
            "run it with `sudo`, after `sentinel init --leash USER`",
        ));
    }
    let text = read_text(Path::new(HOSTS))?.unwrap_or_default();
    let is_it = |line: &str| {
        line.split('#').next().is_some_and(|it| {
            it.trim()
                .parse()
                .is_ok_and(|it| if is_allowed { *host == it } else { host.withdraws(&it) })
        })
    };
    if !is_allowed && !text.lines().any(is_it) {
        return Err(HostError::invalid(
            format!("`{host}` is not listed"),
            format!("`{HOSTS}` has those that are"),
        ));
    }
    let lines = text
        .lines()
        .filter(|it| !is_it(it))
        .map(str::to_owned)
        .chain(is_allowed.then(|| host.to_string()));
    Ok(sentinel_guard::replace(Path::new(HOSTS), lines.map(|it| it + "\n").collect::<String>())?)
}

/// Loading replaces the table in one step, so there is no moment without it.
pub fn raise_firewall() -> Result<(), HostError> {
    run("nft", ["-f", FIREWALL]).map(drop)
}

/// Gives its output.
pub(crate) fn run(
    program: impl AsRef<OsStr>,
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Result<String, HostError> {
    let mut command = Command::new(&program);
    let output = command
        .args(arguments)
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .stdin(Stdio::null())
        .output();
    let cause = match output {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(output) => {
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned()
        }
        Err(cause) => cause.to_string(),
    };
    let words = Vec::from_iter(
        [program.as_ref()].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy),
    );
    Err(HostError::invalid(
        format!("`{}` failed: {cause}", words.join(" ")),
        "correct that, and run this again",
    ))
}

pub(crate) fn at(path: impl AsRef<Path>) -> impl FnOnce(std::io::Error) -> HostError {
    let path = path.as_ref().to_owned();
    |cause| HarnessError::File { path, cause }.into()
}

pub(crate) fn remove(path: &Path) -> Result<(), HostError> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(at(path)(cause)),
        _ => Ok(()),
    }
}

/// Keeps the leashed user's other processes out of a service's memory and environment.
pub fn shield() -> std::io::Result<()> {
    use rustix::process::{DumpableBehavior, set_dumpable_behavior};
    if sentinel_leash::machine::is_in_use() {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    Ok(())
}
