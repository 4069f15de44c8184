//! The loop: take the step that the state asks for, and note what came of it.

use std::sync::mpsc::Receiver;

use sentinel_muzzle::{Finding, Message, Muzzle, MuzzleError, Progress, Prompt, Reply, ToolSpec};

use super::children::Revival;
use super::{Run, Session, briefing};
use crate::budget::Account;
use crate::confined::new_id;
use crate::event::{Event, ToolResult};
use crate::models::Choice;
use crate::state::Step;
use crate::tools::Bench;
use crate::{HarnessError, gateway};

const DEFAULT_MAX_STEPS: u32 = 2000;

pub(super) struct Driver<'a> {
    pub run: &'a mut Run,
    pub session: &'a Session<'a>,
    pub bench: Bench<'a>,
    pub has_person: bool,
    /// Which of the children that it was waiting for go on with it.
    pub revival: Revival,
    /// Of the call that a client made last.
    pub last_result: Option<ToolResult>,
}

/// The way to the model.
pub(super) struct Line {
    pub muzzle: Muzzle,
    notices: Receiver<Finding>,
}

impl Driver<'_> {
    /// Returns when the run has ended or must wait for a person.
    pub(super) fn drive(
        mut self,
        Choice { model, fallbacks, source }: Choice,
    ) -> Result<(), HarnessError> {
        let account = Account::of(self.run.root(), &self.bench.agent.name);
        let (gateway, notices) =
            gateway::open(self.session.settings, account, self.bench.confined.gate.recorder());
        let (name, provider, id) = (model.name.clone(), model.provider, model.id.clone());
        let line = &mut Line { muzzle: Muzzle::new(gateway, model, fallbacks)?, notices };
        self.note(Event::ModelChosen {
            name,
            provider,
            model: id,
            endpoint: line.muzzle.origin(),
            source,
        });
        let max_steps =
            self.session.settings.config.max_steps.map_or(DEFAULT_MAX_STEPS, Into::into);
        while !self.session.interrupter.has_interrupted() {
            self.run.collect_mail(self.session.frontend)?;
            match self.run.state.next(max_steps) {
                Step::CallModel => match self.call_model(line) {
                    Err(HarnessError::Muzzle(MuzzleError::Budget(message))) => {
                        self.note(Event::BudgetReached { id: new_id()?, message })
                    }
                    called => called?,
                },
                Step::CallTools => self.call_tools()?,
                Step::AwaitPerson(need) if self.run.await_person(self.session, &need)? => {}
                Step::Finish(event) => self.note(*event),
                Step::AwaitPerson(_) | Step::Stop => break,
            }
        }
        Ok(())
    }

    fn call_model(&mut self, line: &mut Line) -> Result<(), HarnessError> {
        let tools = self.bench.tools.offered(&self.run.state.conversation);
        // The prompt changes only with a new message or summary, so that providers can cache it.
        if self.run.state.is_fresh || self.run.state.system.is_empty() {
            let system = briefing::compose(&self.bench)?;
            if system != self.run.state.system {
                self.note(Event::Briefed { system });
            }
        }
        if self.compact_if_full(line, &tools)? {
            return Ok(());
        }
        match self.complete(line, None, &tools) {
            Err(HarnessError::Muzzle(error))
                if error.is_overflow() && self.compact_after_overflow(line)? => {}
            reply => self.note(Event::ModelReplied(reply?)),
        }
        Ok(())
    }

    /// Asks the model to go on with the conversation or, unseen, with an `aside`.
    pub(super) fn complete(
        &mut self,
        line: &mut Line,
        aside: Option<(&str, Message)>,
        tools: &[ToolSpec],
    ) -> Result<Reply, HarnessError> {
        self.run.store_events()?;
        let (run, frontend, mut happened) = (&*self.run, self.session.frontend, Vec::new());
        let prompt = match &aside {
            Some((system, message)) => {
                Prompt { system, tools, messages: std::slice::from_ref(message) }
            }
            None => Prompt {
                system: &run.state.system,
                tools,
                messages: run.state.conversation.window(),
            },
        };
        let reply = line.muzzle.complete(&prompt, |progress| match progress {
            Progress::Text(_) if aside.is_some() => {}
            Progress::Text(piece) => frontend.text(run, piece),
            Progress::Retrying { cause, wait } => frontend.retrying(run, &cause.to_string(), wait),
            Progress::FallingBack { cause, to, origin } => happened.push(Event::ModelChosen {
                name: to.name.clone(),
                provider: to.provider,
                model: to.id.clone(),
                endpoint: origin,
                source: format!(
                    "as a fallback: {}",
                    cause.to_string().lines().next().unwrap_or_default()
                ),
            }),
        });
        happened.extend(line.notices.try_iter().map(|it| Event::Warning { text: it.to_string() }));
        happened.into_iter().for_each(|event| self.note(event));
        Ok(reply?)
    }

    pub(super) fn note(&mut self, event: Event) {
        self.run.note(event, self.session.frontend);
    }
}

impl Run {
    /// True once there is mail, which may hold the answer. False parks the run.
    pub(super) fn await_person(
        &mut self,
        session: &Session<'_>,
        need: &str,
    ) -> Result<bool, HarnessError> {
        self.store_events()?;
        self.send_notices(session)?;
        let Self { store, id, collected, .. } = &*self;
        let is_moot = || session.interrupter.has_interrupted() || store.need(need).is_err();
        let answer =
            store.need(need).ok().and_then(|need| session.frontend.attend(&need, &is_moot));
        match answer.map(|answer| answer.give(session.settings, store, need)) {
            None | Some(Ok(_) | Err(HarnessError::Answered { .. })) => {
                Ok(!store.mail(id, collected.0)?.is_empty())
            }
            Some(Err(error)) => Err(error),
        }
    }
}
