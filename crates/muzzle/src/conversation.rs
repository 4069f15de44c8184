//! A conversation in no provider's format.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub struct Prompt<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
}

#[derive(Clone)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User { content: String },
    Assistant(Reply),
    Tool { id: String, name: String, content: String, error: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub content: String,
    pub calls: Vec<ToolCall>,
    /// Signed reasoning blocks, which their provider wants back unaltered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sealed: Vec<Value>,
    pub stop: Stop,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them: they may not be JSON at all.
    pub arguments: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[default]
    Complete,
    /// The provider cut the reply at a limit on tokens.
    Length,
    Refusal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    #[serde(default)]
    pub cached_tokens: u64,
}

impl ToolCall {
    /// The arguments for a later prompt. Providers reject a history that holds broken ones.
    pub(crate) fn object(&self) -> Value {
        serde_json::from_str::<Map<_, _>>(&self.arguments).unwrap_or_default().into()
    }
}
