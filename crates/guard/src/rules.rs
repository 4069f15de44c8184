//! Asking a project's policy what it would do, and accepting what it asks for.

use std::path::{Path, PathBuf};

use crate::record::{Decision, Event};
use crate::simulate::Simulation;
use crate::{Client, DiskFacts, Extra, Identity, Places, Project, Recorder, read_yaml};
use sentinel_policy::document::Document;
use sentinel_policy::inspect::{self, ToolUse};
use sentinel_policy::{Digest, Finding, Policy};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{GuardError, audit};

/// A project, with the operator's part of its policy.
pub struct Governed {
    pub places: Places,
    pub project: Project,
    operator: Document,
}

#[derive(Serialize)]
pub struct Explanation {
    /// `allow`, `ask` or `deny`.
    pub verdict: &'static str,
    pub findings: Vec<Finding>,
    pub programs: Value,
}

/// What one policy file asks to be granted.
#[derive(Serialize)]
pub struct Petition {
    pub file: PathBuf,
    pub requests: Map<String, Value>,
    /// Of the requests.
    pub digest: Digest,
    #[serde(skip)]
    document: Document,
}

impl Governed {
    pub fn at(directory: &Path) -> Result<Self, GuardError> {
        let mut places = Places::discover()?;
        Ok(Self { operator: places.configure()?, project: Project::containing(directory)?, places })
    }

    pub fn policy(&self, extra: Extra<'_>) -> Result<Policy, GuardError> {
        self.project.policy(&self.places, self.operator.clone(), extra)
    }

    /// What the hook would make of a shell command. Nothing runs, and nothing is recorded.
    pub fn explain(&self, command: &str) -> Result<Explanation, GuardError> {
        let (policy, input) = (self.policy(Extra::None)?, json!({ "command": command }));
        let call = ToolUse {
            tool: "Bash",
            input: &input,
            cwd: &self.project.workspace,
            provider_host: Client::ClaudeCode.provider_host(),
        };
        let action = inspect::action(&call, &policy, &DiskFacts);
        let verdict = policy.decide(&action);
        Ok(Explanation {
            verdict: match Decision::of(&verdict) {
                Decision::Allowed => "allow",
                Decision::Asked => "ask",
                Decision::Denied => "deny",
            },
            findings: verdict.findings().to_vec(),
            programs: json!(action.programs()),
        })
    }

    /// Replays the project's recorded calls against another policy file.
    pub fn simulate(&self, file: &Path) -> Result<Simulation, GuardError> {
        let proposed = self.policy(Extra::Replacing(file))?;
        // A broken file is a common reason to try another.
        let present = self.policy(Extra::None).unwrap_or_else(|_| proposed.clone());
        let (trail, mut simulation) =
            (self.places.trail(&self.project.id()?), Simulation::default());
        if !trail.path().exists() {
            return Err(GuardError::NothingToReplay);
        }
        audit::replay(&self.places, &trail, |entry| {
            simulation.replay(&entry, &present, &proposed)
        })?;
        Ok(simulation)
    }

    pub fn petitions(&self) -> Result<Vec<Petition>, GuardError> {
        let petition = |file: PathBuf| {
            let document = read_yaml(&file)?;
            let requests: Map<_, _> = Project::requests(&document)
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .collect();
            Ok(Petition {
                digest: Digest::of(json!([file.to_string_lossy(), requests]).to_string()),
                file,
                requests,
                document,
            })
        };
        self.project.policy_files().into_iter().map(petition).collect()
    }

    /// `by` is the token of the person, if they came through the API.
    pub fn accept(&self, petition: Petition, by: Option<String>) -> Result<(), GuardError> {
        let Petition { file, requests, document, .. } = petition;
        let event =
            Event::Accept { file: file.display().to_string(), grants: Value::Object(requests) };
        Recorder::open(
            &self.places,
            &self.project.id()?,
            Identity { by, ..Identity::of("sentinel") },
        )?
        .record(event)?;
        Project::accept(&self.places, &file, &document)
    }
}
