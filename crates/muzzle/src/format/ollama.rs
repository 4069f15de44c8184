//! Ollama's native chat API.

use serde_json::{Value, json};

use super::{Draft, Format, at, functions, string, without_blanks};
use crate::api::Api;
use crate::{Message, Model, Prompt, Stop, ToolCall};

pub(super) struct Ollama;

impl Format for Ollama {
    fn route(&self, _: &Model) -> (Api, String) {
        (Api::Ollama, "/api/chat".to_owned())
    }

    fn request(&self, model: &Model, prompt: &Prompt<'_>, reasons: bool) -> Value {
        let system = json!({"role": "system", "content": prompt.system});
        let messages: Vec<_> =
            [system].into_iter().chain(prompt.messages.iter().map(message)).collect();
        let context = model.context();
        without_blanks(json!({
            "model": model.id,
            "stream": true,
            // A model that can think does so unasked, and one that cannot rejects `true`.
            "think": (reasons || !model.reasoning).then_some(reasons),
            // Otherwise a conversation that outgrows the context silently loses its task.
            "truncate": false,
            "options": without_blanks(json!({"num_ctx": context, "num_predict": model.max_output_tokens})),
            "tools": functions(prompt.tools),
            "messages": messages,
        }))
    }

    fn absorb(&self, event: &Value, draft: &mut Draft) {
        draft.add_text(at(event, "/message/content"));
        for call in at(event, "/message/tool_calls").as_array().into_iter().flatten() {
            draft.start_call(0, at(call, "/id"), at(call, "/function/name"));
            draft.add_arguments(0, at(call, "/function/arguments"));
        }
        if string(at(event, "/done_reason")) == "length" {
            draft.reply.stop = Stop::Length;
        }
    }
}

fn message(message: &Message) -> Value {
    let call = |call: &ToolCall| json!({"id": call.id, "function": {"name": call.name, "arguments": call.object()}});
    match message {
        Message::User { content } => json!({"role": "user", "content": content}),
        Message::Assistant(reply) => {
            let calls: Vec<_> = reply.calls.iter().map(call).collect();
            without_blanks(
                json!({"role": "assistant", "content": reply.content, "tool_calls": calls}),
            )
        }
        Message::Tool { id, name, content, .. } => {
            json!({"role": "tool", "tool_call_id": id, "tool_name": name, "content": content})
        }
    }
}
