use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum MuzzleError {
    #[error("{0}")]
    Endpoint(#[from] sentinel_policy::HostError),
    #[error(
        "the `gemini` provider is not supported in this release\n help: use `provider: openai` with the endpoint `https://generativelanguage.googleapis.com/v1beta/openai`"
    )]
    Gemini,
    #[error(
        "cannot reach the model at `{endpoint}`: {cause}\n help: check that the server is running and that the model's `endpoint` is right"
    )]
    Unreachable { endpoint: String, cause: String },
    #[error("the provider answered {status}: {message}\n help: {}", status_help(*status))]
    Status { status: u16, message: String, retry_after: Option<Duration> },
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
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Status { status: 408 | 429 | 500.., .. } | Self::Interrupted(_))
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
