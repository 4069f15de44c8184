//! Adds a model, after a real call has shown that it works. Until then nothing is saved.

use std::env;
use std::time::Duration;

use sentinel_harness::{Settings, gateway, models};
use sentinel_muzzle::ollama::{self, Pulling};
use sentinel_muzzle::{Key, Message, Model, Muzzle, Prompt, Provider, ToolSpec};
use sentinel_policy::text;
use serde_json::json;

use crate::{ConfigFile, HostError, keys};

/// Enough for a local model to load.
const PING_SILENCE: Duration = Duration::from_secs(180);

pub struct Wanted {
    /// The head agent's name.
    pub agent: Option<String>,
    pub alias: String,
    pub provider: Provider,
    pub model: String,
    pub endpoint: Option<String>,
    pub key: Option<String>,
    pub is_default: bool,
}

/// Whoever is setting up.
pub trait Guide {
    /// `None` when there is nobody to ask.
    fn key(&mut self, provider: &str) -> Option<String>;
    fn may_pull(&mut self, model: &str) -> bool;
    fn pulling(&mut self, progress: Pulling<'_>);
    fn checking(&mut self, model: &str);
}

/// Gives the file that was written.
pub fn run(wanted: &Wanted, guide: &mut dyn Guide) -> Result<ConfigFile, HostError> {
    let Wanted { agent, alias, provider, model: id, endpoint, key, is_default } = wanted;
    let mut file = ConfigFile::open()?;
    let before = models::list(&file.settings()?).into_iter().find(|it| it.name == *alias);
    let mut fields = json!({"name": alias, "provider": provider, "model": id});
    // An endpoint that was set for another provider must not outlive it.
    if endpoint.is_some() || before.as_ref().is_some_and(|it| it.provider != *provider) {
        fields.as_object_mut().map(|it| it.insert("endpoint".to_owned(), json!(endpoint)));
    }
    file.put_model(alias, &fields)?;
    if *is_default {
        file.set("default_leader_model", &json!(alias).to_string())?;
    }
    if let Some(agent) = agent {
        file.set("default_agent", &json!(agent).to_string())?;
    }

    let settings = file.settings()?;
    let mut model = models::without_key(&settings, alias)?;
    // The alias's own variable would win over a stored key, so it stays only if it is the one tested.
    let (variable, server) = (format!("models.{alias}.api_key_env"), model.endpoint.clone());
    let is_kept = key.is_none()
        && env::var_os(models::GENERAL_KEY).is_none()
        && before.is_some_and(|it| it.endpoint == server);
    let named = file
        .get_json(&variable)
        .ok()
        .and_then(|it| Some(env::var(it.as_str()?).ok().filter(|_| is_kept)));
    if named == Some(None) {
        file.set(&variable, "null")?;
    }
    let key = match provider {
        _ if matches!(named, Some(Some(_))) => named.clone().flatten(),
        Provider::Ollama => {
            fetch(&model, guide)?;
            key.clone()
        }
        _ => find_key(&model, key.clone(), models::stored_key(&settings, alias, &server), guide)?,
    };
    model.key = key.as_deref().map(Key::new);
    guide.checking(id);
    if settings.is_of_host() && crate::system::is_administrator() {
        // Root keeps out of the leashed user's state, so this one call is booked nowhere.
        let (scratch, mut file) =
            (tempfile::tempdir().map_err(crate::system::at("/tmp"))?, ConfigFile::open()?);
        file.replace("");
        let mut apart = file.settings()?;
        apart.places.state = scratch.path().to_owned();
        ping(&apart, model, "setup")?;
    } else {
        ping(&settings, model, "setup")?;
    }
    match key.filter(|_| named.flatten().is_none()) {
        Some(key) => keys::store(&settings, alias, &server, key.trim())?,
        None => keys::forget(&settings, alias)?,
    }
    file.save().map(|()| file)
}

/// Makes one real call, with a tool on offer, since a model that rejects tools is no use to an agent.
pub(crate) fn ping(settings: &Settings, model: Model, agent: &str) -> Result<(), HostError> {
    let (id, silence) = (model.id.clone(), model.silence.min(PING_SILENCE));
    let (gateway, _) = gateway::for_person(settings, agent)?;
    let mut muzzle = Muzzle::new(gateway, Model { silence, ..model }, Vec::new())?;
    let parameters = json!({"type": "object", "properties": {"word": {"type": "string"}}});
    let tools = [ToolSpec { name: "say".into(), description: "Say a word.".into(), parameters }];
    let messages = [Message::User { content: "Say ok.".to_owned() }];
    let reply = muzzle.complete(
        &Prompt { system: "Answer in one word.", tools: &tools, messages: &messages },
        |_| {},
    )?;
    if reply.content.trim().is_empty() && reply.calls.is_empty() {
        return Err(HostError::invalid(
            format!("the model `{id}` gave an empty reply"),
            "choose another with `sentinel setup --model NAME`",
        ));
    }
    Ok(())
}

fn find_key(
    model: &Model,
    given: Option<String>,
    stored: Option<String>,
    guide: &mut dyn Guide,
) -> Result<Option<String>, HostError> {
    let is_given = |key: &String| !key.trim().is_empty();
    let found = given.or_else(|| env::var(models::GENERAL_KEY).ok()).filter(is_given).or(stored);
    let found = found.or_else(|| models::usual_key(model.provider, &model.endpoint));
    if found.is_some() || models::is_local(&model.endpoint) {
        return Ok(found);
    }
    let provider = text::word(&model.provider);
    match guide.key(&provider).filter(is_given) {
        None if models::is_official(model.provider, &model.endpoint) => Err(HostError::invalid(
            format!("`{provider}` needs a key"),
            format!("set `{}`, or run this on a terminal without `--yes`", models::GENERAL_KEY),
        )),
        key => Ok(key),
    }
}

fn fetch(Model { id, endpoint, .. }: &Model, guide: &mut dyn Guide) -> Result<(), HostError> {
    let present = ollama::models(endpoint).map_err(|_| {
        HostError::invalid(
            format!("no Ollama answers at `{}`", models::origin(endpoint)),
            "install it from https://ollama.com and run `ollama serve`; or use a hosted model, like `sentinel setup --provider openai --model MODEL`",
        )
    })?;
    if present.iter().any(|name| name == id || name.strip_suffix(":latest") == Some(id)) {
        return Ok(());
    }
    if !guide.may_pull(id) {
        return Err(HostError::invalid(
            format!("Ollama does not have `{id}`"),
            "add `--yes` to download it, or name another with `--model`",
        ));
    }
    Ok(ollama::pull(endpoint, id, |progress| guide.pulling(progress))?)
}
