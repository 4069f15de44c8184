//! Threads that are reused, because starting one costs as much as the rest of a short connection.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

const IDLE_TIME: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

struct Pool {
    /// Never more than there are idle threads, so no job waits behind another.
    jobs: VecDeque<Job>,
    idle: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { jobs: VecDeque::new(), idle: 0 });
static QUEUED: Condvar = Condvar::new();

/// Starts `job` at once, on an idle thread or a new one.
pub(crate) fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut pool = pool();
    if pool.jobs.len() < pool.idle {
        pool.jobs.push_back(Box::new(job));
        drop(pool);
        QUEUED.notify_one();
        return Ok(());
    }
    drop(pool);
    let work = || {
        job();
        std::iter::from_fn(next_job).for_each(|job| job());
    };
    thread::Builder::new().spawn(work).map(drop)
}

fn next_job() -> Option<Job> {
    let mut pool = pool();
    pool.idle += 1;
    let waited = QUEUED.wait_timeout_while(pool, IDLE_TIME, |pool| pool.jobs.is_empty());
    let (mut pool, _) = waited.unwrap_or_else(PoisonError::into_inner);
    pool.idle -= 1;
    pool.jobs.pop_front()
}

fn pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}
