//! A provider's server: its addresses, its key, and the connections to it.

use std::io::{ErrorKind, Read};
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use sentinel_leash::{Connector, client};
use sentinel_policy::Endpoint;
use serde_json::Value;
use ureq::http::{HeaderMap, Method, Request, Response};
use ureq::{Agent, Body};

use crate::{Model, MuzzleError, Provider, format};

const MAX_ERROR_BYTES: u64 = 64 << 10;

pub(crate) struct Upstream {
    pub model: Model,
    agent: Agent,
    base: url::Url,
}

impl Upstream {
    pub(crate) fn new(model: Model) -> Result<Self, MuzzleError> {
        let (endpoint, base) = Endpoint::of_url(&model.endpoint)?;
        let agent = match model.held_as.clone() {
            Some(alias) => client::key_holder(alias, model.silence),
            None => client::agent(Connector::configured(&endpoint), model.silence),
        };
        Ok(Self { model, agent, base })
    }

    /// The endpoint as it may be shown and stored: without a password or a query.
    pub(crate) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// `route` is a path of the provider's own API, such as `/v1/messages?beta=true`.
    fn url(&self, route: &str) -> url::Url {
        let (route, query) = route.split_once('?').map_or((route, None), |it| (it.0, Some(it.1)));
        let base = self.base.path().trim_end_matches('/');
        let is_version =
            |name: &str| name.strip_prefix('v').is_some_and(|it| it.starts_with(char::is_numeric));
        let path = match self.model.provider {
            // A base such as `/v1beta/openai` already holds its version, and ChatGPT's has none.
            Provider::OpenAi if base.split('/').any(is_version) || base.ends_with("/codex") => {
                [base, route.trim_start_matches("/v1")]
            }
            Provider::OpenAi => [base, route],
            Provider::Anthropic => [base.trim_end_matches("/v1"), route],
            Provider::Gemini => [base.trim_end_matches("/v1beta").trim_end_matches("/v1"), route],
            Provider::Ollama => [base.trim_end_matches("/v1").trim_end_matches("/api"), route],
        };
        let mut url = self.base.clone();
        url.set_path(&path.concat());
        let query: Vec<_> = self.base.query().into_iter().chain(query).collect();
        url.set_query(Some(query.join("&")).as_deref().filter(|it| !it.is_empty()));
        url
    }

    /// Posts `body`, or gets the route if there is none.
    pub(crate) fn send(
        &self,
        route: &str,
        headers: &[(String, String)],
        body: Option<&Value>,
    ) -> Result<Response<Body>, MuzzleError> {
        let url = self
            .model
            .held_as
            .as_ref()
            .map_or_else(|| self.url(route).into(), |_| format!("http://gateway{route}"));
        let mut request = Request::builder().uri(url);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        if self.model.provider == Provider::Anthropic
            && headers.iter().all(|it| it.0 != "anthropic-version")
        {
            request = request.header("anthropic-version", "2023-06-01");
        }
        if let Some(key) = self.model.key.as_ref().map(|key| key.reveal()) {
            request = match self.model.provider {
                Provider::Anthropic => request.header("x-api-key", key),
                Provider::Gemini => request.header("x-goog-api-key", key),
                Provider::OpenAi | Provider::Ollama => {
                    request.header("authorization", format!("Bearer {key}"))
                }
            };
        }
        let sent = match body {
            Some(body) => {
                let request =
                    request.method(Method::POST).header("content-type", "application/json");
                let body =
                    serde_json::to_vec(body).map_err(|it| MuzzleError::Request(it.to_string()))?;
                request.body(body).map(|request| self.agent.run(request))
            }
            None => request.body(()).map(|request| self.agent.run(request)),
        };
        let unsendable = |_| {
            MuzzleError::Request(
                "its key or a header holds a character that HTTP does not allow".to_owned(),
            )
        };
        sent.map_err(unsendable)?.map_err(|cause| self.transport_error(cause))
    }

    fn transport_error(&self, error: ureq::Error) -> MuzzleError {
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
            ureq::Error::Io(cause) => {
                MuzzleError::Unreachable { endpoint: self.origin(), cause: cause.to_string() }
            }
            cause => MuzzleError::Unreachable { endpoint: self.origin(), cause: cause.to_string() },
        }
    }
}

/// The body of a response, unless that is an error.
pub(crate) fn successful(response: Response<Body>) -> Result<Body, MuzzleError> {
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let mut bytes = Vec::new();
    let _ = body.into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut bytes);
    let body = String::from_utf8_lossy(&bytes).trim().to_owned();
    let json = serde_json::from_str(&body).unwrap_or_default();
    Err(MuzzleError::Status {
        status: head.status.as_u16(),
        message: format::error_message(&json).unwrap_or_else(|| body.clone()),
        retry_after: retry_after(&head.headers, &json),
        body,
    })
}

/// OpenAI and Anthropic say it in a header, as a time or a date. Gemini says it in the body.
fn retry_after(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let until = |date: &str| {
        let date = DateTimeParser::new().parse_timestamp(date).ok()?;
        Some(Timestamp::now().duration_until(date).try_into().unwrap_or_default())
    };
    let mut details = format::at(body, "/error/details").as_array().into_iter().flatten();
    (header("retry-after-ms").and_then(seconds).map(|it| it / 1000))
        .or_else(|| header("retry-after").and_then(|it| seconds(it).or_else(|| until(it))))
        .or_else(|| {
            details.find_map(|it| seconds(it.get("retryDelay")?.as_str()?.strip_suffix('s')?))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_ask_for_a_wait_is_understood() {
        let wait = |name: &'static str, value: &str, body| {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            retry_after(&headers, &body).map(|it| it.as_millis())
        };
        assert_eq!(wait("retry-after", "1.5", json!({})), Some(1500));
        assert_eq!(wait("retry-after-ms", "20", json!({})), Some(20));
        assert_eq!(wait("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT", json!({})), Some(0));
        assert_eq!(
            wait("a", "b", json!({"error": {"details": [{}, {"retryDelay": "7s"}]}})),
            Some(7000)
        );
        assert_eq!(wait("retry-after", "-1", json!({})), None);
    }
}
