//! A run's state as a fold over its events, and the step that follows from it. No I/O.

use std::collections::{HashSet, VecDeque};

use sentinel_muzzle::{Message, Stop, ToolCall};
use sentinel_policy::Digest;

use crate::event::{Event, Outcome, PendingApproval, Status, Task};

/// A call that has brought nothing new this many times, with nothing new in between, is refused.
const MAX_REPEATS: usize = 2;
/// This many unusable or looping calls in a row end the run.
const MAX_INVALID: u32 = 5;
/// So does this many calls in a row that each gave an earlier result again.
const MAX_STALE: usize = 40;

pub struct State {
    pub task: Option<Task>,
    pub status: Status,
    pub messages: Vec<Message>,
    /// The name of the model last used.
    pub model: Option<String>,
    pub answer: Option<String>,
    pub error: Option<String>,
    /// The budget that has parked the run, in words.
    pub over_budget: Option<String>,
    pub(crate) budget_extensions: u32,
    /// The calls of the last reply that have no result yet.
    open: VecDeque<ToolCall>,
    finished_calls: u32,
    pub(crate) stage: Stage,
    /// An attempt at the first open call started and left no result.
    pub(crate) attempted: bool,
    progress: Progress,
}

/// How far the first open call has come.
#[derive(Clone, Default)]
pub(crate) enum Stage {
    #[default]
    New,
    Asking(PendingApproval),
    Approved(PendingApproval),
    Denied(Option<String>),
    Questioning(String),
}

/// What the limits count. A person who resumes a run that they stopped starts them afresh.
#[derive(Default)]
struct Progress {
    replies: u32,
    invalid: u32,
    results: HashSet<(Digest, Digest)>,
    stale: Vec<Digest>,
}

pub(crate) enum Step {
    CallModel,
    Call { number: u32, call: ToolCall, looping: bool },
    AwaitApproval(PendingApproval),
    AwaitAnswer { number: u32, question: String },
    Finish(Event),
    Stop,
}

impl State {
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut state = Self {
            task: None,
            status: Status::Running,
            messages: Vec::new(),
            model: None,
            answer: None,
            error: None,
            over_budget: None,
            budget_extensions: 0,
            open: VecDeque::new(),
            finished_calls: 0,
            stage: Stage::New,
            attempted: false,
            progress: Progress::default(),
        };
        events.into_iter().for_each(|event| state.apply(event));
        state
    }

    pub fn pending_approval(&self) -> Option<&PendingApproval> {
        match (&self.stage, self.status) {
            (Stage::Asking(pending), Status::WaitingApproval) => Some(pending),
            _ => None,
        }
    }

    pub fn pending_question(&self) -> Option<&str> {
        match (&self.stage, self.status) {
            (Stage::Questioning(question), Status::WaitingInput) => Some(question),
            _ => None,
        }
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        match event {
            Event::RunStarted(task) => {
                self.messages.push(Message::User { content: task.task.clone() });
                self.task = Some(task.clone());
            }
            Event::RunResumed if matches!(self.status, Status::Failed | Status::Cancelled) => {
                // An unusable last reply is asked for again, and so is whatever a person left open.
                self.messages.pop_if(|last| {
                    self.error.is_some()
                        && matches!(last, Message::Assistant(it) if it.calls.is_empty())
                });
                (self.progress, self.error, self.stage) = (Progress::default(), None, Stage::New);
            }
            Event::ModelChosen { name, .. } => self.model = Some(name.clone()),
            Event::ModelReplied(reply) => {
                self.progress.replies += 1;
                self.open = reply.calls.iter().cloned().collect();
                self.messages.push(Message::Assistant(reply.clone()));
            }
            Event::ApprovalRequested(pending) => self.stage = Stage::Asking(pending.clone()),
            Event::ApprovalAnswered { approved, note, .. } => {
                if let Stage::Asking(pending) = std::mem::take(&mut self.stage) {
                    self.stage = if *approved {
                        Stage::Approved(pending)
                    } else {
                        Stage::Denied(note.clone())
                    };
                }
            }
            Event::QuestionAsked { question, .. } => {
                self.stage = Stage::Questioning(question.clone())
            }
            // Starting uses the approval up, so a second attempt needs a second one.
            Event::ToolStarted { .. } => (self.stage, self.attempted) = (Stage::New, true),
            Event::ToolFinished { result, .. } => self.finish_call(result.outcome, &result.output),
            Event::BudgetReached { message } => self.over_budget = Some(message.clone()),
            Event::BudgetExtended { .. } => self.budget_extensions += 1,
            Event::RunDone { answer } => self.answer = Some(answer.clone()),
            Event::RunFailed { reason } => self.error = Some(reason.clone()),
            Event::RunResumed
            | Event::RunCancelled
            | Event::FsSandbox(_)
            | Event::SecurityAttestation(_)
            | Event::Warning { .. } => {}
        }
        self.status = event.status().unwrap_or(self.status);
        self.over_budget.take_if(|_| self.status != Status::WaitingInput);
    }

    fn finish_call(&mut self, outcome: Outcome, output: &str) {
        let Some(call) = self.open.pop_front() else { return };
        let progress = &mut self.progress;
        if outcome == Outcome::Invalid {
            progress.invalid += 1;
        } else if progress.results.insert((identity(&call), Digest::of(output))) {
            (progress.invalid, progress.stale) = (0, Vec::new());
        } else {
            progress.stale.push(identity(&call));
        }
        let (content, error) = (output.to_owned(), outcome != Outcome::Ok);
        self.messages.push(Message::Tool { id: call.id, name: call.name, content, error });
        self.finished_calls += 1;
        (self.stage, self.attempted) = (Stage::New, false);
    }

    pub(crate) fn next(&self, max_steps: u32) -> Step {
        let fail = |reason: String| Step::Finish(Event::RunFailed { reason });
        let Progress { replies, invalid, stale, .. } = &self.progress;
        if matches!(self.status, Status::Done | Status::Failed | Status::Cancelled)
            || self.over_budget.is_some()
        {
            return Step::Stop;
        }
        if let Some(call) = self.open.front() {
            let number = self.finished_calls + 1;
            return match &self.stage {
                Stage::Asking(pending) => Step::AwaitApproval(pending.clone()),
                Stage::Questioning(question) => {
                    Step::AwaitAnswer { number, question: question.clone() }
                }
                Stage::New | Stage::Approved(_) | Stage::Denied(_) => {
                    let this = identity(call);
                    let looping =
                        stale.iter().filter(|earlier| **earlier == this).count() >= MAX_REPEATS;
                    Step::Call { number, call: call.clone(), looping }
                }
            };
        }
        let help = "\n help: `sentinel resume` tries again, and takes `--model` for another model";
        match self.messages.last() {
            Some(Message::Assistant(reply)) => match reply.stop {
                Stop::Length => fail("the model's answer was cut at its limit on tokens\n help: raise the model's `max_output_tokens` or `context_tokens`, then resume".to_owned()),
                Stop::Refusal => fail(format!("the provider refused to answer{help}")),
                Stop::Complete if reply.content.trim().is_empty() => fail(format!("the model gave an empty reply{help}")),
                Stop::Complete => Step::Finish(Event::RunDone { answer: reply.content.clone() }),
            },
            _ if *invalid >= MAX_INVALID || stale.len() >= MAX_STALE => {
                fail(format!("the model is stuck in a loop: it keeps making repeated or unusable tool calls{help}"))
            }
            _ if *replies >= max_steps => {
                fail(format!("the run reached its limit of {max_steps} steps\n help: `sentinel resume` allows as many again; `max_steps` sets the limit"))
            }
            _ => Step::CallModel,
        }
    }
}

fn identity(call: &ToolCall) -> Digest {
    Digest::of([call.name.as_str(), &call.arguments].join("\n"))
}
