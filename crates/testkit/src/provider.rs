//! A provider that always gives one reply, a text and then a call, with every event that the real
//! services send. Streams carry five characters at a time, so that anything in them is split.

use serde_json::{Value, json};

use crate::{Server, respond};

const TOOL: &str = "write_file";

pub fn provider(text: &str, arguments: &Value) -> Server {
    let reply = Reply { text: text.to_owned(), arguments: arguments.clone() };
    Server::start(move |request, stream| {
        let path = request.path.split('?').next().unwrap();
        let (whole, events) = match path {
            "/v1/messages" => reply.anthropic(),
            "/v1/chat/completions" => reply.chat(),
            "/v1/responses" => reply.responses(),
            "/api/chat" => reply.ollama(),
            _ if path.ends_with("enerateContent") => reply.gemini(),
            _ => return respond(stream, 200, &[], r#"{"input_tokens": 11, "models": []}"#),
        };
        let streams = request.json()["stream"].as_bool().unwrap_or(path.contains(":stream"));
        let frame = |event: &Value| match event["type"].as_str() {
            _ if path == "/api/chat" => format!("{event}\n"),
            Some(name) => format!("event: {name}\ndata: {event}\n\n"),
            None => format!("data: {event}\r\n\r\n"),
        };
        let end = if path == "/v1/chat/completions" { "data: [DONE]\n\n" } else { "" };
        let body = if streams {
            events.iter().map(frame).collect::<String>() + end
        } else {
            whole.to_string()
        };
        respond(stream, 200, &[], &body)
    })
}

/// Each method gives the reply whole, and as a stream.
struct Reply {
    text: String,
    arguments: Value,
}

impl Reply {
    fn anthropic(&self) -> (Value, Vec<Value>) {
        let message = |content: Value, stop: Value| {
            let usage =
                json!({"input_tokens": 7, "cache_read_input_tokens": 4, "output_tokens": 7});
            json!({"id": "m", "type": "message", "role": "assistant", "model": "m", "content": content, "stop_reason": stop, "usage": usage, "novel": 1})
        };
        let call =
            |input: &Value| json!({"type": "tool_use", "id": "c", "name": TOOL, "input": input});
        let mut events =
            vec![json!({"type": "message_start", "message": message(json!([]), Value::Null)})];
        for (index, block, kind, field, content) in [
            (0, json!({"type": "text", "text": ""}), "text_delta", "text", self.text.clone()),
            (1, call(&json!({})), "input_json_delta", "partial_json", self.arguments.to_string()),
        ] {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            events.extend(pieces(&content, |it| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: it}})));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}}));
        events.push(json!({"type": "message_stop"}));
        (
            message(
                json!([{"type": "text", "text": self.text}, call(&self.arguments)]),
                json!("tool_use"),
            ),
            events,
        )
    }

    fn chat(&self) -> (Value, Vec<Value>) {
        let (usage, arguments) =
            (json!({"prompt_tokens": 11, "completion_tokens": 7}), self.arguments.to_string());
        let chunk = |delta: Value, end: Value| json!({"id": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": end}], "novel": 1});
        let calls = |arguments: &str| json!([{"index": 0, "id": "c", "type": "function", "function": {"name": TOOL, "arguments": arguments}}]);
        let mut events = vec![chunk(json!({"role": "assistant", "content": ""}), Value::Null)];
        events.extend(pieces(&self.text, |it| chunk(json!({ "content": it }), Value::Null)));
        events.push(chunk(json!({"tool_calls": calls("")}), Value::Null));
        events.extend(pieces(&arguments, |it| {
            chunk(json!({"tool_calls": [{"index": 0, "function": {"arguments": it}}]}), Value::Null)
        }));
        events.extend([
            chunk(json!({}), json!("tool_calls")),
            json!({"id": "m", "choices": [], "usage": usage}),
        ]);
        let message =
            json!({"role": "assistant", "content": self.text, "tool_calls": calls(&arguments)});
        (
            json!({"id": "m", "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}], "usage": usage, "novel": 1}),
            events,
        )
    }

    fn responses(&self) -> (Value, Vec<Value>) {
        let arguments = self.arguments.to_string();
        let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
        let message = |content: Value| json!({"type": "message", "id": "t", "role": "assistant", "content": content});
        let call = |arguments: &str| json!({"type": "function_call", "id": "f", "call_id": "c", "name": TOOL, "arguments": arguments});
        let output = [message(json!([part(&self.text)])), call(&arguments)];
        let whole = json!({"id": "m", "object": "response", "status": "completed", "output": output, "usage": {"input_tokens": 11, "output_tokens": 7}, "novel": 1});
        let event = |kind: &str, index: u8, field: &str, value: Value| json!({"type": format!("response.{kind}"), "output_index": index, "content_index": 0, field: value});
        let mut events = vec![
            json!({"type": "response.created", "response": {"id": "m", "output": []}}),
            event("output_item.added", 0, "item", message(json!([]))),
            event("content_part.added", 0, "part", part("")),
        ];
        events.extend(pieces(&self.text, |it| event("output_text.delta", 0, "delta", it.into())));
        events.push(event("output_text.done", 0, "text", json!(self.text)));
        events.push(event("output_item.done", 0, "item", output[0].clone()));
        events.push(event("output_item.added", 1, "item", call("")));
        events.extend(pieces(&arguments, |it| {
            event("function_call_arguments.delta", 1, "delta", it.into())
        }));
        events.push(event("function_call_arguments.done", 1, "arguments", json!(arguments)));
        events.push(event("output_item.done", 1, "item", output[1].clone()));
        events.push(json!({"type": "response.completed", "response": whole}));
        (whole, events)
    }

    fn gemini(&self) -> (Value, Vec<Value>) {
        let call = json!({"functionCall": {"name": TOOL, "args": self.arguments}});
        let last = |parts: Value| {
            let candidate =
                json!({"content": {"role": "model", "parts": parts}, "finishReason": "STOP"});
            json!({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 4, "thoughtsTokenCount": 3}})
        };
        let mut events = pieces(
            &self.text,
            |it| json!({"candidates": [{"content": {"role": "model", "parts": [{"text": it}]}}]}),
        );
        events.push(last(json!([call])));
        (last(json!([{"text": self.text}, call])), events)
    }

    fn ollama(&self) -> (Value, Vec<Value>) {
        let last = |text: &str| {
            let message = json!({"role": "assistant", "content": text, "tool_calls": [{"function": {"name": TOOL, "arguments": self.arguments}}]});
            json!({"message": message, "done": true, "prompt_eval_count": 11, "eval_count": 7, "novel": 1})
        };
        let mut events = pieces(
            &self.text,
            |it| json!({"message": {"role": "assistant", "content": it}, "done": false}),
        );
        events.push(last(""));
        (last(&self.text), events)
    }
}

fn pieces(text: &str, event: impl Fn(String) -> Value) -> Vec<Value> {
    text.chars().collect::<Vec<_>>().chunks(5).map(|it| event(String::from_iter(it))).collect()
}
