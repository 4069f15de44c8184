//! OpenAI's chat completions, which many other servers also speak.

use serde_json::{Value, json};

use super::{Draft, Format, at, functions, number, string, without_blanks};
use crate::api::Api;
use crate::{Message, Model, Prompt, Stop, ToolCall};

pub(super) struct OpenAi;

impl Format for OpenAi {
    fn route(&self, _: &Model) -> (Api, String) {
        (Api::Chat, "/v1/chat/completions".to_owned())
    }

    /// Reasoning is left to the model: servers disagree on how to ask for it.
    fn request(&self, model: &Model, prompt: &Prompt<'_>, _: bool) -> Value {
        let system = json!({"role": "system", "content": prompt.system});
        let messages: Vec<_> =
            [system].into_iter().chain(prompt.messages.iter().map(message)).collect();
        without_blanks(json!({
            "model": model.id,
            "stream": true,
            "stream_options": {"include_usage": true},
            "max_completion_tokens": model.max_output_tokens,
            "tools": functions(prompt.tools),
            "messages": messages,
        }))
    }

    fn absorb(&self, event: &Value, draft: &mut Draft) {
        let choice = at(event, "/choices/0");
        draft.add_text(at(choice, "/delta/content"));
        draft.add_text(at(choice, "/delta/refusal"));
        for call in at(choice, "/delta/tool_calls").as_array().into_iter().flatten() {
            let (index, id, name) =
                (number(at(call, "/index")), at(call, "/id"), at(call, "/function/name"));
            match draft.call(index) {
                // Some servers give every call the index 0, and only its id tells them apart.
                Some(open) if string(id).is_empty() || open.id == string(id) => {
                    if open.name.is_empty() {
                        open.name.push_str(string(name));
                    }
                }
                _ => draft.start_call(index, id, name),
            }
            draft.add_arguments(index, at(call, "/function/arguments"));
        }
        draft.reply.stop = match string(at(choice, "/finish_reason")) {
            "" => return,
            "length" => Stop::Length,
            "content_filter" => Stop::Refusal,
            _ => Stop::Complete,
        };
    }
}

fn message(message: &Message) -> Value {
    let call = |call: &ToolCall| {
        let function = json!({"name": call.name, "arguments": call.object().to_string()});
        json!({"id": call.id, "type": "function", "function": function})
    };
    match message {
        Message::User { content } => json!({"role": "user", "content": content}),
        Message::Assistant(reply) => {
            let calls: Vec<_> = reply.calls.iter().map(call).collect();
            without_blanks(
                json!({"role": "assistant", "content": reply.content, "tool_calls": calls}),
            )
        }
        Message::Tool { id, content, .. } => {
            json!({"role": "tool", "tool_call_id": id, "content": content})
        }
    }
}
