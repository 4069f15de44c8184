//! `sentinel token` and `sentinel endpoint`.

use std::num::NonZeroU32;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use sentinel_harness::{Definition, Face, Name, Scope, Settings};
use sentinel_host::Endpoint;
use sentinel_host::tokens::{self, Issued, Role};
use sentinel_policy::text;
use serde_json::json;

use crate::output;

#[derive(Args)]
pub struct TokenCommand {
    #[command(subcommand)]
    verb: TokenVerb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum TokenVerb {
    /// Make a token and print it, this once
    Create {
        name: Name,
        /// [default: admin for the first token, and then viewer]
        #[arg(long, value_parser = role())]
        role: Option<Role>,
    },
    /// List the tokens, and the logins of browsers and phones
    List,
    /// End a token or a login at once
    Revoke { name: String },
}

#[derive(Args)]
pub struct EndpointCommand {
    #[command(subcommand)]
    verb: EndpointVerb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum EndpointVerb {
    /// Add an endpoint and print its token, this once
    #[command(alias = "add")]
    Create {
        name: Name,
        /// [default: the head agent]
        #[arg(long, value_name = "NAME", group = "scope")]
        agent: Option<Name>,
        #[arg(long, value_name = "NAME", group = "scope")]
        team: Option<Name>,
        #[arg(long, value_name = "NAME", group = "scope")]
        workflow: Option<Name>,
        /// What to do with each request. Without it, the request is the task
        #[arg(long, value_name = "TEXT")]
        prompt: Option<String>,
        /// Reply at once with the run's id, as a webhook's sender expects
        #[arg(long = "async")]
        is_async: bool,
        /// Runs that it may start in a minute [default: 60]
        #[arg(long, value_name = "COUNT")]
        rate_limit: Option<NonZeroU32>,
    },
    /// List the endpoints
    List,
    /// Replace an endpoint's token
    Token { name: Name },
    /// Remove an endpoint and its token
    Remove { name: Name },
}

pub fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(["viewer", "operator", "admin"])
        .try_map(|word| serde_json::from_value(word.into()))
}

impl TokenCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        match self.verb {
            TokenVerb::Create { name, role } => {
                show(&tokens::create(settings, &name, role)?, self.json)
            }
            TokenVerb::Revoke { name } => {
                output::done(tokens::revoke(settings, &name).map(|()| format!("revoked `{name}`"))?)
            }
            TokenVerb::List => output::listing(
                self.json,
                &tokens::list(settings)?,
                "no tokens yet; `sentinel token create NAME` makes one",
                ["NAME", "ROLE", "CREATED", "EXPIRES"],
                |it| {
                    [
                        it.name.clone(),
                        text::word(&it.role),
                        output::local_time(it.created),
                        it.expires.map_or("never".to_owned(), output::local_time),
                    ]
                },
            ),
        }
    }
}

impl EndpointCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        match self.verb {
            EndpointVerb::Create { name, agent, team, workflow, prompt, is_async, rate_limit } => {
                let scope = agent
                    .map(Scope::Agent)
                    .or(team.map(Scope::Team))
                    .or(workflow.map(Scope::Workflow));
                let fields = json!({"scope": scope.unwrap_or_default(), "prompt": prompt, "wait": !is_async, "rate_limit": rate_limit});
                let (_, issued) = Endpoint::create(settings, &name, fields)?;
                output::note(format_args!(
                    "`sentinel api` serves it at http://127.0.0.1:{}/endpoints/{name}",
                    Face::Api.default_port()
                ));
                show(&issued, self.json)
            }
            EndpointVerb::Token { name } => {
                show(&Endpoint::renew_token(settings, &name)?, self.json)
            }
            EndpointVerb::Remove { name } => output::done(
                Endpoint::close(settings, &name).map(|()| format!("removed `{name}`"))?,
            ),
            EndpointVerb::List => output::definitions(
                self.json,
                &Endpoint::all(settings),
                "no endpoints yet; `sentinel endpoint create NAME` makes one",
                ["NAME", "SCOPE", "REPLIES", "RUNS A MINUTE"],
                |it| {
                    let manner = if !it.enabled {
                        "never"
                    } else if it.wait {
                        "at the end"
                    } else {
                        "at once"
                    };
                    [
                        it.name.to_string(),
                        it.scope.to_string(),
                        manner.to_owned(),
                        it.rate_limit.to_string(),
                    ]
                },
            ),
        }
    }
}

fn show(issued: &Issued, as_json: bool) -> anyhow::Result<ExitCode> {
    if as_json {
        return output::fields(true, [json!(issued)]);
    }
    output::note(format_args!(
        "`{}` has the role {}. Keep this, since it is not shown again:",
        issued.about.name,
        text::word(&issued.about.role)
    ));
    output::done(&issued.token)
}
