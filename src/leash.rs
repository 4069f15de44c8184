//! `sentinel leash`: the hosts that this project's sandboxes may reach.

use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use clap::Subcommand;
use sentinel_guard::record::{Entry, Event};
use sentinel_guard::{Places, Project};
use sentinel_harness::Remembered;
use sentinel_harness::live::{self, Order, Running};
use sentinel_policy::{Endpoint, HostRule, text};
use sentinel_trail::TrailError;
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
        /// This sandbox, when there are several
        #[arg(long, value_name = "ID")]
        run: Option<String>,
    },
    /// Withdraw a host and close its connections
    Revoke {
        #[arg(value_name = "HOST[:PORT]")]
        host: HostRule,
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
        let (places, project) = (trails::places()?, Project::containing(Path::new("."))?);
        match self {
            Self::Allow { host, once, always, run } => {
                allow(&places, &project, &host, once, always, run.as_deref())?
            }
            Self::Revoke { host, run } => revoke(&places, &project, &host, run.as_deref())?,
            Self::List { json } => list(&places, &project, json)?,
            Self::Log { run, json } => log(&places, &project, run.as_deref(), json)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn running(places: &Places, project: &Project, run: Option<&str>) -> anyhow::Result<Vec<Running>> {
    let (id, mut all) = (project.id()?, live::all(places));
    all.retain(|it| run.map_or(it.project == id, |run| it.run.starts_with(run)));
    Ok(all)
}

fn allow(
    places: &Places,
    project: &Project,
    host: &HostRule,
    once: bool,
    always: bool,
    run: Option<&str>,
) -> anyhow::Result<()> {
    let mut targets = running(places, project, run)?;
    let waits = |it: &Running| {
        it.waiting.iter().any(|to| Endpoint::parse(to, 0).is_ok_and(|to| host.allows(&to)))
    };
    if always {
        Remembered::change(places, project, format!("allow {host} always"), |it| {
            let is_new = !it.hosts.contains(host);
            it.hosts.extend(is_new.then(|| host.clone()));
            is_new
        })?;
        output::note(format_args!(
            "Sandboxes of this project may reach {host}, unless the policy forbids it."
        ));
    } else if targets.len() > 1 && targets.iter().filter(|it| waits(it)).count() == 1 {
        targets.retain(waits);
    } else if targets.len() != 1 {
        let problem = if targets.is_empty() {
            "no such sandbox is running"
        } else {
            "several sandboxes are running"
        };
        bail!(
            "{problem}\n help: name one from `sentinel leash list` with `--run`, or grant the project with `--always`"
        );
    }
    for target in targets {
        live::order(places, &target.run, &Order::Allow { host: host.clone(), once })?;
        output::note(format_args!(
            "Run {} may reach {host}{}.",
            target.run,
            if once { " once" } else { "" }
        ));
    }
    Ok(())
}

fn revoke(
    places: &Places,
    project: &Project,
    host: &HostRule,
    run: Option<&str>,
) -> anyhow::Result<()> {
    let mut found = false;
    for target in running(places, project, run)? {
        found |= live::order(places, &target.run, &Order::Revoke(host.clone()))?.changed;
    }
    found |= run.is_none()
        && Remembered::change(places, project, format!("revoke {host}"), |it| {
            it.hosts.extract_if(.., |it| host.withdraws(it)).count() > 0
        })?;
    if !found {
        bail!(
            "`{host}` is not granted\n help: name it as `sentinel leash list` does; one in `sandbox.hosts` is removed there"
        );
    }
    output::note(format_args!("Revoked {host}."));
    Ok(())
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
    let (id, keyring, mut records) = (project.id()?, places.keys().keyring()?, Vec::new());
    for trail in places
        .trails()?
        .iter()
        .filter(|it| run.is_some() || [&id, "harness"].contains(&it.family()))
    {
        let verification = trail.verify(&keyring, &[], |line| {
            let record = Entry::parse(line).map(|entry| entry.record);
            records.extend(record.filter(|it| {
                matches!(it.event, Event::Egress { .. })
                    && it.run.starts_with(run.unwrap_or_default())
            }));
        })?;
        if let Some(flaw) = verification.flaw {
            return Err(TrailError::Unsound { path: trail.path(), flaw }.into());
        }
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
