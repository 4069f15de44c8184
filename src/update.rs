//! `sentinel update` and `sentinel addon`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::{Name, Settings};
use sentinel_host::release::Manifest;
use sentinel_host::{addon, update};
use serde_json::json;

use crate::{output, system};

#[derive(Args)]
pub struct Update {
    /// Only say whether there is a newer version
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long, requires = "check")]
    json: bool,
}

#[derive(Subcommand)]
pub enum AddonCommand {
    /// List the add-ons that are installed or on offer
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Install or update an add-on, and approve its tools
    Install { slug: Name },
    /// Remove an add-on. Its configuration stays
    Remove { slug: Name },
    /// The half of `install` that is done as the leashed user
    #[command(hide = true)]
    Register { slug: Name },
}

impl Update {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (settings, own) = (&Settings::load()?, env!("CARGO_PKG_VERSION"));
        let (newer, verb) = match self.check {
            true => (
                Manifest::fetch(settings)?.newer(settings).map(|it| it.version.to_string()),
                "is out; `sentinel update` installs it",
            ),
            false => (update::install(settings, |step| output::note(step))?, "is installed"),
        };
        match newer {
            _ if self.json => output::fields(true, [json!({"version": own, "newer": newer})]),
            Some(version) => output::done(format_args!("version {version} {verb}")),
            None => output::done(format_args!("version {own} is the newest")),
        }
    }
}

impl AddonCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        // Each of these steps down from root, since it works in the state.
        let then = |words: &[&str]| anyhow::Ok(system::again(words)?.status()?.success());
        match self {
            Self::List { json } => {
                let offer = Manifest::fetch(settings)
                    .inspect_err(|it| output::note(format_args!("warning: {it}")))
                    .ok();
                output::listing(
                    json,
                    &addon::list(settings, offer.as_ref()),
                    "there are no add-ons",
                    ["SLUG", "OFFERED", "STATE", "DESCRIPTION"],
                    |it| {
                        let state = if it.outdated {
                            "outdated"
                        } else if it.installed {
                            "installed"
                        } else {
                            ""
                        };
                        [
                            it.slug.to_string(),
                            it.version.clone().unwrap_or_default(),
                            state.to_owned(),
                            it.description.clone(),
                        ]
                    },
                )
            }
            Self::Install { slug } => {
                output::note(format_args!(
                    "its configuration is {}",
                    addon::fetch(settings, &slug)?.display()
                ));
                Ok(u8::from(
                    !(then(&["addon", "register", &slug])? && then(&["mcp", "trust", &slug])?),
                )
                .into())
            }
            Self::Register { slug } => output::done(format_args!(
                "`{}` is an MCP server now",
                addon::register(settings, &slug)?.name
            )),
            Self::Remove { slug } => {
                addon::discard(settings, &slug)?;
                Ok(u8::from(!then(&["mcp", "remove", &slug])?).into())
            }
        }
    }
}
