use std::io;
use std::time::Duration;

use crate::Finding;

#[derive(Debug, thiserror::Error)]
pub enum MuzzleError {
    #[error("{0}")]
    Endpoint(#[from] sentinel_policy::HostError),
    #[error(
        "cannot reach the model at `{endpoint}`: {cause}\n help: check that the server is running and that the model's `endpoint` is right"
    )]
    Unreachable { endpoint: String, cause: String },
    #[error("the provider answered {status}: {message}\n help: {}", status_help(*status))]
    Status { status: u16, message: String, retry_after: Option<Duration>, body: String },
    /// The provider put an error into its stream.
    #[error("the model's reply broke off: {message}\n help: try again")]
    Reported { message: String, event: String },
    #[error(
        "the model's server stopped answering in the middle of a reply\n help: try again; the model's `timeout` sets how many seconds of silence are allowed"
    )]
    Stalled,
    #[error("{0}\n help: {remedy}", remedy = .0.remedy())]
    Blocked(Finding),
    #[error("Muzzle cannot send this request: {0}\n help: correct the request")]
    Request(String),
    /// With its own remedy.
    #[error("{0}")]
    Budget(String),
    #[error("the model call was stopped, because Muzzle cannot keep its records: {0}")]
    Record(String),
    #[error(
        "Muzzle's listener did not start: {0}\n help: check that the port is free, and the limits on open files and processes"
    )]
    Listen(io::Error),
    #[error(
        "Ollama cannot pull `{model}`: {cause}\n help: check the name at https://ollama.com/library, and Ollama's connection"
    )]
    Pull { model: String, cause: String },
    #[error("the model's reply broke off: {0}\n help: try again")]
    Interrupted(String),
    #[error(
        "the model's reply cannot be read: {0}\n help: check that the model's `provider` matches what its `endpoint` speaks"
    )]
    Malformed(String),
    #[error("the model's reply did not end within {0}\n help: try again, or use another model")]
    Endless(&'static str),
}

impl MuzzleError {
    pub(crate) fn of_reading(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::TimedOut => Self::Stalled,
            _ => Self::Interrupted(cause.to_string()),
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        match self {
            // OpenAI gives an empty account the same status as a busy server.
            Self::Status { status: 408 | 409 | 429 | 500.., body, .. } => {
                !body.contains("insufficient_quota")
            }
            _ => matches!(self, Self::Interrupted(_) | Self::Reported { .. }),
        }
    }

    /// Another model may do better. Muzzle's own refusals must not be tried elsewhere.
    pub(crate) fn is_upstreams(&self) -> bool {
        !matches!(self, Self::Blocked(_) | Self::Request(_) | Self::Budget(_) | Self::Record(_))
    }

    /// The conversation does not fit the model's context. Providers say so only in prose.
    pub fn is_overflow(&self) -> bool {
        let Self::Status { status: 400 | 413, message, .. } = self else { return false };
        ["context", "too long", "too large", "number of tokens"]
            .iter()
            .any(|it| message.to_lowercase().contains(it))
    }

    pub(crate) fn rejects_reasoning(&self) -> bool {
        let Self::Status { status: 400, message, .. } = self else { return false };
        ["thinking", "reasoning", "encrypted content"]
            .iter()
            .any(|it| message.to_lowercase().contains(it))
    }
}

fn status_help(status: u16) -> &'static str {
    match status {
        300..=399 => "redirects are not followed; set the model's `endpoint` to the final address",
        401 | 403 => "check the provider's key, and name its variable in the model's `api_key_env`",
        404 => {
            "check the model's name and `endpoint`; for Ollama, run `ollama pull` with that name"
        }
        408 | 429 | 500.. => "the provider is busy or down; try again later",
        _ => "check that the model can call tools and that the conversation fits its context",
    }
}
