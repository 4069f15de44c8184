//! Anthropic's messages API.

use serde_json::{Value, json};

use super::{Draft, Format, at, number, string, without_blanks};
use crate::{Message, Model, Prompt, Stop, ToolCall, ToolSpec};

/// The API requires a limit.
const DEFAULT_OUTPUT_TOKENS: u32 = 32_000;

pub(super) struct Anthropic;

impl Format for Anthropic {
    fn path(&self, base: &str) -> String {
        format!("{}/v1/messages", base.trim_end_matches("/v1"))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let key = key.map(|key| ("x-api-key", key.to_owned()));
        [("anthropic-version", "2023-06-01".to_owned())].into_iter().chain(key).collect()
    }

    fn request(&self, model: &Model, prompt: &Prompt<'_>) -> Value {
        let tool = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"name": name, "description": description, "input_schema": parameters});
        // The results of one reply's calls go back together, as one turn of the user.
        let is_reply = |message: &Message| matches!(message, Message::Assistant(_));
        let turn = |messages: &[Message]| {
            let role = if messages.iter().any(is_reply) { "assistant" } else { "user" };
            json!({"role": role, "content": messages.iter().flat_map(blocks).collect::<Vec<_>>()})
        };
        let turns: Vec<_> =
            prompt.messages.chunk_by(|a, b| is_reply(a) == is_reply(b)).map(turn).collect();
        without_blanks(json!({
            "model": model.id,
            "stream": true,
            "max_tokens": model.max_output_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS),
            "system": prompt.system,
            "tools": prompt.tools.iter().map(tool).collect::<Vec<_>>(),
            "messages": turns,
        }))
    }

    fn absorb(&self, event: &Value, draft: &mut Draft) {
        let (index, delta) = (number(at(event, "/index")), at(event, "/delta"));
        match string(at(event, "/type")) {
            "message_start" => count(at(event, "/message/usage"), draft),
            "content_block_start" => {
                let block = at(event, "/content_block");
                match string(at(block, "/type")) {
                    "tool_use" => draft.start_call(index, at(block, "/id"), at(block, "/name")),
                    "thinking" | "redacted_thinking" => draft.reply.sealed.push(block.clone()),
                    _ => draft.add_text(at(block, "/text")),
                }
            }
            "content_block_delta" => match string(at(delta, "/type")) {
                "input_json_delta" => draft.add_arguments(index, at(delta, "/partial_json")),
                "thinking_delta" => extend_sealed(draft, "thinking", delta),
                "signature_delta" => extend_sealed(draft, "signature", delta),
                _ => draft.add_text(at(delta, "/text")),
            },
            "message_delta" => {
                count(at(event, "/usage"), draft);
                draft.reply.stop = match string(at(delta, "/stop_reason")) {
                    "max_tokens" | "model_context_window_exceeded" => Stop::Length,
                    "refusal" => Stop::Refusal,
                    _ => Stop::Complete,
                };
            }
            "message_stop" => draft.complete = true,
            _ => {}
        }
    }
}

/// Counts are running totals, and tokens that hit the cache are reported apart from the rest.
fn count(usage: &Value, draft: &mut Draft) {
    let input = ["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"];
    let total = &mut draft.reply.usage;
    let input = input.iter().map(|it| number(at(usage, it))).fold(0, u64::saturating_add);
    total.input_tokens = total.input_tokens.max(input);
    total.output_tokens = total.output_tokens.max(number(at(usage, "/output_tokens")));
}

fn extend_sealed(draft: &mut Draft, field: &str, delta: &Value) {
    let piece = delta.get(field).map(string).unwrap_or_default();
    draft.size += piece.len();
    let block = draft.reply.sealed.last_mut().and_then(Value::as_object_mut);
    if let Some(Value::String(text)) = block.map(|block| block.entry(field).or_insert("".into())) {
        text.push_str(piece);
    }
}

fn blocks(message: &Message) -> Vec<Value> {
    let text =
        |text: &str| (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    let call = |call: &ToolCall| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.object()});
    match message {
        Message::User { content } => text(content).into_iter().collect(),
        Message::Assistant(reply) => reply
            .sealed
            .iter()
            .cloned()
            .chain(text(&reply.content))
            .chain(reply.calls.iter().map(call))
            .collect(),
        Message::Tool { id, content, error, .. } => {
            vec![
                json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": error}),
            ]
        }
    }
}
