//! A model that follows a script, in whichever provider's format it is asked.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Receiver;

use serde_json::{Value, json};

use crate::{Request, Server, respond};

/// What the model does with one request.
pub enum Turn {
    Say(String),
    /// Text, then calls as a name and the raw text of the arguments.
    Calls(String, Vec<(String, String)>),
    /// An error status, with the value of `Retry-After`.
    Status(u16, Option<&'static str>),
    /// Says the first text, waits for a message, and says the second.
    Pause(&'static str, Receiver<()>, &'static str),
    /// Starts on this turn's reply and hangs up before its last events.
    Cut(Box<Turn>),
    /// Says that the prompt does not fit.
    Overflow,
    /// Talks until the client hangs up.
    Endless,
}

/// Real clients want every call to have an id of its own.
static CALLS: AtomicUsize = AtomicUsize::new(0);

pub struct ScriptedModel(pub Server);

#[derive(Clone, Copy)]
enum Wire {
    Ollama,
    OpenAi,
    Anthropic,
    /// OpenAI's other API, which Codex speaks.
    Responses,
}

impl Turn {
    pub fn say(text: &str) -> Self {
        Self::Say(text.to_owned())
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::raw_call(tool, &arguments.to_string())
    }

    pub fn raw_call(tool: &str, arguments: &str) -> Self {
        Self::Calls(String::new(), vec![(tool.to_owned(), arguments.to_owned())])
    }

    pub fn command(command: &str) -> Self {
        Self::call("run_command", json!({ "command": command }))
    }
}

impl ScriptedModel {
    pub fn new(turns: impl IntoIterator<Item = Turn, IntoIter: Send + 'static>) -> Self {
        let turns = Mutex::new(turns.into_iter());
        Self::deciding(move |_| turns.lock().unwrap().next().unwrap_or(Turn::Status(400, None)))
    }

    pub fn deciding(decide: impl Fn(&Request) -> Turn + Send + Sync + 'static) -> Self {
        Self::deciding_at("127.0.0.1:0", decide)
    }

    pub fn deciding_at(
        address: &str,
        decide: impl Fn(&Request) -> Turn + Send + Sync + 'static,
    ) -> Self {
        Self(Server::at(address, move |request, stream| match request.path.as_str() {
            "/api/tags" => respond(
                stream,
                200,
                &[],
                r#"{"models": [{"name": "embedder"}, {"name": "scripted"}]}"#,
            ),
            "/api/show" => {
                let capability =
                    if request.json()["model"] == "scripted" { "tools" } else { "embedding" };
                respond(stream, 200, &[], &json!({ "capabilities": [capability] }).to_string())
            }
            path if path.starts_with("/v1/messages/count_tokens") => {
                respond(stream, 200, &[], r#"{"input_tokens": 11}"#)
            }
            "/api/chat" => Wire::Ollama.play(decide(request), stream),
            "/v1/chat/completions" => Wire::OpenAi.play(decide(request), stream),
            "/v1/responses" => Wire::Responses.play(decide(request), stream),
            "/v1/messages" | "/v1/messages?beta=true" => {
                Wire::Anthropic.play(decide(request), stream)
            }
            _ => respond(stream, 404, &[], "no such route"),
        }))
    }

    /// The `models:` section that selects this model.
    pub fn config(&self, provider: &str) -> String {
        format!(
            "models:\n  - {{name: test, provider: {provider}, model: scripted, endpoint: '{}'}}\n",
            self.0.url()
        )
    }

    /// The bodies of the chat requests so far.
    pub fn prompts(&self) -> Vec<Value> {
        let requests = self.0.requests();
        requests
            .iter()
            .filter(|it| it.method == "POST" && it.path != "/api/show")
            .map(Request::json)
            .collect()
    }

    /// Every tool result in the latest request, in order.
    pub fn results(&self) -> Vec<String> {
        let prompt = self.prompts().pop().expect("the model was never called");
        let messages = prompt["messages"].as_array().unwrap().iter();
        let parts = messages.flat_map(|message| {
            message["content"].as_array().into_iter().flatten().chain([message])
        });
        let results = parts.filter(|part| part["role"] == "tool" || part["type"] == "tool_result");
        results.map(|result| result["content"].as_str().unwrap().to_owned()).collect()
    }
}

impl Wire {
    fn play(self, turn: Turn, stream: &mut TcpStream) -> io::Result<()> {
        let chunk = |events: String| format!("{:x}\r\n{events}\r\n", events.len());
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
        let start = |events: String| format!("{head}{}", chunk(self.opening() + &events));
        let finish =
            |events: String, called| format!("{}0\r\n\r\n", chunk(events + &self.closing(called)));
        match turn {
            Turn::Status(status, wait) => {
                let headers = Vec::from_iter(wait.map(|wait| ("Retry-After", wait)));
                respond(stream, status, &headers, r#"{"error": {"message": "scripted trouble"}}"#)
            }
            Turn::Overflow => respond(
                stream,
                400,
                &[],
                r#"{"error": {"message": "maximum context length exceeded"}}"#,
            ),
            Turn::Pause(first, go, second) => {
                stream.write_all(start(self.text(first)).as_bytes())?;
                go.recv().map_err(io::Error::other)?;
                stream.write_all(finish(self.text(second), false).as_bytes())
            }
            Turn::Cut(turn) => stream
                .write_all(start(self.content(&turn)).as_bytes())
                .and(Err(io::Error::other("cut"))),
            Turn::Endless => {
                stream.write_all(start(self.text("on")).as_bytes())?;
                let more = chunk(self.text(&" and on".repeat(1000)));
                // Bounded, so that a client without a limit fails its test instead of hanging it.
                (0..10_000)
                    .try_for_each(|_| stream.write_all(more.as_bytes()))
                    .and(Err(io::Error::other("enough")))
            }
            Turn::Say(_) | Turn::Calls(..) => {
                let reply = start(self.content(&turn))
                    + &finish(String::new(), matches!(turn, Turn::Calls(..)));
                stream.write_all(reply.as_bytes())
            }
        }
    }

    fn content(self, turn: &Turn) -> String {
        match turn {
            Turn::Say(text) => self.text(text),
            Turn::Calls(text, calls) => {
                self.text(text)
                    + &calls
                        .iter()
                        .enumerate()
                        .map(|(index, (name, arguments))| self.call(index, name, arguments))
                        .collect::<String>()
            }
            _ => panic!("this turn has no content"),
        }
    }

    fn event(self, event: Value) -> String {
        match self {
            Self::Ollama => format!("{event}\n"),
            Self::OpenAi => format!("data: {event}\n\n"),
            Self::Anthropic | Self::Responses => {
                format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())
            }
        }
    }

    fn opening(self) -> String {
        match self {
            Self::Ollama | Self::OpenAi => return String::new(),
            Self::Responses => {
                return self
                    .event(json!({"type": "response.created", "response": {"id": "resp_1"}}));
            }
            Self::Anthropic => {}
        }
        let message = json!({"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": {"input_tokens": 11, "output_tokens": 0}});
        self.event(json!({"type": "message_start", "message": message}))
            + &self.event(json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}))
    }

    fn text(self, text: &str) -> String {
        self.event(match self {
            Self::Ollama => json!({"message": {"role": "assistant", "content": text}, "done": false}),
            Self::Responses => {
                let item = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]});
                json!({"type": "response.output_item.done", "item": item})
            }
            Self::OpenAi => json!({"choices": [{"index": 0, "delta": {"content": text}}]}),
            Self::Anthropic => json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
        })
    }

    /// Where the format allows it, the arguments arrive in two pieces.
    fn call(self, index: usize, name: &str, arguments: &str) -> String {
        let (id, pieces) = (
            format!("call_{}", CALLS.fetch_add(1, Ordering::Relaxed)),
            arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2)),
        );
        let events = match self {
            Self::Ollama => {
                let function = json!({"name": name, "arguments": serde_json::from_str(arguments).unwrap_or(json!(arguments))});
                vec![json!({"message": {"role": "assistant", "content": "", "tool_calls": [{"function": function}]}, "done": false})]
            }
            Self::Responses => {
                // A custom tool takes plain text.
 let (kind, field) = if arguments.starts_with('{') { ("function_call", "arguments") } else { ("custom_tool_call", "input") };
 // A tool of an MCP server is written `NAMESPACE/NAME`.
 let (namespace, name) = name.split_once('/').map_or((None, name), |(space, name)| (Some(space), name));
 let item = json!({"type": kind, "call_id": id, "namespace": namespace, "name": name, field: arguments});
                vec![json!({"type": "response.output_item.done", "item": item})]
            }
            Self::OpenAi => [
                json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": pieces.0}}),
                json!({"index": index, "function": {"arguments": pieces.1}}),
            ]
            .map(|call| json!({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}))
            .into(),
            Self::Anthropic => {
                let piece = |text| json!({"type": "content_block_delta", "index": index + 1, "delta": {"type": "input_json_delta", "partial_json": text}});
                let block = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
                let start = json!({"type": "content_block_start", "index": index + 1, "content_block": block});
                vec![start, piece(pieces.0), piece(pieces.1), json!({"type": "content_block_stop", "index": index + 1})]
            }
        };
        events.into_iter().map(|event| self.event(event)).collect()
    }

    fn closing(self, called: bool) -> String {
        match self {
            Self::Responses => self.event(json!({"type": "response.completed", "response": {"id": "resp_1"}})),
            Self::Ollama => self.event(json!({"done": true, "done_reason": "stop", "prompt_eval_count": 11, "eval_count": 7})),
            Self::OpenAi => {
                self.event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": if called { "tool_calls" } else { "stop" }}]}))
                    + &self.event(json!({"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}))
                    + "data: [DONE]\n\n"
            }
            Self::Anthropic => {
                let delta = json!({"stop_reason": if called { "tool_use" } else { "end_turn" }});
                let stop = (!called).then(|| self.event(json!({"type": "content_block_stop", "index": 0})));
                stop.unwrap_or_default() + &self.event(json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 7}})) + &self.event(json!({"type": "message_stop"}))
            }
        }
    }
}
