//! `sentinel leash`: the hosts that this project's sandboxes may reach.

use std::path::Path;
use std::process::ExitCode;

use clap::Subcommand;
use sentinel_guard::audit;
use sentinel_guard::record::{Entry, Event};
use sentinel_guard::{Places, Project};
use sentinel_harness::{Remembered, live};
use sentinel_host::hosts::{self, Span};
use sentinel_policy::{HostRule, text};
use serde_json::json;

use crate::{output, trails};

#[derive(Subcommand)]
pub enum LeashCommand {
    /// Let a running sandbox reach a host until it ends
    Allow {
        #[arg(value_name = "HOST[:PORT]")]
        host: HostRule,
        /// For one connection
        #[arg(long, conflicts_with = "always")]
        once: bool,
        /// For every sandbox of this project, now and later
        #[arg(long, conflicts_with = "run")]
        always: bool,
        /// As root on an installed host: let the leashed user's commands reach it at all
        #[arg(long, conflicts_with_all = ["once", "always", "run"])]
        machine: bool,
        /// This sandbox, when there are several
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Withdraw a host and close its connections
    Revoke {
        #[arg(value_name = "HOST[:PORT]")]
        host: HostRule,
        /// As root on an installed host: take it off the machine's list
        #[arg(long, conflicts_with = "run")]
        machine: bool,
        /// Only from this sandbox
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Show this project's lasting grants and every running sandbox
    List {
        #[arg(long)]
        json: bool,
    },
    /// Show what sandboxes reached and what they were refused
    Log {
        /// Only this run
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        #[arg(long)]
        json: bool,
    },
}

impl LeashCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Self::Allow { host, machine: true, .. } | Self::Revoke { host, machine: true, .. } =
            &self
        {
            return Ok(sentinel_host::system::list_host(host, matches!(self, Self::Allow { .. }))
                .map(|()| ExitCode::SUCCESS)?);
        }
        let (places, project) = (trails::places()?, Project::containing(Path::new("."))?);
        match self {
            Self::Allow { host, once, always, run, .. } => {
                let span = if always {
                    Span::Always
                } else if once {
                    Span::Once
                } else {
                    Span::Run
                };
                let told = hosts::allow(&places, Some(&project), run.as_deref(), &host, span)?;
                if always {
                    output::note(format_args!(
                        "Sandboxes of this project may reach {host}, unless the policy forbids it."
                    ));
                }
                let once = if once { " once" } else { "" };
                told.iter().for_each(|run| {
                    output::note(format_args!("Run {run} may reach {host}{once}."))
                });
            }
            Self::Revoke { host, run, .. } => {
                hosts::revoke(&places, Some(&project), run.as_deref(), &host)?;
                output::note(format_args!("Revoked {host}."));
            }
            Self::List { json } => list(&places, &project, json)?,
            Self::Log { run, json } => log(&places, &project, run.as_deref(), json)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(places: &Places, project: &Project, json: bool) -> anyhow::Result<()> {
    let (always, running) = (Remembered::of(places, project)?.hosts, live::all(places));
    if json {
        return Ok(output::json(&json!({"always": always, "running": running}))?);
    }
    let names =
        |hosts: &[HostRule]| hosts.iter().map(HostRule::to_string).collect::<Vec<_>>().join(" ");
    let lasting = [
        "always".to_owned(),
        project.root.display().to_string(),
        names(&always),
        String::new(),
        String::new(),
    ];
    let rows = running.into_iter().map(|it| {
        [it.run, it.workspace, names(&it.hosts), it.connected.join(" "), it.waiting.join(" ")]
    });
    Ok(output::table(
        ["RUN", "WORKSPACE", "HOSTS", "CONNECTED", "WAITING"],
        (!always.is_empty()).then_some(lasting).into_iter().chain(rows),
    )?)
}

fn log(places: &Places, project: &Project, run: Option<&str>, json: bool) -> anyhow::Result<()> {
    let (id, mut records) = (project.id()?, Vec::new());
    for trail in places
        .trails()?
        .iter()
        .filter(|it| run.is_some() || [&id, "harness"].contains(&it.family()))
    {
        audit::replay(places, trail, |Entry { record, .. }| {
            let is_wanted = matches!(record.event, Event::Egress { .. })
                && record.run.starts_with(run.unwrap_or_default());
            records.extend(is_wanted.then_some(record));
        })?;
    }
    records.sort_by_key(|record| record.time);
    if json {
        return Ok(output::json(&records)?);
    }
    let rows = records.into_iter().filter_map(|record| {
        let Event::Egress { destination, decision, findings } = record.event else { return None };
        let reason = findings.into_iter().next().map(|it| it.message).unwrap_or_default();
        Some([
            output::local_time(record.time),
            record.run,
            text::word(&decision),
            destination,
            reason,
        ])
    });
    Ok(output::table(["TIME", "RUN", "DECISION", "DESTINATION", "REASON"], rows)?)
}
