//! Asks an Ollama about its models, and has it fetch one. None of this carries a conversation.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use sentinel_leash::client;
use serde_json::{Value, json};

use crate::format::{self, at, number, string};
use crate::upstream::{Upstream, successful};
use crate::{Model, MuzzleError, Provider};

const ANSWER_TIME: Duration = Duration::from_secs(5);

/// One report of a download.
pub struct Pulling<'a> {
    pub status: &'a str,
    pub completed: u64,
    /// Zero while there is nothing to count.
    pub total: u64,
}

/// The models that can call tools, newest first.
pub fn tool_models(endpoint: &str) -> Result<Vec<String>, MuzzleError> {
    let upstream = upstream(endpoint)?;
    let mut names = models(endpoint)?;
    // An Ollama too old to list capabilities gets the benefit of the doubt.
    names.retain(|name| can(&upstream, name, "tools").unwrap_or(true));
    Ok(names)
}

pub fn models(endpoint: &str) -> Result<Vec<String>, MuzzleError> {
    let listing = ask(&upstream(endpoint)?, "/api/tags", None)?;
    let models = at(&listing, "/models").as_array().into_iter().flatten();
    Ok(models.map(|model| string(at(model, "/name")).to_owned()).collect())
}

pub fn pull(
    endpoint: &str,
    model: &str,
    mut report: impl FnMut(Pulling<'_>),
) -> Result<(), MuzzleError> {
    let response = upstream(endpoint)?.send("/api/pull", &[], Some(&json!({ "model": model })))?;
    let failed = |cause: String| MuzzleError::Pull { model: model.to_owned(), cause };
    for line in BufReader::new(successful(response)?.into_reader().take(256 << 20)).lines() {
        let line = line.map_err(|cause| failed(cause.to_string()))?;
        let event = serde_json::from_str(&line).map_err(|cause| failed(cause.to_string()))?;
        format::error_message(&event).map_or(Ok(()), |cause| Err(failed(cause)))?;
        let status = string(at(&event, "/status"));
        let [completed, total] = ["/completed", "/total"].map(|it| number(at(&event, it)));
        report(Pulling { status, completed, total });
        if status == "success" {
            return Ok(());
        }
    }
    Err(failed("the download broke off".to_owned()))
}

/// Whether a model has a capability, if Ollama says.
pub(crate) fn can(upstream: &Upstream, model: &str, capability: &str) -> Option<bool> {
    let shown = ask(upstream, "/api/show", Some(&json!({ "model": model }))).ok()?;
    Some(shown.get("capabilities")?.as_array()?.iter().any(|it| it == capability))
}

fn upstream(endpoint: &str) -> Result<Upstream, MuzzleError> {
    Upstream::new(Model::new(Provider::Ollama, "", endpoint))
}

fn ask(upstream: &Upstream, route: &str, body: Option<&Value>) -> Result<Value, MuzzleError> {
    client::impatiently(ANSWER_TIME, || {
        let reader = successful(upstream.send(route, &[], body)?)?.into_reader().take(8 << 20);
        serde_json::from_reader(BufReader::new(reader))
            .map_err(|cause| MuzzleError::Malformed(cause.to_string()))
    })
}
