//! Takes tool calls from the model's text to the gate, and from their permits to their results.

use std::thread;

use sentinel_guard::{Admission, Clearance, Permit, record};
use sentinel_policy::{Action, Digest, Finding, Reason, text};
use serde_json::json;

use super::drive::Driver;
use crate::HarnessError;
use crate::confined::new_id;
use crate::event::{Event, Outcome, PendingApproval, ToolResult};
use crate::state::{Open, Stage};
use crate::tools::{Bench, Done, Nature, Prepared};

/// How many reads run at once.
const MAX_PARALLEL: usize = 8;

enum Decided<'a> {
    Permitted(Prepared<'a>, Permit),
    Held(PendingApproval),
    Settled(ToolResult),
}

impl<'a> Driver<'a> {
    /// Deals with the next call, or with the next few if they only read. Work that was handed to
    /// children ends before any other call begins.
    pub(super) fn call_tools(&mut self) -> Result<(), HarnessError> {
        let nature =
            |open: &Open| self.bench.tools.find(open).map_or(Nature::Effect, |tool| tool.nature);
        let is_away = |open: &Open| matches!(open.stage, Stage::Delegated(..));
        let mut waiting = self
            .run
            .state
            .open
            .iter()
            .filter(|it| !it.is_finished() && !is_away(it) && !matches!(it.stage, Stage::Outside))
            .peekable();
        let first = waiting.peek().map(|open| nature(open));
        if first != Some(Nature::Delegation) && self.run.state.open.iter().any(is_away) {
            return self.await_children();
        }
        let batch: Vec<_> = match first.is_some_and(Nature::is_parallel) {
            true => waiting
                .take_while(|open| nature(open).is_parallel())
                .take(MAX_PARALLEL)
                .cloned()
                .collect(),
            false => waiting.take(1).cloned().collect(),
        };
        // The trail is about to name these calls, so the reply that made them must be stored first.
        self.run.store_events()?;
        let (mut permitted, mut held) = (Vec::new(), None);
        for open in batch {
            match self.decide(&open)? {
                Decided::Permitted(prepared, permit) => permitted.push((open, prepared, permit)),
                Decided::Settled(result) => self.finish_call(&open, result),
                Decided::Held(pending) => {
                    held = Some(pending);
                    break;
                }
            }
        }
        self.execute(permitted)?;
        held.into_iter().for_each(|pending| self.note(Event::ApprovalRequested(pending)));
        Ok(())
    }

    fn decide(&self, open: &Open) -> Result<Decided<'a>, HarnessError> {
        if let Stage::Answered(answer) = &open.stage {
            return Ok(Decided::Settled(ToolResult::new(Outcome::Ok, answer)));
        }
        if self.run.state.is_overtaken(open) {
            return Ok(Decided::Settled(ToolResult::new(
                Outcome::Denied,
                "not run: the user has spoken meanwhile; call it again if it is still wanted",
            )));
        }
        let (bench, number) =
            (Bench { number: open.number, ..self.bench }, open.number.to_string());
        let gate = &bench.confined.gate;
        let prepared = match bench.prepare(open)? {
            Ok(prepared) => prepared,
            // Text that was not understood could hold anything, so the trail gets only its digest.
            Err(finding) => {
                let request = open.request();
                let action = Action {
                    tool: request.name.clone(),
                    arguments: json!({ "data": request.arguments }),
                    effects: Vec::new(),
                };
                let _ = gate.admit(&number, action, Clearance::Refused(finding.clone()))?;
                return Ok(Decided::Settled(ToolResult::refusal(&finding)));
            }
        };
        let (clearance, rule) = self.clearance(&bench, open, &prepared)?;
        Ok(match gate.admit(&number, prepared.action.clone(), clearance)? {
            Admission::Permitted(permit) => Decided::Permitted(prepared, permit),
            Admission::Refused(finding) => Decided::Settled(ToolResult::refusal(&finding)),
            Admission::Held(action, finding) => match bench.preview(&prepared)? {
                Ok(preview) => Decided::Held(PendingApproval {
                    id: new_id()?,
                    directory: bench.confined.sandbox.plan().workspace().display().to_string(),
                    call: open.number,
                    subject: prepared.subject(),
                    digest: action.digest(),
                    tool: action.tool,
                    preview,
                    finding: match open.stage {
                        Stage::Approved(_) => Finding {
                            message: format!(
                                "{}; it was approved, but what it would do has changed since",
                                finding.message
                            ),
                            ..finding
                        },
                        _ => finding,
                    },
                    policy: gate.policy().digest(),
                    rule,
                }),
                // Nobody is troubled to approve an edit that cannot apply.
                Err(failure) => Decided::Settled(failure),
            },
        })
    }

    fn execute(
        &mut self,
        mut permitted: Vec<(Open, Prepared<'a>, Permit)>,
    ) -> Result<(), HarnessError> {
        for (open, prepared, _) in permitted.iter().filter(|it| !it.1.tool.nature.is_handover()) {
            self.note(Event::ToolStarted {
                call: open.number,
                tool: prepared.action.tool.clone(),
                subject: prepared.subject(),
            });
        }
        // A crash from here on leaves a start with no result, which nobody repeats unasked.
        self.run.store_events()?;
        let bench = self.bench;
        let run = move |(open, prepared, permit): (Open, Prepared<'a>, Permit)| {
            bench.interrupter.govern_thread();
            Bench { number: open.number, ..bench }
                .execute(&prepared, permit)
                .map(|done| (open, done))
        };
        let last = permitted.pop();
        let results: Vec<_> = thread::scope(|scope| {
            let others: Vec<_> = permitted
                .into_iter()
                .map(|call| thread::Builder::new().spawn_scoped(scope, move || run(call)))
                .collect();
            let last = last.map(run);
            others.into_iter().map(super::children::joined).chain(last).collect()
        });
        for result in results {
            match result? {
                // What an interruption made of a call is not its result.
                (_, Done::Result(result))
                    if result.outcome != Outcome::Ok && bench.interrupter.has_interrupted() => {}
                (open, Done::Result(result)) => self.finish_call(&open, result),
                (open, Done::Question(question)) => {
                    self.note(Event::QuestionAsked { id: new_id()?, call: open.number, question })
                }
                (open, Done::Outside) => self.note(Event::Permitted { call: open.number }),
                (open, Done::Child(task)) => self.delegate(open.number, *task)?,
            }
        }
        Ok(())
    }

    pub(super) fn finish_call(&mut self, open: &Open, mut result: ToolResult) {
        if let Some((mut first, _)) = open.follow_up.clone() {
            first.remark(&result.output);
            result = first;
        }
        self.last_result = open.is_called.then(|| result.clone());
        let (status, output) = (text::word(&result.outcome), Some(Digest::of(&result.output)));
        self.bench.confined.gate.recorder().defer(record::Event::Outcome {
            call: open.number.to_string(),
            status,
            output,
            ran: None,
        });
        self.note(Event::ToolFinished {
            call: open.number,
            tool: text::shorten(&open.call.name, 100).into_owned(),
            result,
        });
    }
}

impl ToolResult {
    pub(crate) fn refusal(finding: &Finding) -> Self {
        match finding.reason {
            Reason::InvalidCall => Self::new(
                Outcome::Invalid,
                format!("error: {}\n help: {}", finding.message, finding.remedy),
            ),
            _ => Self::new(Outcome::Denied, format!("denied: {finding}")),
        }
    }
}
