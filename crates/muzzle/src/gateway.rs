//! Sends a prompt to a model through Leash, and tries again where that can help.

use std::io::{BufReader, ErrorKind, Read};
use std::thread;
use std::time::Duration;

use sentinel_leash::{Connector, client};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Endpoint, text};
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::format::{self, Format};
use crate::{Key, Model, MuzzleError, Prompt, Reply, stream};

const ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// A provider that asks for a longer wait ends the call instead.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A local model on a CPU can take minutes to read a prompt.
const SILENCE: Duration = Duration::from_secs(600);
const LISTING_TIME: Duration = Duration::from_secs(5);

pub struct Muzzle {
    model: Model,
    format: &'static dyn Format,
    agent: Agent,
    url: url::Url,
    masker: Masker,
}

pub enum Progress<'a> {
    Text(&'a str),
    /// Any text so far is void: the reply starts again after the wait.
    Retrying {
        cause: &'a MuzzleError,
        wait: Duration,
    },
}

impl Muzzle {
    pub fn new(model: Model) -> Result<Self, MuzzleError> {
        let format = format::of(model.provider)?;
        let (endpoint, mut url) = Endpoint::of_url(&model.endpoint)?;
        url.set_path(&format.path(url.path().trim_end_matches('/')));
        let mut masker = Masker::default();
        model.key.iter().for_each(|key| masker.learn(key.reveal()));
        let agent = client::agent(Connector::configured(&endpoint), SILENCE);
        Ok(Self { model, format, agent, url, masker })
    }

    /// The endpoint as it may be shown and stored: without a password or a query.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn complete(
        &self,
        prompt: &Prompt<'_>,
        mut report: impl FnMut(Progress<'_>),
    ) -> Result<Reply, MuzzleError> {
        let body = self.format.request(&self.model, prompt).to_string();
        let mut attempt = 0;
        loop {
            let cause = match self.attempt(&body, |text| report(Progress::Text(text))) {
                Ok(reply) => return Ok(reply),
                Err(cause) => self.masked(cause),
            };
            let wait = match cause {
                MuzzleError::Status { retry_after: Some(wait), .. } => wait,
                _ => FIRST_WAIT * (1 << attempt),
            };
            attempt += 1;
            if !cause.is_transient() || attempt == ATTEMPTS || wait > MAX_WAIT {
                return Err(cause);
            }
            report(Progress::Retrying { cause: &cause, wait });
            thread::sleep(wait);
        }
    }

    fn attempt(&self, body: &str, on_text: impl FnMut(&str)) -> Result<Reply, MuzzleError> {
        let mut request = self.agent.post(self.url.as_str()).content_type("application/json");
        for (name, value) in self.format.headers(self.model.key.as_ref().map(Key::reveal)) {
            request = request.header(name, value);
        }
        let response = request.send(body).map_err(|cause| transport_error(self.origin(), cause))?;
        stream::read(BufReader::new(successful(response)?.into_reader()), self.format, on_text)
    }

    /// Providers quote a wrong key back in their errors.
    fn masked(&self, mut error: MuzzleError) -> MuzzleError {
        if let MuzzleError::Status { message, .. }
        | MuzzleError::Interrupted(message)
        | MuzzleError::Malformed(message) = &mut error
        {
            *message = text::one_line(&text::shorten(&self.masker.text(message), 500)).into_owned();
        }
        error
    }
}

/// The models of the Ollama at `endpoint` that can call tools, newest first.
pub fn local_models(endpoint: &str) -> Result<Vec<String>, MuzzleError> {
    let agent = client::agent(Connector::configured(&Endpoint::of_url(endpoint)?.0), LISTING_TIME);
    let url = |route: &str| {
        format!("{}/api/{route}", endpoint.trim_end_matches('/').trim_end_matches("/v1"))
    };
    let json = |response: Result<Response<Body>, ureq::Error>| {
        let body = response
            .map_err(|cause| transport_error(endpoint.to_owned(), cause))
            .and_then(successful)?;
        let reader = BufReader::new(body.into_reader().take(8 << 20));
        serde_json::from_reader::<_, Value>(reader)
            .map_err(|cause| MuzzleError::Malformed(cause.to_string()))
    };
    // An Ollama too old to list capabilities gets the benefit of the doubt.
    let calls_tools = |name: &&str| {
        let shown =
            json(agent.post(url("show")).send(serde_json::json!({ "model": name }).to_string()));
        let capabilities = shown.ok().and_then(|it| it.get("capabilities")?.as_array().cloned());
        capabilities.is_none_or(|list| list.iter().any(|it| it == "tools"))
    };
    let listing = json(agent.get(url("tags")).call())?;
    let models = listing.get("models").and_then(Value::as_array).into_iter().flatten();
    Ok(models
        .filter_map(|model| model.get("name")?.as_str())
        .filter(calls_tools)
        .map(str::to_owned)
        .collect())
}

fn successful(response: Response<Body>) -> Result<Body, MuzzleError> {
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let mut bytes = Vec::new();
    let _ = body.into_reader().take(16 << 10).read_to_end(&mut bytes);
    let message = serde_json::from_slice(&bytes).ok().as_ref().and_then(format::error_message);
    let seconds = head.headers.get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
    Err(MuzzleError::Status {
        status: head.status.as_u16(),
        message: message.unwrap_or_else(|| String::from_utf8_lossy(&bytes).trim().to_owned()),
        retry_after: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    })
}

fn transport_error(endpoint: String, error: ureq::Error) -> MuzzleError {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    match error {
        ureq::Error::Io(cause)
            if matches!(
                cause.kind(),
                BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
            ) =>
        {
            MuzzleError::Interrupted(cause.to_string())
        }
        ureq::Error::Io(cause) => MuzzleError::Unreachable { endpoint, cause: cause.to_string() },
        cause => MuzzleError::Unreachable { endpoint, cause: cause.to_string() },
    }
}
