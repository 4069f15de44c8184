//! Sets the stage for a stretch of a run, with its model, sandbox and tools, and clears it after.

use std::fs;

use sentinel_guard::record;
use sentinel_muzzle::Muzzle;
use sentinel_policy::text;
use sentinel_sandbox::{Launch, SandboxError};
use serde_json::json;

use super::drive::Driver;
use super::{Run, Session, TRAIL, intents};
use crate::agent::PUBLIC_WEB_WARNING;
use crate::budget::Account;
use crate::cast::Cast;
use crate::confined::{Confined, Purpose};
use crate::event::{Event, Status};
use crate::task::Role;
use crate::tools::{Background, Bench, Toolset};
use crate::{HarnessError, gateway, models};

const MAX_LOST_SANDBOXES: u8 = 3;

impl Run {
    pub(super) fn take_up(
        &mut self,
        session: &Session<'_>,
        parent: Option<&Confined>,
    ) -> Result<(), HarnessError> {
        let (launch, Session { settings, frontend, interrupter, .. }) = (Launch::begin()?, session);
        let cast = Cast::of(settings, &self.task)?;
        // A turn keeps the model that it began with. The next one follows the profile again.
        let kept = self
            .state
            .model
            .as_deref()
            .filter(|_| !self.state.is_fresh || cast.model(settings).is_none());
        let models::Choice { model, fallbacks, source } =
            models::choose(settings, session.model.or(kept).or(cast.model(settings)))?;
        let is_inspected = fallbacks.iter().chain([&model]).all(|it| it.rules.inspects());
        let outputs = self.store.directory(&self.id);
        let confined = self.confine(launch, session, &cast, parent)?;
        let _killer = interrupter.on_interrupt(confined.sandbox.killer()?);

        let (gateway, notices) = gateway::open(
            settings,
            Account::of(self.root(), &cast.agent.name),
            confined.gate.recorder(),
        );
        let (name, provider, id) = (model.name.clone(), model.provider, model.id.clone());
        let muzzle = Muzzle::new(gateway, model, fallbacks)?;
        let chosen =
            Event::ModelChosen { name, provider, model: id, endpoint: muzzle.origin(), source };
        let has_person = self.task.attended || frontend.is_attended();
        let tools = Toolset::of(settings, &cast, has_person);
        let was_cancelled = self.state.status() == Status::Cancelled;
        self.announce(session, &confined, chosen, is_inspected)?;
        let public = cast.agent.public_web.then(|| PUBLIC_WEB_WARNING.to_owned());
        tools
            .warnings
            .iter()
            .cloned()
            .chain(public)
            .for_each(|text| self.note(Event::Warning { text }, *frontend));

        let (background, run) = (Background::default(), self.id.clone());
        let bench = Bench {
            settings,
            confined: &confined,
            cast: &cast,
            agent: &cast.agent,
            tools: &tools,
            background: &background,
            interrupter,
            run: &run,
            outputs: &outputs,
            number: 0,
        };
        let driven = Driver {
            run: self,
            session,
            bench,
            muzzle,
            notices,
            has_person,
            revives_children: was_cancelled,
        }
        .drive();
        drop((background, tools));
        self.clear(session, confined, driven)
    }

    fn confine(
        &self,
        launch: Launch,
        session: &Session<'_>,
        cast: &Cast,
        parent: Option<&Confined>,
    ) -> Result<Confined, HarnessError> {
        let (settings, mut perimeter) = (session.settings, self.task.perimeter.clone());
        perimeter.grants.write.extend(cast.prepare_workspaces(settings)?);
        let (outputs, speaker) = (self.store.directory(&self.id), self.task.speaker());
        let purpose = Purpose {
            agent: &speaker,
            run: &self.id,
            trail: Some(TRAIL),
            outputs: Some(&outputs),
            profile: Some(&cast.agent),
            overseen: cast.overseen(settings),
            parent,
            // Members and subagents work where their parent does, whose record covers them.
            undo: settings.config.undo != Some(false) && self.task.role == Role::Principal,
            ..Purpose::default()
        };
        Confined::start(launch, settings, &perimeter, &purpose)
    }

    /// Notes what this stretch runs under, and what an earlier one has left unaccounted for.
    fn announce(
        &mut self,
        session: &Session<'_>,
        confined: &Confined,
        chosen: Event,
        is_inspected: bool,
    ) -> Result<(), HarnessError> {
        let Session { settings, frontend, .. } = session;
        let trail = settings.places.trail(TRAIL).path();
        if let Some(first @ Event::RunStarted(_)) = self.unstored.first() {
            frontend.event(self, first);
        } else if self.state.model.is_some() {
            let intents = intents::unaccounted(&trail, &self.id, &self.state)
                .map_err(HarnessError::at(&trail))?;
            if self.task.parent.is_none() {
                self.store.release(&self.id)?;
            }
            self.note(Event::RunResumed, *frontend);
            if !intents.is_empty() {
                self.note(Event::IntentsFound { intents }, *frontend);
            }
        } else if self.state.status().has_ended() {
            self.note(Event::RunResumed, *frontend);
        }
        let mut attestation = confined.attestation.clone();
        if let Some(fields) = attestation.as_object_mut() {
            fields.insert(
                "muzzle_enabled".into(),
                settings.config.muzzle_enabled.unwrap_or(true).into(),
            );
            fields.insert("muzzle_inspected".into(), is_inspected.into());
            fields.insert("policy".into(), json!(confined.gate.policy().digest()));
            fields
                .insert("trail_bytes".into(), fs::metadata(&trail).map_or(0, |it| it.len()).into());
        }
        let unset = self
            .task
            .perimeter
            .grants
            .env
            .iter()
            .filter(|it| !it.contains('=') && std::env::var_os(it).is_none());
        let unset = unset.map(|name| format!("`{name}` is not set, so programs do not get it"));
        let warnings: Vec<_> = confined
            .warnings
            .iter()
            .cloned()
            .chain(unset)
            .map(|text| Event::Warning { text })
            .collect();
        let opening = [
            chosen,
            Event::FsSandbox(json!(confined.sandbox.confinement())),
            Event::SecurityAttestation(attestation),
        ];
        opening.into_iter().chain(warnings).for_each(|event| self.note(event, *frontend));
        Ok(())
    }

    fn clear(
        &mut self,
        session: &Session<'_>,
        confined: Confined,
        driven: Result<(), HarnessError>,
    ) -> Result<(), HarnessError> {
        let (frontend, closed) = (session.frontend, confined.close(&self.id));
        closed.warnings.into_iter().for_each(|text| self.note(Event::Warning { text }, frontend));
        match driven {
            _ if self.state.status().has_ended() => {}
            _ if session.interrupter.has_interrupted() => self.note(Event::RunCancelled, frontend),
            // It is taken up again as after any crash, so a call that was cut off goes to a person.
            Err(error @ HarnessError::Sandbox(SandboxError::Lost(_)))
                if self.lost_sandboxes < MAX_LOST_SANDBOXES =>
            {
                self.lost_sandboxes += 1;
                let cause = error.to_string();
                self.note(
                    Event::Warning {
                        text: format!(
                            "{}; starting a new one",
                            cause.lines().next().unwrap_or_default()
                        ),
                    },
                    frontend,
                );
            }
            Err(error) => self.note(Event::RunFailed { reason: error.to_string() }, frontend),
            Ok(()) => {}
        }
        let stored = self.store_events();
        closed
            .gate
            .recorder()
            .record(record::Event::RunStatus { status: text::word(&self.state.status()) })?;
        stored
    }
}
