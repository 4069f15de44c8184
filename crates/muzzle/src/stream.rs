//! Reads a streamed reply, as server-sent events or as JSON lines, within limits.

use std::io::{self, BufRead, BufReader, Read, Take};
use std::time::{Duration, Instant};

use sentinel_leash::client::{GLANCE, impatiently};
use sentinel_policy::text;
use serde_json::Value;

use crate::MuzzleError;

const MAX_EVENT_BYTES: u64 = 8 << 20;
/// Each token comes in an envelope many times its size.
const MAX_STREAM_BYTES: u64 = 128 << 20;
const MAX_TIME: Duration = Duration::from_secs(3600);
/// How long the usage may take to follow a reply that is whole.
const TRAILER_TIME: Duration = Duration::from_secs(2);
/// How long the body's end may take to follow its last event. Reaching it keeps the connection.
const CLOSING_TIME: Duration = GLANCE;

pub(crate) struct Events<R> {
    body: BufReader<Take<R>>,
    line: Vec<u8>,
    started: Instant,
}

impl<R: Read> Events<R> {
    pub(crate) fn new(body: R) -> Self {
        Self {
            body: BufReader::new(body.take(MAX_STREAM_BYTES)),
            line: Vec::new(),
            started: Instant::now(),
        }
    }

    /// The next event, or nothing at the end. Calls `waiting` before it may have to wait.
    pub(crate) fn next(
        &mut self,
        mut waiting: impl FnMut() -> Result<(), MuzzleError>,
    ) -> Result<Option<Value>, MuzzleError> {
        loop {
            if !self.body.buffer().contains(&b'\n') {
                waiting()?;
            }
            self.line.clear();
            let read = self.body.by_ref().take(MAX_EVENT_BYTES).read_until(b'\n', &mut self.line);
            let count = read.map_err(MuzzleError::of_reading)?;
            if self.body.get_ref().limit() == 0 || count as u64 == MAX_EVENT_BYTES {
                return Err(MuzzleError::Endless("the limit on its size"));
            }
            if self.started.elapsed() > MAX_TIME {
                return Err(MuzzleError::Endless("an hour"));
            }
            let data = self.line.strip_prefix(b"data:").unwrap_or(&self.line).trim_ascii();
            let fields: [&[u8]; 4] = [b":", b"event:", b"id:", b"retry:"];
            if count == 0 || data == b"[DONE]" {
                return Ok(None);
            } else if !data.is_empty() && !fields.iter().any(|field| data.starts_with(field)) {
                return serde_json::from_slice(data).map(Some).map_err(|cause| {
                    if cause.is_eof() && !self.line.ends_with(b"\n") {
                        return MuzzleError::Interrupted(
                            "the stream ended inside an event".to_owned(),
                        );
                    }
                    not_json(data)
                });
            }
        }
    }

    /// An event that follows a whole reply, if one comes soon.
    pub(crate) fn trailer(&mut self) -> Option<Value> {
        let deadline = Instant::now() + TRAILER_TIME;
        let in_time = || (Instant::now() < deadline).then_some(()).ok_or(MuzzleError::Stalled);
        impatiently(TRAILER_TIME, || self.next(in_time)).ok().flatten()
    }

    /// Lets the connection be used again, unless the server keeps the body open.
    pub(crate) fn close(self) {
        let _ = impatiently(CLOSING_TIME, || io::copy(&mut self.body.take(64), &mut io::sink()));
    }
}

/// A reply that is not streamed.
pub(crate) fn whole(body: impl Read) -> Result<Value, MuzzleError> {
    let (mut body, mut bytes) = (body.take(4 * MAX_EVENT_BYTES), Vec::with_capacity(4096));
    body.read_to_end(&mut bytes).map_err(MuzzleError::of_reading)?;
    if body.limit() == 0 {
        return Err(MuzzleError::Endless("the limit on its size"));
    }
    serde_json::from_slice(&bytes).map_err(|_| not_json(&bytes))
}

fn not_json(data: &[u8]) -> MuzzleError {
    MuzzleError::Malformed(format!(
        "`{}` is not JSON",
        text::shorten(&String::from_utf8_lossy(data), 80)
    ))
}
