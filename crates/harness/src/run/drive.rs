//! The loop: take the step that the state asks for, and note what came of it.

use std::sync::mpsc::Receiver;

use sentinel_muzzle::{Finding, Message, Muzzle, MuzzleError, Progress, Prompt, Reply, ToolSpec};

use super::{Run, Session, briefing};
use crate::HarnessError;
use crate::confined::new_id;
use crate::event::Event;
use crate::state::Step;
use crate::tools::Bench;

const DEFAULT_MAX_STEPS: u32 = 2000;

pub(super) struct Driver<'a> {
    pub run: &'a mut Run,
    pub session: &'a Session<'a>,
    pub bench: Bench<'a>,
    pub muzzle: Muzzle,
    pub notices: Receiver<Finding>,
    pub has_person: bool,
    /// The run was cancelled with its children, and they go on with it.
    pub revives_children: bool,
}

impl Driver<'_> {
    /// Returns when the run has ended or must wait for a person.
    pub(super) fn drive(mut self) -> Result<(), HarnessError> {
        let max_steps =
            self.session.settings.config.max_steps.map_or(DEFAULT_MAX_STEPS, Into::into);
        while !self.session.interrupter.has_interrupted() {
            self.run.collect_mail(self.session.frontend)?;
            match self.run.state.next(max_steps) {
                Step::CallModel => match self.call_model() {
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

    fn call_model(&mut self) -> Result<(), HarnessError> {
        let tools = self.bench.tools.offered(&self.run.state.conversation);
        // The prompt changes only with a new message or summary, so that providers can cache it.
        if self.run.state.is_fresh || self.run.state.system.is_empty() {
            let system = briefing::compose(&self.bench)?;
            if system != self.run.state.system {
                self.note(Event::Briefed { system });
            }
        }
        if self.compact_if_full(&tools)? {
            return Ok(());
        }
        match self.complete(None, &tools) {
            Err(HarnessError::Muzzle(error))
                if error.is_overflow() && self.compact_after_overflow()? => {}
            reply => self.note(Event::ModelReplied(reply?)),
        }
        Ok(())
    }

    /// Asks the model to go on with the conversation or, unseen, with an `aside`.
    pub(super) fn complete(
        &mut self,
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
        let reply = self.muzzle.complete(&prompt, |progress| match progress {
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
        happened.extend(self.notices.try_iter().map(|it| Event::Warning { text: it.to_string() }));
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
