//! A systemd unit of the user's own that keeps one service running.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use sentinel_guard::Recorder;
use sentinel_harness::{HarnessError, Settings, models};

use crate::HostError;

const UNIT: &str = "sentinel.service";
/// What a service must share with the person's shell to find the same state and programs. No key is among them.
const VARIABLES: &[&str] = &[
    "PATH",
    "SENTINEL_HOME",
    "SENTINEL_CONFIG",
    "SENTINEL_CLAUDE_BIN",
    "SENTINEL_CODEX_BIN",
    "SENTINEL_EXTRA_RW",
    "OLLAMA_HOST",
];

/// Writes the unit, and starts it now and at every login. Gives its path and any warnings.
pub fn install(settings: &Settings, subcommand: &str) -> Result<(PathBuf, Vec<String>), HostError> {
    let program = env::current_exe().map_err(|cause| {
        HostError::invalid(format!("cannot find this program: {cause}"), "mount /proc")
    })?;
    let set = |name: &&str| {
        Some(format!("Environment={}\n", quoted(&format!("{name}={}", env::var(name).ok()?))))
    };
    let text = format!(
        "[Unit]\nDescription=Sentinel\n\n[Service]\nExecStart={} {subcommand}\n{}Restart=always\nRestartSec=2\nUMask=0077\nDelegate=yes\n\n[Install]\nWantedBy=default.target\n",
        quoted(&program.to_string_lossy()),
        VARIABLES.iter().filter_map(set).collect::<String>(),
    );
    let unit = file(settings);
    sentinel_guard::replace(&unit, text)?;
    [&["daemon-reload"][..], &["enable", UNIT], &["restart", UNIT]]
        .into_iter()
        .try_for_each(systemctl)?;

    let lingers = PathBuf::from("/var/lib/systemd/linger").join(Recorder::user()).exists();
    let stops = (!lingers)
        .then(|| "it stops when you log out, unless you run `loginctl enable-linger`".to_owned());
    let keyless = models::has_keys_in_environment(settings).then(|| "a service does not get the keys in this shell's environment; `sentinel setup` stores one".to_owned());
    Ok((unit, stops.into_iter().chain(keyless).collect()))
}

pub fn uninstall(settings: &Settings) -> Result<PathBuf, HostError> {
    let unit = file(settings);
    if !unit.exists() {
        return Err(HostError::invalid(
            format!("there is no `{}`", unit.display()),
            "nothing needs removing",
        ));
    }
    systemctl(&["disable", "--now", UNIT])?;
    fs::remove_file(&unit).map_err(|cause| HarnessError::File { path: unit.clone(), cause })?;
    systemctl(&["daemon-reload"]).map(|()| unit)
}

fn file(settings: &Settings) -> PathBuf {
    let configured =
        env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    configured
        .unwrap_or_else(|| settings.places.home.join(".config"))
        .join("systemd/user")
        .join(UNIT)
}

fn systemctl(arguments: &[&str]) -> Result<(), HostError> {
    let cause =
        match Command::new("systemctl").arg("--user").args(arguments).stdin(Stdio::null()).output()
        {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(cause) => cause.to_string(),
        };
    Err(HostError::invalid(
        format!("`systemctl --user {}` failed: {cause}", arguments.join(" ")),
        "run this in a login session of a machine with systemd, or have another supervisor run `sentinel cron serve`",
    ))
}

/// One word of a unit file.
pub(crate) fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%")
    )
}
