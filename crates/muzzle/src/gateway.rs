//! The one path that every model call takes: inspect, reserve, send, inspect, settle.

use std::collections::HashSet;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use sentinel_policy::mask::Masker;
use sentinel_policy::{Digest, text};
use serde_json::Value;
use ureq::http::HeaderMap;

use crate::api::Api;
use crate::inspect::{Filter, Pass};
use crate::stream::{self, Events};
use crate::upstream::{Upstream, successful};
use crate::{
    Action, Category, Direction, Finding, Ledger, Model, MuzzleError, Usage, budget, format, hosted,
};

/// After this many findings, old ones may be reported again.
const MAX_REMEMBERED: usize = 100_000;
/// So that one request cannot flood the trail.
const MAX_REPORTED: usize = 100;

/// Told of each finding once, before anything that it concerns is passed on.
pub trait Witness: Send + Sync {
    /// An error fails the call.
    fn found(&self, model: &str, findings: &[Finding]) -> Result<(), MuzzleError>;
}

pub struct Gateway {
    masker: Masker,
    ledger: Box<dyn Ledger>,
    witness: Box<dyn Witness>,
    reported: Mutex<HashSet<Digest>>,
    /// A model has seen a mask. It may repeat that long after the text has left its context.
    has_masked: AtomicBool,
}

pub(crate) struct Call<'a> {
    pub api: Api,
    pub route: &'a str,
    pub headers: &'a [(String, String)],
    pub model: &'a str,
    pub body: Option<Value>,
    pub streams: bool,
    /// It uses tokens, unlike a listing or a count.
    pub is_billed: bool,
}

/// Takes an inspected reply.
pub(crate) trait Receiver {
    fn headers(&mut self, _: &HeaderMap) {}
    fn event(&mut self, event: Value) -> Result<(), MuzzleError>;
    /// A reply that was not streamed.
    fn whole(&mut self, reply: Value) -> Result<(), MuzzleError>;
    /// Nothing more has arrived for now.
    fn waiting(&mut self) -> Result<(), MuzzleError> {
        Ok(())
    }
}

/// What is known of a call's cost so far.
#[derive(Default)]
struct Meter {
    usage: Usage,
    /// The provider accepted the call, and so will bill it.
    is_accepted: bool,
}

impl Gateway {
    /// `masker` knows the exact values to mask, among them every upstream's key.
    pub fn new(
        masker: Masker,
        ledger: impl Ledger + 'static,
        witness: impl Witness + 'static,
    ) -> Self {
        let (ledger, witness) = (Box::new(ledger), Box::new(witness));
        Self {
            masker,
            ledger,
            witness,
            reported: Mutex::default(),
            has_masked: AtomicBool::new(false),
        }
    }

    pub(crate) fn learn_key(&mut self, model: &Model) {
        model.key.iter().for_each(|key| self.masker.learn(key.reveal()));
    }

    pub(crate) fn call(
        &self,
        upstream: &Upstream,
        mut call: Call<'_>,
        receiver: &mut dyn Receiver,
    ) -> Result<Usage, MuzzleError> {
        let input_tokens = budget::tokens_in(self.inspect_request(&upstream.model, &mut call)?);
        let is_dated = |rest: &str| {
            rest.is_empty()
                || rest.len() > 4 && rest.bytes().all(|it| it.is_ascii_digit() || it == b'-')
        };
        let price = upstream
            .model
            .price
            .filter(|_| call.model.strip_prefix(&upstream.model.id).is_some_and(is_dated))
            .unwrap_or_default();
        let output_tokens = call.body.as_ref().map_or(0, budget::output_limit);
        let most = price.of(Usage { input_tokens, output_tokens, cached_tokens: 0 });
        let ticket = if call.is_billed { self.ledger.reserve(most)? } else { None };

        let mut pass = Pass::new(&upstream.model.rules, &self.masker, Direction::Reply);
        pass.has_masked = self.has_masked.load(Ordering::Relaxed);
        let (mut filter, mut meter) = (Filter::new(call.api, pass), Meter::default());
        let result = self.exchange(upstream, &call, &mut filter, &mut meter, receiver);
        let reported = self.report(call.model, &mut filter.pass);

        // A reply that broke off, or a server that counts nothing, is not free.
        let mut usage = meter.usage;
        if meter.is_accepted && (result.is_err() || usage == Usage::default()) {
            usage.output_tokens = usage.output_tokens.max(budget::tokens_in(filter.pass.size));
            usage.input_tokens =
                Some(usage.input_tokens).filter(|it| *it > 0).unwrap_or(input_tokens);
        }
        if call.is_billed {
            self.ledger.settle(ticket, call.model, price.of(usage))?;
        }
        result.and(reported).map(|()| usage).map_err(|error| self.masked(error))
    }

    /// Gives the request's size.
    fn inspect_request(&self, model: &Model, call: &mut Call<'_>) -> Result<usize, MuzzleError> {
        let Some(body) = &mut call.body else { return Ok(0) };
        if call.streams && budget::replies(body) > 1 {
            return Err(MuzzleError::Request(
                "a stream of several alternative replies cannot be inspected".to_owned(),
            ));
        }
        if body.get("background").is_some_and(|it| it == true) {
            return Err(MuzzleError::Request(
                "a reply that is made in the background cannot be inspected or counted".to_owned(),
            ));
        }
        let mut pass = Pass::new(&model.rules, &self.masker, Direction::Request);
        let hosted = hosted::requested(call.api, call.model, body);
        let inspected = (hosted.iter().filter(|name| !model.rules.hosted_tools.contains(name)))
            .try_for_each(|name| pass.report(Category::HostedTools, name, Action::Block, &[]))
            .and_then(|()| pass.value(body));
        self.report(call.model, &mut pass)?;
        self.has_masked.fetch_or(pass.has_masked, Ordering::Relaxed);
        inspected.map(|()| pass.size)
    }

    fn exchange(
        &self,
        upstream: &Upstream,
        call: &Call<'_>,
        filter: &mut Filter<'_>,
        meter: &mut Meter,
        receiver: &mut dyn Receiver,
    ) -> Result<(), MuzzleError> {
        let response = upstream.send(call.route, call.headers, call.body.as_ref())?;
        receiver.headers(response.headers());
        let body = successful(response)?;
        meter.is_accepted = true;
        if call.streams || body.mime_type() == Some("text/event-stream") {
            return self.relay(Events::new(body.into_reader()), call, filter, meter, receiver);
        }
        let mut reply = stream::whole(body.into_reader())?;
        call.api.count(&reply, &mut meter.usage);
        filter.pass.value(&mut reply)?;
        self.report(call.model, &mut filter.pass)?;
        receiver.whole(reply)
    }

    fn relay(
        &self,
        mut events: Events<impl Read>,
        call: &Call<'_>,
        filter: &mut Filter<'_>,
        meter: &mut Meter,
        receiver: &mut dyn Receiver,
    ) -> Result<(), MuzzleError> {
        let ended_early = || MuzzleError::Interrupted("the stream ended early".to_owned());
        let mut is_complete = false;
        loop {
            let event = match is_complete {
                false => events.next(|| receiver.waiting())?.ok_or_else(ended_early)?,
                // Only chat completions go on after their end: with the usage, or with further calls.
                true => match (call.api == Api::Chat).then(|| events.trailer()).flatten() {
                    Some(event) => event,
                    None if filter.is_holding() => return Err(ended_early()),
                    None => break,
                },
            };
            call.api.count(&event, &mut meter.usage);
            if let Some(message) = format::error_message(&event) {
                return Err(MuzzleError::Reported { message, event: event.to_string() });
            }
            let shape = call.api.shape(&event);
            let released = filter.push(event, &shape)?;
            self.report(call.model, &mut filter.pass)?;
            released.into_iter().try_for_each(|event| receiver.event(event))?;
            is_complete |= shape.completes;
        }
        events.close();
        Ok(())
    }

    fn report(&self, model: &str, pass: &mut Pass<'_>) -> Result<(), MuzzleError> {
        if pass.findings.is_empty() {
            return Ok(());
        }
        let mut findings = std::mem::take(&mut pass.findings);
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        let mut new = HashSet::new();
        findings.retain(|it| !reported.contains(&it.identity) && new.insert(it.identity));
        // The last is kept, because a finding that blocks is always the last.
        if findings.len() > MAX_REPORTED {
            findings.drain(MAX_REPORTED - 1..findings.len() - 1);
        }
        if !findings.is_empty() {
            self.witness.found(model, &findings)?;
        }
        if reported.len() > MAX_REMEMBERED {
            reported.clear();
        }
        reported.extend(new);
        Ok(())
    }

    /// Providers quote a wrong key back in their errors.
    fn masked(&self, mut error: MuzzleError) -> MuzzleError {
        if let MuzzleError::Status { body: whole, .. }
        | MuzzleError::Reported { event: whole, .. } = &mut error
        {
            *whole = match serde_json::from_str(whole) {
                Ok(mut value) => {
                    self.masker.strings(&mut value);
                    value.to_string()
                }
                Err(_) => self.masker.text(whole).into_owned(),
            };
        }
        if let MuzzleError::Status { message, .. }
        | MuzzleError::Reported { message, .. }
        | MuzzleError::Interrupted(message)
        | MuzzleError::Malformed(message) = &mut error
        {
            *message = text::one_line(&text::shorten(&self.masker.text(message), 500)).into_owned();
        }
        error
    }
}
