//! Where each API's streamed events keep their text, their tool calls and their usage.

use serde_json::{Value, json};

use crate::format::{at, number, string};
use crate::{Origin, Provider, Usage};

/// A pointer that leads nowhere.
const NOWHERE: &str = "/-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Api {
    Anthropic,
    Chat,
    Responses,
    Gemini,
    Ollama,
}

/// The parts of an event that continue in other events.
#[derive(Default)]
pub(crate) struct Shape {
    pub texts: Vec<TextPiece>,
    pub calls: Vec<CallPiece>,
    /// The texts and calls so far are whole.
    pub closes: bool,
    /// The reply is whole.
    pub completes: bool,
}

pub(crate) struct TextPiece {
    pub channel: &'static str,
    pub pointer: String,
    pub origin: Origin,
}

pub(crate) struct CallPiece {
    pub index: u64,
    pub id: String,
    /// JSON pointers. The event need not have both.
    pub name: String,
    pub arguments: String,
}

impl Api {
    pub(crate) fn provider(self) -> Provider {
        match self {
            Self::Anthropic => Provider::Anthropic,
            Self::Chat | Self::Responses => Provider::OpenAi,
            Self::Gemini => Provider::Gemini,
            Self::Ollama => Provider::Ollama,
        }
    }

    pub(crate) fn shape(self, event: &Value) -> Shape {
        let mut shape = Shape::default();
        match self {
            Self::Anthropic => shape.of_anthropic(event),
            Self::Chat => shape.of_chat(event),
            Self::Responses => shape.of_responses(event),
            Self::Gemini => shape.of_gemini(event),
            Self::Ollama => shape.of_ollama(event),
        }
        shape.closes |= shape.completes;
        shape
    }

    /// An event like `event` that carries only `piece`, and where in it that is.
    pub(crate) fn carrier(self, event: &Value, piece: &TextPiece) -> (Value, String) {
        let (mut carrier, field) = (event.clone(), piece.channel);
        let mut replace = |pointer, value| carrier.pointer_mut(pointer).map(|it| *it = value);
        match self {
            Self::Anthropic => {
                let delta = json!({"type": format!("{field}_delta"), field: ""});
                let carrier = json!({"type": "content_block_delta", "index": at(event, "/index"), "delta": delta});
                return (carrier, format!("/delta/{field}"));
            }
            Self::Gemini => {
                let part = json!({"text": "", "thought": field == "thought"});
                let carrier =
                    json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
                return (carrier, "/candidates/0/content/parts/0/text".to_owned());
            }
            Self::Responses => None,
            Self::Chat => replace(
                "/choices",
                json!([{"index": 0, "delta": {field: ""}, "finish_reason": null}]),
            ),
            Self::Ollama => {
                replace("/message", json!({"role": "assistant", "content": "", field: ""}))
            }
        };
        (carrier, piece.pointer.clone())
    }

    /// Takes in the usage that an event, or a whole reply, reports. Counts are running totals.
    pub(crate) fn count(self, event: &Value, total: &mut Usage) {
        let (holders, input, output, cached): (&[&str], &[&str], &[&str], _) = match self {
            Self::Anthropic => (
                &["/usage", "/message/usage"],
                &["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"],
                &["/output_tokens"],
                "/cache_read_input_tokens",
            ),
            Self::Chat => (
                &["/usage"],
                &["/prompt_tokens"],
                &["/completion_tokens"],
                "/prompt_tokens_details/cached_tokens",
            ),
            Self::Responses => (
                &["/usage", "/response/usage"],
                &["/input_tokens"],
                &["/output_tokens"],
                "/input_tokens_details/cached_tokens",
            ),
            Self::Gemini => (
                &["/usageMetadata"],
                &["/promptTokenCount", "/toolUsePromptTokenCount"],
                &["/candidatesTokenCount", "/thoughtsTokenCount"],
                "/cachedContentTokenCount",
            ),
            Self::Ollama => (&[""], &["/prompt_eval_count"], &["/eval_count"], NOWHERE),
        };
        for usage in holders.iter().map(|it| at(event, it)).filter(|it| it.is_object()) {
            let sum = |parts: &[&str]| {
                parts.iter().map(|it| number(at(usage, it))).fold(0, u64::saturating_add)
            };
            total.input_tokens = total.input_tokens.max(sum(input));
            total.output_tokens = total.output_tokens.max(sum(output));
            total.cached_tokens = total.cached_tokens.max(sum(&[cached]));
        }
    }
}

impl Shape {
    fn text(&mut self, event: &Value, channel: &'static str, pointer: String, origin: Origin) {
        if !string(at(event, &pointer)).is_empty() {
            self.texts.push(TextPiece { channel, pointer, origin });
        }
    }

    fn call(&mut self, index: &Value, name: &str, arguments: &str) {
        let (name, arguments) = (name.to_owned(), arguments.to_owned());
        self.calls.push(CallPiece { index: number(index), id: String::new(), name, arguments });
    }

    fn of_anthropic(&mut self, event: &Value) {
        self.text(event, "text", "/delta/text".into(), Origin::Ordinary);
        self.text(event, "thinking", "/delta/thinking".into(), Origin::Signed);
        let (index, input) = (at(event, "/index"), at(event, "/content_block/input"));
        match (string(at(event, "/type")), string(at(event, "/delta/type"))) {
            ("content_block_start", _) if input.as_object().is_some_and(|it| it.is_empty()) => {
                self.call(index, "/content_block/name", NOWHERE);
            }
            (_, "input_json_delta") => self.call(index, NOWHERE, "/delta/partial_json"),
            ("content_block_stop" | "message_delta", _) | (_, "signature_delta") => {
                self.closes = true
            }
            ("message_stop", _) => self.completes = true,
            _ => {}
        }
    }

    fn of_chat(&mut self, event: &Value) {
        for field in ["content", "refusal", "reasoning", "reasoning_content"] {
            self.text(event, field, format!("/choices/0/delta/{field}"), Origin::Ordinary);
        }
        let calls = at(event, "/choices/0/delta/tool_calls").as_array().into_iter().flatten();
        let calls =
            calls.enumerate().map(|(place, call)| (call, format!("tool_calls/{place}/function")));
        let older = Some(at(event, "/choices/0/delta/function_call")).filter(|it| it.is_object());
        for (call, path) in calls.chain(older.map(|call| (call, "function_call".to_owned()))) {
            let [name, arguments] =
                ["name", "arguments"].map(|it| format!("/choices/0/delta/{path}/{it}"));
            let (index, id) = (number(at(call, "/index")), string(at(call, "/id")).to_owned());
            self.calls.push(CallPiece { index, id, name, arguments });
        }
        self.completes = !string(at(event, "/choices/0/finish_reason")).is_empty();
    }

    fn of_responses(&mut self, event: &Value) {
        let index = at(event, "/output_index");
        match string(at(event, "/type")).trim_start_matches("response.") {
            "output_item.added" if string(at(event, "/item/type")).ends_with("_call") => {
                self.call(index, "/item/name", NOWHERE);
            }
            "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
                self.call(index, NOWHERE, "/delta")
            }
            "function_call_arguments.done" | "custom_tool_call_input.done" | "audio.delta" => {}
            "completed" | "incomplete" => self.completes = true,
            kind if kind.ends_with(".delta") => {
                self.text(event, "delta", "/delta".into(), Origin::Ordinary)
            }
            kind => self.closes = kind.ends_with(".done"),
        }
    }

    fn of_gemini(&mut self, event: &Value) {
        let parts = at(event, "/candidates/0/content/parts").as_array().into_iter().flatten();
        for (place, part) in parts.enumerate() {
            if part.get("thoughtSignature").is_some() || part.get("functionCall").is_some() {
                self.closes = true;
                continue;
            }
            let channel = if at(part, "/thought") == true { "thought" } else { "text" };
            self.text(
                event,
                channel,
                format!("/candidates/0/content/parts/{place}/text"),
                Origin::Ordinary,
            );
        }
        let ends = ["/candidates/0/finishReason", "/promptFeedback/blockReason"];
        self.completes = ends.iter().any(|it| at(event, it).is_string());
    }

    fn of_ollama(&mut self, event: &Value) {
        for (channel, pointer) in [
            ("thinking", "/message/thinking"),
            ("content", "/message/content"),
            ("thinking", "/thinking"),
            ("response", "/response"),
        ] {
            self.text(event, channel, pointer.into(), Origin::Ordinary);
        }
        self.closes = at(event, "/message/tool_calls").is_array();
        self.completes = at(event, "/done") == true;
    }
}
