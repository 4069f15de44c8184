//! Checks of the sandbox and of the way to the models. Each that fails says how to fix it.

use sentinel_guard::{Check, Status};
use sentinel_harness::{Face, HarnessError, Listening, Settings, Store, models, probe};
use sentinel_muzzle::{Action, Category, Direction, Model, Origin, simulate};
use sentinel_policy::mask::Masker;
use sentinel_policy::text;

use crate::tokens::{self, Owner, Role};
use crate::{HostError, setup};

/// What the checks of models may do and must find.
#[derive(Clone, Copy)]
pub struct ModelChecks {
    /// Make a real call.
    pub probes: bool,
    /// Someone who only guards an agent CLI needs no model.
    pub is_required: bool,
}

/// Every check that does not depend on a project.
pub fn machine(settings: &Settings, wanted: ModelChecks) -> Vec<Check> {
    let checks = [state(settings), disk(settings)].into_iter().chain(sandbox(settings));
    checks.chain(models(settings, wanted)).chain(services(settings)).collect()
}

/// Runs a program in a real sandbox, and names each layer that held.
pub(crate) fn sandbox(settings: &Settings) -> Vec<Check> {
    let layers = match probe::layers(settings) {
        Ok(layers) => layers,
        Err(error) => return vec![Check::new("sandbox", Status::Fail, error.to_string())],
    };
    let check = |probe::Layer { name, detail, outcome }| match outcome {
        probe::Outcome::Holds => Check::new(name, Status::Ok, detail),
        probe::Outcome::Absent(why) => Check::new(name, Status::Note, why),
        probe::Outcome::Fails => Check::new(
            name,
            Status::Fail,
            format!(
                "the probe did not confirm this: {detail}\n help: run nothing untrusted here; check `sandbox:` in `sentinel.yaml`, and report this with your kernel's version"
            ),
        ),
    };
    layers.into_iter().map(check).collect()
}

/// A full disk stops every run, since nothing may happen that cannot be recorded.
pub(crate) fn disk(settings: &Settings) -> Check {
    let fix = "\n help: `sentinel gc` frees what is past its limits, and `retention` sets those";
    Check::of(
        "disk",
        rustix::fs::statvfs(&settings.places.state).map(|it| {
            let (free, share) =
                ((it.f_bavail * it.f_frsize) >> 20, it.f_bavail * 100 / it.f_blocks.max(1));
            match free {
                ..64 => (Status::Fail, format!("only {free} MiB are free{fix}")),
                64..1024 => (Status::Note, format!("only {free} MiB are free{fix}")),
                1024..20_480 if share < 5 => (Status::Note, format!("only {share}% is free{fix}")),
                _ => (Status::Ok, format!("{} GiB are free", free >> 10)),
            }
        }),
    )
}

pub(crate) fn state(settings: &Settings) -> Check {
    let state = &settings.places.state;
    Check::of("state", Store::open(state).map(|_| (Status::Ok, state.display().to_string())))
}

fn models(settings: &Settings, wanted: ModelChecks) -> Vec<Check> {
    let choice = match models::choose(settings, None) {
        Ok(choice) => choice,
        Err(error) => {
            let is_optional = matches!(error, HarnessError::NoModel(_)) && !wanted.is_required;
            return vec![Check::new(
                "models",
                if is_optional { Status::Note } else { Status::Fail },
                error.to_string(),
            )];
        }
    };
    let model = choice.model;
    let mut checks = vec![
        Check::new(
            "models",
            Status::Ok,
            format!("`{}` is the default, {}", model.name, choice.source),
        ),
        inspection(&model),
        tool_calls(&model),
    ];
    checks.extend(models::list(settings).iter().map(|alias| {
        let wired = models::choose(settings, Some(&alias.name)).map(|it| {
            let key = if it.model.key.is_some() { "with a key" } else { "without a key" };
            (Status::Ok, format!("{} at {}, {key}", text::word(&alias.provider), alias.endpoint))
        });
        Check::of(&format!("upstream {}", alias.name), wired)
    }));
    let answers = format!("`{}` answers", model.id);
    checks.push(match wanted.probes {
        true => Check::of(
            "backend",
            setup::ping(settings, model, "doctor").map(|()| (Status::Ok, answers)),
        ),
        false => Check::of(
            "backend",
            Ok::<_, HostError>((
                Status::Note,
                "not called\n help: `sentinel doctor` calls it".to_owned(),
            )),
        ),
    });
    checks
}

/// Parts that a setup with a dedicated user and a console would also need.
fn services(settings: &Settings) -> Vec<Check> {
    let console = || {
        let is_listening = Listening::all(&settings.places).iter().any(|it| it.face == Face::Web);
        let people = tokens::list(settings)?.iter().filter(|it| it.role != Role::Endpoint).count();
        Ok::<_, HostError>(match (people + usize::from(Owner::find()?.is_some()), is_listening) {
            (0, false) => (Status::Ok, "none is needed: no console is listening".to_owned()),
            (0, true) if settings.is_of_host() => {
                (Status::Ok, "it is in /etc/sentinel/web.env".to_owned())
            }
            (0, true) => (
                Status::Note,
                "nobody has logged in yet\n help: `sentinel web login` prints a link".to_owned(),
            ),
            (count, _) => (Status::Ok, format!("{count} in all, as `sentinel token list` shows")),
        })
    };
    let mut checks = match settings.is_of_host() {
        true => crate::preflight::host(settings),
        false => vec![Check::new(
            "broker",
            Status::Ok,
            "none is needed: each sandbox has a Leash of its own, without root",
        )],
    };
    checks.push(Check::of("console token", console()));
    let needless = "it is needless, since the database is the only record\n help: remove the key";
    checks.extend(
        settings.has_run_mirror().then(|| Check::new("run_mirror", Status::Note, needless)),
    );
    checks
}

fn inspection(model: &Model) -> Check {
    let sample = format!("ghp_{}", "a1B".repeat(12));
    let passed =
        simulate(&model.rules, &Masker::default(), Direction::Request, Origin::Ordinary, &sample);
    match passed.text {
        Some(text) if text == sample => Check::new(
            "muzzle",
            Status::Note,
            "secrets reach the model as they are\n help: set `muzzle_enabled: true` and `muzzle.secrets.request: redact` with `sentinel config set`",
        ),
        _ => {
            Check::new("muzzle", Status::Ok, "built in, and it kept a sample secret from the model")
        }
    }
}

fn tool_calls(model: &Model) -> Check {
    match model.rules.action(Category::ToolCalls, Direction::Reply) {
        Action::Block => Check::new(
            "tool_calls",
            Status::Fail,
            "Muzzle blocks every tool call, so no agent can act\n help: `sentinel config set muzzle.tool_calls allow`, and the same under the model's own `muzzle`",
        ),
        _ => Check::new("tool_calls", Status::Ok, "allowed"),
    }
}
