//! Gemini's generateContent API.

use serde_json::{Value, json};

use super::{Draft, Format, MADE_UP_ID, at, string, turns, without_blanks};
use crate::api::Api;
use crate::{Message, Model, Prompt, Reply, Stop, ToolCall, ToolSpec};

/// Gemini's documented stand-in for the signature of a call that another model made.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) struct Gemini;

impl Format for Gemini {
    fn route(&self, model: &Model) -> (Api, String) {
        let id = model.id.trim_start_matches("models/");
        (Api::Gemini, format!("/v1beta/models/{id}:streamGenerateContent?alt=sse"))
    }

    /// Its models reason as they see fit, and not all of them can be told not to.
    fn request(&self, model: &Model, prompt: &Prompt<'_>, _: bool) -> Value {
        let declare = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"name": name, "description": description, "parametersJsonSchema": parameters});
        let declarations: Vec<_> = prompt.tools.iter().map(declare).collect();
        without_blanks(json!({
            "systemInstruction": {"parts": [{"text": prompt.system}]},
            "generationConfig": model.max_output_tokens.map(|it| json!({ "maxOutputTokens": it })),
            "tools": (!declarations.is_empty()).then(|| json!([{ "functionDeclarations": declarations }])),
            "contents": turns(prompt.messages, "model", "parts", parts),
        }))
    }

    fn absorb(&self, event: &Value, draft: &mut Draft) {
        for part in at(event, "/candidates/0/content/parts").as_array().into_iter().flatten() {
            let call = part.get("functionCall");
            // A signature goes back on the part that it came with: a call, or else the text.
            if let Some(signature) = part.get("thoughtSignature") {
                let place = call.map(|_| draft.reply.calls.len());
                draft.seal(json!({"call": place, "thoughtSignature": signature}));
            }
            if let Some(call) = call {
                draft.start_call(0, at(call, "/id"), at(call, "/name"));
                draft.add_arguments(0, at(call, "/args"));
            } else if at(part, "/thought") != true {
                draft.add_text(at(part, "/text"));
            }
        }
        draft.reply.stop = match string(at(event, "/candidates/0/finishReason")) {
            _ if at(event, "/promptFeedback/blockReason").is_string() => Stop::Refusal,
            "MAX_TOKENS" => Stop::Length,
            "SAFETY" | "RECITATION" | "LANGUAGE" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" => {
                Stop::Refusal
            }
            _ => Stop::Complete,
        };
    }
}

fn parts(message: &Message) -> Vec<Value> {
    match message {
        Message::User { content } => vec![json!({ "text": content })],
        Message::Assistant(reply) => {
            let text = (!reply.content.is_empty()).then(
                || json!({"text": reply.content, "thoughtSignature": signature(reply, None)}),
            );
            let call = |(place, call): (usize, &ToolCall)| {
                let signature = signature(reply, Some(place)).or((place == 0).then_some(UNSIGNED));
                let call = without_blanks(
                    json!({"id": own_id(&call.id), "name": call.name, "args": call.object()}),
                );
                json!({"functionCall": call, "thoughtSignature": signature})
            };
            text.into_iter()
                .chain(reply.calls.iter().enumerate().map(call))
                .map(without_blanks)
                .collect()
        }
        Message::Tool { id, name, content, error } => {
            let response = json!({ if *error { "error" } else { "output" }: content });
            vec![
                json!({"functionResponse": without_blanks(json!({"id": own_id(id), "name": name, "response": response}))}),
            ]
        }
    }
}

fn signature(reply: &Reply, call: Option<usize>) -> Option<&str> {
    let mut sealed = reply.sealed.iter().filter(|it| *at(it, "/call") == json!(call));
    sealed.find_map(|it| it.get("thoughtSignature")?.as_str())
}

/// An id goes back only if Gemini gave it.
fn own_id(id: &str) -> Option<&str> {
    (!id.starts_with(MADE_UP_ID)).then_some(id)
}
