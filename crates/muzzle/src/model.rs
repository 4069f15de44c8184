use std::fmt;

use serde::{Deserialize, Serialize};

/// A model and how to reach it.
#[derive(Clone, Debug)]
pub struct Model {
    pub provider: Provider,
    /// The provider's name for it.
    pub id: String,
    /// The provider's base URL, with or without `/v1`.
    pub endpoint: String,
    pub key: Option<Key>,
    /// Off tells Ollama not to let the model think. On leaves it to the model.
    pub reasoning: bool,
    pub context_tokens: Option<u32>,
    pub max_output_tokens: Option<u32>,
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

impl Key {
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
