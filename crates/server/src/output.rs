//! What handlers give back.

use std::fs::File;
use std::io::{self, Read};

use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::{Bytes, Frame};
use hyper::header::{self, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::call::Call;
use crate::fault::Result;

const CHUNK: u64 = 256 << 10;

pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

pub enum Reply {
    Now(Response),
    /// It waits without a thread.
    Later(BoxFuture<'static, Result<Response>>),
}

pub trait Output: 'static {
    fn reply(self, call: &Call) -> Result<Reply>;
    /// The content of its OpenAPI response.
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

#[derive(Serialize, JsonSchema)]
pub struct Done {
    ok: bool,
}

pub const DONE: Done = Done { ok: true };

/// Always an attachment of no particular type, so that no browser renders what an agent wrote.
pub struct Download {
    pub name: String,
    pub file: File,
}

/// Text of this media type.
pub struct Typed(pub &'static str, pub Bytes);

impl<T: Serialize + JsonSchema + 'static> Output for T {
    fn reply(self, _: &Call) -> Result<Reply> {
        Ok(Reply::Now(json(StatusCode::OK, &self)))
    }

    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
    }
}

impl Output for Typed {
    fn reply(self, _: &Call) -> Result<Reply> {
        Ok(Reply::Now(whole(StatusCode::OK, self.0, self.1)))
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"text/plain": {}})
    }
}

impl Output for Download {
    fn reply(self, _: &Call) -> Result<Reply> {
        let ((sender, mut response), mut file) = (streamed("application/octet-stream"), self.file);
        let attachment = format!(
            "attachment; filename*=UTF-8''{}",
            utf8_percent_encode(&self.name, NON_ALPHANUMERIC)
        );
        response
            .headers_mut()
            .extend(attachment.parse().map(|it| (header::CONTENT_DISPOSITION, it)));
        // A reader that stalls holds a descriptor, and no thread.
        tokio::spawn(async move {
            loop {
                let read = tokio::task::spawn_blocking(move || {
                    let mut chunk = Vec::new();
                    ((&file).take(CHUNK).read_to_end(&mut chunk).map(|_| Bytes::from(chunk)), file)
                });
                let chunk;
                (chunk, file) = read.await.ok()?;
                if chunk.as_ref().is_ok_and(Bytes::is_empty) {
                    return Some(());
                }
                sender.send(chunk).await.ok()?;
            }
        });
        Ok(Reply::Now(response))
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"application/octet-stream": {}})
    }
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    // It is often read on a terminal.
    match serde_json::to_string(value) {
        Ok(text) => whole(
            status,
            "application/json",
            (sentinel_policy::text::inert_json(&text) + "\n").into(),
        ),
        Err(cause) => {
            json(StatusCode::INTERNAL_SERVER_ERROR, &crate::fault::Fault::of(status, cause))
        }
    }
}

pub fn whole(status: StatusCode, kind: &'static str, body: Bytes) -> Response {
    let mut response =
        Response::new(Full::new(body).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

/// Sending waits while the reader lags, and fails once it has gone.
pub fn streamed(kind: &'static str) -> (mpsc::Sender<io::Result<Bytes>>, Response) {
    let (sender, mut receiver) = mpsc::channel::<io::Result<Bytes>>(1);
    let frames = futures::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|it| it.map(|it| it.map(Frame::data)))
    });
    let mut response =
        whole(StatusCode::OK, kind, Bytes::new()).map(|_| StreamBody::new(frames).boxed_unsync());
    // nginx would otherwise hold events back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    (sender, response)
}
