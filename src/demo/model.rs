//! The demo's model: a fixed list of tool calls, served on loopback in OpenAI's format.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

const MAX_REQUEST_BYTES: u64 = 1 << 20;

/// Gives the endpoint, which lasts as long as the process.
pub fn serve(calls: Vec<(&'static str, Value)>) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    // A failed exchange is the caller's to report.
    thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = answer(&it, &calls)));
    Ok(endpoint)
}

/// Makes the first call that has no result yet.
fn answer(mut stream: &TcpStream, calls: &[(&str, Value)]) -> io::Result<()> {
    let mut reader = BufReader::new(stream.take(MAX_REQUEST_BYTES));
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let lengths = head
        .filter_map(|it| it.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let length = lengths.last().unwrap_or_default();
    let request: Value = serde_json::from_reader(reader.take(length))?;
    let messages = request.get("messages").and_then(Value::as_array).into_iter().flatten();
    let step = messages.filter(|it| it.get("tool_call_id").is_some()).count();
    let choice = match calls.get(step) {
        Some((name, arguments)) => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": format!("call_{step}"), "function": function});
            json!({"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"})
        }
        None => {
            json!({"index": 0, "delta": {"content": "That ends my script."}, "finish_reason": "stop"})
        }
    };
    let body = format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [choice]}));
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close";
    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}
