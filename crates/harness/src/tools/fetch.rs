//! `web_fetch`. Leash makes the connection, and a confined worker speaks TLS and HTTP over it.

use sentinel_guard::{Admission, Clearance, Permit};
use sentinel_leash::{ConnectError, Connector};
use sentinel_policy::{Action, Effect, Endpoint};
use sentinel_sandbox::Page;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::{Bench, Call, Done, Failure, Nature, Tool};
use crate::egress;
use crate::event::{Outcome, ToolResult};

const MAX_REDIRECTS: usize = 10;
/// The trail keeps no more of a text, and it must have all that was sent.
const MAX_URL_BYTES: usize = 4096;
const KEY: &str = "policy.allow.networkHosts";

#[derive(Serialize, Deserialize)]
struct WebFetch {
    url: String,
}

/// One request, and the grant that it rests on.
struct Request {
    url: Url,
    endpoint: Endpoint,
    /// Its host is not listed, and the agent has `public_web`.
    is_public: bool,
}

pub(super) fn tools() -> Vec<Tool> {
    let tool = Tool::of::<WebFetch>(
        "web_fetch",
        Nature::Fetch,
        "Get a web page.",
        &[("url", "string", "")],
    );
    vec![tool.routed_by("http https url page site link online download research")]
}

impl Call for WebFetch {
    fn subject(&self) -> &str {
        &self.url
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(Request::new(bench, &self.url)?.effects())
    }

    fn grant_subject(&self, _: &Action) -> Option<String> {
        Some(self.url.clone())
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let (gate, sandbox) = (&bench.confined.gate, &bench.confined.sandbox);
        let mut request = Request::new(bench, &self.url)?;
        for _ in 0..=MAX_REDIRECTS {
            let (connector, endpoint) = (request.connector(bench), request.endpoint.clone());
            let connect = move || Ok(connector.route(&endpoint)?.connect()?);
            let connection = match sandbox.unless_ended(connect)? {
                Ok(connection) => connection,
                Err(ConnectError::Unreachable(cause)) => {
                    return Err(Failure::Tool(format!(
                        "cannot reach `{}`: {cause}",
                        request.endpoint
                    )));
                }
                Err(ConnectError::Refused(refusal)) => {
                    gate.recorder().defer(egress::denial(&refusal, KEY));
                    return Ok(ToolResult::refusal(&refusal.finding(KEY)).into());
                }
            };
            let page = sandbox.fetch(request.url.as_str(), &connection)?;
            let Some(location) =
                page.location.as_ref().filter(|_| (300..400).contains(&page.status))
            else {
                return present(bench, &page).map(Done::from);
            };
            // A redirect is a request of its own, so it passes the gate like any other.
            request = Request::new(
                bench,
                &request.url.join(location).map_or(location.clone(), String::from),
            )?;
            let arguments = json!({ "url": request.url.as_str() });
            let action =
                Action { tool: "web_fetch".to_owned(), arguments, effects: request.effects() };
            if let Admission::Refused(finding) | Admission::Held(_, finding) =
                gate.admit(&bench.number.to_string(), action, Clearance::Automatic)?
            {
                return Ok(ToolResult::refusal(&finding).into());
            }
        }
        Err(Failure::Tool(format!("the page redirects more than {MAX_REDIRECTS} times")))
    }
}

impl Request {
    fn new(bench: &Bench<'_>, url: &str) -> Result<Self, Failure> {
        if url.len() > MAX_URL_BYTES {
            return Err(Failure::Tool(format!("the URL is longer than {MAX_URL_BYTES} bytes")));
        }
        let (endpoint, url) = Endpoint::of_url(url).map_err(Failure::told)?;
        let is_listed = bench.confined.gate.policy().network_hosts().any(|it| it.allows(&endpoint));
        let is_public = bench.agent.public_web && endpoint.has_web_port() && !is_listed;
        Ok(Self { url, endpoint, is_public })
    }

    fn effects(&self) -> Vec<Effect> {
        let effect = if self.is_public { Effect::FetchGranted } else { Effect::Fetch };
        vec![effect(self.endpoint.clone())]
    }

    fn connector(&self, bench: &Bench<'_>) -> Connector {
        let policy = bench.confined.gate.policy();
        let forbidden = policy.forbidden_hosts().cloned().collect();
        if self.is_public {
            return Connector::public_web(forbidden);
        }
        Connector::new(policy.network_hosts().cloned().collect(), forbidden)
    }
}

fn present(bench: &Bench<'_>, page: &Page) -> Result<ToolResult, Failure> {
    let Page { status, text, more, .. } = page;
    let Some(text) = text else {
        return Err(Failure::Tool(format!("the reply (HTTP {status}) is not text")));
    };
    let outcome = if *status < 400 { Outcome::Ok } else { Outcome::Error };
    let mut result = bench.fitted(outcome, text.as_bytes())?;
    if *status != 200 || text.is_empty() {
        result.output.insert_str(0, &format!("[HTTP {status}]\n"));
    }
    if *more {
        result.output.push_str("\n[only the first 4 MiB were fetched]");
    }
    Ok(result)
}
