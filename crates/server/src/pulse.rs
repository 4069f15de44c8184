//! Tells those who watch that something has changed. A run only ever hands over and goes on, so no
//! reader can hold it up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use sentinel_harness::{
    Answer, Event, Frontend, HarnessError, Need, Observer, Run, Settings, Store,
};
use serde::Serialize;
use tokio::sync::{broadcast, watch};

use crate::call::lock;

/// Other processes write to the store too, so it is asked, and only while somebody watches.
const POLL_TIME: Duration = Duration::from_millis(40);
const QUEUED_PIECES: usize = 1024;

pub struct Pulse {
    changes: watch::Sender<()>,
    pub pieces: broadcast::Sender<Arc<Piece>>,
    drafts: Mutex<HashMap<String, Draft>>,
    poller: OnceLock<Thread>,
}

/// Part of a reply that is still arriving. It is not stored, and a reader that lags misses it.
#[derive(Serialize)]
pub struct Piece {
    /// Empty for the progress of something that is no run.
    pub run_id: String,
    /// How many bytes of this reply came before. At 0, earlier pieces are void.
    pub offset: usize,
    pub text: String,
}

#[derive(Default)]
struct Draft {
    /// How many messages come before it.
    position: usize,
    text: String,
    is_over: bool,
}

/// Passes what runs do on to the pulse, and to the service's log.
pub struct Relay<J>(pub Arc<Pulse>, pub J);

impl Pulse {
    pub fn start(settings: &Settings) -> Result<Arc<Self>, HarnessError> {
        let pulse = Arc::new(Self {
            changes: watch::Sender::new(()),
            pieces: broadcast::Sender::new(QUEUED_PIECES),
            drafts: Mutex::default(),
            poller: OnceLock::new(),
        });
        let (shared, store, mut known) =
            (pulse.clone(), Store::open(&settings.places.state)?, None);
        let poll = move || loop {
            let revision = store.revision().ok();
            if std::mem::replace(&mut known, revision) != revision {
                shared.beat();
            }
            if shared.changes.is_closed() { thread::park() } else { thread::sleep(POLL_TIME) }
        };
        let poller = thread::Builder::new().spawn::<_, ()>(poll).map_err(HarnessError::Thread)?;
        pulse.poller.get_or_init(|| poller.thread().clone());
        Ok(pulse)
    }

    pub fn beat(&self) {
        self.changes.send_replace(());
    }

    pub fn watch(&self) -> watch::Receiver<()> {
        let receiver = self.changes.subscribe();
        self.poller.get().map(Thread::unpark);
        receiver
    }

    pub fn say(&self, run: &str, offset: usize, text: &str) {
        let _ = self.pieces.send(Arc::new(Piece {
            run_id: run.to_owned(),
            offset,
            text: text.to_owned(),
        }));
    }

    /// The reply that is arriving, unless it is among the run's `stored` messages already.
    pub fn draft(&self, run: &str, stored: usize) -> String {
        lock(&self.drafts)
            .get(run)
            .filter(|it| it.position >= stored)
            .map(|it| it.text.clone())
            .unwrap_or_default()
    }
}

impl<J: Observer> Frontend for Relay<J> {
    fn event(&self, run: &Run, event: &Event) {
        if matches!(event, Event::ModelReplied(_)) {
            // It stays on show until the event has been stored.
            lock(&self.0.drafts).entry(run.id.clone()).and_modify(|it| it.is_over = true);
        } else if run.state.task.parent.is_some() && run.state.status().has_ended() {
            lock(&self.0.drafts).remove(&run.id);
        }
        self.1.event(run, event);
    }

    fn text(&self, run: &Run, piece: &str) {
        let mut drafts = lock(&self.0.drafts);
        let draft = drafts.entry(run.id.clone()).or_default();
        if draft.is_over || draft.text.is_empty() {
            *draft =
                Draft { position: run.state.conversation.transcript().count(), ..Draft::default() };
        }
        self.0.say(&run.id, draft.text.len(), piece);
        draft.text += piece;
    }

    fn retrying(&self, run: &Run, cause: &str, wait: Duration) {
        lock(&self.0.drafts).remove(&run.id);
        self.0.say(&run.id, 0, "");
        self.1.retrying(run, cause, wait);
    }

    /// A run that needs a person parks, and so holds no sandbox while it waits.
    fn is_attended(&self) -> bool {
        false
    }

    fn attend(&self, _: &Need, _: &dyn Fn() -> bool) -> Option<Answer> {
        None
    }
}

impl<J: Observer> Observer for Relay<J> {
    fn trouble(&self, text: &str) {
        self.1.trouble(text);
    }

    fn released(&self, run: &str) {
        lock(&self.0.drafts).retain(|other, draft| other != run && !draft.is_over);
        self.0.beat();
    }
}
