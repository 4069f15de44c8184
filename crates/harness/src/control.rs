//! Speaking to a run and stopping it, whichever process drives it.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::event::{Event, Status};
use crate::live::{self, Order};
use crate::store::{Request, RunFilter, post};
use crate::{HarnessError, Run, Scope, Settings, Store, task};

/// How long the drivers of cancelled runs get to close them.
const CLOSING_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Steering {
    pub queued: bool,
    /// The run has asked a question, and wants its answer instead.
    pub waiting_input: bool,
}

#[derive(Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Stopped {
    /// Nothing of these is left running.
    pub stopped: Vec<String>,
    /// Their process has not yet answered. They stop when it does.
    pub pending: Vec<String>,
}

/// Has a busy run hear `text` before its model is next called.
pub fn steer(
    settings: &Settings,
    store: &Store,
    run: &str,
    text: &str,
) -> Result<Steering, HarnessError> {
    check(store, run, text)?;
    store.transact(|transaction| {
        let waiting_input = store
            .needs_of(run)?
            .iter()
            .any(|it| it.run_id == run && matches!(it.request, Request::Question { .. }));
        let queued = !waiting_input && !store.run(run)?.status.has_ended();
        if queued {
            post(
                transaction,
                run,
                &Event::Steered { text: text.to_owned(), by: settings.person() },
            )?;
        }
        Ok(Steering { queued, waiting_input })
    })
}

/// Leaves a next message for a run, which goes on with it when it is next driven.
pub fn say(settings: &Settings, store: &Store, run: &str, text: &str) -> Result<(), HarnessError> {
    check(store, run, text)?;
    if store.run(run)?.status.has_ended() {
        // Nobody will collect the results of the children that a failed run left waiting.
        cancel(store, run)?;
    }
    store.transact(|transaction| {
        post(transaction, run, &Event::UserMessage { text: text.to_owned(), by: settings.person() })
    })
}

fn check(store: &Store, run: &str, text: &str) -> Result<(), HarnessError> {
    match store.run(run)?.scope {
        Scope::Workflow(_) => Err(HarnessError::invalid(
            "a workflow has no model to hear this",
            "address the run of one of its steps",
        )),
        _ => task::check_message(text),
    }
}

/// Cancels a run and all beneath it.
pub fn cancel(store: &Store, run: &str) -> Result<Stopped, HarnessError> {
    let parent = store.run(run)?.parent;
    let stopped = cancel_trees(store, &[run.to_owned()], None)?;
    if let Some(parent) = parent.filter(|_| !stopped.stopped.is_empty()) {
        // A parked parent is taken up for its mail, and then finds how its child ended.
        store.transact(|transaction| match store.run(&parent)?.status.has_ended() {
            true => Ok(()),
            false => post(transaction, &parent, &Event::ChildDismissed { child: run.to_owned() }),
        })?;
    }
    Ok(stopped)
}

/// Cancels every run that has not ended, and ends every other sandbox.
pub fn stop_all(settings: &Settings, store: &Store) -> Result<Stopped, HarnessError> {
    let mut runs = Vec::new();
    for status in [Status::Running, Status::WaitingApproval, Status::WaitingInput] {
        let filter = RunFilter { status: Some(status), ..RunFilter::default() };
        runs.extend(store.runs(&filter, u32::MAX)?.into_iter().map(|run| run.id));
    }
    let is_other = |run: &String| store.run(run).is_err();
    let others = live::runs(&settings.places).filter(is_other);
    let others: Vec<_> =
        others.filter(|run| live::order(&settings.places, run, &Order::Stop).is_ok()).collect();
    let mut stopped = cancel_trees(store, &runs, None)?;
    stopped.stopped.extend(others);
    // Whatever has stopped stays so, even if this cannot be recorded.
    settings.record_change("stop everything".to_owned()).map(|()| stopped)
}

/// `held` is a run whose lock the caller holds, and which it closes itself.
pub(crate) fn cancel_trees(
    store: &Store,
    tops: &[String],
    held: Option<&str>,
) -> Result<Stopped, HarnessError> {
    let mut runs = std::collections::BTreeSet::new();
    store.transact(|transaction| {
        for top in tops {
            for run in store.tree(top)? {
                if !run.status.has_ended() && held != Some(&run.id) && runs.insert(run.id.clone()) {
                    post(transaction, &run.id, &Event::RunCancelled)?;
                }
            }
        }
        Ok(())
    })?;
    // A driver frees the lock only after its sandbox has gone.
    let (mut stopped, deadline) = (Stopped::default(), Instant::now() + CLOSING_TIME);
    for run in runs {
        match Run::open_within(
            &store.state,
            &run,
            deadline.saturating_duration_since(Instant::now()),
        ) {
            Ok(taken) => taken.close_cancelled().map(|()| stopped.stopped.push(run))?,
            Err(HarnessError::Busy(_)) => stopped.pending.push(run),
            Err(error) => return Err(error),
        }
    }
    Ok(stopped)
}
