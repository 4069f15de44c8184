//! A sandbox with its Leash and its gate: what `exec` and every run stand on.

mod apart;
mod furnish;
mod rules;
mod start;

pub(crate) use self::rules::policy_for_person;
use std::mem;
use std::path::{Path, PathBuf};

use std::sync::{Arc, Mutex};

use sentinel_guard::{Gate, Project};
use sentinel_leash::{Leash, Refusal};
use sentinel_policy::document::Grants;
use sentinel_policy::{Endpoint, Host};
use sentinel_sandbox::{Dock, Sandbox, Streams};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::egress::EgressLog;
use crate::exec::Preset;
use crate::hints::{self, Hint};
use crate::interrupt::lock;
use crate::live::Live;
use crate::{Agent, HarnessError, Name, Secret, undo};

/// What the person chose for one sandbox, on top of the policy files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Perimeter {
    pub workspace: PathBuf,
    pub grants: Grants,
    /// A policy file that the person named, and thereby accepted.
    pub policy: Option<PathBuf>,
    /// Such files of the runs above this one. They limit it and grant it nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<PathBuf>,
    /// Ports of the sandbox's loopback that appear on the host's.
    pub publish: Vec<u16>,
    /// A connection to an unlisted host waits for `sentinel leash allow`.
    pub ask_hosts: bool,
}

#[derive(Default)]
pub(crate) struct Purpose<'a> {
    pub agent: &'a str,
    pub run: &'a str,
    /// The project's own trail, when absent.
    pub trail: Option<&'a str>,
    pub streams: Option<&'a Streams>,
    /// Where the run's large outputs are kept.
    pub outputs: Option<&'a Path>,
    pub preset: Option<&'a Preset>,
    /// Its `policy:`, `enforcement:` and `sandbox:` apply too.
    pub profile: Option<&'a Agent>,
    /// Other agents' workspaces, to read where that is possible.
    pub overseen: Vec<PathBuf>,
    /// The sandbox of the run that started this one.
    pub parent: Option<&'a Confined>,
    /// Keep what is needed to undo its changes.
    pub undo: bool,
    /// Credentials besides the project's.
    pub secrets: &'a [Secret],
    /// It gets only the perimeter's grants, and its workspace lies in the state.
    pub is_apart: bool,
}

pub(crate) struct Confined {
    // The sandbox ends first, so that Leash sees its connections close.
    pub sandbox: Sandbox,
    leash: Leash,
    pub dock: Dock,
    pub gate: Gate,
    pub project: Project,
    egress: Arc<EgressLog>,
    live: Live,
    undo: Option<undo::Recording>,
    dead_ends: Mutex<u64>,
    limit_hits: Mutex<[u64; 2]>,
    /// Where programs find [`Purpose::outputs`].
    pub outputs: PathBuf,
    /// Where programs find each of the agent's skills.
    pub skills: Vec<(Name, PathBuf)>,
    /// Where programs find the packages of authored tools.
    pub packages: Option<PathBuf>,
    pub attestation: Value,
    /// Protections that are missing, and grants that were ignored.
    pub warnings: Vec<String>,
}

pub(crate) struct Closed {
    pub gate: Gate,
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
    /// How many paths the run has changed, if that was recorded.
    pub changes: usize,
}

impl Confined {
    /// What was refused since the last call, and what a command that has just failed seems to lack.
    pub(crate) fn hints(&self, failed_command: Option<&str>) -> Vec<Hint> {
        let connector = self.leash.handle().connector();
        for address in self.sandbox.take_refused().into_iter().filter(|_| failed_command.is_some())
        {
            let endpoint =
                Endpoint { host: Host::Address(address.ip().to_canonical()), port: address.port() };
            connector
                .check(&endpoint)
                .err()
                .inspect(|it| sentinel_leash::Sink::refused(&*self.egress, it));
        }
        let mut found: Vec<_> = self.egress.take_refusals().iter().map(Hint::from).collect();
        if let Some(command) = failed_command {
            let dead_ends = self.sandbox.dead_ends().unwrap_or(0);
            if mem::replace(&mut *lock(&self.dead_ends), dead_ends) < dead_ends && found.is_empty()
            {
                found.extend(hints::addresses_named(command, &connector));
            }
            found.extend(hints::files_named(command, self.sandbox.plan(), self.gate.policy()));
            found.extend(hints::repository_above(command, &self.project, self.sandbox.plan()));
            found.extend(hints::protected_from_git(
                command,
                &self.project,
                &self.sandbox.confinement().frozen,
            ));
        }
        let hits = self.sandbox.limit_hits();
        let before = mem::replace(&mut *lock(&self.limit_hits), hits);
        found.extend(hints::limits(
            self.sandbox.confinement(),
            [hits[0] > before[0], hits[1] > before[1]],
            failed_command.is_some(),
        ));
        found
    }

    /// Starts what [`Self::close`] will wait for, so that the caller can work meanwhile.
    pub(crate) fn kill(&self) {
        self.sandbox.kill();
        self.leash.stop();
    }

    /// Ends every process and connection of the sandbox, and then sees to what it left.
    pub(crate) fn close(self, run: &str) -> Closed {
        let Self { sandbox, leash, gate, egress, live, undo, .. } = self;
        drop(sandbox);
        drop(leash);
        let mut warnings = live.end(run, gate.recorder());
        let changes = undo.map_or(Ok(0), undo::Recording::end);
        let changes = changes
            .inspect_err(|it| warnings.push(format!("the run's changes were not recorded: {it}")));
        Closed { changes: changes.unwrap_or(0), gate, refusals: egress.take_refusals(), warnings }
    }
}

/// A random id, short enough to type.
pub(crate) fn new_id() -> Result<String, HarnessError> {
    let mut bytes = [0; 6];
    getrandom::fill(&mut bytes)
        .map_err(|cause| HarnessError::File { path: "/dev/urandom".into(), cause: cause.into() })?;
    Ok(hex::encode(bytes))
}
