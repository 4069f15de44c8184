//! `sentinel tool`, also written `sentinel tools`.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Subcommand};
use sentinel_harness::authored::{Authored, ToolId};
use sentinel_harness::{Bundle, Settings};
use sentinel_policy::HostRule;
use serde_json::{Map, Value, json};

use crate::{output, secret};

pub type Object = Map<String, Value>;

#[derive(Args)]
pub struct ToolCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Copy in a script, or a folder with its tool.yaml
    Add {
        name: ToolId,
        path: PathBuf,
        #[command(flatten)]
        fields: Fields,
        /// Keep it among the uploads, as mcp__sentinel-uploads__NAME
        #[arg(long)]
        upload: bool,
        /// Replace a tool of the same name
        #[arg(long)]
        replace: bool,
    },
    /// List the tools
    List,
    /// Show a tool's manifest and code
    Show { name: ToolId },
    /// Read a tool's code, and let agents run it until it changes
    Trust { name: ToolId },
    /// Run a tool once, in a sandbox around the current directory
    Test {
        name: ToolId,
        /// A JSON object
        #[arg(default_value = "{}", value_parser = object)]
        arguments: Object,
    },
    /// Bind a credential from standard input to one tool, which gets a placeholder in VARIABLE
    Secret {
        name: ToolId,
        variable: String,
        /// The one host that is sent the real value
        #[arg(long, value_name = "HOST[:PORT]", required_unless_present = "remove")]
        host: Option<HostRule>,
        /// The one header in which the placeholder is replaced
        #[arg(long, default_value = "Authorization")]
        header: String,
        /// Take the credential away
        #[arg(long, conflicts_with = "host")]
        remove: bool,
    },
    /// Install the Python packages that a tool requires, or that every tool does
    InstallReqs { name: Option<ToolId> },
    /// Delete a tool, with its trust and its credentials
    Remove { name: ToolId },
}

#[derive(Args)]
struct Fields {
    /// What the model is told of it
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A JSON Schema for its arguments
    #[arg(long, value_name = "JSON", value_parser = object)]
    parameters: Option<Object>,
    /// It reads something that changes, so the same call again is no loop
    #[arg(long)]
    repeatable: bool,
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// A Python package that it needs
    #[arg(long, value_name = "PACKAGE")]
    requirement: Option<Vec<String>>,
}

impl ToolCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        let places = &settings.places;
        let load = |id: ToolId| Authored::load(places, &id.settled(places));
        match self.verb {
            Verb::Add { mut name, path, fields, upload, replace } => {
                name.is_upload |= upload;
                let fields = json!({
                    "description": fields.description,
                    "parameters": fields.parameters,
                    "repeatable": fields.repeatable.then_some(true),
                    "timeout": fields.timeout,
                    "requirements": fields.requirement,
                });
                let tool = Authored::add(settings, &name, Bundle::read(&path)?, &fields, replace)?;
                if self.json {
                    return output::fields(true, [json!(tool)]);
                }
                output::done(format_args!("added `{name}`; `sentinel tool trust {name}` trusts it"))
            }
            Verb::List => output::definitions(
                self.json,
                &Authored::all(places),
                "no tools yet; `sentinel tool add NAME PATH` adds one",
                ["NAME", "TRUSTED", "DESCRIPTION"],
                |it| {
                    let trusted = if it.trusted { "yes" } else { "no" };
                    [it.id.to_string(), trusted.to_owned(), it.manifest.description.clone()]
                },
            ),
            Verb::Show { name } => {
                let tool = load(name)?;
                let folder = tool.id.folder(places).display().to_string();
                let derived = json!({ "folder": folder, "code": tool.files.shown() });
                output::fields(self.json, [json!(tool), derived])
            }
            Verb::Trust { name } => {
                let tool = load(name)?;
                output::note(tool.review());
                if !output::confirm("Trust this code?")? {
                    bail!("nothing was trusted\n help: `sentinel tool remove` deletes the tool");
                }
                tool.id.trust(settings, tool.digest)?;
                output::done(format_args!("trusted `{}` until it changes", tool.id))
            }
            Verb::Test { name, arguments } => {
                let ran = load(name)?.test(settings, env::current_dir()?, &arguments)?;
                if self.json {
                    output::json(&ran)?;
                } else {
                    output::line(ran.output.trim_end())?;
                    ran.remarks.iter().for_each(output::note);
                }
                Ok(ExitCode::from(u8::from(!ran.succeeded)))
            }
            Verb::Secret { name, variable, host, header, remove } => {
                let id = load(name)?.id;
                let secret = host.map(|it| secret::read(variable.clone(), it, header));
                id.bind(settings, &variable, secret.transpose()?)?;
                let verb = if remove { "no longer has" } else { "alone has" };
                output::done(format_args!("`{id}` {verb} `{variable}`"))
            }
            Verb::InstallReqs { name } => {
                let ids = name.map_or_else(|| ToolId::all(places), |it| vec![it]);
                let mut status = ExitCode::SUCCESS;
                for id in ids {
                    match load(id).and_then(|it| it.install_requirements(settings).map(|()| it)) {
                        Ok(tool) => output::line(format_args!("`{}` has what it needs", tool.id))?,
                        Err(error) => {
                            output::note(format_args!("error: {error}"));
                            status = ExitCode::FAILURE;
                        }
                    }
                }
                Ok(status)
            }
            Verb::Remove { name } => {
                let id = name.settled(places);
                id.remove(settings)?;
                output::done(format_args!("removed `{id}`"))
            }
        }
    }
}

pub fn object(text: &str) -> Result<Object, String> {
    serde_json::from_str(text)
        .map_err(|_| "write one JSON object, like '{\"path\": \"src\"}'".to_owned())
}
