//! A run's state as a fold over its events, and the step that follows from it. No I/O.

pub(crate) mod conversation;
mod progress;

use std::collections::BTreeMap;
use std::mem;

use sentinel_muzzle::{Message, Reply, Stop, ToolCall};
use sentinel_policy::Digest;

pub use self::conversation::Conversation;
use self::progress::Progress;
use crate::Task;
use crate::event::{Event, Intent, Outcome, PendingApproval, Status, ToolResult};

#[derive(Default)]
pub struct State {
    pub task: Task,
    pub conversation: Conversation,
    /// The name of the model last used.
    pub model: Option<String>,
    pub answer: Option<String>,
    pub error: Option<String>,
    ended: Option<Status>,
    /// It waits for a budget or for children, until it is taken up again.
    parked: Option<Status>,
    pub(crate) system: String,
    /// The model has not yet replied to this message or summary, so its prompt may change for free.
    pub(crate) is_fresh: bool,
    /// The calls of the last reply, until all have a result.
    pub(crate) open: Vec<Open>,
    pub(crate) calls: u32,
    /// What people said while calls were open. Providers want the results first.
    held_back: Vec<String>,
    /// Actions that may have run although no event says so.
    pub(crate) suspects: Vec<Digest>,
    /// How long the trail was when the run was last taken up.
    pub(crate) trail_bytes: Option<u64>,
    pub(crate) progress: Progress,
    /// Children that stay cancelled when the tree is resumed.
    pub(crate) dismissed: Vec<String>,
    /// A workflow's, by the ids of their steps.
    pub outputs: BTreeMap<String, String>,
    /// The person's messages that no agent CLI has been given.
    pub(crate) unheard: Vec<String>,
    /// An agent CLI, and its own name for this conversation.
    pub(crate) client_session: Option<(String, String)>,
}

#[derive(Clone)]
pub(crate) struct Open {
    pub number: u32,
    pub call: ToolCall,
    pub stage: Stage,
    /// An attempt started and left no result.
    pub attempted: bool,
    /// It came by itself, and not in a reply.
    pub is_called: bool,
    pub follow_up: Option<(ToolResult, ToolCall)>,
}

/// How far a call has come.
#[derive(Clone, Default)]
pub(crate) enum Stage {
    #[default]
    New,
    Asking(PendingApproval),
    Approved(PendingApproval),
    Denied(Option<String>),
    Questioning(String),
    Answered(String),
    Delegated(String, Box<Task>),
    /// An agent CLI is carrying it out.
    Outside,
    Finished(ToolResult),
}

pub(crate) enum Step {
    CallModel,
    CallTools,
    /// For the need with this id.
    AwaitPerson(String),
    Finish(Box<Event>),
    Stop,
}

impl State {
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut state = Self::default();
        events.into_iter().for_each(|event| state.apply(event));
        state
    }

    pub fn status(&self) -> Status {
        let waiting = self.open.iter().find_map(|open| match open.stage {
            Stage::Asking(_) => Some(Status::WaitingApproval),
            Stage::Questioning(_) => Some(Status::WaitingInput),
            _ => None,
        });
        self.ended.or(waiting).or(self.parked).unwrap_or(Status::Running)
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        match event {
            Event::RunStarted(task) => {
                self.task = (**task).clone();
                self.begin_turn(&task.task);
            }
            Event::RunResumed => self.resume(),
            Event::UserMessage { text, .. } if self.ended.is_some() => self.begin_turn(text),
            Event::Steered { text, .. } if self.ended == Some(Status::Done) => {
                self.begin_turn(text)
            }
            Event::UserMessage { text, .. } | Event::Steered { text, .. } => {
                self.progress = Progress::default();
                self.hear(text);
            }
            Event::ModelChosen { name, .. } => self.model = Some(name.clone()),
            Event::SecurityAttestation(attestation) => {
                self.trail_bytes =
                    Some(attestation.get("trail_bytes").and_then(|it| it.as_u64()).unwrap_or(0));
            }
            Event::ModelPinned { name } => {
                (self.task.model, self.model) = (Some(name.clone()), Some(name.clone()))
            }
            Event::Called(call) => {
                self.calls += 1;
                self.open.push(Open { is_called: true, ..Open::new(call, self.calls) });
            }
            Event::Permitted { call } => self.advance(*call, Stage::Outside),
            Event::ClientHeard { client, session, messages } => {
                self.unheard.drain(..self.unheard.len().min(*messages));
                self.client_session =
                    (!session.is_empty()).then(|| (client.clone(), session.clone()));
                self.is_fresh = false;
            }
            Event::StepFinished { step, output } => {
                _ = self.outputs.insert(step.clone(), output.clone())
            }
            Event::ChildDismissed { child } => self.dismissed.push(child.clone()),
            Event::Briefed { system } => self.system.clone_from(system),
            Event::ModelReplied(reply) => {
                self.open = reply
                    .calls
                    .iter()
                    .zip(self.calls + 1..)
                    .map(|(call, number)| Open::new(call, number))
                    .collect();
                self.calls += self.open.len() as u32;
                self.progress.replies += 1;
                self.is_fresh = false;
                self.conversation.push(Message::Assistant(reply.clone()));
            }
            Event::Compacted { text, kept } => {
                self.conversation.compact(text, *kept);
                self.is_fresh = true;
            }
            Event::ApprovalRequested(pending) => {
                self.advance(pending.call, Stage::Asking(pending.clone()))
            }
            Event::QuestionAsked { id, call, .. } => {
                self.advance(*call, Stage::Questioning(id.clone()))
            }
            Event::ApprovalAnswered { id, approved, note, .. } => {
                self.answer(id, |stage| match stage {
                    Stage::Asking(pending) if *approved => Stage::Approved(pending),
                    _ => Stage::Denied(note.clone()),
                })
            }
            Event::QuestionAnswered { id, answer, .. } => {
                self.answer(id, |_| Stage::Answered(answer.clone()))
            }
            Event::ToolStarted { call, .. } => self.attempt(*call),
            Event::ToolFinished { call, result, .. } => {
                self.advance(*call, Stage::Finished(result.clone()))
            }
            Event::IntentsFound { intents } => self.suspect(intents),
            Event::Delegated { call, child, task } => {
                self.advance(*call, Stage::Delegated(child.clone(), task.clone()))
            }
            Event::FollowUp { call, result, request } => {
                if let Some(open) = self.open.iter_mut().find(|it| it.number == *call) {
                    (open.stage, open.follow_up) =
                        (Stage::New, Some((result.clone(), request.clone())));
                }
            }
            Event::BudgetReached { .. } => self.parked = Some(Status::WaitingInput),
            Event::BudgetExtended { .. } => self.parked = None,
            Event::AwaitingChildren { status } => self.parked = Some(*status),
            Event::RunDone { answer } => {
                (self.ended, self.answer) = (Some(Status::Done), Some(answer.clone()))
            }
            Event::RunFailed { reason } => {
                (self.ended, self.error) = (Some(Status::Failed), Some(reason.clone()))
            }
            Event::RunCancelled => self.ended = self.ended.or(Some(Status::Cancelled)),
            Event::FsSandbox(_)
            | Event::Warning { .. }
            | Event::ChildEnded { .. }
            | Event::ClientStep { .. } => {}
        }
        self.deliver();
    }

    fn begin_turn(&mut self, text: &str) {
        for open in self.open.iter_mut().filter(|it| !it.is_finished()) {
            let began = open.attempted || matches!(open.stage, Stage::Delegated(..));
            let fate = if began {
                "it may have taken effect, in whole or in part"
            } else {
                "it did not run"
            };
            open.stage = Stage::Finished(ToolResult::new(
                Outcome::Error,
                format!("the run was stopped before this call ended; {fate}"),
            ));
        }
        self.hear(text);
        (self.ended, self.parked, self.answer, self.error) = (None, None, None, None);
        (self.progress, self.is_fresh) = (Progress::default(), true);
    }

    fn hear(&mut self, text: &str) {
        self.held_back.push(text.to_owned());
        self.unheard.push(text.to_owned());
    }

    /// A person has spoken since the model made this call, which has not begun.
    pub(crate) fn is_overtaken(&self, open: &Open) -> bool {
        !self.held_back.is_empty()
            && matches!(open.stage, Stage::New)
            && !open.attempted
            && !open.is_called
            && open.follow_up.is_none()
    }

    fn resume(&mut self) {
        self.parked = None;
        if self.ended.take_if(|status| *status != Status::Done).is_none() {
            return;
        }
        // An unusable last reply is asked for again, and so is whatever a person left open.
        if self.error.take().is_some() {
            self.conversation.retract();
        }
        self.progress = Progress::default();
        let is_asked = |it: &&mut Open| {
            matches!(it.stage, Stage::Asking(_) | Stage::Approved(_) | Stage::Questioning(_))
        };
        self.open.iter_mut().filter(is_asked).for_each(|open| open.stage = Stage::New);
    }

    fn advance(&mut self, call: u32, stage: Stage) {
        if let Some(open) = self.open.iter_mut().find(|it| it.number == call) {
            open.stage = stage;
        }
    }

    fn answer(&mut self, id: &str, next: impl FnOnce(Stage) -> Stage) {
        if let Some(open) = self.open.iter_mut().find(|it| it.need() == Some(id)) {
            open.stage = next(mem::take(&mut open.stage));
        }
    }

    /// Starting uses the approval up, so a second attempt needs a second one.
    fn attempt(&mut self, call: u32) {
        if let Some(open) = self.open.iter_mut().find(|it| it.number == call) {
            (open.stage, open.attempted) = (Stage::New, true);
        }
    }

    fn suspect(&mut self, intents: &[Intent]) {
        let (known, lost): (Vec<_>, Vec<_>) = intents.iter().partition(|it| it.call <= self.calls);
        known.iter().for_each(|intent| self.attempt(intent.call));
        self.suspects.extend(lost.iter().map(|intent| intent.digest));
        if !lost.is_empty() {
            let calls: String =
                lost.iter().map(|it| format!("\n- {} {:?}", it.tool, it.subject)).collect();
            self.held_back.push(format!(
                "[Sentinel: the machine went down and your last steps were lost. You had started these calls, and their outcome is unknown, so check before you go on:{calls}]"
            ));
        }
    }

    /// Once every call has a result, the results join the conversation in the order of the calls.
    fn deliver(&mut self) {
        if !self.open.iter().all(Open::is_finished) {
            return;
        }
        for Open { call, stage, is_called, .. } in mem::take(&mut self.open) {
            let Stage::Finished(result) = stage else { continue };
            if is_called {
                self.conversation.push(Message::Assistant(Reply {
                    calls: vec![call.clone()],
                    ..Reply::default()
                }));
            }
            self.progress.count(&call, &result);
            let (content, error) = (result.output, result.outcome != Outcome::Ok);
            self.conversation.push(Message::Tool { id: call.id, name: call.name, content, error });
        }
        self.held_back
            .drain(..)
            .for_each(|content| self.conversation.push(Message::User { content }));
    }

    pub(crate) fn next(&self, max_steps: u32) -> Step {
        let fail = |reason: String| Step::Finish(Event::RunFailed { reason }.into());
        if self.ended.or(self.parked).is_some() {
            return Step::Stop;
        }
        if !self.open.is_empty() {
            return self
                .open
                .iter()
                .find_map(Open::need)
                .map_or(Step::CallTools, |id| Step::AwaitPerson(id.to_owned()));
        }
        let help = "\n help: `sentinel resume` tries again, and takes `--model` for another model";
        match self.conversation.window().last() {
            Some(Message::Assistant(reply)) => match reply.stop {
                Stop::Length => fail("the model's answer was cut at its limit on tokens\n help: raise the model's `max_output_tokens` or `context_tokens`, then resume".to_owned()),
                Stop::Refusal => fail(format!("the provider refused to answer{help}")),
                Stop::Complete if reply.content.trim().is_empty() => fail(format!("the model gave an empty reply{help}")),
                Stop::Complete => Step::Finish(Event::RunDone { answer: reply.content.clone() }.into()),
            },
            _ if self.progress.is_stuck() => {
                fail(format!("the model is stuck in a loop: it keeps making repeated or unusable tool calls{help}"))
            }
            _ if self.progress.replies >= max_steps => {
                fail(format!("the run reached its limit of {max_steps} steps\n help: `sentinel resume` allows as many again; `max_steps` sets the limit"))
            }
            _ => Step::CallModel,
        }
    }
}

impl Open {
    fn new(call: &ToolCall, number: u32) -> Self {
        Self {
            number,
            call: call.clone(),
            stage: Stage::New,
            attempted: false,
            is_called: false,
            follow_up: None,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished(_))
    }

    /// What is to be done for it now.
    pub(crate) fn request(&self) -> &ToolCall {
        self.follow_up.as_ref().map_or(&self.call, |(_, request)| request)
    }

    fn need(&self) -> Option<&str> {
        match &self.stage {
            Stage::Asking(PendingApproval { id, .. }) | Stage::Questioning(id) => Some(id),
            _ => None,
        }
    }
}
