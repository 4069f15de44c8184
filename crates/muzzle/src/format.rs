//! Each provider's wire format. These turn values into values and perform no I/O.

mod anthropic;
mod gemini;
mod ollama;
mod openai;
mod responses;

use serde_json::{Value, json};

use crate::api::Api;
use crate::{Dialect, Message, Model, Prompt, Provider, Reply, ToolCall, ToolSpec};

/// More calls than this in one reply is a model that has run away.
const MAX_CALLS: usize = 128;
/// Starts the id of a call that came without one.
pub(crate) const MADE_UP_ID: &str = "call_s";

pub(crate) trait Format {
    fn route(&self, model: &Model) -> (Api, String);
    /// With `reasons`, the model is asked to reason before it answers.
    fn request(&self, model: &Model, prompt: &Prompt<'_>, reasons: bool) -> Value;
    /// Adds one event of the stream to the reply so far.
    fn absorb(&self, event: &Value, draft: &mut Draft);
}

pub(crate) fn of(model: &Model) -> &'static dyn Format {
    match (model.provider, model.dialect) {
        (Provider::Ollama, _) => &ollama::Ollama,
        (Provider::OpenAi, Dialect::Chat) => &openai::OpenAi,
        (Provider::OpenAi, Dialect::Responses) => &responses::Responses,
        (Provider::Anthropic, _) => &anthropic::Anthropic,
        (Provider::Gemini, _) => &gemini::Gemini,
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
}

impl Draft {
    pub(crate) fn is_runaway(&self, max_bytes: usize) -> bool {
        self.size > max_bytes || self.indexes.len() > MAX_CALLS
    }

    fn add_text(&mut self, text: &Value) {
        self.size += string(text).len();
        self.reply.content.push_str(string(text));
    }

    fn seal(&mut self, block: Value) {
        self.size += block.to_string().len();
        self.reply.sealed.push(block);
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
pub(crate) fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    let step = |value: &'a Value, name: &str| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    };
    pointer.split('/').skip(1).try_fold(value, step).unwrap_or(&Value::Null)
}

pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn number(value: &Value) -> u64 {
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

/// Alternating turns, in which the results of one reply's calls go back together as the user's.
fn turns(
    messages: &[Message],
    model_role: &str,
    field: &str,
    parts: fn(&Message) -> Vec<Value>,
) -> Vec<Value> {
    let is_reply = |message: &Message| matches!(message, Message::Assistant(_));
    let turn = |messages: &[Message]| {
        let role = if messages.iter().any(is_reply) { model_role } else { "user" };
        json!({"role": role, field: messages.iter().flat_map(parts).collect::<Vec<_>>()})
    };
    messages.chunk_by(|a, b| is_reply(a) == is_reply(b)).map(turn).collect()
}

/// Tools as OpenAI and Ollama take them.
fn functions(tools: &[ToolSpec]) -> Vec<Value> {
    let function = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}});
    tools.iter().map(function).collect()
}

/// What a provider says went wrong, in any of their shapes.
pub(crate) fn error_message(body: &Value) -> Option<String> {
    let bare = (at(body, "/type") == "error").then_some(body);
    let mut places = [at(body, "/error"), at(body, "/response/error")].into_iter().chain(bare);
    let error = places.find(|error| !error.is_null())?;
    let message = error.get("message").unwrap_or(error);
    Some(message.as_str().map_or_else(|| message.to_string(), str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Stop;

    fn reply(format: &dyn Format, events: &[Value]) -> Reply {
        let mut draft = Draft::default();
        events.iter().for_each(|event| format.absorb(event, &mut draft));
        draft.reply
    }

    /// The request that follows `reply`.
    fn next_request(format: &dyn Format, reply: Reply) -> Value {
        let prompt = Prompt { system: "", tools: &[], messages: &[Message::Assistant(reply)] };
        format.request(&Model::new(Provider::OpenAi, "m", ""), &prompt, true)
    }

    #[test]
    fn interleaved_openai_calls_are_kept_apart() {
        let delta = |call: Value| json!({"choices": [{"delta": {"tool_calls": [call]}}]});
        let call = |id: &str, name: &str, arguments: &str| ToolCall {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        };
        let events = [
            delta(json!({"index": 0, "id": "a", "function": {"name": "one", "arguments": "{"}})),
            delta(json!({"index": 1, "id": "b", "function": {"name": "two", "arguments": "["}})),
            delta(json!({"index": 0, "function": {"arguments": "}"}})),
            delta(json!({"index": 0, "id": "c", "function": {"name": "three", "arguments": "1"}})),
            json!({"choices": [{"delta": {}, "finish_reason": "length"}]}),
        ];
        let calls = vec![call("a", "one", "{}"), call("b", "two", "["), call("c", "three", "1")];
        assert_eq!(
            reply(&openai::OpenAi, &events),
            Reply { calls, stop: Stop::Length, ..Reply::default() }
        );
    }

    #[test]
    fn signed_thinking_goes_back_whole_and_only_to_its_own_provider() {
        let delta =
            |delta: Value| json!({"type": "content_block_delta", "index": 0, "delta": delta});
        let events = [
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}),
            delta(json!({"type": "thinking_delta", "thinking": "hm"})),
            delta(json!({"type": "signature_delta", "signature": "s"})),
            delta(json!({"type": "text_delta", "text": "yes"})),
        ];
        let reply = reply(&anthropic::Anthropic, &events);
        assert_eq!(
            next_request(&anthropic::Anthropic, reply.clone())["messages"][0]["content"],
            json!([{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": "yes"}])
        );
        assert_eq!(
            next_request(&responses::Responses, reply)["input"],
            json!([{"role": "assistant", "content": "yes"}])
        );
    }

    #[test]
    fn a_gemini_signature_returns_on_the_call_that_it_came_with() {
        let parts = json!([
            {"functionCall": {"id": "1", "name": "a", "args": {"x": 1}}, "thoughtSignature": "s"},
            {"functionCall": {"id": "2", "name": "b", "args": {}}},
        ]);
        let reply =
            reply(&gemini::Gemini, &[json!({"candidates": [{"content": {"parts": parts}}]})]);
        assert_eq!(
            next_request(&gemini::Gemini, reply)["contents"],
            json!([{"role": "model", "parts": parts}])
        );
    }

    #[test]
    fn encrypted_reasoning_returns_as_it_came() {
        let item = json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "e"});
        let reply = reply(
            &responses::Responses,
            &[json!({"type": "response.output_item.done", "item": item})],
        );
        assert_eq!(next_request(&responses::Responses, reply)["input"], json!([item]));
    }
}
