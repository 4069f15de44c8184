//! The `web_search:` section, and the providers' requests and replies. The supervisor asks them
//! itself, as it does models, so that the key enters no sandbox.

use std::env;
use std::fmt::Write;
use std::time::Duration;

use sentinel_leash::{Connector, client};
use sentinel_policy::{Endpoint, text};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::{Request, Response};
use ureq::{Agent, AsSendBody, Body};
use url::Url;

const TIME: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 4 << 20;
const MAX_RESULTS: usize = 10;
const MAX_FIELD_BYTES: usize = 600;

#[derive(Clone, Deserialize)]
#[serde(try_from = "Section")]
pub(crate) struct WebSearch {
    provider: Provider,
    pub endpoint: Endpoint,
    url: Url,
    /// The variable that holds the key, if one is sent.
    pub key_variable: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    provider: Provider,
    endpoint: Option<String>,
    api_key_env: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    Searxng,
    Brave,
    Tavily,
}

impl TryFrom<Section> for WebSearch {
    type Error = String;

    fn try_from(section: Section) -> Result<Self, String> {
        let Section { provider, endpoint, api_key_env } = section;
        let (usual, path) = match provider {
            Provider::Searxng => (None, "/search"),
            Provider::Brave => {
                (Some(("https://api.search.brave.com", "BRAVE_API_KEY")), "/res/v1/web/search")
            }
            Provider::Tavily => (Some(("https://api.tavily.com", "TAVILY_API_KEY")), "/search"),
        };
        let address = endpoint.as_deref().or(usual.map(|(address, _)| address)).ok_or(
            "SearXNG has no usual address\n help: add one, like `endpoint: http://localhost:8888`",
        )?;
        let (endpoint, mut url) = Endpoint::of_url(address).map_err(|it| it.to_string())?;
        let base = url.path().trim_end_matches('/').to_owned();
        url.set_path(&if base.ends_with("/search") { base } else { base + path });
        let is_variable = |name: &String| {
            !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        if !api_key_env.iter().all(is_variable) {
            return Err("`api_key_env` is not a variable's name\n help: put the key in a variable, and write that variable's name here".to_owned());
        }
        // A provider's own key goes to another server only when it is named.
        let own = usual.filter(|(address, _)| url.origin().ascii_serialization() == *address);
        let key_variable = api_key_env.or(own.map(|(_, variable)| variable.to_owned()));
        Ok(Self { provider, endpoint, url, key_variable })
    }
}

impl WebSearch {
    /// The results as text for a model, or what went wrong.
    pub(crate) fn ask(&self, query: &str) -> Result<String, String> {
        let key = self.key()?;
        let answer = self.request(query, key.as_deref()).and_then(|reply| self.present(&reply));
        // A provider may quote the key, above all when it refuses it.
        let hide = |text: String| key.iter().fold(text, |text, key| text.replace(key, "[key]"));
        answer.map(hide).map_err(hide)
    }

    fn key(&self) -> Result<Option<String>, String> {
        let read = |variable: &String| {
            let key = env::var(variable).unwrap_or_default().trim().to_owned();
            Some(key).filter(|key| !key.is_empty()).ok_or_else(|| {
                format!("the search provider needs a key\n help: a person must set `{variable}`")
            })
        };
        self.key_variable.as_ref().map(read).transpose()
    }

    fn request(&self, query: &str, key: Option<&str>) -> Result<Value, String> {
        let (mut url, count) = (self.url.clone(), MAX_RESULTS.to_string());
        let mut request = Request::builder().header("Accept", "application/json");
        request = match (key, self.provider) {
            (None, _) => request,
            (Some(key), Provider::Brave) => request.header("X-Subscription-Token", key),
            (Some(key), _) => request.header("Authorization", format!("Bearer {key}")),
        };
        let options: &[_] = match self.provider {
            Provider::Searxng => &[("q", query), ("format", "json")],
            Provider::Brave => &[("q", query), ("count", &count), ("text_decorations", "false")],
            Provider::Tavily => &[],
        };
        for (name, value) in options {
            url.query_pairs_mut().append_pair(name, value);
        }
        let agent = client::agent(Connector::configured(&self.endpoint), TIME);
        let (request, failed) = (request.uri(url.as_str()), |cause: ureq::Error| {
            format!("the search at `{}` failed: {cause}", self.endpoint)
        });
        let sent = if self.provider == Provider::Tavily {
            let body = json!({"query": query, "max_results": MAX_RESULTS}).to_string();
            let request = request.method("POST").header("Content-Type", "application/json");
            request.body(body).map(|request| send(&agent, request))
        } else {
            request.body(()).map(|request| send(&agent, request))
        };
        let mut reply = sent.map_err(ureq::Error::from).flatten().map_err(failed)?;
        let help = match reply.status().as_u16() {
            200 => {
                let body = reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
                return Ok(serde_json::from_slice(&body.map_err(failed)?).unwrap_or_default());
            }
            403 if self.provider == Provider::Searxng => {
                "a person must add `json` to `search.formats` in SearXNG's `settings.yml`"
            }
            401 | 403 | 422 => "a person must check the provider's key",
            402 | 429 | 432 | 433 => "its limit on searches is reached; try again later",
            500.. => "try again later",
            _ => "shorten the query, or have a person check `web_search.endpoint`",
        };
        Err(format!("the search provider answered HTTP {}\n help: {help}", reply.status().as_u16()))
    }

    fn present(&self, reply: &Value) -> Result<String, String> {
        let (list, summary) = match self.provider {
            Provider::Brave => ("/web/results", "description"),
            Provider::Searxng | Provider::Tavily => ("/results", "content"),
        };
        let results = match reply.pointer(list).and_then(Value::as_array) {
            Some(results) => results.as_slice(),
            // Brave leaves the list out when it is empty.
            None if reply.get("type").is_some_and(|it| it == "search") => &[],
            None => return Err("the reply is not a list of search results\n help: a person must check `provider` and `endpoint` under `web_search`".to_owned()),
        };
        let mut shown = String::new();
        for (number, result) in (1..=MAX_RESULTS).zip(results) {
            let [title, url, summary] = ["title", "url", summary].map(|field| {
                let words = result.get(field).and_then(Value::as_str).unwrap_or_default();
                Vec::from_iter(words.split_whitespace()).join(" ")
            });
            let [title, summary] = [&title, &summary].map(|it| text::shorten(it, MAX_FIELD_BYTES));
            let _ = writeln!(shown, "{number}. {title}\n   {url}\n   {summary}");
        }
        let down = reply.get("unresponsive_engines").and_then(Value::as_array);
        match down.filter(|engines| !engines.is_empty()) {
            _ if !shown.is_empty() => Ok(shown),
            Some(engines) => Err(format!(
                "nothing was found, but some of SearXNG's engines failed: {}",
                text::shorten(&json!(engines).to_string(), MAX_FIELD_BYTES)
            )),
            None => Ok("[no results]".to_owned()),
        }
    }
}

fn send(agent: &Agent, request: Request<impl AsSendBody>) -> Result<Response<Body>, ureq::Error> {
    agent.run(agent.configure_request(request).timeout_global(Some(TIME)).build())
}
