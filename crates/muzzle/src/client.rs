//! Sends the loop's prompt to a model, and tries again, or tries another, where that can help.

use std::thread;
use std::time::{Duration, Instant};

use sentinel_leash::client::{GLANCE, is_stopped};
use serde_json::Value;

use crate::format::{self, Draft, Format};
use crate::gateway::{Call, Receiver};
use crate::upstream::Upstream;
use crate::{Gateway, Model, MuzzleError, Prompt, Provider, Reply, ollama};

const ATTEMPTS: u32 = 5;
/// With another model to turn to, waiting is the worse choice.
const ATTEMPTS_BEFORE_FALLBACK: u32 = 2;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// A provider that asks for a longer wait ends the call instead.
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 2 << 20;

/// A model and its fallbacks, for Sentinel's own loop.
pub struct Muzzle {
    gateway: Gateway,
    current: Candidate,
    /// In reverse order. A run stays with the model that it fell back to, which keeps its cache warm.
    fallbacks: Vec<Candidate>,
}

struct Candidate {
    upstream: Upstream,
    /// Whether to ask the model to reason, once that is known.
    reasons: Option<bool>,
}

pub enum Progress<'a> {
    Text(&'a str),
    /// Any text so far is void: the reply starts again after the wait.
    Retrying {
        cause: &'a MuzzleError,
        wait: Duration,
    },
    /// Likewise, with another model.
    FallingBack {
        cause: &'a MuzzleError,
        to: &'a Model,
        origin: String,
    },
}

struct Collector<'a> {
    format: &'static dyn Format,
    draft: Draft,
    report: &'a mut dyn FnMut(Progress<'_>),
}

impl Muzzle {
    pub fn new(
        mut gateway: Gateway,
        model: Model,
        fallbacks: Vec<Model>,
    ) -> Result<Self, MuzzleError> {
        let mut candidate = |model| {
            gateway.learn_key(&model);
            Upstream::new(model).map(|upstream| Candidate { upstream, reasons: None })
        };
        let current = candidate(model)?;
        let fallbacks = fallbacks.into_iter().rev().map(candidate).collect::<Result<_, _>>()?;
        Ok(Self { gateway, current, fallbacks })
    }

    pub fn complete(
        &mut self,
        prompt: &Prompt<'_>,
        mut report: impl FnMut(Progress<'_>),
    ) -> Result<Reply, MuzzleError> {
        let mut attempt = 0;
        loop {
            if is_stopped() {
                return Err(MuzzleError::Interrupted("Sentinel is stopping".to_owned()));
            }
            let cause = match self.current.attempt(&self.gateway, prompt, &mut report) {
                Ok(reply) => return Ok(reply),
                Err(cause) if is_stopped() => return Err(cause),
                Err(cause) => cause,
            };
            // Only Ollama says in advance whether a model can reason.
            if cause.rejects_reasoning() && self.current.reasons.replace(false) == Some(true) {
                continue;
            }
            let wait = match cause {
                MuzzleError::Status { retry_after: Some(wait), .. } => wait,
                _ => FIRST_WAIT * (1 << attempt),
            };
            attempt += 1;
            let attempts =
                if self.fallbacks.is_empty() { ATTEMPTS } else { ATTEMPTS_BEFORE_FALLBACK };
            if cause.is_transient() && attempt < attempts && wait <= MAX_WAIT {
                report(Progress::Retrying { cause: &cause, wait });
                pause(wait);
                continue;
            }
            let Some(next) = self.fallbacks.pop_if(|_| cause.is_upstreams()) else {
                return Err(cause);
            };
            (self.current, attempt) = (next, 0);
            let to = &self.current.upstream.model;
            report(Progress::FallingBack { cause: &cause, to, origin: self.origin() });
        }
    }

    pub fn context_tokens(&self) -> u32 {
        self.current.upstream.model.context()
    }

    /// The endpoint as it may be shown and stored: without a password or a query.
    pub fn origin(&self) -> String {
        self.current.upstream.origin()
    }
}

impl Candidate {
    fn attempt(
        &mut self,
        gateway: &Gateway,
        prompt: &Prompt<'_>,
        report: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Reply, MuzzleError> {
        let (upstream, model) = (&self.upstream, &self.upstream.model);
        let reasons = *self.reasons.get_or_insert_with(|| {
            model.reasoning
                && (model.provider != Provider::Ollama
                    || ollama::can(upstream, &model.id, "thinking") == Some(true))
        });
        let format = format::of(model);
        let (api, route) = format.route(model);
        let body = Some(format.request(model, prompt, reasons));
        let call = Call {
            api,
            route: &route,
            headers: &[],
            model: &model.id,
            body,
            streams: true,
            is_billed: true,
        };
        let mut collector = Collector { format, draft: Draft::default(), report };
        let usage = gateway.call(upstream, call, &mut collector)?;
        let mut reply = Reply { usage, ..collector.draft.reply };
        // Each result is matched to its call by id, and not every server gives one.
        for call in reply.calls.iter_mut().filter(|call| call.id.is_empty()) {
            call.id =
                format!("{}{:016x}", format::MADE_UP_ID, getrandom::u64().unwrap_or_default());
        }
        Ok(reply)
    }
}

impl Receiver for Collector<'_> {
    fn event(&mut self, event: Value) -> Result<(), MuzzleError> {
        let shown = self.draft.reply.content.len();
        self.format.absorb(&event, &mut self.draft);
        if self.draft.is_runaway(MAX_REPLY_BYTES) {
            return Err(MuzzleError::Endless("2 MiB and 128 tool calls"));
        }
        if let Some(text) = self.draft.reply.content.get(shown..).filter(|it| !it.is_empty()) {
            (self.report)(Progress::Text(text));
        }
        Ok(())
    }

    fn whole(&mut self, _: Value) -> Result<(), MuzzleError> {
        Err(MuzzleError::Malformed("it is not a stream".to_owned()))
    }
}

fn pause(wait: Duration) {
    let started = Instant::now();
    while started.elapsed() < wait && !is_stopped() {
        thread::sleep(GLANCE.min(wait));
    }
}
