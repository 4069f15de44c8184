//! Each provider's wire format. These turn values into values and perform no I/O.

mod anthropic;
mod ollama;
mod openai;

use serde_json::{Value, json};

use crate::{Model, MuzzleError, Prompt, Provider, Reply, ToolCall, ToolSpec};

/// More calls than this in one reply is a model that has run away.
const MAX_CALLS: usize = 128;

pub(crate) trait Format {
    /// The path of the chat route, after the endpoint's own `base`.
    fn path(&self, base: &str) -> String;
    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }
    fn request(&self, model: &Model, prompt: &Prompt<'_>) -> Value;
    /// Adds one event of the stream to the reply so far.
    fn absorb(&self, event: &Value, draft: &mut Draft);
}

pub(crate) fn of(provider: Provider) -> Result<&'static dyn Format, MuzzleError> {
    match provider {
        Provider::Ollama => Ok(&ollama::Ollama),
        Provider::OpenAi => Ok(&openai::OpenAi),
        Provider::Anthropic => Ok(&anthropic::Anthropic),
        Provider::Gemini => Err(MuzzleError::Gemini),
    }
}

/// A reply that is still arriving.
#[derive(Default)]
pub(crate) struct Draft {
    pub reply: Reply,
    /// The stream's index for each of `reply.calls`.
    indexes: Vec<u64>,
    /// Bytes of text and arguments so far.
    size: usize,
    /// The provider has said that the reply is whole.
    pub complete: bool,
}

impl Draft {
    pub(crate) fn is_runaway(&self, max_bytes: usize) -> bool {
        self.size > max_bytes || self.indexes.len() > MAX_CALLS
    }

    fn add_text(&mut self, text: &Value) {
        self.size += string(text).len();
        self.reply.content.push_str(string(text));
    }

    fn start_call(&mut self, index: u64, id: &Value, name: &Value) {
        self.indexes.push(index);
        let (id, name) = (string(id).to_owned(), string(name).to_owned());
        self.reply.calls.push(ToolCall { id, name, arguments: String::new() });
    }

    fn call(&mut self, index: u64) -> Option<&mut ToolCall> {
        self.reply.calls.get_mut(self.indexes.iter().rposition(|it| *it == index)?)
    }

    /// Takes a piece of JSON text, or the whole value.
    fn add_arguments(&mut self, index: u64, piece: &Value) {
        let piece = match piece {
            Value::Null => return,
            Value::String(text) => text.clone(),
            whole => whole.to_string(),
        };
        self.size += piece.len();
        if let Some(call) = self.call(index) {
            call.arguments.push_str(&piece);
        }
    }
}

/// The value at a JSON pointer, or null.
fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    pointer
        .split('/')
        .skip(1)
        .try_fold(value, |value, name| match name {
            "0" => value.get(0),
            name => value.get(name),
        })
        .unwrap_or(&Value::Null)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// Drops the fields of an object that are null or an empty list, which some providers reject.
fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| {
            !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty())
        });
    }
    object
}

/// Tools as OpenAI and Ollama take them.
fn functions(tools: &[ToolSpec]) -> Vec<Value> {
    let function = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}});
    tools.iter().map(function).collect()
}

/// What a provider says went wrong, in any of their shapes.
pub(crate) fn error_message(body: &Value) -> Option<String> {
    let error = body.get("error").filter(|error| !error.is_null())?;
    let message = error.get("message").unwrap_or(error);
    Some(message.as_str().map_or_else(|| message.to_string(), str::to_owned))
}
