//! Adding and removing the names under which models are configured.

use schemars::JsonSchema;
use sentinel_harness::models;
use sentinel_muzzle::Provider;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{ConfigFile, HostError, keys};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    pub name: String,
    /// `ollama`, which is the default, `openai`, `anthropic` or `gemini`.
    #[serde(default = "ollama")]
    #[schemars(with = "String")]
    pub provider: Provider,
    /// The provider's name for the model.
    pub model: String,
    /// The provider's base URL.
    pub endpoint: Option<String>,
    /// The variable that holds the key.
    pub api_key_env: Option<String>,
    /// Aliases to turn to when this one fails.
    pub fallbacks: Option<Vec<String>>,
}

pub fn ollama() -> Provider {
    Provider::Ollama
}

/// Gives the file that was written.
pub fn add(alias: &Alias) -> Result<ConfigFile, HostError> {
    let (Alias { name, model, fallbacks, .. }, mut file) = (alias, ConfigFile::open()?);
    let names = file.model_names()?;
    let is_missing = |it: &&String| !names.contains(it) && !it.contains('/');
    if name.trim().is_empty() || model.trim().is_empty() {
        return Err(HostError::invalid(
            "the name or the model is empty",
            "write both, like `sentinel model add local --model qwen2.5:7b`",
        ));
    } else if names.contains(name) {
        return Err(HostError::invalid(
            format!("there is already a model `{name}`"),
            format!(
                "remove it first, or change it with `sentinel config set models.{name}.model MODEL`"
            ),
        ));
    } else if let Some(missing) = fallbacks.iter().flatten().find(is_missing) {
        return Err(HostError::invalid(
            format!("there is no model `{missing}` to fall back to"),
            "add it first",
        ));
    }
    let mut fields = json!(alias);
    fields.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    file.put_model(name, &fields)?;
    // A key left from an earlier alias of this name was meant for another server.
    keys::forget(&file.settings()?, name)?;
    file.save().map(|()| file)
}

/// Its stored key goes too.
pub fn remove(name: &str) -> Result<(), HostError> {
    let mut file = ConfigFile::open()?;
    file.remove_model(name)?;
    let settings = file.settings()?;
    if let Some(user) =
        models::list(&settings).iter().find(|it| it.fallbacks.iter().any(|it| it == name))
    {
        return Err(HostError::invalid(
            format!("`{}` falls back to `{name}`", user.name),
            format!("first change `models.{}.fallbacks` with `sentinel config set`", user.name),
        ));
    }
    file.save()?;
    keys::forget(&settings, name)
}
