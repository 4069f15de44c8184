//! `sentinel init`, `sentinel disable` and `sentinel release`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use sentinel_guard::audit;
use sentinel_guard::install::{self, Coverage, Health, Installed};
use sentinel_guard::{Client, Level, Project, Workload};
use sentinel_policy::text;

use crate::{checks, output, trails};

#[derive(Args)]
#[group(skip)]
pub struct Init {
    /// The agent CLI
    #[arg(value_parser = client(), required = true)]
    client: Option<Client>,
    /// Every project, and not just this one
    #[arg(long)]
    user: bool,
    /// Start from a policy that lists this stack's API hosts
    #[arg(long)]
    workload: Option<Stack>,
}

#[derive(Args)]
pub struct Target {
    /// The agent CLI
    #[arg(value_parser = client())]
    client: Client,
    /// Every project, and not just this one
    #[arg(long)]
    user: bool,
}

#[derive(Args)]
pub struct Release {
    /// The agent to return to normal
    #[arg(long, value_name = "ID", value_parser = client())]
    agent: Client,
    /// In every project, and not just this one
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Stack {
    GoogleWorkspace,
    #[value(name = "microsoft-365")]
    Microsoft365,
}

fn client() -> impl TypedValueParser<Value = Client> {
    PossibleValuesParser::new(Client::ALL.map(Client::name))
        .try_map(|name| Client::named(&name).ok_or("unknown client"))
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.client.context("name an agent CLI")?;
        let (places, user) = (trails::places()?, self.user);
        let workload = self.workload.map(|stack| match stack {
            Stack::GoogleWorkspace => Workload::GoogleWorkspace,
            Stack::Microsoft365 => Workload::Microsoft365,
        });
        let Installed { settings, policy, wrote_policy, changed_settings } =
            install::init(&places, client, Coverage::here(user)?, workload)?;
        output::line(format_args!(
            "{} {}",
            if wrote_policy { "wrote the starter policy" } else { "kept the policy in" },
            policy.display()
        ))?;
        if workload.is_some() && !wrote_policy {
            output::note(
                "warning: `--workload` only shapes a new policy, so its hosts were not added",
            );
        }
        output::line(format_args!(
            "the hook {} registered in {}",
            if changed_settings { "is now" } else { "was already" },
            settings.display()
        ))?;
        match install::health(&places, client, &Project::containing(Path::new("."))?)? {
            Health::Active => output::line(format_args!(
                "{client} is guarded in {}",
                if user { "every project" } else { "this project" }
            ))?,
            health => {
                checks::inactive(client, &health).into_iter().try_for_each(|(problem, help)| {
                    output::line(format_args!("{problem}\n help: {help}"))
                })?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Target {
    pub fn disable(self) -> anyhow::Result<ExitCode> {
        output::line(install::disable(
            &trails::places()?,
            self.client,
            &Coverage::here(self.user)?,
        )?)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Release {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (places, agent) = (trails::places()?, self.agent.name());
        let here = trails::of_this_project(&places)?.filter(|_| !self.all);
        let is_named = here.is_some();
        let mut released = false;
        for trail in here.map_or_else(|| audit::live(&places), |trail| Ok(vec![trail]))? {
            if let Some(level) = install::release(&places, trail.name(), agent, is_named)? {
                let was = if level == Level::Normal {
                    "was not restricted".to_owned()
                } else {
                    format!("was {}", text::word(&level))
                };
                output::line(format_args!(
                    "released {agent} in {}: it {was}, and its violations count from zero",
                    trail.name()
                ))?;
                released = true;
            }
        }
        if !released && !self.all {
            bail!(
                "this project has no trail, and `{agent}` is restricted in no other\n help: run this in the project's directory"
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
