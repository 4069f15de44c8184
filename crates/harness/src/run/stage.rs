//! Sets the stage for a stretch of a run, with its model, sandbox and tools, and clears it after.

use std::fs;
use std::path::Path;

use sentinel_guard::record;
use sentinel_policy::text;
use sentinel_sandbox::{Launch, SandboxError};
use serde_json::json;

use super::children::Revival;
use super::drive::Driver;
use super::engine::Engine;
use super::{Run, Session, TRAIL, intents};
use crate::HarnessError;
use crate::agent::PUBLIC_WEB_WARNING;
use crate::cast::Cast;
use crate::confined::{Confined, Purpose};
use crate::event::{Event, Status};
use crate::exec::Preset;
use crate::review::checkout;
use crate::task::Role;
use crate::tools::{Background, Bench, Toolset, native};

const MAX_LOST_SANDBOXES: u8 = 3;

impl Run {
    pub(super) fn take_up(
        &mut self,
        session: &Session<'_>,
        parent: Option<&Confined>,
    ) -> Result<(), HarnessError> {
        let (launch, Session { settings, frontend, interrupter, .. }) = (Launch::begin()?, session);
        if let Some(name) = session.model.filter(|it| self.task.model.as_deref() != Some(it)) {
            self.keep(Event::ModelPinned { name: name.to_owned() });
            self.task.model = Some(name.to_owned());
        }
        let cast = Cast::of(settings, &self.task)?;
        let engine = Engine::of(settings, &cast, &self.state)?;
        let confined = self.confine(launch, session, &cast, engine.preset(), parent)?;
        let _killer = interrupter.on_interrupt(confined.sandbox.killer()?);

        let has_person = self.task.attended || frontend.is_attended();
        let mut tools = Toolset::of(settings, &cast, has_person);
        tools.governors = engine.preset().map(|_| native::governors()).unwrap_or_default();
        let revival = if self.state.status() == Status::Cancelled {
            Revival::Cancelled
        } else {
            Revival::None
        };
        self.announce(session, &confined, &engine)?;
        let public = cast.agent.public_web.then(|| PUBLIC_WEB_WARNING.to_owned());
        tools
            .warnings
            .iter()
            .cloned()
            .chain(public)
            .for_each(|text| self.note(Event::Warning { text }, *frontend));

        let (background, run, outputs) =
            (Background::default(), self.id.clone(), self.store.directory(&self.id));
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
        let driver = Driver { run: self, session, bench, has_person, revival, last_result: None };
        let driven = match engine {
            Engine::Model(choice) => driver.drive(choice),
            Engine::Client(preset) => driver.drive_client(&preset),
        };
        drop((background, tools));
        self.clear(session, confined, driven)
    }

    fn confine(
        &self,
        launch: Launch,
        session: &Session<'_>,
        cast: &Cast,
        preset: Option<&Preset>,
        parent: Option<&Confined>,
    ) -> Result<Confined, HarnessError> {
        let (settings, mut perimeter) = (session.settings, self.task.perimeter.clone());
        perimeter.grants.write.extend(cast.prepare_workspaces(settings)?);
        let shared = parent.map(|it| it.sandbox.plan().workspace()).filter(|it| {
            self.task.role != Role::Principal && checkout::is_checkout(&settings.places.state, it)
        });
        let own = cast.codebase().map(|codebase| {
            checkout::prepare(settings, &self.store, &self.id, &cast.agent.name, codebase)
        });
        let checkout = own.transpose()?.or(shared.map(Path::to_owned));
        let is_checkout = checkout.is_some();
        perimeter.workspace = checkout.unwrap_or(perimeter.workspace);
        preset.map(|it| it.widen(&mut perimeter, &[], settings)).transpose()?;
        let (outputs, speaker) = (self.store.directory(&self.id), self.task.speaker());
        let purpose = Purpose {
            agent: &speaker,
            run: &self.id,
            trail: Some(TRAIL),
            outputs: Some(&outputs),
            profile: Some(&cast.agent),
            overseen: cast.overseen(settings),
            parent,
            preset,
            // Members and subagents work where their parent does, whose record covers them.
            undo: settings.config.undo != Some(false)
                && self.task.role == Role::Principal
                && !is_checkout,
            ..Purpose::default()
        };
        let confined = Confined::start(launch, settings, &perimeter, &purpose)?;
        cast.codebase().map(|_| checkout::overlook_hidden(&confined)).transpose()?;
        Ok(confined)
    }

    /// Notes what this stretch runs under, and what an earlier one has left unaccounted for.
    fn announce(
        &mut self,
        session: &Session<'_>,
        confined: &Confined,
        engine: &Engine,
    ) -> Result<(), HarnessError> {
        let Session { settings, frontend, .. } = session;
        let trail = settings.places.trail(TRAIL);
        if let Some(first @ Event::RunStarted(_)) = self.unstored.first() {
            frontend.event(self, first);
        } else if self.state.trail_bytes.is_some() {
            let intents = intents::unaccounted(&trail, &self.id, &self.state)?;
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
            fields.insert("muzzle_inspected".into(), engine.is_inspected(settings).into());
            fields.insert("cli_runtime".into(), engine.preset().map(|it| it.client.name()).into());
            fields.insert("policy".into(), json!(confined.gate.policy().digest()));
            fields.insert(
                "trail_bytes".into(),
                fs::metadata(trail.path()).map_or(0, |it| it.len()).into(),
            );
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
        self.conclude(session, driven);
        if self.state.status().has_ended()
            && let Some(text) = checkout::reap(session.settings, &self.store, &self.id)
        {
            self.note(Event::Warning { text }, frontend);
        }
        let stored = self.store_events();
        closed
            .gate
            .recorder()
            .record(record::Event::RunStatus { status: text::word(&self.state.status()) })?;
        stored
    }

    /// Notes how a stretch has ended, unless the run has said so itself.
    pub(super) fn conclude(&mut self, session: &Session<'_>, driven: Result<(), HarnessError>) {
        let frontend = session.frontend;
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
    }
}
