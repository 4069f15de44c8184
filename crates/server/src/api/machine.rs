//! Configuration, models, usage and health.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use sentinel_harness::{Grouping, models};
use sentinel_host::aliases::{self, Alias};
use sentinel_host::setup::{self, Guide, Wanted};
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_host::{ConfigFile, doctor, status};
use sentinel_muzzle::Provider;
use sentinel_muzzle::ollama::Pulling;
use serde::Deserialize;
use serde_json::{Value, json};

use super::definitions::Whole;
use crate::call::Call;
use crate::fault::{Result, unedited};
use crate::input::Nothing;
use crate::output::{DONE, Done};
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Setup {
    #[serde(default = "aliases::ollama")]
    #[schemars(with = "String")]
    provider: Provider,
    model: String,
    /// The alias. By default it is the model's own name.
    name: Option<String>,
    endpoint: Option<String>,
    api_key: Option<String>,
    /// Download an Ollama model that is missing.
    #[serde(default)]
    pull: bool,
    /// Make it the default, as it is unless this is false.
    default: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Setting {
    value: Value,
}

#[derive(Deserialize, JsonSchema)]
struct Usage {
    #[serde(default)]
    by: Grouping,
    /// Today and the days before it, in UTC. 30 by default.
    days: Option<NonZeroU16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Doctor {
    /// Also call the default model.
    #[serde(default)]
    probe: bool,
}

/// Reports a download's progress as text that belongs to no run.
struct Remote<'a>(&'a Call, bool);

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/status",
        Viewer,
        "The configuration, the services and today's use",
        |call: &Call, Nothing| Ok(status::of(&call.settings, &call.store)?.0),
    );
    routes.add(
        "GET /api/usage",
        Viewer,
        "Where tokens and money went",
        |call: &Call, Usage { by, days }| {
            Ok(json!(call.store.usage(by, days.map_or(30, Into::into))?))
        },
    );
    routes.add(
        "POST /api/doctor",
        Admin,
        "Check the sandbox, the models and the services",
        |call: &Call, Doctor { probe }| {
            Ok(doctor::machine(
                &call.settings,
                doctor::ModelChecks { probes: probe, is_required: true },
            ))
        },
    );
    routes.add("GET /api/models", Viewer, "List the aliases", |call: &Call, Nothing| {
        Ok(models::list(&call.settings))
    });
    routes.add("POST /api/models", Admin, "Add an alias", |call: &Call, alias: Alias| {
        let added = models::list(&aliases::add(&alias)?.settings()?)
            .into_iter()
            .find(|it| it.name == alias.name);
        call.record(format!("add the model {}", alias.name)).map(|()| added)
    });
    routes.add(
        "DELETE /api/models/{alias}",
        Admin,
        "Remove an alias and its stored key",
        |call: &Call, Nothing| {
            aliases::remove(call.text("alias"))?;
            call.record(format!("remove the model {}", call.text("alias"))).map(|()| DONE)
        },
    );
    routes.add(
        "POST /api/setup",
        Admin,
        "Check that a model answers, store its key, and make it the default",
        set_up,
    );
    routes.add(
        "GET /api/config",
        Admin,
        "The configuration file, even if it is broken",
        |_: &Call, Nothing| Ok(Whole::of(ConfigFile::open()?.text().to_owned())),
    );
    routes.add(
        "PUT /api/config",
        Admin,
        "Replace the configuration file with a valid one",
        |call: &Call, Whole { text, digest }| {
            save(call, "the configuration", |file| {
                unedited("the configuration", digest, file.text())?;
                file.replace(&text);
                Ok(())
            })
        },
    );
    routes.add(
        "GET /api/config/{key}",
        Admin,
        "One setting, like `tools.run_command`",
        |call: &Call, Nothing| {
            Ok(json!({"value": ConfigFile::open()?.get_json(call.text("key"))?}))
        },
    );
    routes.add(
        "PUT /api/config/{key}",
        Admin,
        "Change one setting, keeping the file's comments",
        |call: &Call, Setting { value }| {
            save(call, call.text("key"), |file| Ok(file.set_json(call.text("key"), &value)?))
        },
    );
}

fn save(call: &Call, what: &str, edit: impl FnOnce(&mut ConfigFile) -> Result<()>) -> Result<Done> {
    let mut file = ConfigFile::open()?;
    edit(&mut file)?;
    file.settings()?;
    call.record(format!("change {what}"))?;
    Ok(file.save().map(|()| DONE)?)
}

fn set_up(
    call: &Call,
    Setup { provider, model, name, endpoint, api_key, pull, default }: Setup,
) -> Result<Done> {
    let alias = name.unwrap_or_else(|| model.clone());
    let wanted = Wanted {
        agent: None,
        alias,
        provider,
        model,
        endpoint,
        key: api_key,
        is_default: default != Some(false),
    };
    setup::run(&wanted, &mut Remote(call, pull))?;
    call.record(format!("set up the model {}", wanted.alias)).map(|()| DONE)
}

impl Guide for Remote<'_> {
    fn key(&mut self, _: &str) -> Option<String> {
        None
    }

    fn may_pull(&mut self, _: &str) -> bool {
        self.1
    }

    fn pulling(&mut self, Pulling { status, completed, total }: Pulling<'_>) {
        let share = completed
            .saturating_mul(100)
            .checked_div(total)
            .map(|it| format!(": {it}% of {} MB", total / 1_000_000));
        self.0.app.pulse.say("", 0, &format!("{status}{}", share.unwrap_or_default()));
    }

    fn checking(&mut self, model: &str) {
        self.0.app.pulse.say("", 0, &format!("Calling {model} to check it"));
    }
}
