//! The policy of one sandbox, and what of other agents' files it is shown.

use std::path::{Path, PathBuf};

use sentinel_guard::{Extra, Places, Project, read_yaml};
use sentinel_policy::document::{Document, Grants};
use sentinel_policy::{Layer, Policy, Trust};
use sentinel_sandbox::{Mode, Plan};

use super::{Perimeter, Purpose};
use crate::agent::is_kept_workspace;
use crate::{Agent, Definition, HarnessError, Settings, Team, definition};

/// A workspace in the state is a project of its own, even if the home directory is a repository.
pub(super) fn project(
    places: &Places,
    workspace: &Path,
    is_apart: bool,
) -> Result<Project, HarnessError> {
    let project = Project::containing(workspace)?;
    Ok(if is_apart || is_kept_workspace(places, &project.workspace) {
        Project { root: project.workspace.clone(), ..project }
    } else {
        project
    })
}

/// The rules that bind a workspace's agent, for a person who looks into it.
pub(crate) fn policy_for_person(
    settings: &Settings,
    workspace: &Path,
    profile: Option<&Agent>,
) -> Result<Policy, HarnessError> {
    let project = project(&settings.places, workspace, false)?;
    let mut policy = policy(
        settings,
        &project,
        &Perimeter::default(),
        &Purpose { profile, ..Purpose::default() },
    )?;
    if is_kept_workspace(&settings.places, workspace) {
        policy.entrust(workspace.to_owned());
    }
    Ok(policy)
}

pub(super) fn policy(
    settings: &Settings,
    project: &Project,
    perimeter: &Perimeter,
    purpose: &Purpose<'_>,
) -> Result<Policy, HarnessError> {
    let (places, named) = (&settings.places, perimeter.policy.as_deref());
    let mut policy = project.policy(
        places,
        settings.config.document(),
        named.map_or(Extra::None, Extra::Added),
    )?;
    // A policy file that an agent writes is set aside only when its run ends. Until then it must
    // not open hosts to a child, or to another run in the same workspace.
    let may_be_planted = |layer: &Layer| {
        let is_new_to = |parent: &super::Confined| {
            parent.sandbox.plan().roots().iter().any(|root| layer.base.starts_with(root))
                && !parent
                    .gate
                    .policy()
                    .layers()
                    .iter()
                    .any(|it| it.file == layer.file && it.document == layer.document)
        };
        layer.file.ends_with(Policy::FILE_NAME)
            && (is_kept_workspace(places, &layer.base) || purpose.parent.is_some_and(is_new_to))
    };
    let profile = purpose.profile.map(|agent| profile(places, agent, project));
    let bound = |file: &PathBuf| {
        Ok(Layer {
            file: file.clone(),
            base: project.root.clone(),
            trust: Trust::Accepted,
            document: read_yaml::<Document>(file)?.limits(),
        })
    };
    let bounds = perimeter.bounds.iter().map(bound).collect::<Result<Vec<_>, HarnessError>>()?;
    for workspace in purpose.overseen.iter().filter(|it| **it != project.workspace) {
        policy.respect(workspace, rules_within(settings, workspace).ok());
    }
    policy.revise(|layers| {
        layers.extend(bounds);
        layers
            .iter_mut()
            .filter(|it| may_be_planted(it))
            .for_each(|it| it.document.policy.allow.network_hosts.clear());
        layers.extend(profile.filter(|it| definition::exists(&it.file)));
    });
    Ok(policy)
}

/// What binds the agents that work in `workspace`, and so binds whoever looks in.
fn rules_within(settings: &Settings, workspace: &Path) -> Result<Vec<Layer>, HarnessError> {
    let (places, project) = (&settings.places, project(&settings.places, workspace, false)?);
    let team =
        Team::all(settings).found.into_iter().find(|team| team.workspace(places) == workspace);
    let works_here = |agent: &Agent| {
        agent.workspace(settings) == workspace
            || team.iter().any(|it| it.members.contains(&agent.name))
    };
    let profiles = Agent::roster(settings)
        .found
        .into_iter()
        .filter(works_here)
        .map(|agent| profile(places, &agent, &project));
    Ok(project
        .policy(places, settings.config.document(), Extra::None)?
        .layers()
        .iter()
        .cloned()
        .chain(profiles)
        .collect())
}

fn profile(places: &Places, agent: &Agent, project: &Project) -> Layer {
    Layer {
        file: Agent::file(places, &agent.name),
        base: project.workspace.clone(),
        trust: Trust::Accepted,
        document: agent.document(),
    }
}

/// Adds to the plan, read-only, each workspace that can be shown safely. Warns of the others.
pub(super) fn oversee(
    plan: &mut Plan,
    policy: &mut Policy,
    grants: &Grants,
    workspaces: &[PathBuf],
    mode: Mode,
) -> Vec<String> {
    let own = plan.workspace().to_owned();
    let mut with = |more: &[PathBuf]| {
        let grants = Grants { read: [&grants.read, more].concat(), ..grants.clone() };
        Plan::new(&own, &grants, policy)
            .ok()
            .filter(|it| mode == Mode::Full || it.hidden().next().is_none())
    };
    let others: Vec<_> = workspaces.iter().filter(|it| !it.starts_with(&own)).cloned().collect();
    if others.is_empty() {
        return Vec::new();
    }
    if let Some(wider) = with(&others) {
        *plan = wider;
        return Vec::new();
    }
    let (shown, withheld): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|it| with(std::slice::from_ref(it)).is_some());
    with(&shown).into_iter().for_each(|wider| *plan = wider);
    let warning = |it: &PathBuf| {
        format!(
            "the workspace `{}` cannot be shown safely, so this run does not see it",
            it.display()
        )
    };
    withheld.iter().map(warning).collect()
}
