//! OpenAI's responses API. Nothing is stored at the provider: reasoning comes back encrypted.

use serde_json::{Value, json};

use super::{Draft, Format, at, string, without_blanks};
use crate::api::Api;
use crate::{Message, Model, Prompt, Stop, ToolCall, ToolSpec};

pub(super) struct Responses;

impl Format for Responses {
    fn route(&self, _: &Model) -> (Api, String) {
        (Api::Responses, "/v1/responses".to_owned())
    }

    fn request(&self, model: &Model, prompt: &Prompt<'_>, reasons: bool) -> Value {
        // Strict schemas, the default here, allow no optional arguments.
        let tool = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false});
        without_blanks(json!({
            "model": model.id,
            "stream": true,
            "store": false,
            "include": reasons.then_some(["reasoning.encrypted_content"]),
            "max_output_tokens": model.max_output_tokens,
            "instructions": prompt.system,
            "tools": prompt.tools.iter().map(tool).collect::<Vec<_>>(),
            "input": prompt.messages.iter().flat_map(items).collect::<Vec<_>>(),
        }))
    }

    fn absorb(&self, event: &Value, draft: &mut Draft) {
        let item = at(event, "/item");
        match (string(at(event, "/type")), string(at(item, "/type"))) {
            ("response.output_text.delta" | "response.refusal.delta", _) => {
                draft.add_text(at(event, "/delta"))
            }
            // Some servers send a message only when it is whole.
            ("response.output_item.done", "message") if draft.reply.content.is_empty() => {
                let parts = at(item, "/content").as_array().into_iter().flatten();
                parts.for_each(|part| draft.add_text(at(part, "/text")));
            }
            ("response.output_item.done", "function_call") => {
                draft.start_call(0, at(item, "/call_id"), at(item, "/name"));
                draft.add_arguments(0, at(item, "/arguments"));
            }
            ("response.output_item.done", "reasoning")
                if at(item, "/encrypted_content").is_string() =>
            {
                draft.seal(item.clone())
            }
            ("response.incomplete", _) => {
                let is_filtered =
                    at(event, "/response/incomplete_details/reason") == "content_filter";
                draft.reply.stop = if is_filtered { Stop::Refusal } else { Stop::Length };
            }
            _ => {}
        }
    }
}

fn items(message: &Message) -> Vec<Value> {
    match message {
        Message::User { content } => vec![json!({"role": "user", "content": content})],
        Message::Assistant(reply) => {
            let reasoning =
                reply.sealed.iter().filter(|it| at(it, "/type") == "reasoning").cloned();
            let text = (!reply.content.is_empty())
                .then(|| json!({"role": "assistant", "content": reply.content}));
            let call = |call: &ToolCall| json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.object().to_string()});
            reasoning.chain(text).chain(reply.calls.iter().map(call)).collect()
        }
        Message::Tool { id, content, .. } => {
            vec![json!({"type": "function_call_output", "call_id": id, "output": content})]
        }
    }
}
