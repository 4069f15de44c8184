//! `web_search`.

use sentinel_guard::Permit;
use sentinel_policy::Effect;
use serde::{Deserialize, Serialize};

use super::{Bench, Call, Done, Failure, Nature, Tool};
use crate::Settings;
use crate::event::Outcome;
use crate::search::WebSearch;

/// The most that the providers take.
const MAX_QUERY_CHARS: usize = 400;

#[derive(Serialize, Deserialize)]
struct Query {
    query: String,
}

pub(super) fn tools(settings: &Settings) -> Vec<Tool> {
    let tool = |_| {
        Tool::of::<Query>(
            "web_search",
            Nature::Fetch,
            "Search the web.",
            &[("query", "string", "")],
        )
        .routed_by("online internet google news latest current research look find")
    };
    settings.config.web_search.iter().map(tool).collect()
}

impl Call for Query {
    fn subject(&self) -> &str {
        &self.query
    }

    fn effects(&self, bench: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        if self.query.trim().is_empty() || self.query.chars().count() > MAX_QUERY_CHARS {
            return Err(Failure::Tool(format!("a query has 1 to {MAX_QUERY_CHARS} characters")));
        }
        Ok(vec![Effect::FetchGranted(provider(bench)?.endpoint)])
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let (provider, query) = (provider(bench)?, self.query.clone());
        let found = bench.confined.sandbox.unless_ended(move || provider.ask(&query))?;
        Ok(bench.fitted(Outcome::Ok, found.map_err(Failure::Tool)?.as_bytes())?.into())
    }
}

fn provider(bench: &Bench<'_>) -> Result<WebSearch, Failure> {
    let configured = bench.settings.config.web_search.clone();
    configured.ok_or_else(|| Failure::told("`web_search` is not configured"))
}
