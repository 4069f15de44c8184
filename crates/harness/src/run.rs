//! A run that this process holds: its log, its mail, and taking it up. The loop is in `drive`.

mod briefing;
mod call;
mod children;
mod clearance;
mod client;
mod compact;
mod drive;
mod engine;
mod intents;
mod stage;
mod workflow;

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

pub(crate) use self::compact::record;
use crate::confined::{Confined, new_id};
use crate::event::{Event, Status};
use crate::notify::Notice;
use crate::state::Step;
use crate::store::{Need, RunLock, append};
use crate::{
    Answer, Carrier, HarnessError, Interrupter, Settings, State, Store, Task, control, notify,
};

/// The trail that all runs share.
pub const TRAIL: &str = "harness";
/// A process that has just parked a run holds it for a moment longer.
const LOCK_TIME: Duration = Duration::from_secs(2);

/// Shows a tree of runs to whoever is watching, and asks them when a run needs a person.
/// Each run calls from a thread of its own.
pub trait Frontend: Sync {
    fn event(&self, run: &Run, event: &Event);
    /// A piece of a reply that is still arriving.
    fn text(&self, run: &Run, piece: &str);
    /// The text so far is void.
    fn retrying(&self, run: &Run, cause: &str, wait: Duration);
    fn is_attended(&self) -> bool;
    /// Waits for the person, until `is_moot`. Unless someone else has answered, `None` parks the run.
    fn attend(&self, need: &Need, is_moot: &dyn Fn() -> bool) -> Option<Answer>;
}

/// What a process brings to a run that it drives.
#[derive(Clone)]
pub struct Session<'a> {
    pub settings: &'a Settings,
    pub frontend: &'a dyn Frontend,
    pub interrupter: Interrupter,
    /// A model to use from here on.
    pub model: Option<&'a str>,
    /// A run that has failed or was cancelled goes on too.
    pub revives: bool,
}

/// A run that this process has the right to drive.
pub struct Run {
    pub id: String,
    pub state: State,
    pub store: Store,
    /// With the secrets that the stored one lacks.
    task: Task,
    /// In `state` already, and stored with the next event that an effect or a person depends on.
    unstored: Vec<Event>,
    /// The id of the last mail that is in `state`, and whether the store has yet to drop any.
    collected: (i64, bool),
    /// Set when its events are to become notifications.
    notifier: Option<Settings>,
    lost_sandboxes: u8,
    _lock: RunLock,
}

impl<'a> Session<'a> {
    pub fn new(settings: &'a Settings, frontend: &'a dyn Frontend) -> Self {
        Self {
            settings,
            frontend,
            interrupter: Interrupter::default(),
            model: None,
            revives: false,
        }
    }
}

impl Run {
    /// Nothing is stored until the run has begun, or [`Self::store_events`] is called.
    pub fn new(settings: &Settings, task: Task) -> Result<Self, HarnessError> {
        let mut run = Self::open(settings, &new_id()?)?;
        run.begin(task);
        Ok(run)
    }

    /// Fails while another process drives the run.
    pub fn open(settings: &Settings, id: &str) -> Result<Self, HarnessError> {
        Self::open_within(&settings.places.state, id, LOCK_TIME)
    }

    pub(crate) fn open_within(
        directory: &Path,
        id: &str,
        patience: Duration,
    ) -> Result<Self, HarnessError> {
        let store = Store::open(directory)?;
        let lock = store.lock(id, patience)?;
        let state = store.state(id)?;
        Ok(Self {
            id: id.to_owned(),
            task: state.task.clone(),
            state,
            store,
            unstored: Vec::new(),
            collected: (0, false),
            notifier: None,
            lost_sandboxes: 0,
            _lock: lock,
        })
    }

    fn begin(&mut self, task: Task) {
        self.keep(Event::RunStarted(Box::new(task.without_secrets())));
        self.task = task;
    }

    /// Drives the run until it ends or needs a person. An error means that it could not begin.
    pub fn drive(&mut self, session: &Session<'_>) -> Result<(), HarnessError> {
        let driven = self.drive_beneath(session, None);
        if driven.is_err() && self.is_unborn() {
            self.store.forget(&self.id);
        }
        driven
    }

    /// Like [`Self::drive`], for a caller that has nobody to tell: a run that cannot begin fails.
    pub fn drive_or_fail(&mut self, session: &Session<'_>) -> Result<(), HarnessError> {
        let driven = self.drive_beneath(session, None);
        driven.or_else(|error| self.fail(&error.to_string(), session.frontend))
    }

    fn drive_beneath(
        &mut self,
        session: &Session<'_>,
        parent: Option<&Confined>,
    ) -> Result<(), HarnessError> {
        let mut session = session.clone();
        if self.task.job.is_some() || !session.frontend.is_attended() {
            self.listen(session.settings);
        }
        self.collect_mail(session.frontend)?;
        if !self.is_unborn() {
            self.store_events()?;
        }
        let _watched = session.interrupter.watch(&session.settings.places.state, &self.id);
        session.interrupter.govern_thread();
        let mut has_work = self.has_work(&session);
        while has_work {
            match self.task.plan.clone() {
                Some(plan) => self.take_up_workflow(&session, &plan)?,
                None => self.take_up(&session, parent)?,
            }
            // A message that came as the run was ending opens it again.
            self.collect_mail(session.frontend)?;
            self.store_events()?;
            session.revives = false;
            has_work =
                self.state.status() == Status::Running && !session.interrupter.has_interrupted();
        }
        if self.state.status() == Status::Cancelled {
            control::cancel_trees(&self.store, std::slice::from_ref(&self.id), Some(&self.id))?;
        }
        self.send_notices(&session)
    }

    pub(crate) fn listen(&mut self, settings: &Settings) {
        self.notifier = (!settings.config.notifications.is_empty()).then(|| settings.clone());
    }

    /// Where a service is running, it does this, and tries again until they are taken.
    fn send_notices(
        &self,
        Session { settings, frontend, .. }: &Session<'_>,
    ) -> Result<(), HarnessError> {
        if self.notifier.is_some() && !Carrier::is_running(&settings.places) {
            notify::send_due(settings, &self.store)?
                .into_iter()
                .for_each(|text| frontend.event(self, &Event::Warning { text }));
        }
        Ok(())
    }

    fn has_work(&self, session: &Session<'_>) -> bool {
        match (self.state.status(), self.state.next(u32::MAX)) {
            (Status::Done, _) => false,
            (Status::Failed | Status::Cancelled, _) => session.revives,
            (_, Step::AwaitPerson(_)) => session.frontend.is_attended(),
            _ => true,
        }
    }

    /// Nothing of it is stored yet.
    fn is_unborn(&self) -> bool {
        matches!(self.unstored.first(), Some(Event::RunStarted(_)))
    }

    pub(crate) fn fail(
        &mut self,
        reason: &str,
        frontend: &dyn Frontend,
    ) -> Result<(), HarnessError> {
        self.note(Event::RunFailed { reason: reason.to_owned() }, frontend);
        self.store_events()
    }

    /// Moves the mail, with the cancellation in it, into the log of a run that nobody drives.
    pub(crate) fn close_cancelled(mut self) -> Result<(), HarnessError> {
        self.take_mail()?.into_iter().for_each(|event| self.keep(event));
        self.store_events()
    }

    fn collect_mail(&mut self, frontend: &dyn Frontend) -> Result<(), HarnessError> {
        for event in self.take_mail()? {
            if !(matches!(event, Event::RunCancelled) && self.state.status().has_ended()) {
                self.note(event, frontend);
            }
        }
        Ok(())
    }

    fn take_mail(&mut self) -> Result<Vec<Event>, HarnessError> {
        let (ids, events): (Vec<_>, _) =
            self.store.mail(&self.id, self.collected.0)?.into_iter().unzip();
        self.collected = ids.last().map_or(self.collected, |id| (*id, true));
        Ok(events)
    }

    /// Applies an event and shows it.
    fn note(&mut self, event: Event, frontend: &dyn Frontend) {
        self.state.apply(&event);
        frontend.event(self, &event);
        self.unstored.push(event);
    }

    fn keep(&mut self, event: Event) {
        self.state.apply(&event);
        self.unstored.push(event);
    }

    pub fn store_events(&mut self) -> Result<(), HarnessError> {
        if self.unstored.is_empty() && !self.collected.1 {
            Ok(())
        } else {
            self.store_events_and(|_| Ok(()))
        }
    }

    /// The events, their notices and whatever `more` writes are stored together or not at all.
    pub(crate) fn store_events_and(
        &mut self,
        more: impl FnOnce(&Connection) -> Result<(), HarnessError>,
    ) -> Result<(), HarnessError> {
        let collected = Some(self.collected.0).filter(|_| self.collected.1);
        self.store.transact(|transaction| {
            append(transaction, &self.id, &self.unstored, self.state.status(), collected)?;
            if let Some(settings) = &self.notifier {
                let mut notices = self
                    .unstored
                    .iter()
                    .filter_map(|event| Notice::of(&self.id, &self.task, event));
                notices.try_for_each(|notice| notify::queue(transaction, settings, &notice))?;
            }
            more(transaction)
        })?;
        self.unstored.clear();
        self.collected.1 = false;
        Ok(())
    }

    /// The run that a person or a schedule started, to which the budget belongs.
    pub fn root(&self) -> &str {
        self.task.parent.as_ref().map_or(&self.id, |parent| &parent.root)
    }
}
