//! Stops a run from another thread or process, so that the thread which drives it can close it in order.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::thread;

use sentinel_leash::client::{self, GLANCE};

use crate::Store;

/// The runs that this process drives.
static DRIVEN: Mutex<BTreeMap<String, Interrupter>> = Mutex::new(BTreeMap::new());

/// Clones stop the same work. Once interrupted, it stays so.
#[derive(Clone, Default)]
pub struct Interrupter {
    flag: Arc<AtomicBool>,
    hooks: Arc<Mutex<Hooks>>,
}

type Hooks = BTreeMap<u64, Box<dyn Fn() + Send>>;

/// Undoes a registration when it is dropped.
pub(crate) struct Registered(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Interrupter {
    pub fn interrupt(&self) {
        self.flag.store(true, Ordering::SeqCst);
        let hooks = std::mem::take(&mut *lock(&self.hooks));
        hooks.values().for_each(|hook| hook());
    }

    pub fn has_interrupted(&self) -> bool {
        self.flag.load(Ordering::SeqCst)
    }

    /// Calls `hook` on the interruption, or at once if that has happened.
    pub(crate) fn on_interrupt(&self, hook: impl Fn() + Send + 'static) -> Registered {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (key, hooks) = (NEXT.fetch_add(1, Ordering::Relaxed), self.hooks.clone());
        lock(&hooks).insert(key, Box::new(hook));
        if self.has_interrupted() {
            self.interrupt();
        }
        Registered(Some(Box::new(move || drop(lock(&hooks).remove(&key)))))
    }

    /// One that stops with this one, and can also be stopped alone.
    pub(crate) fn child(&self) -> (Self, Registered) {
        let child = Self::default();
        let follower = child.clone();
        (child, self.on_interrupt(move || follower.interrupt()))
    }

    /// Makes the interruption end this thread's waits for servers.
    pub(crate) fn govern_thread(&self) {
        client::obey(self.flag.clone());
    }

    /// Interrupts when any process cancels `run`. The caller holds the run's lock.
    pub(crate) fn watch(&self, state: &Path, run: &str) -> Registered {
        static WATCHER: Once = Once::new();
        let (state, run) = (state.to_owned(), run.to_owned());
        // Without the thread, a cancellation still arrives at the next step.
        WATCHER
            .call_once(|| _ = thread::Builder::new().spawn(move || pass_cancellations_on(&state)));
        lock(&DRIVEN).insert(run.clone(), self.clone());
        Registered(Some(Box::new(move || drop(lock(&DRIVEN).remove(&run)))))
    }
}

fn pass_cancellations_on(state: &Path) {
    let mut store = None;
    loop {
        thread::sleep(GLANCE);
        // Held across the query, so that a stale answer cannot stop a run that was taken up since.
        let driven = lock(&DRIVEN);
        if driven.is_empty() {
            continue;
        }
        store = store.or_else(|| Store::open(state).ok());
        let cancelled = store.iter().flat_map(Store::being_cancelled).flatten();
        cancelled.filter_map(|run| driven.get(&run)).for_each(Interrupter::interrupt);
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|undo| undo());
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
