//! `sentinel doctor`.

use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use sentinel::checks::{self, report};
use sentinel_guard::install::{self, Health};
use sentinel_guard::{Check, Client, Project};
use sentinel_harness::Settings;
use sentinel_host::doctor::{self, ModelChecks};

#[derive(Args)]
pub struct Doctor {
    /// Skip the call to the model
    #[arg(long)]
    no_probe: bool,
    /// Having no model yet is no failure
    #[arg(long, hide = true)]
    no_model: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Preflight {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Preflight {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        report(sentinel_host::preflight::checks(&Settings::load()?), self.json)
    }
}

impl Doctor {
    pub fn without_probe() -> Self {
        Self { no_probe: true, no_model: false, json: false }
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let checks = match Settings::load() {
            Ok(settings) => self.checks(&settings)?,
            // Every other check depends on it.
            Err(error) => vec![Check::of("configuration", Err(error))],
        };
        report(checks, self.json)
    }

    fn checks(&self, settings: &Settings) -> anyhow::Result<Vec<Check>> {
        let (places, project) = (&settings.places, Project::containing(Path::new("."))?);
        let mut checks = checks::of_guard(places, &project);
        let is_hooked =
            |client| !matches!(install::health(places, client, &project), Ok(Health::Absent));
        let is_required = !self.no_model && !Client::ALL.into_iter().any(is_hooked);
        checks
            .extend(doctor::machine(settings, ModelChecks { probes: !self.no_probe, is_required }));
        Ok(checks)
    }
}
