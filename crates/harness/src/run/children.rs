//! Child runs. Each has a log, a lock, a sandbox and a thread of its own.

use std::collections::{HashSet, VecDeque};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::{io, panic};

use sentinel_leash::client::GLANCE;
use sentinel_policy::text;

use super::drive::Driver;
use super::{Run, Session};
use crate::confined::{Confined, new_id};
use crate::event::{Event, Outcome, Status, ToolResult};
use crate::state::{Open, Stage};
use crate::task::{Kind, Parent, Role};
use crate::tools::{self, Bench};
use crate::{HarnessError, Perimeter, State, Task};

const DEFAULT_PARALLEL: u32 = 4;

#[derive(Clone)]
pub(super) struct Child {
    pub call: u32,
    pub id: String,
    pub task: Task,
}

/// Which children that have ended are given another try.
#[derive(Clone, Copy, Default)]
pub(super) enum Revival {
    #[default]
    None,
    /// Those that were cancelled along with their parent.
    Cancelled,
    Any,
}

impl Child {
    pub(super) fn of(open: &Open) -> Option<Self> {
        let Stage::Delegated(id, task) = &open.stage else { return None };
        Some(Self { call: open.number, id: id.clone(), task: (**task).clone() })
    }
}

impl Driver<'_> {
    pub(super) fn delegate(&mut self, call: u32, task: Task) -> Result<(), HarnessError> {
        let event = self.run.delegation(call, task)?;
        self.note(event);
        Ok(())
    }

    pub(super) fn await_children(&mut self) -> Result<(), HarnessError> {
        let (children, revival) = (
            self.run.state.open.iter().filter_map(Child::of).collect(),
            std::mem::take(&mut self.revival),
        );
        let (ended, waiting) =
            self.run.drive_children(self.session, Some(self.bench.confined), children, revival)?;
        for (child, state) in ended {
            let Some(open) = self.run.state.open.iter().find(|it| it.number == child.call).cloned()
            else {
                continue;
            };
            let result = Bench { number: child.call, ..self.bench }.fit(report(&child, &state))?;
            self.note(Event::ChildEnded {
                call: child.call,
                child: child.id,
                status: state.status(),
            });
            match tools::follow_up(&self.bench, &open.call)
                .filter(|_| result.outcome == Outcome::Ok)
            {
                Some(request) => self.note(Event::FollowUp { call: child.call, result, request }),
                None => self.finish_call(&open, result),
            }
        }
        waiting.into_iter().for_each(|status| self.note(Event::AwaitingChildren { status }));
        Ok(())
    }
}

impl Run {
    pub(super) fn delegation(&self, call: u32, mut task: Task) -> Result<Event, HarnessError> {
        let mut agents = self.task.parent.clone().map(|it| it.agents).unwrap_or_default();
        agents.push(self.task.agent.clone());
        task.parent = Some(Parent { run: self.id.clone(), root: self.root().to_owned(), agents });
        (task.kind, task.attended, task.job) =
            (Kind::Child, self.task.attended, self.task.job.clone());
        let own = &self.task.perimeter;
        if task.role == Role::Principal {
            task.perimeter.bounds = own.bounds.iter().chain(&own.policy).cloned().collect();
            // A workflow has no sandbox, so what its job grants is meant for its steps.
            if self.task.plan.is_some() {
                task.perimeter.grants = own.grants.clone();
            }
        } else {
            // A port can be published only once.
            task.perimeter = Perimeter { publish: Vec::new(), ..own.clone() };
        }
        Ok(Event::Delegated { call, child: new_id()?, task: Box::new(task.without_secrets()) })
    }

    /// Drives children until each has ended or waits for a person. Gives those that have ended,
    /// and the status of one that waits. After an interruption it gives nothing.
    #[expect(clippy::type_complexity, reason = "one caller takes it apart at once")]
    pub(super) fn drive_children(
        &mut self,
        session: &Session<'_>,
        confined: Option<&Confined>,
        mut queue: VecDeque<Child>,
        revival: Revival,
    ) -> Result<(Vec<(Child, State)>, Option<Status>), HarnessError> {
        self.store_events()?;
        // Members, subagents and steps work within their parent's perimeter, secrets included.
        let shares =
            |child: &&mut Child| child.task.role != Role::Principal || self.task.plan.is_some();
        queue.iter_mut().filter(shares).for_each(|child| {
            child.task.perimeter.grants.env.clone_from(&self.task.perimeter.grants.env)
        });
        let is_revived = |child: &&Child| match revival {
            Revival::None => false,
            Revival::Cancelled => {
                !self.state.dismissed.contains(&child.id)
                    && self.store.run(&child.id).is_ok_and(|it| it.status == Status::Cancelled)
            }
            Revival::Any => true,
        };
        let mut revived: HashSet<_> =
            queue.iter().filter(is_revived).map(|child| child.call).collect();
        let width =
            session.settings.config.max_parallel_members.map_or(DEFAULT_PARALLEL, Into::into);
        let (mut ended, mut parked) = (Vec::new(), Vec::<(Child, Status, i64)>::new());
        thread::scope(|scope| {
            let ((sender, finished), mut running) = (mpsc::channel(), 0);
            while running > 0 || !queue.is_empty() && !session.interrupter.has_interrupted() {
                if let Some(child) = (running < width && !session.interrupter.has_interrupted())
                    .then(|| queue.pop_front())
                    .flatten()
                {
                    let (sender, mail) = (sender.clone(), self.newest_mail(&child.id)?);
                    let revives = revived.remove(&child.call);
                    let drive = move || {
                        let state = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                            drive_child(session, confined, &child, revives)
                        }));
                        let _ = sender.send((state, child, mail));
                    };
                    thread::Builder::new()
                        .spawn_scoped(scope, drive)
                        .map_err(HarnessError::Thread)?;
                    running += 1;
                    continue;
                }
                match finished.recv_timeout(GLANCE) {
                    Ok((state, child, mail)) => {
                        running -= 1;
                        match state.unwrap_or_else(|cause| panic::resume_unwind(cause))? {
                            state if state.status().has_ended() => ended.push((child, state)),
                            state => parked.push((child, state.status(), mail)),
                        }
                    }
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
                }
                // A child that was answered or cancelled meanwhile need not wait for the others.
                let has_news = |(child, _, mail): &mut (Child, Status, i64)| {
                    self.newest_mail(&child.id).is_ok_and(|it| it > *mail)
                        || self.store.run(&child.id).is_ok_and(|it| it.status.has_ended())
                };
                queue.extend(parked.extract_if(.., has_news).map(|it| it.0));
            }
            Ok::<_, HarnessError>(())
        })?;
        // A cancellation reaches a tree at once, and must not pass for the children's own end.
        self.collect_mail(session.frontend)?;
        if session.interrupter.has_interrupted() || self.state.status().has_ended() {
            return Ok((Vec::new(), None));
        }
        Ok((ended, parked.first().map(|it| it.1)))
    }

    /// The id of the newest mail for any run of this tree.
    fn newest_mail(&self, top: &str) -> Result<i64, HarnessError> {
        let mut addressees = self.store.addressees()?;
        if !addressees.is_empty() {
            let tree = self.store.tree(top)?;
            addressees.retain(|(run, _)| tree.iter().any(|it| it.id == *run));
        }
        Ok(addressees.into_iter().map(|it| it.1).max().unwrap_or(0))
    }
}

fn drive_child(
    session: &Session<'_>,
    parent: Option<&Confined>,
    child: &Child,
    revives: bool,
) -> Result<State, HarnessError> {
    let (interrupter, _link) = session.interrupter.child();
    let session = Session { interrupter, model: None, revives, ..session.clone() };
    let mut run = Run::open(session.settings, &child.id)?;
    if run.state.task.task.is_empty() {
        run.begin(child.task.clone());
    }
    run.task = child.task.clone();

    if let Err(error) = run.drive_beneath(&session, parent) {
        run.fail(&error.to_string(), session.frontend)?;
    }
    Ok(run.state)
}

/// What the parent's model is told.
fn report(child: &Child, state: &State) -> ToolResult {
    let (status, detail) = (state.status(), state.answer.as_ref().or(state.error.as_ref()));
    let heading = format!("[{}: {}]", child.task.speaker(), text::word(&status));
    let outcome = if status == Status::Done { Outcome::Ok } else { Outcome::Error };
    ToolResult::new(
        outcome,
        format!(
            "{heading}\n{}",
            detail.map_or("a person stopped it before it finished", String::as_str)
        ),
    )
}

/// The result of a thread that was to run a call.
pub(super) fn joined<T>(
    thread: io::Result<ScopedJoinHandle<'_, Result<T, HarnessError>>>,
) -> Result<T, HarnessError> {
    thread.map_err(HarnessError::Thread)?.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
