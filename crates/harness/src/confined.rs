//! A sandbox with its Leash and its gate: what `exec` and every run stand on.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sentinel_guard::record::Event;
use sentinel_guard::{Extra, Gate, Identity, Project, Recorder};
use sentinel_leash::{Connector, Leash, Refusal};
use sentinel_policy::document::Grants;
use sentinel_policy::{Policy, path};
use sentinel_sandbox::{Confinement, Environment, Launch, Options, Plan, Sandbox, Streams};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::egress::{EgressLog, SandboxNetwork};
use crate::hints::{self, Hint};
use crate::{HarnessError, Settings, models};

/// The trail's attestation lists this many paths of each kind, and counts the rest.
const MAX_ATTESTED_PATHS: usize = 50;

/// What the person chose for one sandbox, on top of the policy files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub workspace: PathBuf,
    pub grants: Grants,
    /// A policy file that the person named, and thereby accepted.
    pub policy: Option<PathBuf>,
}

pub(crate) struct Purpose<'a> {
    pub agent: &'a str,
    pub run: &'a str,
    /// The project's own trail, when absent.
    pub trail: Option<&'a str>,
    pub streams: Option<&'a Streams>,
    /// A directory of ours, and where it appears inside.
    pub lent: Option<(&'a Path, &'a Path)>,
}

pub(crate) struct Confined {
    // The sandbox ends first, so that Leash sees its connections close.
    pub sandbox: Sandbox,
    _leash: Leash,
    pub gate: Gate,
    egress: Arc<EgressLog>,
    connector: Connector,
    dead_ends: Cell<u64>,
    pub attestation: Value,
    /// Protections that are missing, and grants that were ignored.
    pub warnings: Vec<String>,
    /// Where a policy file would be, if the workspace had none at the start.
    absent_policy: Option<PathBuf>,
}

pub(crate) struct Closed {
    pub gate: Gate,
    pub refusals: Vec<Refusal>,
    pub warning: Option<String>,
}

impl Confined {
    pub(crate) fn start(
        launch: Launch,
        settings: &Settings,
        scope: &Scope,
        purpose: &Purpose<'_>,
    ) -> Result<Self, HarnessError> {
        let Settings { places, config } = settings;
        let gaps = settings.gaps()?;
        let project = Project::containing(&scope.workspace)?;
        let mut policy = project.policy(
            places,
            config.document(),
            scope.policy.as_deref().map_or(Extra::None, Extra::Added),
        )?;
        let mut grants = policy.grants();
        grants.join(
            scope
                .grants
                .clone()
                .anchored(|it| path::absolute(it, &project.workspace, &places.home)),
        );
        let mut plan = Plan::new(&project.workspace, &grants, &mut policy)?;
        purpose.lent.iter().for_each(|(host, inside)| plan.lend(host, inside));

        let mut masker = models::masker(config);
        let mut environment = Environment::new(&plan, Recorder::user());
        Leash::variables().for_each(|(name, value)| environment.set(name, value));
        for grant in &grants.env {
            if let Some((name, value)) = environment.grant(grant)? {
                masker.learn_variable(name, &value.to_string_lossy());
            }
        }
        let trail = purpose.trail.map_or_else(|| project.id(), |name| Ok(name.to_owned()))?;
        let identity = Identity {
            agent: purpose.agent.to_owned(),
            run: purpose.run.to_owned(),
            policy: Some(policy.digest()),
            masker,
        };
        let recorder = Recorder::open(places, &trail, identity)?;

        let options = Options {
            environment,
            networks: Leash::networks(&grants.hosts),
            streams: purpose.streams,
            dangerous_skip_landlock: config.fs_sandbox == Some(false),
        };
        let (sandbox, dock) = launch.confine(plan, options)?;
        // Each relayed connection takes several descriptors. The sandbox keeps the limit it had.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let egress = Arc::new(EgressLog::new(recorder.clone()));
        let connector =
            Connector::new(grants.hosts.clone(), policy.forbidden_hosts().cloned().collect());
        let leash = Leash::start(SandboxNetwork(dock), connector.clone(), egress.clone())
            .map_err(HarnessError::Leash)?;

        let attestation = json!({
            "profile": config.profile,
            "sandbox": abridged(sandbox.confinement()),
            "egress": {"default": "deny", "hosts": grants.hosts},
            "gaps": gaps,
        });
        let workspace = project.workspace.display().to_string();
        recorder.defer(Event::Attestation { workspace, confinement: attestation.clone() });

        let ignored = policy.withheld().iter().map(|file| {
            format!("the grants in `{}` are ignored until you accept them with `sentinel policy accept`", file.display())
        });
        let warnings = gaps.iter().map(|gap| (*gap).to_owned()).chain(ignored).collect();
        let absent_policy = Some(project.workspace.join(Policy::FILE_NAME))
            .filter(|it| fs::symlink_metadata(it).is_err());
        let gate = Gate::new(policy, recorder);
        Ok(Self {
            sandbox,
            _leash: leash,
            gate,
            egress,
            connector,
            dead_ends: Cell::new(0),
            attestation,
            warnings,
            absent_policy,
        })
    }

    /// What was refused since the last call, and what a command that has just failed seems to lack.
    pub(crate) fn hints(&self, failed_command: Option<&str>) -> Vec<Hint> {
        let mut found: Vec<_> = self.egress.take_refusals().iter().map(Hint::from).collect();
        if let Some(command) = failed_command {
            let dead_ends = self.sandbox.dead_ends().unwrap_or(0);
            if self.dead_ends.replace(dead_ends) < dead_ends && found.is_empty() {
                found.extend(hints::addresses_named(command, &self.connector));
            }
            found.extend(hints::files_named(command, self.sandbox.plan(), self.gate.policy()));
        }
        found
    }

    /// Ends every process and connection of the sandbox.
    pub(crate) fn close(self, run: &str) -> Closed {
        let Self { sandbox, _leash: leash, gate, egress, absent_policy, .. } = self;
        drop(sandbox);
        drop(leash);
        // No mount can protect a file that does not exist, and this one would govern the next run.
        let set_aside = |file: PathBuf| {
            let aside = file.with_added_extension(format!("{run}.set-aside"));
            fs::rename(&file, &aside).ok()?;
            Some(format!(
                "a policy file appeared during the run and was renamed to `{}`",
                aside.display()
            ))
        };
        Closed {
            gate,
            refusals: egress.take_refusals(),
            warning: absent_policy.and_then(set_aside),
        }
    }
}

fn abridged(confinement: &Confinement) -> Confinement {
    let mut abridged = confinement.clone();
    for paths in [&mut abridged.hidden, &mut abridged.frozen] {
        if let Some(rest @ 1..) = paths.len().checked_sub(MAX_ATTESTED_PATHS) {
            paths.splice(MAX_ATTESTED_PATHS.., [format!("and {rest} more")]);
        }
    }
    abridged
}

/// A random id, short enough to type.
pub(crate) fn new_id() -> Result<String, HarnessError> {
    let mut bytes = [0; 6];
    getrandom::fill(&mut bytes)
        .map_err(|cause| HarnessError::File { path: "/dev/urandom".into(), cause: cause.into() })?;
    Ok(hex::encode(bytes))
}
