//! Anthropic's messages API.

use serde_json::{Value, json};

use super::{Draft, Format, at, number, string, turns, without_blanks};
use crate::api::Api;
use crate::{Message, Model, Prompt, Stop, ToolCall, ToolSpec};

/// The API requires a limit.
const DEFAULT_OUTPUT_TOKENS: u32 = 32_000;

pub(super) struct Anthropic;

impl Format for Anthropic {
    fn route(&self, _: &Model) -> (Api, String) {
        (Api::Anthropic, "/v1/messages".to_owned())
    }

    fn request(&self, model: &Model, prompt: &Prompt<'_>, reasons: bool) -> Value {
        let tool = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"name": name, "description": description, "input_schema": parameters});
        without_blanks(json!({
            "model": model.id,
            "stream": true,
            "max_tokens": model.max_output_tokens.unwrap_or(DEFAULT_OUTPUT_TOKENS),
            "thinking": reasons.then(|| json!({"type": "adaptive"})),
            // Here it marks the conversation's end, so that each step reads the last one's cache.
            "cache_control": {"type": "ephemeral"},
            "system": prompt.system,
            "tools": prompt.tools.iter().map(tool).collect::<Vec<_>>(),
            "messages": turns(prompt.messages, "assistant", "content", blocks),
        }))
    }

    fn absorb(&self, event: &Value, draft: &mut Draft) {
        let (index, delta) = (number(at(event, "/index")), at(event, "/delta"));
        match string(at(event, "/type")) {
            "content_block_start" => {
                let block = at(event, "/content_block");
                match string(at(block, "/type")) {
                    "tool_use" => draft.start_call(index, at(block, "/id"), at(block, "/name")),
                    "thinking" | "redacted_thinking" => draft.seal(block.clone()),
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
                draft.reply.stop = match string(at(delta, "/stop_reason")) {
                    "max_tokens" | "model_context_window_exceeded" => Stop::Length,
                    "refusal" => Stop::Refusal,
                    _ => Stop::Complete,
                };
            }
            _ => {}
        }
    }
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
            .filter(|block| string(at(block, "/type")).ends_with("thinking"))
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
