//! Granting and revoking the hosts that sandboxes reach.

use schemars::JsonSchema;
use sentinel_guard::{Places, Project};
use sentinel_harness::Remembered;
use sentinel_harness::live::{self, Order, Running};
use sentinel_policy::{Endpoint, HostRule};
use serde::Deserialize;

use crate::HostError;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Span {
    /// One connection.
    Once,
    /// Until the sandbox ends.
    #[default]
    Run,
    /// Every sandbox of the project, now and later.
    Always,
}

/// Gives the runs that were told. `run` is the start of a sandbox's id.
pub fn allow(
    places: &Places,
    project: Option<&Project>,
    run: Option<&str>,
    host: &HostRule,
    span: Span,
) -> Result<Vec<String>, HostError> {
    let mut targets = running(places, project, run)?;
    let waits = |it: &Running| {
        it.waiting.iter().any(|to| Endpoint::parse(to, 0).is_ok_and(|to| host.allows(&to)))
    };
    if span == Span::Always {
        let project = project.ok_or_else(|| {
            HostError::invalid("a lasting grant belongs to a project", "name its directory")
        })?;
        Remembered::change(places, project, format!("allow {host} always"), |it| {
            let is_new = !it.hosts.contains(host);
            it.hosts.extend(is_new.then(|| host.clone()));
            is_new
        })?;
    } else if targets.len() > 1 && targets.iter().filter(|it| waits(it)).count() == 1 {
        targets.retain(waits);
    } else if targets.len() != 1 {
        return Err(HostError::invalid(
            if targets.is_empty() {
                "no such sandbox is running"
            } else {
                "several sandboxes are running"
            },
            "name one from `sentinel leash list` with `--run`, or grant the project with `--always`",
        ));
    }
    let order = Order::Allow { host: host.clone(), once: span == Span::Once };
    targets.into_iter().map(|it| Ok(live::order(places, &it.run, &order)?.run)).collect()
}

/// Also closes its connections.
pub fn revoke(
    places: &Places,
    project: Option<&Project>,
    run: Option<&str>,
    host: &HostRule,
) -> Result<(), HostError> {
    let mut found = false;
    for target in running(places, project, run)? {
        found |= live::order(places, &target.run, &Order::Revoke(host.clone()))?.changed;
    }
    if let Some(project) = project.filter(|_| run.is_none()) {
        found |= Remembered::change(places, project, format!("revoke {host}"), |it| {
            it.hosts.extract_if(.., |it| host.withdraws(it)).count() > 0
        })?;
    }
    found.then_some(()).ok_or_else(|| {
        HostError::invalid(
            format!("`{host}` is not granted"),
            "name it as `sentinel leash list` does; one in `sandbox.hosts` is removed there",
        )
    })
}

fn running(
    places: &Places,
    project: Option<&Project>,
    run: Option<&str>,
) -> Result<Vec<Running>, HostError> {
    let (id, mut all) = (project.map(Project::id).transpose()?, live::all(places));
    all.retain(|it| run.map_or(Some(&it.project) == id.as_ref(), |run| it.run.starts_with(run)));
    Ok(all)
}
