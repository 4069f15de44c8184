//! A project's file grants nothing until a person has seen what it asks for.
//!
//! Acceptance is of that content in that project. Other edits leave it standing, and a copy or a
//! clone does not inherit it.

use std::path::{Path, PathBuf};

use sentinel_policy::document::Document;
use sentinel_policy::{Digest, Host, Trust};
use serde_json::{Value, json};

use crate::files::replace;
use crate::{GuardError, Places, Project};

impl Project {
    /// The parts of a policy file that need acceptance, with nothing for those that are empty.
    pub fn requests(document: &Document) -> Vec<(&'static str, Value)> {
        let hosts = document.policy.allow.network_hosts.iter();
        let addresses: Vec<_> =
            hosts.filter(|rule| matches!(rule.host(), Some(Host::Address(_)))).collect();
        let sandbox = &document.sandbox;
        let requests = [
            ("sandbox.hosts", json!(sandbox.hosts)),
            ("sandbox.read", json!(sandbox.read)),
            ("sandbox.write", json!(sandbox.write)),
            ("sandbox.env", json!(sandbox.env)),
            ("sandbox.expose", json!(sandbox.expose)),
            ("policy.forbid.except", json!(document.policy.forbid.except)),
            ("policy.allow.networkHosts", json!(addresses)),
        ];
        requests.into_iter().filter(|(_, value)| *value != json!([])).collect()
    }

    /// `file` is one of [`Self::policy_files`], and `document` what the person was shown of it.
    pub fn accept(places: &Places, file: &Path, document: &Document) -> Result<(), GuardError> {
        replace(&record_of(places, file)?, fingerprint(document))
    }

    pub(crate) fn trust(places: &Places, file: &Path, document: &Document) -> Trust {
        let accepted = || std::fs::read_to_string(record_of(places, file).ok()?).ok();
        match Self::requests(document).is_empty()
            || accepted().is_some_and(|it| it == fingerprint(document))
        {
            true => Trust::Accepted,
            false => Trust::Unaccepted,
        }
    }
}

/// A policy file makes its directory a project, so that project's id stands for the file.
fn record_of(places: &Places, file: &Path) -> Result<PathBuf, GuardError> {
    let id = Project::containing(file.parent().unwrap_or(file))?.id()?;
    Ok(places.state.join("accepted").join(id))
}

fn fingerprint(document: &Document) -> String {
    format!("1 {}\n", Digest::of(json!(Project::requests(document)).to_string()))
}
