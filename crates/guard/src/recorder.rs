//! Stamps events with who, where and under which policy, and appends them to a trail.

use std::fs;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use sentinel_policy::Digest;
use sentinel_trail::{TrailError, Writer};

use crate::record::{Event, Record};

/// Whom a recorder's entries are about.
#[derive(Clone, Debug)]
pub struct Identity {
    pub agent: String,
    pub run: String,
    pub policy: Digest,
}

/// Clones share one writer and one queue.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Inner>>);

struct Inner {
    writer: Writer,
    identity: Identity,
    host: String,
    queued: Vec<Record>,
}

impl Recorder {
    pub fn new(writer: Writer, identity: Identity) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let inner = Inner { writer, identity, host, queued: Vec::new() };
        Self(Arc::new(Mutex::new(inner)))
    }

    /// The account of this process. It comes from the kernel, because `$USER` can say anything.
    pub fn user() -> &'static str {
        static USER: LazyLock<String> = LazyLock::new(|| {
            let uid = rustix::process::getuid().as_raw().to_string();
            let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
            let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
            let name = account.and_then(|line| line.split(':').next());
            name.map_or_else(|| format!("uid {uid}"), str::to_owned)
        });
        &USER
    }

    /// Queues an event that no effect waits for, so that it shares the next record's sync.
    pub fn defer(&self, event: Event) {
        let inner = &mut *self.lock();
        let Identity { agent, run, policy } = inner.identity.clone();
        let (user, host) = (Self::user().to_owned(), inner.host.clone());
        inner.queued.push(Record { time: Timestamp::now(), user, host, agent, run, policy, event });
    }

    /// When this returns, the event and all queued before it are signed and on disk.
    pub fn record(&self, event: Event) -> Result<(), TrailError> {
        self.defer(event);
        let Inner { writer, queued, .. } = &mut *self.lock();
        // Another thread may have written the queue meanwhile. It is cleared only on success.
        if !queued.is_empty() {
            writer.append(queued)?;
            queued.clear();
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
