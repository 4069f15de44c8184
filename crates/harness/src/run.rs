//! Starting, resuming and ending a run. The loop itself is in `drive`.

mod call;
mod drive;

use std::path::Path;
use std::time::Duration;

use sentinel_guard::{Recorder, record};
use sentinel_muzzle::Muzzle;
use sentinel_policy::text;
use sentinel_sandbox::Launch;
use serde_json::json;

use self::drive::Driver;
use crate::budget::Account;
use crate::confined::{Confined, Purpose, Scope, new_id};
use crate::event::{Event, PendingApproval, Status, Task};
use crate::state::Step;
use crate::store::RunLock;
use crate::{Answer, HarnessError, Interrupter, Settings, State, Store, gateway, models};

/// The trail that all runs share.
pub(crate) const TRAIL: &str = "harness";
const DEFAULT_MAX_STEPS: u32 = 2000;

/// Shows a run to whoever is watching, and asks them when the run needs a person.
pub trait Frontend {
    fn event(&mut self, run: &str, event: &Event);
    /// A piece of a reply that is still arriving.
    fn text(&mut self, piece: &str);
    fn retrying(&mut self, cause: &str, wait: Duration);
    fn is_attended(&self) -> bool;
    /// `None` parks the run.
    fn approve(&mut self, pending: &PendingApproval) -> Option<Answer>;
    /// `None` parks the run.
    fn ask(&mut self, question: &str) -> Option<String>;
}

/// What the person who resumes a run brings to it.
#[derive(Default)]
pub struct Resumption {
    /// To the run's open question.
    pub answer: Option<String>,
    /// The run may use its budget once more.
    pub extends_budget: bool,
}

/// A run that this process has the right to drive.
pub struct Run {
    pub id: String,
    pub state: State,
    store: Store,
    /// In `state` already, and stored with the next event that an effect or a person depends on.
    unstored: Vec<Event>,
    _lock: RunLock,
}

impl Run {
    /// Runs `task` until it ends or needs a person. Nothing is stored unless the run can begin.
    pub fn start(
        settings: &Settings,
        task: String,
        scope: Scope,
        model: Option<&str>,
        frontend: &mut dyn Frontend,
    ) -> Result<Self, HarnessError> {
        let launch = Launch::begin()?;
        let choice = models::choose(settings, model)?;
        let (store, id) = (Store::open(&settings.places.state)?, new_id()?);
        let agent = settings.config.default_agent.clone().unwrap_or_else(|| "main".to_owned());
        let task = Task { task, agent, scope };
        let mut run =
            Self { _lock: store.lock(&id)?, id, state: State::of([]), store, unstored: Vec::new() };
        let driven = run.drive(
            launch,
            settings,
            &task,
            choice,
            Event::RunStarted(task.without_secrets()),
            Resumption::default(),
            frontend,
        );
        if run.state.task.is_none() {
            run.store.forget(&run.id);
        }
        driven.map(|()| run)
    }

    /// Carries on a run that is parked, has failed, or has lost its process.
    pub fn resume(
        settings: &Settings,
        id: &str,
        model: Option<&str>,
        given: Resumption,
        frontend: &mut dyn Frontend,
    ) -> Result<Self, HarnessError> {
        let store = Store::open(&settings.places.state)?;
        let id = store.find_run(id)?;
        let lock = store.lock(&id)?;
        store.release(&id)?;
        let state = State::of(store.events(&id)?.iter().map(|logged| &logged.event));
        let mut run = Self { id, state, store, unstored: Vec::new(), _lock: lock };
        let is_answerable = match run.state.next(u32::MAX) {
            Step::AwaitAnswer { .. } => given.answer.is_some() || frontend.is_attended(),
            _ if given.answer.is_some() => return Err(HarnessError::NoQuestion(run.id)),
            Step::AwaitApproval(_) => frontend.is_attended(),
            _ => run.state.status != Status::Done,
        };
        if let Some(task) = run.state.task.clone().filter(|_| is_answerable) {
            let choice = models::choose(settings, model.or(run.state.model.as_deref()))?;
            run.drive(
                Launch::begin()?,
                settings,
                &task,
                choice,
                Event::RunResumed,
                given,
                frontend,
            )?;
        }
        Ok(run)
    }

    #[expect(clippy::too_many_arguments, reason = "the two ways in share nothing to group")]
    fn drive(
        &mut self,
        launch: Launch,
        settings: &Settings,
        task: &Task,
        choice: models::Choice,
        opening: Event,
        given: Resumption,
        frontend: &mut dyn Frontend,
    ) -> Result<(), HarnessError> {
        let models::Choice { model, fallbacks, source } = choice;
        let (name, provider, id) = (model.name.clone(), model.provider, model.id.clone());
        let is_inspected = fallbacks.iter().chain([&model]).all(|it| it.rules.inspects());
        let outputs = self.store.directory(&self.id);
        let undo = settings.config.undo != Some(false);
        let purpose = Purpose {
            agent: &task.agent,
            run: &self.id,
            trail: Some(TRAIL),
            outputs: Some(&outputs),
            undo,
            ..Purpose::default()
        };
        let confined = Confined::start(launch, settings, &task.scope, &purpose)?;
        let extensions = self.state.budget_extensions + u32::from(given.extends_budget);
        let account = Account { extensions, ..Account::of(&self.id, &task.agent) };
        let (gateway, notices) = gateway::open(settings, account, confined.gate.recorder());
        let muzzle = Muzzle::new(gateway, model, fallbacks)?;

        let mut attestation = confined.attestation.clone();
        if let Some(fields) = attestation.as_object_mut() {
            fields.insert(
                "muzzle_enabled".into(),
                settings.config.muzzle_enabled.unwrap_or(true).into(),
            );
            fields.insert("muzzle_inspected".into(), is_inspected.into());
            fields.insert("policy".into(), json!(confined.gate.policy().digest()));
        }
        let opening = [
            opening,
            Event::ModelChosen { name, provider, model: id, endpoint: muzzle.origin(), source },
            Event::FsSandbox(json!(confined.sandbox.confinement())),
            Event::SecurityAttestation(attestation),
        ];
        let unset = task
            .scope
            .grants
            .env
            .iter()
            .filter(|it| !it.contains('=') && std::env::var_os(it).is_none());
        let unset = unset.map(|name| format!("`{name}` is not set, so programs do not get it"));
        let warnings =
            confined.warnings.iter().cloned().chain(unset).map(|text| Event::Warning { text });
        let extended =
            given.extends_budget.then(|| Event::BudgetExtended { by: Recorder::user().to_owned() });
        opening
            .into_iter()
            .chain(extended)
            .chain(warnings)
            .for_each(|event| self.note(event, frontend));

        let max_steps = settings.config.max_steps.map_or(DEFAULT_MAX_STEPS, Into::into);
        let mut driver = Driver {
            run: self,
            settings,
            confined: &confined,
            muzzle,
            notices,
            outputs,
            answer: given.answer,
            frontend,
        };
        let driven = driver.drive(max_steps);

        let closed = confined.close(&self.id);
        closed.warnings.into_iter().for_each(|text| self.note(Event::Warning { text }, frontend));
        if Interrupter::has_interrupted() && self.state.status != Status::Done {
            self.note(Event::RunCancelled, frontend);
        } else if let Err(error) = driven {
            self.note(Event::RunFailed { reason: error.to_string() }, frontend);
        }
        let stored = self.store_events();
        closed
            .gate
            .recorder()
            .record(record::Event::RunStatus { status: text::word(&self.state.status) })?;
        stored
    }

    /// Applies an event and shows it.
    fn note(&mut self, event: Event, frontend: &mut dyn Frontend) {
        self.state.apply(&event);
        frontend.event(&self.id, &event);
        self.unstored.push(event);
    }

    fn store_events(&mut self) -> Result<(), HarnessError> {
        if !self.unstored.is_empty() {
            self.store.append(&self.id, &self.unstored)?;
            self.unstored.clear();
        }
        Ok(())
    }

    /// Marks a run as cancelled. For a process that must end before it could close the run.
    pub fn cancel(state: &Path, id: &str) -> Result<(), HarnessError> {
        Store::open(state)?.append(id, &[Event::RunCancelled])
    }
}
