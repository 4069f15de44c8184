//! `web_fetch`. Leash makes the connection, and the sandbox speaks TLS and HTTP over it.

use sentinel_guard::{Admission, Clearance, Permit};
use sentinel_leash::{ConnectError, Connector};
use sentinel_policy::{Action, Effect, Endpoint};
use sentinel_sandbox::Page;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Bench, Call, Done, Failure, Nature, Tool};
use crate::egress;
use crate::event::{Outcome, ToolResult};

const MAX_REDIRECTS: usize = 10;
const KEY: &str = "policy.allow.networkHosts";

#[derive(Serialize, Deserialize)]
struct WebFetch {
    url: String,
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

    fn effects(&self, _: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(vec![Effect::Fetch(Endpoint::of_url(&self.url).map_err(Failure::told)?.0)])
    }

    fn grant_subject(&self, _: &Action) -> Option<String> {
        Some(self.url.clone())
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        bench.web_fetch(&self.url).map(Done::from)
    }
}

impl Bench<'_> {
    fn web_fetch(&self, url: &str) -> Result<ToolResult, Failure> {
        let (gate, sandbox) = (&self.confined.gate, &self.confined.sandbox);
        let policy = gate.policy();
        let connector = Connector::new(
            policy.network_hosts().cloned().collect(),
            policy.forbidden_hosts().cloned().collect(),
        );
        let parse =
            |url: &str| Endpoint::of_url(url).map_err(|cause| Failure::Tool(cause.to_string()));
        let (mut endpoint, mut url) = parse(url)?;
        for _ in 0..=MAX_REDIRECTS {
            let connection = match connector.route(&endpoint).and_then(|route| Ok(route.connect()?))
            {
                Ok(connection) => connection,
                Err(ConnectError::Unreachable(cause)) => {
                    return Err(Failure::Tool(format!("cannot reach `{endpoint}`: {cause}")));
                }
                Err(ConnectError::Refused(refusal)) => {
                    gate.recorder().defer(egress::denial(&refusal, KEY));
                    return Ok(ToolResult::refusal(&refusal.finding(KEY)));
                }
            };
            let page = sandbox.fetch(url.as_str(), &connection)?;
            let Some(location) =
                page.location.as_ref().filter(|_| (300..400).contains(&page.status))
            else {
                return self.present(&page);
            };
            // A redirect is a request of its own, so it passes the gate like any other.
            (endpoint, url) = parse(&url.join(location).map_or(location.clone(), String::from))?;
            let effects = vec![Effect::Fetch(endpoint.clone())];
            let action = Action {
                tool: "web_fetch".to_owned(),
                arguments: json!({ "url": url.as_str() }),
                effects,
            };
            if let Admission::Refused(finding) | Admission::Held(_, finding) =
                gate.admit(&self.number.to_string(), action, Clearance::Automatic)?
            {
                return Ok(ToolResult::refusal(&finding));
            }
        }
        Err(Failure::Tool(format!("the page redirects more than {MAX_REDIRECTS} times")))
    }

    fn present(&self, page: &Page) -> Result<ToolResult, Failure> {
        let Page { status, body, .. } = page;
        if body.bytes.contains(&0) {
            return Err(Failure::Tool(format!("the reply (HTTP {status}) is not text")));
        }
        let mut result =
            self.fitted(if *status < 400 { Outcome::Ok } else { Outcome::Error }, &body.bytes)?;
        if *status != 200 || body.bytes.is_empty() {
            result.output.insert_str(0, &format!("[HTTP {status}]\n"));
        }
        if body.more {
            result.output.push_str("\n[only the first 4 MiB were fetched]");
        }
        Ok(result)
    }
}
