use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{MuzzleError, Price, Rules};

/// A local model on a CPU can take minutes to read a prompt.
const SILENCE: Duration = Duration::from_secs(600);

/// A model, how to reach it, and the rules for what passes to and from it.
#[derive(Clone, Debug)]
pub struct Model {
    /// Its alias.
    pub name: String,
    pub provider: Provider,
    pub dialect: Dialect,
    /// The provider's name for it.
    pub id: String,
    /// The provider's base URL, with or without `/v1`.
    pub endpoint: String,
    pub key: Option<Key>,
    /// Ask it to reason, if it can.
    pub reasoning: bool,
    pub context_tokens: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub price: Option<Price>,
    pub rules: Rules,
    /// How long its server may send nothing.
    pub silence: Duration,
    /// The alias under which the machine's gateway has its key. Calls then go there.
    pub held_as: Option<String>,
}

/// Which of OpenAI's two APIs the loop uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Chat,
    Responses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Ollama,
    OpenAi,
    Anthropic,
    Gemini,
}

/// A provider's key. It cannot be printed or stored by accident.
#[derive(Clone)]
pub struct Key(String);

impl Model {
    pub fn new(provider: Provider, id: &str, endpoint: &str) -> Self {
        Self {
            name: id.to_owned(),
            held_as: None,
            provider,
            dialect: Dialect::default(),
            id: id.to_owned(),
            endpoint: endpoint.to_owned(),
            key: None,
            reasoning: true,
            context_tokens: None,
            max_output_tokens: None,
            price: None,
            rules: Rules::default(),
            silence: SILENCE,
        }
    }

    /// In tokens. Ollama is told this size, because its own default is too small for tools.
    pub(crate) fn context(&self) -> u32 {
        self.context_tokens.unwrap_or(match self.provider {
            Provider::Ollama => 16_384,
            Provider::OpenAi => 128_000,
            Provider::Anthropic | Provider::Gemini => 200_000,
        })
    }
}

impl Provider {
    pub const ALL: [Self; 4] = [Self::Anthropic, Self::OpenAi, Self::Gemini, Self::Ollama];
}

impl Key {
    /// Stands in for a key that the gateway holds. Its socket is what admits a caller.
    pub const HELD: &str = "held-by-the-gateway";

    /// The text of a new key for a listener. It is worth nothing anywhere else.
    pub fn issue() -> Result<String, MuzzleError> {
        let half = || getrandom::u64().map_err(|cause| MuzzleError::Listen(cause.into()));
        Ok(format!("sk-sentinel-{:016x}{:016x}", half()?, half()?))
    }

    pub fn new(key: &str) -> Self {
        Self(key.trim().to_owned())
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(sentinel_policy::mask::REDACTED)
    }
}
