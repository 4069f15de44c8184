//! Chooses a run's model, and finds its endpoint and key.

use std::env;

use sentinel_muzzle::{Key, Model, Provider, local_models};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Endpoint, text};

use crate::HarnessError;
use crate::config::{Alias, Config};

const PREFERRED_LOCAL_MODEL: &str = "qwen2.5:7b";
/// A key for whichever configured model names no variable of its own.
const GENERAL_KEY: &str = "SENTINEL_MODEL_API_KEY";

struct Hosted {
    provider: Provider,
    key: &'static str,
    base_url: &'static str,
    endpoint: &'static str,
    default_model: &'static str,
}

/// In order of preference. The variables are those of each provider's own SDK.
const HOSTED: [Hosted; 2] = [
    Hosted {
        provider: Provider::Anthropic,
        key: "ANTHROPIC_API_KEY",
        base_url: "ANTHROPIC_BASE_URL",
        endpoint: "https://api.anthropic.com",
        default_model: "claude-sonnet-5-6",
    },
    Hosted {
        provider: Provider::OpenAi,
        key: "OPENAI_API_KEY",
        base_url: "OPENAI_BASE_URL",
        endpoint: "https://api.openai.com",
        default_model: "gpt-5.4",
    },
];

pub(crate) struct Choice {
    /// Choosing by this name gives the same model, so a resumed run never changes provider unasked.
    pub name: String,
    pub model: Model,
    /// Why it was chosen, for the person.
    pub source: String,
}

/// `wanted` is an alias, `PROVIDER/MODEL`, or the tag of an Ollama model.
pub(crate) fn choose(config: &Config, wanted: Option<&str>) -> Result<Choice, HarnessError> {
    let wanted = wanted.or(config.default_leader_model.as_deref()).filter(|name| !name.is_empty());
    let configured =
        config.models.iter().find(|alias| wanted.is_none_or(|name| alias.name == name));
    let (alias, source) = match (configured, wanted) {
        (Some(alias), _) => (alias.clone(), "from the configuration".to_owned()),
        (None, Some(name)) => {
            let providers = [Provider::Anthropic, Provider::OpenAi, Provider::Ollama];
            let prefixed = |it| Some((it, name.strip_prefix(&text::word(&it))?.strip_prefix('/')?));
            let (provider, model) =
                providers.into_iter().find_map(prefixed).unwrap_or((Provider::Ollama, name));
            (unlisted(provider, model), "by name".to_owned())
        }
        (None, None) => discover(config)?,
    };
    let hosted = HOSTED.iter().find(|hosted| hosted.provider == alias.provider);
    let usual = hosted.map_or_else(|| ollama_endpoint(config), Hosted::usual_endpoint);
    let endpoint = alias.endpoint.clone().map_or_else(|| usual.clone(), |url| url.0);
    let key = key(&alias, configured.is_some(), hosted, &endpoint, &usual)?;
    let model = Model {
        provider: alias.provider,
        id: alias.model,
        endpoint,
        key: key.as_deref().map(Key::new),
        reasoning: config.reasoning_default.unwrap_or(true),
        context_tokens: alias.context_tokens,
        max_output_tokens: alias.max_output_tokens,
    };
    Ok(Choice { name: alias.name, model, source })
}

/// A masker that knows every provider key in the environment.
pub(crate) fn masker(config: &Config) -> Masker {
    let named = config.models.iter().filter_map(|alias| alias.api_key_env.as_deref());
    let variables = HOSTED.iter().map(|hosted| hosted.key).chain([GENERAL_KEY]).chain(named);
    let mut masker = Masker::default();
    variables.filter_map(variable).for_each(|key| masker.learn(&key));
    masker
}

fn discover(config: &Config) -> Result<(Alias, String), HarnessError> {
    if let Some(hosted) = HOSTED.iter().find(|hosted| variable(hosted.key).is_some()) {
        return Ok((
            unlisted(hosted.provider, hosted.default_model),
            format!("because `{}` is set", hosted.key),
        ));
    }
    let endpoint = ollama_endpoint(config);
    let missing = |what: &str| HarnessError::NoModel(format!("no provider key is set, and {what}"));
    let models = local_models(&endpoint)
        .map_err(|_| missing(&format!("no Ollama answers at `{endpoint}`")))?;
    let model = models.iter().find(|model| *model == PREFERRED_LOCAL_MODEL).or(models.first());
    let model =
        model.ok_or_else(|| missing("the local Ollama has no model that can call tools"))?;
    Ok((
        unlisted(Provider::Ollama, model),
        "from the local Ollama, because no provider key is set".to_owned(),
    ))
}

fn unlisted(provider: Provider, model: &str) -> Alias {
    Alias {
        name: format!("{}/{model}", text::word(&provider)),
        provider,
        model: model.to_owned(),
        endpoint: None,
        api_key_env: None,
        context_tokens: None,
        max_output_tokens: None,
    }
}

/// A provider's own key goes only to that provider or to this machine, never to a third party
/// that merely speaks the same API.
fn key(
    alias: &Alias,
    configured: bool,
    hosted: Option<&Hosted>,
    endpoint: &str,
    usual: &str,
) -> Result<Option<String>, HarnessError> {
    let missing = |variable: &str| HarnessError::NoKey {
        model: alias.name.clone(),
        variable: variable.to_owned(),
    };
    if let Some(name) = &alias.api_key_env {
        return variable(name).map(Some).ok_or_else(|| missing(name));
    }
    let Some(hosted) = hosted else { return Ok(None) };
    let host = |url: &str| Endpoint::of_url(url).ok().map(|(endpoint, _)| endpoint.host);
    let is_official = host(endpoint) == host(hosted.endpoint);
    let is_its_own = is_official
        || host(endpoint) == host(usual)
        || host(endpoint).is_some_and(|it| it.is_localhost());
    let general = variable(GENERAL_KEY).filter(|_| configured);
    match general.or(variable(hosted.key).filter(|_| is_its_own)) {
        None if is_official => Err(missing(hosted.key)),
        key => Ok(key),
    }
}

impl Hosted {
    fn usual_endpoint(&self) -> String {
        variable(self.base_url).unwrap_or_else(|| self.endpoint.to_owned())
    }
}

/// `OLLAMA_HOST` may be a URL, a host with a port, or a host alone.
fn ollama_endpoint(config: &Config) -> String {
    if let Some(url) = &config.muzzle_endpoint {
        return url.0.clone();
    }
    match variable("OLLAMA_HOST").unwrap_or_else(|| "127.0.0.1".to_owned()) {
        url if url.contains("://") => url,
        port if port.starts_with(':') => format!("http://127.0.0.1{port}"),
        host => {
            format!("http://{}", Endpoint::parse(&host, 11434).map_or(host, |it| it.to_string()))
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn names_choose_an_alias_a_provider_or_an_ollama_tag() {
        let text = "models:\n- {name: a, provider: ollama, model: one}\n- {name: b, provider: ollama, model: two}";
        let config = sentinel_policy::yaml::parse(Path::new("c"), text.as_bytes()).unwrap();
        let chosen = |wanted| choose(&config, wanted).map(|it| (it.name, it.model.id)).unwrap();
        assert_eq!(chosen(None), ("a".into(), "one".into()));
        assert_eq!(chosen(Some("b")), ("b".into(), "two".into()));
        assert_eq!(
            chosen(Some("user/tag:7b")),
            ("ollama/user/tag:7b".into(), "user/tag:7b".into())
        );
        assert_eq!(chosen(Some("ollama/user/tag:7b")), chosen(Some("user/tag:7b")));
    }
}
