//! What every service does in the background: it carries on runs that were answered or have lost
//! their process, fires jobs, and sends notifications. Any number may run at once.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use sentinel_guard::Places;

use crate::interrupt::lock;
use crate::store::{RunFilter, make_private};
use crate::{
    Frontend, HarnessError, Run, Session, Settings, Status, Store, Task, cron, gc, notify,
};

const MAIL_TIME: Duration = Duration::from_millis(250);
const ROUND_TIME: Duration = Duration::from_secs(1);
/// Each costs a sandbox and a few threads.
const MAX_RUNS: usize = 1000;

/// A frontend that is also told of what goes wrong outside any run.
pub trait Observer: Frontend + Send + 'static {
    fn trouble(&self, text: &str);
    /// This process has let go of the run.
    fn released(&self, _run: &str) {}
}

/// It works for as long as the process lives.
#[derive(Clone)]
pub struct Carrier(Arc<Shared>);

struct Shared {
    observer: Arc<dyn Observer>,
    driven: Mutex<HashSet<String>>,
    wake: SyncSender<()>,
    _presence: File,
}

impl Carrier {
    pub fn start(settings: &Settings, observer: Arc<dyn Observer>) -> Result<Self, HarnessError> {
        let (wake, woken) = mpsc::sync_channel(1);
        let presence = presence(&settings.places)?;
        presence.lock_shared().map_err(HarnessError::at(&settings.places.state))?;
        let carrier = Self(Arc::new(Shared {
            observer,
            driven: Mutex::default(),
            wake,
            _presence: presence,
        }));

        let (this, mut tried, mut round) = (carrier.clone(), HashMap::new(), None::<Instant>);
        let pause = move || _ = woken.recv_timeout(MAIL_TIME);
        carrier.repeat(settings, pause, move |settings, store| {
            this.deliver_mail(settings, store, &mut tried)?;
            if round.is_some_and(|it| it.elapsed() < ROUND_TIME - MAIL_TIME) {
                return Ok(Vec::new());
            }
            round = Some(Instant::now());
            this.adopt_orphans(settings, store).map(|()| Vec::new())
        })?;
        // Cancelling a job's last run, or a slow server, must hold nothing else up.
        let this = carrier.clone();
        carrier.repeat(settings, next_second, move |settings, store| {
            Ok(cron::fire_due(settings, store, |run| this.carry(run)))
        })?;
        carrier.repeat(settings, || thread::sleep(ROUND_TIME), notify::send_due)?;
        let sweep = |settings: &Settings, _: &Store| {
            gc::is_due(settings)
                .then(|| gc::collect(settings, false))
                .transpose()
                .map(|_| Vec::new())
        };
        carrier.repeat(settings, || thread::sleep(Duration::from_secs(3600)), sweep)?;
        Ok(carrier)
    }

    /// Whether some process is doing this work for this state.
    pub fn is_running(places: &Places) -> bool {
        presence(places).is_ok_and(|file| file.try_lock().is_err())
    }

    /// Stores a new run and drives it in the background. Gives its id.
    pub fn launch(&self, settings: &Settings, task: Task) -> Result<String, HarnessError> {
        if self.driving() >= MAX_RUNS {
            return Err(HarnessError::Full(MAX_RUNS));
        }
        let mut run = Run::new(settings, task)?;
        run.store_events()?;
        let id = run.id.clone();
        self.carry(run);
        Ok(id)
    }

    /// Carries on a run that has failed, was cancelled or is parked.
    pub fn revive(
        &self,
        settings: &Settings,
        store: &Store,
        run: &str,
    ) -> Result<(), HarnessError> {
        self.drive(Run::open(settings, &store.top(run)?)?, true);
        Ok(())
    }

    /// Has mail that was just posted picked up at once.
    pub fn wake(&self) {
        let _ = self.0.wake.try_send(());
    }

    pub fn driving(&self) -> usize {
        lock(&self.0.driven).len()
    }

    fn carry(&self, run: Run) {
        self.drive(run, false);
    }

    fn drive(&self, mut run: Run, revives: bool) {
        /// Frees the run's place, even after a panic.
        struct Place(Carrier, String);
        impl Drop for Place {
            fn drop(&mut self) {
                lock(&self.0.0.driven).remove(&self.1);
                self.0.0.observer.released(&self.1);
                self.0.wake();
            }
        }
        lock(&self.0.driven).insert(run.id.clone());
        let place = Place(self.clone(), run.id.clone());
        let spawned = thread::Builder::new().spawn(move || {
            let observer = &*place.0.0.observer;
            let driven = match Settings::load() {
                Ok(settings) => {
                    run.drive_or_fail(&Session { revives, ..Session::new(&settings, observer) })
                }
                Err(error) => run.fail(&error.to_string(), observer),
            };
            driven.unwrap_or_else(|error| observer.trouble(&format!("run {}: {error}", run.id)));
            drop(run);
        });
        spawned.err().inspect(|cause| {
            self.0
                .observer
                .trouble(&format!("a run must wait, because no thread can start: {cause}"))
        });
    }

    /// Does `work` on a thread of its own, again and again, with the settings of the moment.
    /// Each trouble is told once, until it has gone away.
    fn repeat(
        &self,
        settings: &Settings,
        pause: impl Fn() + Send + 'static,
        mut work: impl FnMut(&Settings, &Store) -> Result<Vec<String>, HarnessError> + Send + 'static,
    ) -> Result<(), HarnessError> {
        let (store, observer, mut told) =
            (Store::open(&settings.places.state)?, self.0.observer.clone(), Vec::new());
        let repeat = move || loop {
            let troubles = Settings::load()
                .and_then(|settings| work(&settings, &store))
                .unwrap_or_else(|it| vec![it.to_string()]);
            troubles.iter().filter(|it| !told.contains(*it)).for_each(|it| observer.trouble(it));
            told = troubles;
            pause();
        };
        thread::Builder::new().spawn::<_, ()>(repeat).map(drop).map_err(HarnessError::Thread)
    }

    /// `tried` holds the mail that a run was already taken up for, which it may not be able to reach yet.
    fn deliver_mail(
        &self,
        settings: &Settings,
        store: &Store,
        tried: &mut HashMap<String, i64>,
    ) -> Result<(), HarnessError> {
        let addressees = store.addressees()?;
        tried.retain(|run, _| addressees.iter().any(|it| it.0 == *run));
        for (run, newest) in addressees {
            if tried.get(&run) != Some(&newest)
                && let Some(top) = self.claim(settings, store, &run)?
            {
                tried.insert(run, newest);
                self.carry(top);
            }
        }
        Ok(())
    }

    fn adopt_orphans(&self, settings: &Settings, store: &Store) -> Result<(), HarnessError> {
        for orphan in store
            .runs(&RunFilter { status: Some(Status::Running), ..RunFilter::default() }, u32::MAX)?
            .iter()
            .rev()
        {
            let Some(mut top) = self.claim(settings, store, &orphan.id)? else { continue };
            match store.run(&orphan.id)?.status {
                Status::Running if settings.auto_resumes() => self.carry(top),
                Status::Running => {
                    top.listen(settings);
                    top.fail("its process died, and `auto_resume` is off\n help: `sentinel resume` carries it on", &*self.0.observer)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The run that must be driven for `run` to go on, if nobody is driving it.
    fn claim(
        &self,
        settings: &Settings,
        store: &Store,
        run: &str,
    ) -> Result<Option<Run>, HarnessError> {
        let top = store.top(run)?;
        if lock(&self.0.driven).contains(&top)
            || self.driving() >= MAX_RUNS
            || store.lock(&top, Duration::ZERO).is_err()
        {
            return Ok(None);
        }
        match Run::open_within(&settings.places.state, &top, Duration::ZERO) {
            Err(HarnessError::Busy(_)) => Ok(None),
            run => run.map(Some),
        }
    }
}

fn presence(places: &Places) -> Result<File, HarnessError> {
    make_private(&places.state)?;
    let path = places.state.join("service.lock");
    File::options().append(true).create(true).open(&path).map_err(HarnessError::at(&path))
}

fn next_second() {
    thread::sleep(Duration::from_millis(
        1005 - u64::from(jiff::Timestamp::now().subsec_millisecond().unsigned_abs()),
    ));
}
