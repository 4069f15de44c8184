//! Writes an inspected reply, or an error, in the shape that the client's SDK expects.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use ureq::http::{HeaderMap, StatusCode};

use crate::MuzzleError;
use crate::api::Api;
use crate::format::{at, string};
use crate::gateway::Receiver;

/// While a long tool call is held, a client hears this often that the stream is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const MAX_BUFFERED: usize = 64 << 10;
/// The starts of the names of the provider's headers that clients act on.
const RELAYED: &[&str] = &[
    "anthropic-ratelimit-",
    "openai-model",
    "request-id",
    "retry-after",
    "x-codex-",
    "x-models-etag",
    "x-ratelimit-",
    "x-request-id",
    "x-should-retry",
];

pub(super) struct Refusal {
    status: u16,
    message: String,
}

pub(super) struct Responder<'a> {
    stream: &'a TcpStream,
    api: Api,
    /// Muzzle asked for the usage, and the client does not expect it.
    pub hides_usage: bool,
    headers: String,
    /// Events that go out together when the provider pauses, or a reply that was not streamed.
    buffer: Vec<u8>,
    is_stream: bool,
    /// When the last bytes of a stream were sent.
    sent: Option<Instant>,
    is_broken: bool,
}

impl Refusal {
    pub(super) fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    fn of(error: &MuzzleError) -> Self {
        let status = match error {
            MuzzleError::Blocked(_) | MuzzleError::Request(_) => 400,
            MuzzleError::Budget(_) => 402,
            MuzzleError::Record(_) => 500,
            MuzzleError::Stalled => 504,
            _ => 502,
        };
        Self::new(status, error.to_string())
    }

    fn body(&self, api: Api) -> Value {
        let Self { status, message } = self;
        let kind = match status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        match api {
            Api::Ollama => json!({ "error": message }),
            Api::Gemini => json!({"error": {"code": status, "message": message, "status": kind}}),
            Api::Anthropic | Api::Chat | Api::Responses => {
                json!({"type": "error", "error": {"type": kind, "code": kind, "message": message}})
            }
        }
    }
}

impl<'a> Responder<'a> {
    pub(super) fn new(stream: &'a TcpStream, api: Api) -> Self {
        let (headers, buffer) = Default::default();
        Self {
            stream,
            api,
            hides_usage: false,
            headers,
            buffer,
            is_stream: false,
            sent: None,
            is_broken: false,
        }
    }

    pub(super) fn is_reusable(&self) -> bool {
        !self.is_broken
    }

    pub(super) fn refuse(&mut self, refusal: &Refusal) -> io::Result<()> {
        self.headers = "connection: close\r\n".to_owned();
        self.send_whole(refusal.status, refusal.body(self.api).to_string().as_bytes())
    }

    pub(super) fn finish(&mut self, result: Result<(), MuzzleError>) {
        let written = match result {
            Ok(()) if self.is_stream => {
                if self.api == Api::Chat {
                    self.buffer.extend(b"data: [DONE]\n\n");
                }
                self.send_chunk(b"0\r\n\r\n")
            }
            Ok(()) => self.send_whole(200, &self.buffer),
            Err(MuzzleError::Status { status, body, .. }) => {
                self.send_whole(status, body.as_bytes())
            }
            Err(error) if self.sent.is_some() || matches!(error, MuzzleError::Reported { .. }) => {
                self.fail_stream(&error)
            }
            Err(error) => {
                let refusal = Refusal::of(&error);
                self.send_whole(refusal.status, refusal.body(self.api).to_string().as_bytes())
            }
        };
        self.is_broken |= written.is_err();
    }

    /// Ends with an error event. Gemini's SDK knows none, so there the body is left unfinished too.
    fn fail_stream(&mut self, error: &MuzzleError) -> io::Result<()> {
        let own = match error {
            MuzzleError::Reported { event, .. } => serde_json::from_str(event).ok(),
            _ => None,
        };
        self.add(&own.unwrap_or_else(|| Refusal::of(error).body(self.api)))?;
        self.is_broken = self.api == Api::Gemini;
        self.send_chunk(if self.is_broken { b"" } else { b"0\r\n\r\n" })
    }

    fn add(&mut self, event: &Value) -> io::Result<()> {
        self.is_stream = true;
        match self.api {
            Api::Ollama => return writeln!(self.buffer, "{event}"),
            Api::Anthropic | Api::Responses => {
                writeln!(self.buffer, "event: {}", string(at(event, "/type")).escape_debug())?
            }
            Api::Chat | Api::Gemini => {}
        }
        write!(self.buffer, "data: {event}\n\n")
    }

    fn head(&self, status: u16, kind: &str, framing: &str) -> Vec<u8> {
        let reason = StatusCode::from_u16(status)
            .ok()
            .and_then(|it| it.canonical_reason())
            .unwrap_or("Error");
        format!(
            "HTTP/1.1 {status} {reason}\r\ncontent-type: {kind}\r\n{framing}\r\n{}\r\n",
            self.headers
        )
        .into_bytes()
    }

    fn send_whole(&self, status: u16, body: &[u8]) -> io::Result<()> {
        let mut bytes =
            self.head(status, "application/json", &format!("content-length: {}", body.len()));
        bytes.extend(body);
        { self.stream }.write_all(&bytes)
    }

    fn send_chunk(&mut self, ending: &[u8]) -> io::Result<()> {
        let kind =
            if self.api == Api::Ollama { "application/x-ndjson" } else { "text/event-stream" };
        let mut bytes = match self.sent.replace(Instant::now()) {
            None => self.head(200, kind, "transfer-encoding: chunked"),
            Some(_) => Vec::new(),
        };
        if !self.buffer.is_empty() {
            write!(bytes, "{:x}\r\n", self.buffer.len())?;
            bytes.append(&mut self.buffer);
            bytes.extend(b"\r\n");
        }
        bytes.extend(ending);
        self.stream.write_all(&bytes)
    }
}

impl Receiver for Responder<'_> {
    fn headers(&mut self, headers: &HeaderMap) {
        let relayed = headers
            .iter()
            .filter(|(name, _)| RELAYED.iter().any(|it| name.as_str().starts_with(it)));
        self.headers = relayed
            .filter_map(|(name, value)| Some(format!("{name}: {}\r\n", value.to_str().ok()?)))
            .collect();
    }

    fn event(&mut self, event: Value) -> Result<(), MuzzleError> {
        if self.hides_usage
            && at(&event, "/choices/0").is_null()
            && at(&event, "/usage").is_object()
        {
            return Ok(());
        }
        self.add(&event).map_err(client_left)?;
        if self.buffer.len() > MAX_BUFFERED { self.waiting() } else { Ok(()) }
    }

    fn whole(&mut self, reply: Value) -> Result<(), MuzzleError> {
        serde_json::to_writer(&mut self.buffer, &reply).map_err(|it| client_left(it.into()))
    }

    fn waiting(&mut self) -> Result<(), MuzzleError> {
        let takes_comments = matches!(self.api, Api::Anthropic | Api::Chat | Api::Responses);
        if takes_comments && self.sent.is_some_and(|it| it.elapsed() > KEEP_ALIVE) {
            self.buffer.extend(b":\n\n");
        }
        if self.buffer.is_empty() { Ok(()) } else { self.send_chunk(b"").map_err(client_left) }
    }
}

fn client_left(cause: io::Error) -> MuzzleError {
    MuzzleError::Interrupted(format!("the client left: {cause}"))
}
