//! A person's answer to a held call.

use sentinel_guard::record::{self, Decision};
use sentinel_guard::{Identity, Recorder};

use crate::event::{Event, PendingApproval};
use crate::run::TRAIL;
use crate::{HarnessError, Settings, State, Store};

#[derive(Clone, Debug)]
pub enum Answer {
    Approve,
    /// With a note for the model.
    Deny(Option<String>),
}

/// Answers for a parked run. `id` is an approval's, or a run's. Returns the run and what was answered.
pub fn answer_approval(
    settings: &Settings,
    id: &str,
    answer: Answer,
) -> Result<(String, PendingApproval), HarnessError> {
    let places = &settings.places;
    let mut store = Store::open(&places.state)?;
    let not_found = || HarnessError::NotFound { what: "approval", id: id.to_owned() };
    let named = store.run_of_approval(id)?;
    let run = match named.clone().map_or_else(|| store.find_run(id), Ok) {
        Err(HarnessError::NotFound { .. }) => return Err(not_found()),
        run => run?,
    };
    let _lock = store.lock(&run)?;
    let state = State::of(store.events(&run)?.iter().map(|logged| &logged.event));
    let pending = match state.pending_approval() {
        Some(pending) if named.is_none() || pending.id == id => pending.clone(),
        _ if named.is_some() => return Err(HarnessError::Answered { id: id.to_owned(), run }),
        _ => return Err(not_found()),
    };
    let agent = state.task.map(|task| task.agent).unwrap_or_default();
    let identity =
        Identity { run: run.clone(), policy: Some(pending.policy), ..Identity::of(&agent) };
    let recorder = Recorder::open(places, TRAIL, identity)?;
    store.append(&run, &[sign(&recorder, &pending, answer)?])?;
    Ok((run, pending))
}

/// Puts the answer on the trail, and only then gives the event that lets the run act on it.
pub(crate) fn sign(
    recorder: &Recorder,
    pending: &PendingApproval,
    answer: Answer,
) -> Result<Event, HarnessError> {
    let (decision, note) = match answer {
        Answer::Approve => (Decision::Allowed, None),
        Answer::Deny(note) => (Decision::Denied, note),
    };
    let (approval, call) = (pending.id.clone(), pending.call.to_string());
    recorder.record(record::Event::Approval {
        approval,
        call,
        digest: pending.digest,
        decision,
    })?;
    let (approved, by) = (decision == Decision::Allowed, Recorder::user().to_owned());
    Ok(Event::ApprovalAnswered { id: pending.id.clone(), approved, by, note })
}
