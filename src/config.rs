//! `sentinel config` and `sentinel model`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::{Settings, models};
use sentinel_host::ConfigFile;
use sentinel_host::aliases::{self, Alias};
use sentinel_muzzle::Provider;
use sentinel_policy::text;

use crate::output;

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Print a setting
    Get {
        /// Like `profile`, `tools.run_command` or `models.NAME.model`
        key: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change a setting, keeping the file's comments
    Set {
        key: String,
        /// A word, a number, text, or YAML like `[a, b]`
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
}

#[derive(Subcommand)]
pub enum ModelCommand {
    /// Add an alias. `sentinel setup` also stores and tests a key
    Add(Add),
    /// List the aliases
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove an alias and its stored key
    Remove { name: String },
}

#[derive(Args)]
pub struct Add {
    /// The alias
    name: String,
    /// ollama, openai, anthropic or gemini
    #[arg(long, default_value = "ollama", value_parser = provider)]
    provider: Provider,
    /// The provider's name for the model
    #[arg(long)]
    model: String,
    /// The provider's base URL
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The variable that holds the key
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// An alias to turn to when this one fails
    #[arg(long, value_name = "NAME")]
    fallback: Vec<String>,
}

pub fn provider(word: &str) -> Result<Provider, String> {
    let found = Provider::ALL.into_iter().find(|it| text::word(it) == word);
    found.ok_or_else(|| "write `ollama`, `openai`, `anthropic` or `gemini`".to_owned())
}

impl ConfigCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut file = ConfigFile::open()?;
        match self {
            Self::Get { key, json: true } => output::json(&file.get_json(&key)?)?,
            Self::Get { key, json: false } => output::line(file.get(&key)?)?,
            Self::Set { key, value } => {
                file.set(&key, &value)?;
                file.save()?;
                output::line(format_args!("set `{key}` in {}", file.path().display()))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl ModelCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Add(add) => add.run()?,
            Self::List { json } => list(json)?,
            Self::Remove { name } => {
                aliases::remove(&name)?;
                output::line(format_args!("removed `{name}`"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Add {
    fn run(self) -> anyhow::Result<()> {
        let Self { name, provider, model, endpoint, api_key_env, fallback } = self;
        let fallbacks = Some(fallback).filter(|it| !it.is_empty());
        let alias = Alias { name, provider, model, endpoint, api_key_env, fallbacks };
        let file = aliases::add(&alias)?;
        Ok(output::line(format_args!("added `{}` to {}", alias.name, file.path().display()))?)
    }
}

fn list(json: bool) -> anyhow::Result<()> {
    let listed = models::list(&Settings::load()?);
    if json {
        output::json(&listed)?;
    } else if listed.is_empty() {
        output::note("no models are configured; add one with `sentinel setup`");
    } else {
        let rows = listed.into_iter().map(|it| {
            let name = if it.is_default { it.name + " (default)" } else { it.name };
            [name, text::word(&it.provider), it.model, it.endpoint, it.fallbacks.join(", ")]
        });
        output::table(["NAME", "PROVIDER", "MODEL", "ENDPOINT", "FALLBACKS"], rows)?;
    }
    Ok(())
}
