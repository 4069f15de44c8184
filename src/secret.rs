//! `sentinel secret`: credentials that this project's programs use without holding them.

use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use clap::Subcommand;
use sentinel_guard::Project;
use sentinel_harness::{Remembered, Secret};
use sentinel_policy::HostRule;
use serde_json::json;

use crate::{output, trails};

/// A shorter value would be masked where it is only part of a word.
const LENGTHS: std::ops::RangeInclusive<usize> = 8..=8192;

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
                Remembered::change(
                    &places,
                    &project,
                    format!("set secret {} for {}", secret.name, secret.host),
                    |it| {
                        it.secrets.retain(|known| known.name != secret.name);
                        it.secrets.push(secret);
                        true
                    },
                )?;
                output::note(done);
            }
            Self::Remove { name } => {
                let remove = |it: &mut Remembered| {
                    it.secrets.extract_if(.., |it| it.name == name).count() > 0
                };
                if !Remembered::change(&places, &project, format!("remove secret {name}"), remove)?
                {
                    bail!(
                        "this project has no secret `{name}`\n help: `sentinel secret list` lists them"
                    );
                }
            }
            Self::List { json } => {
                let secrets = Remembered::of(&places, &project)?.secrets.into_iter();
                if json {
                    output::json(&Vec::from_iter(secrets.map(
                        |it| json!({"name": it.name, "host": it.host, "header": it.header}),
                    )))?;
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
    let is_word = |text: &str, joiner| {
        !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == joiner)
    };
    if !is_word(&name, '_') || !is_word(&header, '-') || header.eq_ignore_ascii_case("host") {
        bail!(
            "that is not a variable and a header\n help: write them like `GITHUB_TOKEN` and `X-Api-Key`"
        );
    }
    if host.host().is_none() {
        bail!("a secret is bound to one host, and `{host}` is many\n help: name the host in full");
    }
    let value = output::read_secret(&format!("Value of {name}: ")).unwrap_or_default();
    if !LENGTHS.contains(&value.len())
        || value.contains(|it: char| !it.is_ascii() || it.is_control())
    {
        bail!(
            "the value is not one line of 8 to 8,192 plain characters\n help: type it at the prompt, or pipe it in"
        );
    }
    Ok(Secret { name, host, header, value })
}
