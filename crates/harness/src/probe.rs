//! Tries each layer of confinement from inside a real sandbox, for `sentinel doctor`.

use std::fs;
use std::time::Duration;

use sentinel_sandbox::{Launch, Limits, Mode};

use crate::confined::{Confined, Perimeter, Purpose, new_id};
use crate::run::TRAIL;
use crate::{HarnessError, Settings};

const LIMITS: Limits = Limits { time: Duration::from_secs(10), output_bytes: 4096 };

const REDUCED: &str = "withheld, so sandboxes run in the reduced mode\n help: on Ubuntu, load the AppArmor profile `packaging/sentinel.apparmor`; in Docker, allow user namespaces with a seccomp profile; docs/sandbox.md has both";

pub struct Layer {
    pub name: &'static str,
    /// What the layer provides when it holds.
    pub detail: String,
    pub outcome: Outcome,
}

pub enum Outcome {
    Holds,
    /// Switched off or beyond testing here, with the reason and the remedy.
    Absent(&'static str),
    Fails,
}

pub fn layers(settings: &Settings) -> Result<Vec<Layer>, HarnessError> {
    let (launch, run) = (Launch::begin()?, new_id()?);
    let workspace = std::env::temp_dir().join(format!("sentinel-doctor-{run}"));
    fs::create_dir(&workspace).map_err(HarnessError::at(&workspace))?;
    let perimeter = Perimeter { workspace, ..Perimeter::default() };
    let purpose = Purpose { agent: "doctor", run: &run, trail: Some(TRAIL), ..Purpose::default() };
    let layers = Confined::start(launch, settings, &perimeter, &purpose).and_then(|it| {
        let layers = try_layers(&it, settings);
        it.close(&run);
        layers
    });
    let _ = fs::remove_dir_all(&perimeter.workspace);
    layers
}

fn try_layers(confined: &Confined, settings: &Settings) -> Result<Vec<Layer>, HarnessError> {
    // Each script prints `yes`, and `$1` is the state directory.
    let passes = |script: &str| {
        let script = format!("{script} && echo yes");
        let arguments = ["/bin/sh", "-c", &script, "sh"].map(Into::into).into_iter();
        let arguments = arguments.chain([settings.places.state.clone().into()]).collect();
        confined.sandbox.capture(arguments, &[], LIMITS).map(|it| it.output.ends_with(b"yes\n"))
    };
    let layer = |name, detail: &str, holds| Layer {
        name,
        detail: detail.to_owned(),
        outcome: if holds { Outcome::Holds } else { Outcome::Fails },
    };
    let absent = |name, why| Layer { name, detail: String::new(), outcome: Outcome::Absent(why) };
    let confinement = confined.sandbox.confinement();
    let own_network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
    let is_apart = format!("[ \"$(readlink /proc/self/ns/net)\" != '{}' ]", own_network.display());
    let is_full = confinement.mode == Mode::Full;
    let limit = confinement.limits.tasks.unwrap_or_default();
    let is_limited = match confinement.limited_by {
        "rlimits" => passes("! grep -q '^Max processes *unlimited' /proc/self/limits")?,
        _ => passes("grep -E 'pids|^0:' /proc/self/cgroup")?,
    };
    Ok(vec![
        if is_full {
            layer("sandbox namespaces", &confinement.namespaces.join(", "), passes(&is_apart)?)
        } else {
            absent("sandbox namespaces", REDUCED)
        },
        layer(
            "sandbox files",
            "the workspace is writable, and other files and Sentinel's state are out of sight",
            passes("echo >probe && ! ls /var/log && [ -z \"$(ls -A \"$1\" 2>/dev/null)\" ]")?,
        ),
        match confinement.landlock_abi {
            Some(abi) => layer("sandbox Landlock", &format!("ABI {abi}"), true),
            None => absent(
                "sandbox Landlock",
                "switched off\n help: `sentinel config set fs_sandbox true`",
            ),
        },
        layer(
            "sandbox seccomp",
            "a filter is on, with no capabilities and no way to gain any",
            passes(
                "[ \"$(grep -cE '^(Seccomp:.2|NoNewPrivs:.1|CapEff:.0+)$' /proc/self/status)\" = 3 ]",
            )?,
        ),
        layer(
            "sandbox processes",
            "Sentinel's own cannot be read, and no namespace can be made",
            passes("! cat /proc/$PPID/environ && ! unshare --user true")?,
        ),
        layer(
            "sandbox limits",
            &format!("{limit} processes, by {}", confinement.limited_by),
            is_limited,
        ),
        match passes(if is_full { "command -v getent" } else { "command -v curl" })? {
            true => layer(
                "leash",
                "a host that was not granted is refused",
                passes(if is_full {
                    "! getent hosts doctor.sentinel.invalid"
                } else {
                    "! curl -fs doctor.sentinel.invalid"
                })? && !confined.hints(None).is_empty(),
            ),
            false => absent(
                "leash",
                "started, but not tried\n help: install `getent` and `curl`, which the probe uses",
            ),
        },
    ])
}
