//! Stamps events with who, where and under which policy, masks them, and appends them to a trail.

use std::fs;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use sentinel_policy::mask::Masker;
use sentinel_policy::{Digest, Finding};
use sentinel_trail::{TrailError, Writer};

use crate::record::{Event, Record};
use crate::{Places, Standing};

/// Whom a recorder's entries are about.
#[derive(Clone, Default)]
pub struct Identity {
    pub agent: String,
    pub run: String,
    pub policy: Option<Digest>,
    /// Knows the secrets that this agent could come across.
    pub masker: Masker,
    /// The events are a confined client's own word.
    pub reported: bool,
    /// The token with which a person acts through the API.
    pub by: Option<String>,
}

/// Clones share one writer and one queue.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    identity: Identity,
    host: String,
    queue: Mutex<(Writer<Standing>, Vec<Record>)>,
}

impl Identity {
    /// For what a person does about `agent`, outside any run.
    pub fn of(agent: &str) -> Self {
        Self { agent: agent.to_owned(), ..Self::default() }
    }
}

impl Recorder {
    pub fn open(places: &Places, trail: &str, identity: Identity) -> Result<Self, TrailError> {
        let writer = places.trail(trail).writer(&places.keys())?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Ok(Self(Arc::new(Shared { identity, host, queue: Mutex::new((writer, Vec::new())) })))
    }

    /// The account of this process. It comes from the kernel, because `$USER` can say anything.
    pub fn user() -> &'static str {
        static USER: LazyLock<String> = LazyLock::new(|| {
            let uid = rustix::process::getuid().as_raw().to_string();
            let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
            let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
            let name = account.and_then(|line| line.split(':').next());
            name.map_or_else(|| format!("uid {uid}"), str::to_owned)
        });
        &USER
    }

    pub fn agent(&self) -> &str {
        &self.0.identity.agent
    }

    pub fn masker(&self) -> &Masker {
        &self.0.identity.masker
    }

    /// Queues an event that no effect waits for, so that it shares the next record's sync.
    pub fn defer(&self, event: Event) {
        let record = self.stamp(event);
        self.lock().1.push(record);
    }

    /// When this returns, the event and all queued before it are signed and on disk.
    pub fn record(&self, event: Event) -> Result<(), TrailError> {
        self.transact(|_| (vec![event], ()))
    }

    /// Like [`Self::record`], for events that depend on where the agent stands.
    pub fn transact<T>(
        &self,
        decide: impl FnOnce(&Standing) -> (Vec<Event>, T),
    ) -> Result<T, TrailError> {
        let (writer, queued) = &mut *self.lock();
        let result = writer.transact(|standing| {
            let (events, result) = decide(standing);
            (
                queued.iter().cloned().chain(events.into_iter().map(|it| self.stamp(it))).collect(),
                result,
            )
        })?;
        queued.clear();
        Ok(result)
    }

    fn stamp(&self, mut event: Event) -> Record {
        let Identity { agent, run, policy, masker, reported, by } = &self.0.identity;
        mask(&mut event, masker);
        let (user, host) = (Self::user().to_owned(), self.0.host.clone());
        Record {
            time: Timestamp::now(),
            user,
            host,
            agent: agent.clone(),
            run: masker.bounded(run),
            policy: *policy,
            reported: *reported,
            by: by.clone(),
            event,
        }
    }

    fn lock(&self) -> MutexGuard<'_, (Writer<Standing>, Vec<Record>)> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Every field that an agent, a program or a file can fill passes through here.
fn mask(event: &mut Event, masker: &Masker) {
    fn prose(findings: &mut [Finding]) -> impl Iterator<Item = &mut String> {
        findings.iter_mut().flat_map(|finding| [&mut finding.message, &mut finding.remedy])
    }
    let clean = |text: &mut String| *text = masker.bounded(text);
    match event {
        Event::Decision(call) => {
            call.arguments = masker.arguments(&call.arguments);
            let lists = call.targets.iter_mut().chain(&mut call.programs).chain(&mut call.cwd);
            lists
                .chain([&mut call.call, &mut call.tool])
                .chain(prose(&mut call.findings))
                .for_each(clean);
        }
        Event::Outcome { call, ran, .. } => {
            clean(call);
            if let Some(ran) = ran {
                clean(&mut ran.tool);
                ran.arguments = masker.arguments(&ran.arguments);
            }
        }
        Event::Egress { destination, findings, .. } => {
            prose(findings).chain([destination]).for_each(clean)
        }
        Event::Policy { files } => {
            for file in files {
                masker.strings(&mut file.rules);
                file.text = file.text.as_ref().map(|text| masker.text(text).into_owned());
            }
        }
        Event::Accept { grants, .. } => masker.strings(grants),
        Event::Session { source, directory } => [source, directory].into_iter().for_each(clean),
        Event::Inspection { model, kind, .. } => [model, kind].into_iter().for_each(clean),
        Event::Settings { file, .. } => clean(file),
        Event::Change { what } | Event::SetAside { what } => clean(what),
        Event::Attestation { .. }
        | Event::Approval { .. }
        | Event::RunStatus { .. }
        | Event::Init { .. }
        | Event::Disable { .. }
        | Event::Escalation { .. }
        | Event::Release
        | Event::KeyRotation { .. }
        | Event::Unknown => {}
    }
}
