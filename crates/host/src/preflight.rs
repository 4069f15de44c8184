//! Whether the machine gives what its profile promises.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sentinel_guard::{Check, Status};
use sentinel_harness::models::{self, SYSTEM_KEYS};
use sentinel_harness::{Profile, Settings};
use sentinel_leash::machine::{self, Favour};
use sentinel_policy::text;

use crate::{HostError, broker, doctor, gateway, system};

const INSTALL: &str = "`sudo sentinel init --leash USER` installs it";

/// Under a strict profile, whatever is missing fails.
pub fn checks(settings: &Settings) -> Vec<Check> {
    let is_strict = settings.profile() != Profile::Development;
    let profile = Check::of(
        "profile",
        settings.gaps().map(|gaps| {
            (
                if gaps.is_empty() { Status::Ok } else { Status::Note },
                [text::word(&settings.profile())]
                    .into_iter()
                    .chain(gaps.into_iter().map(str::to_owned))
                    .collect::<Vec<_>>()
                    .join("; "),
            )
        }),
    );
    let mut checks = vec![profile, doctor::state(settings), doctor::disk(settings)];
    checks.extend(doctor::sandbox(settings));
    if is_strict || machine::is_in_use() {
        checks.extend(host(settings));
    }
    checks
}

/// The layers behind the sandbox, as the leashed user finds them.
pub(crate) fn host(settings: &Settings) -> Vec<Check> {
    let check = |name, holds: bool, good: &str, bad: String| {
        Check::of(
            name,
            Ok::<_, HostError>(if holds {
                (Status::Ok, good.to_owned())
            } else {
                (Status::Fail, bad)
            }),
        )
    };
    if !machine::is_in_use() {
        return vec![check(
            "leashed user",
            false,
            "",
            format!(
                "this is not the leashed user of a running host\n help: {INSTALL}; then use `sudo sentinel`"
            ),
        )];
    }
    let stopped = Vec::from_iter(
        system::services()
            .into_iter()
            .filter(|it| it.1 != "active")
            .map(|(name, state)| format!("{name} is {state}")),
    );
    let keys = fs::read_dir(SYSTEM_KEYS).into_iter().flatten().flatten().map(|it| it.path());
    let readable = keys.chain(["/etc/sentinel/web.env".into()]).find(|it| File::open(it).is_ok());
    let loose = models::list(settings)
        .into_iter()
        .find(|it| models::stored_key(settings, &it.name, &it.endpoint).is_some());
    let is_roots =
        |path: &Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0);
    let writable = [system::CONFIG, "/etc/sentinel", "/etc/sentinel/addons", SYSTEM_KEYS]
        .into_iter()
        .find(|it| !is_roots(Path::new(it)));
    vec![
        check("services", stopped.is_empty(), "all are running", format!("{}\n help: `sentinel logs` says why", stopped.join(", "))),
        Check::of("broker", broker::ask(&Favour::Firewall).map(|()| (Status::Ok, "it answers, and the firewall's rule is in force".to_owned()))),
        check(
            "keys",
            readable.is_none() && loose.is_none() && !models::has_keys_in_environment(settings),
            "this user can read none",
            "this user can read a key or the console's token\n help: store keys with `sudo sentinel setup`, and take them out of its environment".to_owned(),
        ),
        Check::of("models' hosts", models::list(settings).iter().try_for_each(|it| gateway::check_reach(settings, &it.endpoint)).map(|()| (Status::Ok, "the profile allows them".to_owned()))),
        check("configuration's owner", writable.is_none(), "root alone can change it", format!("others than root can change `{}`\n help: {INSTALL} again", writable.unwrap_or_default())),
    ]
}
