//! Following the store on behalf of one request, and Server-Sent Events.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Bytes;
use schemars::SchemaGenerator;
use sentinel_harness::Store;
use sentinel_policy::text;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::call::{App, Call};
use crate::dispatch::blocking;
use crate::fault::{Fault, Result};
use crate::output::{self, Output, Reply, Response};
use crate::pulse::Piece;

const HEARTBEAT: Duration = Duration::from_secs(5);
/// A reader that takes nothing for this long is dropped. It can resume.
const STALL_TIME: Duration = Duration::from_secs(60);

pub struct Follower {
    app: Arc<App>,
    secret: String,
    changes: watch::Receiver<()>,
    pieces: broadcast::Receiver<Arc<Piece>>,
    heartbeat: Instant,
}

pub enum Sign {
    Change,
    Piece(Arc<Piece>),
    /// Some seconds have passed.
    Heartbeat,
}

pub struct Events(pub Response);

pub struct Sender(mpsc::Sender<io::Result<Bytes>>);

impl Follower {
    /// Its first sign is a change.
    pub fn of(call: &Call) -> Self {
        let (mut changes, pieces) = (call.app.pulse.watch(), call.app.pulse.pieces.subscribe());
        changes.mark_changed();
        Self {
            app: call.app.clone(),
            secret: call.secret.clone(),
            changes,
            pieces,
            heartbeat: Instant::now() + HEARTBEAT,
        }
    }

    pub async fn next(&mut self) -> Sign {
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.heartbeat) => {
                    self.heartbeat = Instant::now() + HEARTBEAT;
                    return Sign::Heartbeat;
                }
                piece = self.pieces.recv() => if let Ok(piece) = piece { return Sign::Piece(piece) },
                _ = self.changes.changed() => return Sign::Change,
            }
        }
    }

    /// Has another change follow at once.
    pub fn repeat(&mut self) {
        self.changes.mark_changed();
    }

    /// Fails once the token has been revoked.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (app, secret) = (self.app.clone(), self.secret.clone());
        blocking(move || {
            let (settings, _) = app.settings();
            match app.identify(&settings, &secret)? {
                Some(_) => read(&*app.lease(&settings.places)?),
                None => Err(Fault::new(
                    StatusCode::UNAUTHORIZED,
                    "the token has been revoked",
                    "log in again",
                )),
            }
        })
        .await
    }
}

impl Events {
    /// The stream ends with `produce`, which is dropped as soon as the reader has gone.
    pub fn of<F: Future<Output = Option<()>> + Send + 'static>(
        produce: impl FnOnce(Sender) -> F,
    ) -> Self {
        let (sender, response) = output::streamed("text/event-stream");
        let production = produce(Sender(sender.clone()));
        tokio::spawn(async move {
            tokio::select! {
                _ = production => {}
                () = sender.closed() => {}
            }
        });
        Self(response)
    }
}

impl Sender {
    pub async fn send(&self, frames: String) -> Option<()> {
        timeout(STALL_TIME, self.0.send(Ok(frames.into()))).await.ok()?.ok()
    }
}

/// JSON holds no line break, so nothing in it can start a frame of its own.
pub fn frame(event: Option<&str>, id: Option<i64>, data: &impl Serialize) -> String {
    let event = event.map(|it| format!("event: {it}\n")).unwrap_or_default();
    let id = id.map(|it| format!("id: {it}\n")).unwrap_or_default();
    format!(
        "{event}{id}data: {}\n\n",
        text::inert_json(&serde_json::to_string(data).unwrap_or_default())
    )
}

pub const KEEP_ALIVE: &str = ":\n\n";

impl Output for Events {
    fn reply(self, _: &Call) -> Result<Reply> {
        Ok(Reply::Now(self.0))
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"text/event-stream": {}})
    }
}
