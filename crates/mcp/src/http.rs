//! Carries streamable HTTP over Leash's blocking client, with a thread for each open request.

use std::collections::HashMap;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_LAST_EVENT_ID, HEADER_SESSION_ID, JSON_MIME_TYPE,
};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransport,
    StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
};
use sentinel_leash::{Connector, client};
use sse_stream::{Sse, SseStream};
use tokio::sync::{mpsc, oneshot};
use ureq::http::request::Builder;
use ureq::http::{HeaderName, HeaderValue, Request, Response, StatusCode};

use crate::MAX_MESSAGE_BYTES;

/// Callers have shorter limits of their own.
const SILENCE: Duration = Duration::from_secs(3600);

type Failure = StreamableHttpError<io::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Pieces = mpsc::Receiver<io::Result<Vec<u8>>>;

#[derive(Clone)]
pub(crate) struct Http {
    agent: ureq::Agent,
    headers: Arc<[(String, String)]>,
    has_ended: Arc<AtomicBool>,
}

impl Http {
    pub(crate) fn new(connector: Connector, headers: Vec<(String, String)>) -> Self {
        let agent = client::agent(connector, SILENCE);
        Self { agent, headers: headers.into(), has_ended: Arc::default() }
    }

    pub(crate) fn transport(&self, url: &str) -> StreamableHttpClientTransport<Self> {
        // A new session could have other tools than those that were checked.
        let config =
            StreamableHttpClientTransportConfig::with_uri(url).reinit_on_expired_session(false);
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    /// Ends the threads that still wait for the server.
    pub(crate) fn end(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
    }

    fn request(&self, method: &str, url: &str, session: Option<&str>, more: Headers) -> Builder {
        let accepted = format!("{JSON_MIME_TYPE}, {EVENT_STREAM_MIME_TYPE}");
        let request = Request::builder().method(method).uri(url).header("Accept", accepted);
        let ours = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let ours = ours.chain(session.map(|id| (HEADER_SESSION_ID, id)));
        let request = ours.fold(request, |request, (name, value)| request.header(name, value));
        more.into_iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    async fn send(&self, request: Builder, body: Option<Vec<u8>>) -> io::Result<Response<Pieces>> {
        let (Self { agent, has_ended, .. }, (answer, answered)) =
            (self.clone(), oneshot::channel());
        thread::Builder::new().spawn(move || {
            client::obey(has_ended);
            let response = match body {
                Some(body) => request.body(body).map(|it| agent.run(it)),
                None => request.body(()).map(|it| agent.run(it)),
            };
            match response.map_err(ureq::Error::from).flatten().map(Response::into_parts) {
                Err(cause) => _ = answer.send(Err(cause.into_io())),
                Ok((head, body)) => {
                    let (sender, pieces) = mpsc::channel(8);
                    let _ = answer.send(Ok(Response::from_parts(head, pieces)));
                    pass_on(body.into_reader(), &sender);
                }
            }
        })?;
        answered.await.map_err(io::Error::other)?
    }
}

impl StreamableHttpClient for Http {
    type Error = io::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let request = self.request("POST", &url, session.as_deref(), headers);
        let request = request.header("Content-Type", JSON_MIME_TYPE);
        let response = self.send(request, Some(serde_json::to_vec(&message)?)).await?;
        let (status, given) = (response.status(), header(&response, HEADER_SESSION_ID));
        if status == StatusCode::NOT_FOUND && session.is_some() {
            return Err(Failure::SessionExpired);
        }
        if status.is_success() && !matches!(message, JsonRpcMessage::Request(_)) {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        if status.is_success() && is_stream(&response) {
            return Ok(StreamableHttpPostResponse::Sse(events(response.into_body()), given));
        }
        let (mut pieces, mut body) = (response.into_body(), Vec::new());
        while let Some(piece) = pieces.recv().await {
            body.extend(piece?);
        }
        let is_about_message = status.is_success() || status == StatusCode::BAD_REQUEST;
        match serde_json::from_slice(&body) {
            Ok(reply) if is_about_message => Ok(StreamableHttpPostResponse::Json(reply, given)),
            _ => Err(unusable(status)),
        }
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Failure> {
        self.send(self.request("DELETE", &url, Some(&session), headers), None).await?;
        Ok(())
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Failure> {
        let request = self.request("GET", &url, session.as_deref(), headers);
        let request = last_event.iter().fold(request, |it, id| it.header(HEADER_LAST_EVENT_ID, id));
        let response = self.send(request, None).await?;
        match response.status() {
            status if status.is_success() && is_stream(&response) => {
                Ok(events(response.into_body()))
            }
            StatusCode::METHOD_NOT_ALLOWED => Err(Failure::ServerDoesNotSupportSse),
            status => Err(unusable(status)),
        }
    }
}

fn pass_on(body: impl Read, sender: &mpsc::Sender<io::Result<Vec<u8>>>) {
    let (mut body, mut buffer) = (body.take(MAX_MESSAGE_BYTES as u64), [0; 16 << 10]);
    loop {
        let piece = match body.read(&mut buffer) {
            Ok(0) if body.limit() == 0 => Err(io::Error::other("its answer is larger than 16 MiB")),
            Ok(0) => return,
            read => read.map(|count| buffer.split_at(count).0.to_vec()),
        };
        let is_last = piece.is_err();
        if sender.blocking_send(piece).is_err() || is_last {
            return;
        }
    }
}

fn events(mut pieces: Pieces) -> Events {
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context));
    SseStream::from_bytes_stream(pieces.map(|piece| piece.map(Cursor::new))).boxed()
}

fn header(response: &Response<Pieces>, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

fn is_stream(response: &Response<Pieces>) -> bool {
    let kind = header(response, "Content-Type").unwrap_or_default();
    kind.to_lowercase().starts_with(EVENT_STREAM_MIME_TYPE)
}

fn unusable(status: StatusCode) -> Failure {
    let meaning = match status.as_u16() {
        401 | 403 => "so it wants a credential, which goes in `headers`",
        300..=399 => "and no redirect is followed",
        _ => "and with no MCP message",
    };
    io::Error::other(format!("it answered with status {}, {meaning}", status.as_u16())).into()
}
