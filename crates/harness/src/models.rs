//! Chooses a run's model, and finds its endpoint and key.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use sentinel_muzzle::{Key, Model, Provider, Rules, ollama};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Digest, Endpoint, text};

use crate::config::{Alias, Config};
use crate::{HarnessError, Settings};

pub const PREFERRED_LOCAL_MODEL: &str = "qwen2.5:7b";
/// A key for whichever configured model names no variable of its own.
pub const GENERAL_KEY: &str = "SENTINEL_MODEL_API_KEY";
/// Where Codex sends its calls when it is logged in with a subscription.
const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";
/// On an installed host, where root keeps the keys for the gateway.
pub const SYSTEM_KEYS: &str = "/etc/sentinel/provider-keys";
const KEYS_DIRECTORY: &str = "provider-keys";

struct Hosted {
    provider: Provider,
    key: &'static str,
    base_url: &'static str,
    endpoint: &'static str,
    default_model: &'static str,
}

/// In order of preference. The variables are those of each provider's own SDK.
const HOSTED: [Hosted; 3] = [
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
    Hosted {
        provider: Provider::Gemini,
        key: "GEMINI_API_KEY",
        base_url: "GOOGLE_GEMINI_BASE_URL",
        endpoint: "https://generativelanguage.googleapis.com",
        default_model: "gemini-flash-latest",
    },
];

pub struct Choice {
    /// Choosing by its name gives the same model, so a resumed run never changes provider unasked.
    pub model: Model,
    pub fallbacks: Vec<Model>,
    /// Why it was chosen, for the person.
    pub source: String,
}

/// An alias as a listing shows it.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Listed {
    pub name: String,
    #[schemars(with = "String")]
    pub provider: Provider,
    pub model: String,
    pub endpoint: String,
    pub fallbacks: Vec<String>,
    pub is_default: bool,
}

/// `wanted` is an alias, `PROVIDER/MODEL`, or the tag of an Ollama model.
pub fn choose(settings: &Settings, wanted: Option<&str>) -> Result<Choice, HarnessError> {
    let config = &settings.config;
    let wanted = wanted.or(config.default_leader_model.as_deref()).filter(|name| !name.is_empty());
    let configured =
        config.models.iter().find(|alias| wanted.is_none_or(|name| alias.name == name));
    let (alias, source) = match (configured, wanted) {
        (Some(alias), _) => (alias.clone(), "from the configuration".to_owned()),
        (None, Some(name)) => (
            prefixed(name).unwrap_or_else(|| unlisted(Provider::Ollama, name)),
            "by name".to_owned(),
        ),
        (None, None) => discover(config)?,
    };
    let fallback = |name: &String| {
        let listed = config.models.iter().find(|it| it.name == *name).cloned();
        let fallback = listed.or_else(|| prefixed(name)).ok_or_else(|| HarnessError::Config {
            file: settings.places.config.clone().unwrap_or_default(),
            problem: format!("the fallback `{name}` of the model `{}` does not exist", alias.name),
            help: "name an alias from `sentinel model list`, or write `PROVIDER/MODEL`".to_owned(),
        })?;
        keyed(settings, &fallback)
    };
    let fallbacks = alias.fallbacks.iter().flatten().map(fallback).collect::<Result<_, _>>()?;
    Ok(Choice { model: keyed(settings, &alias)?, fallbacks, source })
}

pub fn list(Settings { config, .. }: &Settings) -> Vec<Listed> {
    let named = config.default_leader_model.as_ref().filter(|name| !name.is_empty());
    let default = named.or(config.models.first().map(|alias| &alias.name));
    let listed = |alias: &Alias| Listed {
        name: alias.name.clone(),
        provider: alias.provider,
        model: alias.model.clone(),
        endpoint: Masker::default().text(&endpoint(config, alias)).into_owned(),
        fallbacks: alias.fallbacks.clone().unwrap_or_default(),
        is_default: default == Some(&alias.name),
    };
    config.models.iter().map(listed).collect()
}

pub fn without_key(settings: &Settings, alias: &str) -> Result<Model, HarnessError> {
    Ok(keyless(&settings.config, find(&settings.config, alias)?))
}

/// The key in the variable of the provider's own SDK, if it may go to `endpoint`. A provider's key
/// goes only to that provider or to this machine, never to a third party that speaks the same API.
pub fn usual_key(provider: Provider, endpoint: &str) -> Option<String> {
    let hosted = Hosted::of(provider)?;
    let is_its_own = is_official(provider, endpoint)
        || host(endpoint) == host(&hosted.usual_endpoint())
        || is_local(endpoint);
    variable(hosted.key).filter(|_| is_its_own)
}

pub fn is_local(endpoint: &str) -> bool {
    host(endpoint).is_some_and(|it| it.is_localhost())
}

/// Whether `endpoint` is the provider's own service, which always wants a key.
pub fn is_official(provider: Provider, endpoint: &str) -> bool {
    Hosted::of(provider).is_some_and(|hosted| host(endpoint) == host(hosted.endpoint))
}

/// Where an alias's key is stored. No sandbox can read it, nor can an installed host's leashed user.
pub fn key_file(settings: &Settings, alias: &str) -> PathBuf {
    let directory = if settings.is_of_host() {
        SYSTEM_KEYS.into()
    } else {
        settings.places.state.join(KEYS_DIRECTORY)
    };
    directory.join(Digest::of(alias).short())
}

/// For the gateway: an alias with its stored key.
pub fn held(settings: &Settings, alias: &str) -> Result<Model, HarnessError> {
    let model = without_key(settings, alias)?;
    let key = stored_key(settings, alias, &model.endpoint).ok_or_else(|| {
        HarnessError::invalid(
            format!("no key is stored for `{alias}` at its present endpoint"),
            "store one with `sudo sentinel setup`",
        )
    })?;
    Ok(Model { key: Some(Key::new(&key)), ..model })
}

/// With its key, or with the way to the gateway that has it.
fn supplied(settings: &Settings, alias: &Alias) -> Result<Model, HarnessError> {
    let model = keyless(&settings.config, alias);
    if sentinel_leash::machine::is_in_use()
        && settings.is_of_host()
        && key_file(settings, &alias.name).exists()
    {
        return Ok(Model {
            key: Some(Key::new(Key::HELD)),
            held_as: Some(alias.name.clone()),
            ..model
        });
    }
    Ok(Model { key: key(settings, alias, &model.endpoint)?.as_deref().map(Key::new), ..model })
}

pub(crate) fn stored_keys(settings: &Settings) -> Vec<String> {
    settings
        .config
        .models
        .iter()
        .filter_map(|alias| Some(stored(settings, &alias.name)?.1))
        .collect()
}

/// The upstream of an agent CLI: the provider's first alias, or else the provider itself.
pub(crate) fn for_client(settings: &Settings, provider: Provider) -> Result<Model, HarnessError> {
    let configured = settings.config.models.iter().find(|alias| alias.provider == provider);
    let alias = configured.cloned().unwrap_or_else(|| unlisted(provider, ""));
    // The client names its own models, and one that matches the alias must not be renamed.
    let mut model = Model { name: alias.model.clone(), ..supplied(settings, &alias)? };
    if model.key.is_none() && provider == Provider::OpenAi && is_official(provider, &model.endpoint)
    {
        CHATGPT.clone_into(&mut model.endpoint);
    }
    Ok(model)
}

/// Every alias, then each provider that has a key in the environment, then the local Ollama.
pub(crate) fn served(settings: &Settings) -> Result<Vec<Model>, HarnessError> {
    let keyed_providers =
        HOSTED.iter().filter(|it| variable(it.key).is_some()).map(|it| it.provider);
    let others = keyed_providers.chain([Provider::Ollama]).map(|provider| unlisted(provider, ""));
    settings
        .config
        .models
        .iter()
        .cloned()
        .chain(others)
        .map(|alias| keyed(settings, &alias))
        .collect()
}

/// The rules for a model's traffic, or without one the general rules.
pub fn rules(settings: &Settings, alias: Option<&str>) -> Result<Rules, HarnessError> {
    let config = &settings.config;
    Ok(rules_of(config, alias.map(|name| find(config, name)).transpose()?))
}

fn find<'a>(config: &'a Config, name: &str) -> Result<&'a Alias, HarnessError> {
    let found = config.models.iter().find(|alias| alias.name == name);
    found.ok_or_else(|| HarnessError::NoAlias(name.to_owned()))
}

fn rules_of(config: &Config, alias: Option<&Alias>) -> Rules {
    let own = alias.and_then(|alias| alias.muzzle.as_ref());
    let rules = own.into_iter().fold(Rules::default().with(&config.muzzle), Rules::with);
    if config.muzzle_enabled == Some(false) { rules.dangerous_without_inspection() } else { rules }
}

fn keyed(settings: &Settings, alias: &Alias) -> Result<Model, HarnessError> {
    let model = supplied(settings, alias)?;
    match (&model.key, Hosted::of(alias.provider)) {
        (None, Some(hosted)) if is_official(alias.provider, &model.endpoint) => {
            Err(HarnessError::NoKey { model: alias.name.clone(), variable: hosted.key.to_owned() })
        }
        _ => Ok(model),
    }
}

fn keyless(config: &Config, alias: &Alias) -> Model {
    let model = Model::new(alias.provider, &alias.model, &endpoint(config, alias));
    Model {
        name: alias.name.clone(),
        dialect: alias.api.unwrap_or_default(),
        reasoning: alias.reasoning.or(config.reasoning_default).unwrap_or(true),
        context_tokens: alias.context_tokens,
        max_output_tokens: alias.max_output_tokens,
        price: alias.price,
        rules: rules_of(config, Some(alias)),
        silence: alias.timeout.map_or(model.silence, |it| Duration::from_secs(it.get().into())),
        ..model
    }
}

fn endpoint(config: &Config, alias: &Alias) -> String {
    match (&alias.endpoint, Hosted::of(alias.provider)) {
        (Some(url), _) => url.0.clone(),
        (None, Some(hosted)) => hosted.usual_endpoint(),
        (None, None) => ollama_endpoint(config),
    }
}

/// A masker that knows every provider key in the environment.
pub(crate) fn masker(config: &Config) -> Masker {
    let named = config.models.iter().filter_map(|alias| alias.api_key_env.as_deref());
    let named = named.chain(config.web_search.iter().filter_map(|it| it.key_variable.as_deref()));
    let variables = HOSTED.iter().map(|hosted| hosted.key).chain([GENERAL_KEY]).chain(named);
    let mut masker = Masker::default();
    variables.filter_map(variable).for_each(|key| masker.learn(&key));
    masker
}

/// Whether the default model gets its key from a variable of this process.
pub fn has_keys_in_environment(settings: &Settings) -> bool {
    choose(settings, None).is_ok_and(|it| {
        it.model.key.is_some()
            && it.model.held_as.is_none()
            && stored_key(settings, &it.model.name, &it.model.endpoint).is_none()
    })
}

/// A masker that also knows the stored keys.
pub fn full_masker(settings: &Settings) -> Masker {
    let mut masker = masker(&settings.config);
    stored_keys(settings).iter().for_each(|key| masker.learn(key));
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
    let models = ollama::tool_models(&endpoint)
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
        api: None,
        reasoning: None,
        timeout: None,
        price: None,
        fallbacks: None,
        muzzle: None,
    }
}

fn prefixed(name: &str) -> Option<Alias> {
    let (word, model) = name.split_once('/')?;
    Provider::ALL.into_iter().find(|it| text::word(it) == word).map(|it| unlisted(it, model))
}

fn key(settings: &Settings, alias: &Alias, endpoint: &str) -> Result<Option<String>, HarnessError> {
    if let Some(name) = &alias.api_key_env {
        let missing = || HarnessError::NoKey { model: alias.name.clone(), variable: name.clone() };
        return variable(name).map(Some).ok_or_else(missing);
    }
    let is_configured = settings.config.models.iter().any(|it| it.name == alias.name);
    let stored = is_configured.then(|| stored_key(settings, &alias.name, endpoint)).flatten();
    let general =
        variable(GENERAL_KEY).filter(|_| is_configured && alias.provider != Provider::Ollama);
    Ok(stored.or(general).or_else(|| usual_key(alias.provider, endpoint)))
}

/// A stored key stays with the server that it was given for.
pub fn stored_key(settings: &Settings, alias: &str, endpoint: &str) -> Option<String> {
    stored(settings, alias).filter(|(server, _)| *server == origin(endpoint)).map(|(_, key)| key)
}

/// The file's two lines: the server's [`origin`] and the key.
fn stored(settings: &Settings, alias: &str) -> Option<(String, String)> {
    let text = fs::read_to_string(key_file(settings, alias)).ok()?;
    text.split_once('\n').map(|(server, key)| (server.to_owned(), key.trim().to_owned()))
}

/// Scheme, host and port, with no login.
pub fn origin(url: &str) -> String {
    Endpoint::of_url(url).map(|(_, url)| url.origin().ascii_serialization()).unwrap_or_default()
}

fn host(url: &str) -> Option<sentinel_policy::Host> {
    Endpoint::of_url(url).ok().map(|(endpoint, _)| endpoint.host)
}

impl Hosted {
    fn of(provider: Provider) -> Option<&'static Self> {
        HOSTED.iter().find(|hosted| hosted.provider == provider)
    }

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
        let config =
            sentinel_policy::yaml::parse::<Config>(Path::new("c"), text.as_bytes()).unwrap().into();
        let places =
            sentinel_guard::Places { home: "/none".into(), state: "/none".into(), config: None };
        let settings = Settings { places, actor: None, config };
        let chosen =
            |wanted| choose(&settings, wanted).map(|it| (it.model.name, it.model.id)).unwrap();
        assert_eq!(chosen(None), ("a".into(), "one".into()));
        assert_eq!(chosen(Some("b")), ("b".into(), "two".into()));
        assert_eq!(
            chosen(Some("user/tag:7b")),
            ("ollama/user/tag:7b".into(), "user/tag:7b".into())
        );
        assert_eq!(chosen(Some("ollama/user/tag:7b")), chosen(Some("user/tag:7b")));
    }
}
