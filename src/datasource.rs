//! `sentinel datasource`.

use std::path;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Subcommand};
use sentinel_harness::datasource::{Datasource, Kind, NewDatasource, Summary};
use sentinel_harness::{Definition, Name, Settings};
use sentinel_policy::text;
use serde_json::json;

use crate::output;

#[derive(Args)]
pub struct DatasourceCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Check a source and add it
    Add(Add),
    /// List the sources
    List,
    /// Reach a source, check its user's rights and show its schema
    Test { name: Name },
    /// Fetch a git source, or all of them
    Sync { name: Option<Name> },
    /// Forget a source, with its password and its mirror
    Remove { name: Name },
}

#[derive(Args)]
struct Add {
    name: Name,
    /// files, sqlite, postgres, mongo or git
    kind: Kind,
    /// A path or a URL
    location: String,
    /// Ask for its password or token, or read that from standard input
    #[arg(long)]
    ask_password: bool,
    /// Tells models what it holds
    #[arg(long)]
    description: Option<String>,
    /// For git, in place of the default branch
    #[arg(long)]
    branch: Option<String>,
    /// For git: fetch every commit, and offer `log`
    #[arg(long)]
    history: bool,
    /// For each call; 200 by default
    #[arg(long, value_name = "COUNT")]
    max_rows: Option<usize>,
    /// For each call; 20000 by default
    #[arg(long, value_name = "COUNT")]
    max_bytes: Option<usize>,
    /// For each call; 30 by default
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
}

impl DatasourceCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        match self.verb {
            Verb::Add(add) => {
                let source = Datasource::add(settings, add.completed()?)?;
                let saved = output::saved(settings, self.json, &source.name, &source);
                if source.kind == Kind::Git {
                    output::note(format_args!(
                        "it is empty until `sentinel datasource sync {}`",
                        source.name
                    ));
                }
                saved
            }
            Verb::List => output::definitions(
                self.json,
                &Datasource::list(settings),
                "no datasources yet; `sentinel datasource add NAME KIND LOCATION` adds one",
                ["NAME", "KIND", "SYNCED", "LOCATION"],
                |Summary { source, synced }| {
                    let synced = match synced {
                        Some(it) => output::local_time(it.at),
                        None if source.kind == Kind::Git => "never".to_owned(),
                        None => "live".to_owned(),
                    };
                    [
                        source.name.to_string(),
                        text::word(&source.kind),
                        synced,
                        source.location.clone(),
                    ]
                },
            ),
            Verb::Test { name } => {
                let schema = Datasource::load(settings, &name)?.test(settings)?;
                match self.json {
                    true => output::fields(true, [json!({"name": name, "schema": schema})]),
                    false => output::done(schema),
                }
            }
            Verb::Sync { name } => sync(settings, name, self.json),
            Verb::Remove { name } => {
                Datasource::remove(settings, &name)?;
                output::done(format_args!("removed `{name}`"))
            }
        }
    }
}

impl Add {
    fn completed(self) -> anyhow::Result<NewDatasource> {
        let Self { name, kind, mut location, description, branch, history, .. } = self;
        let Self { ask_password, max_rows, max_bytes, timeout, .. } = self;
        // Anything else with a colon is a URL, right or wrong, and may hold a password.
        if !location.starts_with('~')
            && (!location.contains(':') || path::Path::new(&location).exists())
        {
            location = path::absolute(location)?.display().to_string();
        }
        let ask = || {
            let typed = output::read_secret("Password or token: ").filter(|it| !it.is_empty());
            typed.context("no password was given\n help: type it, or pipe it in")
        };
        let password = ask_password.then(ask).transpose()?;
        Ok(NewDatasource {
            name,
            kind,
            location,
            password,
            description,
            branch,
            history,
            max_rows,
            max_bytes,
            timeout,
        })
    }
}

/// One source that fails does not hold the others up.
fn sync(settings: &Settings, name: Option<Name>, as_json: bool) -> anyhow::Result<ExitCode> {
    let is_all = name.is_none();
    let names = name.map_or_else(|| Datasource::names(&settings.places), |it| vec![it]);
    let (mut done, mut code) = (Vec::new(), ExitCode::SUCCESS);
    for name in names {
        let synced = match Datasource::load(settings, &name) {
            Ok(source) if is_all && source.kind != Kind::Git => continue,
            loaded => loaded
                .and_then(|source| Ok(Summary { synced: Some(source.sync(settings)?), source })),
        };
        match synced {
            Ok(summary) => done.push(summary),
            Err(error) => {
                output::note(format_args!("error: `{name}` was not synced: {error}"));
                code = ExitCode::FAILURE;
            }
        }
    }
    output::listing(as_json, &done, "nothing was synced", ["NAME", "COMMIT", "FILES"], |it| {
        let (commit, files) = it.synced.as_ref().map_or(("", 0), |it| (&it.commit, it.files));
        [it.source.name.to_string(), format!("{commit:.12}"), files.to_string()]
    })?;
    Ok(code)
}
