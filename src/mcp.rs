//! `sentinel mcp`.

use std::path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use sentinel_harness::mcp::{Server, ToolDefinition};
use sentinel_harness::{Definition, Draft, Name, Settings};
use sentinel_policy::text;
use serde_json::{Value, json};

use crate::agent::Reach;
use crate::output;
use crate::tool::{Object, object};

#[derive(Args)]
pub struct McpCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Add a server, and approve the tools that it has now
    Add(Box<Add>),
    /// List the servers
    List,
    /// Start a server and list its tools, or call one
    Test {
        name: Name,
        /// The server's own name for a tool to call
        tool: Option<String>,
        /// A JSON object
        #[arg(default_value = "{}", value_parser = object)]
        arguments: Object,
    },
    /// Read a server's new and changed tools, and approve them
    Trust { name: Name },
    /// Offer a server's approved tools to agents
    Enable { name: Name },
    /// Keep a server, and offer none of its tools
    Disable { name: Name },
    /// Delete a server, with its approvals and its workspace
    Remove { name: Name },
}

#[derive(Args)]
struct Add {
    name: Name,
    /// The address of a streamable HTTP server
    #[arg(long, required_unless_present = "command", conflicts_with = "command")]
    url: Option<String>,
    /// A header for each request to it
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A variable for its program. Without a value, the present one is stored
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    #[command(flatten)]
    reach: Reach,
    /// Offer its tools to runs that nobody follows, too
    #[arg(long)]
    unattended: bool,
    /// For its start, and for each call; 60 by default
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Only save it: start nothing and approve nothing
    #[arg(long)]
    disabled: bool,
    /// The program of a stdio server, and its arguments
    #[arg(last = true)]
    command: Vec<String>,
}

impl McpCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        let places = &settings.places;
        let switch = |name: Name, enabled: bool| {
            let draft = Draft::change(settings, &name, json!({ "enabled": enabled }))?;
            output::saved(settings, self.json, &name, &Server::save(settings, draft)?)
        };
        match self.verb {
            Verb::Add(add) => {
                let name = add.name.clone();
                let draft = Draft::<Server>::create(settings, &name, add.fields()?)?;
                if !draft.value.enabled {
                    return output::saved(
                        settings,
                        self.json,
                        &name,
                        &Server::save(settings, draft)?,
                    );
                }
                let tools = reviewed(settings, &draft.value, &[])?;
                let server = Server::save(settings, draft)?;
                server.trust(settings, &tools)?;
                list_tools(&server, &tools, &tools, self.json)
            }
            Verb::Trust { name } => {
                let server = Server::load(settings, &name)?;
                let tools = reviewed(settings, &server, &server.approved(places)?)?;
                server.trust(settings, &tools)?;
                list_tools(&server, &tools, &tools, self.json)
            }
            Verb::Test { name, tool: None, .. } => {
                let server = Server::load(settings, &name)?;
                let approved = server.approved(places)?;
                list_tools(&server, server.connect(settings)?.tools()?, &approved, self.json)
            }
            Verb::Test { name, tool: Some(tool), arguments } => {
                let server = Server::load(settings, &name)?;
                settings.record_change(format!("test the tool {}", server.tool_name(&tool)))?;
                let reply = server.connect(settings)?.call(&tool, arguments)?;
                match self.json {
                    true => output::json(&json!({"output": reply.text, "error": reply.is_error}))?,
                    false => output::line(&reply.text)?,
                }
                Ok(ExitCode::from(u8::from(reply.is_error)))
            }
            Verb::List => output::definitions(
                self.json,
                &Server::all(settings),
                "no MCP servers yet; `sentinel mcp add NAME -- COMMAND` adds one",
                ["NAME", "OFFERED TO", "TOOLS", "SERVER"],
                |it| {
                    let offered = match (it.enabled, it.unattended) {
                        (false, _) => "no run",
                        (true, false) => "attended runs",
                        (true, true) => "all runs",
                    };
                    let (tools, shown) = (it.approved(places).map_or(0, |it| it.len()), json!(it));
                    let words =
                        shown.get("command").and_then(Value::as_array).into_iter().flatten();
                    let words = words.chain(shown.get("url")).flat_map(Value::as_str);
                    let server = words.map(text::shell_word).collect::<Vec<_>>().join(" ");
                    [it.name.to_string(), offered.to_owned(), tools.to_string(), server]
                },
            ),
            Verb::Enable { name } => switch(name, true),
            Verb::Disable { name } => switch(name, false),
            Verb::Remove { name } => {
                Server::remove(settings, &name)?;
                output::done(format_args!("removed `{name}`"))
            }
        }
    }
}

impl Add {
    fn fields(self) -> anyhow::Result<Value> {
        let header = |it: &String| {
            let parts = it.split_once(':');
            let (name, value) =
                parts.context("a header has no colon\n help: write `NAME: VALUE`")?;
            Ok((name.trim().to_owned(), value.trim().into()))
        };
        let variable = |it: &String| match (it.split_once('='), std::env::var(it)) {
            (Some((name, value)), _) => Ok((name.to_owned(), value.into())),
            (None, Ok(value)) => Ok((it.clone(), value.into())),
            (None, Err(_)) => bail!("`{it}` is not set\n help: set it, or write `{it}=VALUE`"),
        };
        // The server works in a folder of its own.
        let anchored =
            |word: String| match word == "." || word.starts_with("./") || word.starts_with("../") {
                true => Ok(path::absolute(word)?.display().to_string()),
                false => Ok(word),
            };
        let headers: Object = self.header.iter().map(header).collect::<anyhow::Result<_>>()?;
        let env: Object = self.env.iter().map(variable).collect::<anyhow::Result<_>>()?;
        let command: Vec<_> =
            self.command.into_iter().map(anchored).collect::<anyhow::Result<_>>()?;
        Ok(json!({
            "enabled": !self.disabled,
            "unattended": self.unattended,
            "command": Some(command).filter(|it| !it.is_empty()),
            "env": Some(env).filter(|it| !it.is_empty()),
            "sandbox": self.reach.written()?,
            "url": self.url,
            "headers": Some(headers).filter(|it| !it.is_empty()),
            "timeout": self.timeout,
        }))
    }
}

/// The server's tools, once the person has agreed to those that are new or changed.
fn reviewed(
    settings: &Settings,
    server: &Server,
    approved: &[ToolDefinition],
) -> anyhow::Result<Vec<ToolDefinition>> {
    let tools = server.connect(settings)?.tools()?.to_vec();
    let changes = server.changes(approved, &tools);
    if !changes.is_empty() {
        output::note(changes);
        if !output::confirm("Show these definitions to models?")? {
            bail!("nothing was approved\n help: run the command again to change your mind");
        }
    }
    Ok(tools)
}

fn list_tools(
    server: &Server,
    tools: &[ToolDefinition],
    approved: &[ToolDefinition],
    as_json: bool,
) -> anyhow::Result<ExitCode> {
    let entry = |it: &ToolDefinition| {
        let name = server.tool_name(&it.name);
        json!({"name": name, "approved": approved.contains(it), "definition": it})
    };
    if as_json {
        output::json(&Vec::from_iter(tools.iter().map(entry)))?;
        return Ok(ExitCode::SUCCESS);
    }
    output::listing(
        false,
        tools,
        "the server has no tools",
        ["TOOL", "APPROVED", "DESCRIPTION"],
        |it| {
            let approved = if approved.contains(it) { "yes" } else { "no" };
            [
                server.tool_name(&it.name),
                approved.to_owned(),
                text::shorten(&it.description, 80).into(),
            ]
        },
    )
}
