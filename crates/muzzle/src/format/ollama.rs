//! Ollama's native chat API.

use serde_json::{Value, json};

use super::{Draft, Format, at, functions, number, string, without_blanks};
use crate::{Message, Model, Prompt, Stop, ToolCall, Usage};

/// Ollama's own default is too small for an agent's conversation.
const DEFAULT_CONTEXT_TOKENS: u32 = 16_384;

pub(super) struct Ollama;

impl Format for Ollama {
    fn path(&self, base: &str) -> String {
        format!("{}/api/chat", base.trim_end_matches("/v1").trim_end_matches("/api"))
    }

    fn request(&self, model: &Model, prompt: &Prompt<'_>) -> Value {
        let system = json!({"role": "system", "content": prompt.system});
        let messages: Vec<_> =
            [system].into_iter().chain(prompt.messages.iter().map(message)).collect();
        let context = model.context_tokens.unwrap_or(DEFAULT_CONTEXT_TOKENS);
        without_blanks(json!({
            "model": model.id,
            "stream": true,
            // A model that can think does so unasked, and one that cannot rejects `true`.
            "think": (!model.reasoning).then_some(false),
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
        if at(event, "/done") == true {
            let [input_tokens, output_tokens] =
                ["/prompt_eval_count", "/eval_count"].map(|it| number(at(event, it)));
            draft.reply.usage = Usage { input_tokens, output_tokens };
            draft.reply.stop = if string(at(event, "/done_reason")) == "length" {
                Stop::Length
            } else {
                Stop::Complete
            };
            draft.complete = true;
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
