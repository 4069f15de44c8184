//! `sentinel secret`: credentials that this project's programs use without holding them.

use std::path::Path;
use std::process::ExitCode;

use clap::Subcommand;
use sentinel_guard::Project;
use sentinel_harness::{Remembered, Secret};
use sentinel_policy::HostRule;

use crate::{output, trails};

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a value from standard input. Programs get a placeholder in the variable NAME
    Set {
        name: String,
        /// The one host that is sent the real value
        #[arg(long, value_name = "HOST[:PORT]")]
        host: HostRule,
        /// The one header in which the placeholder is replaced
        #[arg(long, default_value = "Authorization")]
        header: String,
    },
    /// List this project's secrets, without their values
    List {
        #[arg(long)]
        json: bool,
    },
    /// Forget a secret
    Remove { name: String },
}

impl SecretCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (places, project) = (trails::places()?, Project::containing(Path::new("."))?);
        match self {
            Self::Set { name, host, header } => {
                let secret = read(name, host, header)?;
                let done = format!(
                    "Stored `{}`. It is used once `{}` is granted too, as by `sentinel leash allow {1} --always`.",
                    secret.name, secret.host
                );
                Remembered::set_secret(&places, &project, secret)?;
                output::note(done);
            }
            Self::Remove { name } => Remembered::remove_secret(&places, &project, &name)?,
            Self::List { json } => {
                let secrets = Remembered::of(&places, &project)?.secrets.into_iter();
                if json {
                    output::json(&Vec::from_iter(secrets.map(|it| it.listed())))?;
                } else {
                    output::table(
                        ["NAME", "HOST", "HEADER"],
                        secrets.map(|it| [it.name, it.host.to_string(), it.header]),
                    )?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn read(name: String, host: HostRule, header: String) -> anyhow::Result<Secret> {
    let value = |name: &str| output::read_secret(&format!("Value of {name}: ")).unwrap_or_default();
    Ok(Secret::new(name, host, header, value)?)
}
