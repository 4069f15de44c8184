//! Drives a workflow. It has no model and no sandbox: each of its tasks is a child run.

use std::collections::VecDeque;

use sentinel_guard::{Identity, Recorder, record};
use sentinel_muzzle::ToolCall;
use sentinel_policy::{Digest, Finding, Reason, text};

use super::children::{Child, Revival};
use super::{Run, Session, TRAIL};
use crate::confined::new_id;
use crate::event::{Event, Outcome, PendingApproval, Status, ToolResult};
use crate::state::{Open, Stage};
use crate::workflow::{Plan, Step, template};
use crate::{HarnessError, State, Task};

impl Run {
    pub(super) fn take_up_workflow(
        &mut self,
        session: &Session<'_>,
        plan: &Plan,
    ) -> Result<(), HarnessError> {
        let revival = if self.state.status().has_ended() { Revival::Any } else { Revival::None };
        match self.unstored.first() {
            Some(first @ Event::RunStarted(_)) => session.frontend.event(self, first),
            _ => self.note(Event::RunResumed, session.frontend),
        }
        let followed = self.follow(session, plan, revival);
        self.conclude(session, followed);
        let identity = Identity { run: self.id.clone(), ..Identity::of(&self.task.agent) };
        self.store_events()?;
        let status = text::word(&self.state.status());
        Ok(Recorder::open(&session.settings.places, TRAIL, identity)?
            .record(record::Event::RunStatus { status })?)
    }

    fn follow(
        &mut self,
        session: &Session<'_>,
        plan: &Plan,
        revival: Revival,
    ) -> Result<(), HarnessError> {
        for step in &plan.steps {
            let is_done = self.has_done(step)
                || match &step.approval {
                    Some(text) => self.seek_approval(session, step, &self.filled(plan, text))?,
                    None => self.hand_out(session, plan, step, revival)?,
                };
            if !is_done {
                return Ok(());
            }
        }
        let last = plan
            .steps
            .iter()
            .rfind(|step| step.approval.is_none())
            .and_then(|step| self.output_of(step));
        let answer = plan
            .output
            .as_ref()
            .map(|text| self.filled(plan, text))
            .or(last.cloned())
            .unwrap_or_default();
        self.note(Event::RunDone { answer }, session.frontend);
        Ok(())
    }

    /// True once a person has approved.
    fn seek_approval(
        &mut self,
        session: &Session<'_>,
        step: &Step,
        text: &str,
    ) -> Result<bool, HarnessError> {
        loop {
            self.collect_mail(session.frontend)?;
            if session.interrupter.has_interrupted() || self.state.status().has_ended() {
                return Ok(false);
            }
            let open = self.open_step(session, step)?;
            match open.stage {
                Stage::Asking(pending) if self.await_person(session, &pending.id)? => {}
                Stage::Asking(_) => return Ok(false),
                Stage::Approved(_) => {
                    self.end_step(session, open.number, step, "approved");
                    return Ok(true);
                }
                Stage::Denied(note) => {
                    let result = ToolResult::new(Outcome::Denied, "declined");
                    self.note(
                        Event::ToolFinished { call: open.number, tool: open.call.name, result },
                        session.frontend,
                    );
                    let note = note.map(|it| format!(": {it}")).unwrap_or_default();
                    return Err(HarnessError::invalid(
                        format!("a person declined the step `{}`{note}", step.key()),
                        "`sentinel resume` asks again",
                    ));
                }
                _ => {
                    let message = format!("the step `{}` needs approval", step.key());
                    let pending = PendingApproval {
                        id: new_id()?,
                        directory: self.task.perimeter.workspace.display().to_string(),
                        call: open.number,
                        tool: open.call.name,
                        subject: step.key().to_owned(),
                        preview: text.to_owned(),
                        finding: Finding::new(
                            Reason::ToolSetting,
                            "approval step",
                            message,
                            "approve to go on, or deny to stop",
                        ),
                        digest: Digest::of(text),
                        policy: Digest::of(serde_json::to_vec(&self.task.plan)?),
                        rule: None,
                    };
                    self.note(Event::ApprovalRequested(pending), session.frontend);
                }
            }
        }
    }

    /// Has children do a task, or each branch of a `parallel`. True once all are done.
    fn hand_out(
        &mut self,
        session: &Session<'_>,
        plan: &Plan,
        step: &Step,
        revival: Revival,
    ) -> Result<bool, HarnessError> {
        let branches =
            if step.parallel.is_empty() { std::slice::from_ref(step) } else { &step.parallel };
        let (mut children, mut steps) = (VecDeque::new(), Vec::new());
        for branch in Vec::from_iter(branches.iter().filter(|it| !self.has_done(it))) {
            let call = self.open_step(session, branch)?.number;
            if !matches!(self.open_step(session, branch)?.stage, Stage::Delegated(..)) {
                self.note(
                    self.delegation(call, self.task_for(session, plan, branch)?)?,
                    session.frontend,
                );
            }
            children.extend(Child::of(&self.open_step(session, branch)?));
            steps.push((call, branch));
        }
        let (ended, waiting) = self.drive_children(session, None, children, revival)?;
        let mut failure = None;
        for (child, state) in ended {
            let Some((_, branch)) = steps.iter().find(|it| it.0 == child.call) else { continue };
            self.note(
                Event::ChildEnded {
                    call: child.call,
                    child: child.id.clone(),
                    status: state.status(),
                },
                session.frontend,
            );
            if state.status() != Status::Done {
                failure.get_or_insert(failed(branch, &child, &state));
                continue;
            }
            state.outputs.into_iter().for_each(|(step, output)| {
                self.note(Event::StepFinished { step, output }, session.frontend)
            });
            self.end_step(session, child.call, branch, &state.answer.unwrap_or_default());
        }
        match (waiting, failure) {
            (Some(status), _) => self.note(Event::AwaitingChildren { status }, session.frontend),
            (None, Some(failure)) => return Err(failure),
            (None, None) if !self.has_done(step) && branches.iter().all(|it| self.has_done(it)) => {
                let outputs =
                    Vec::from_iter(branches.iter().filter_map(|it| self.output_of(it).cloned()));
                self.note(
                    Event::StepFinished {
                        step: step.key().to_owned(),
                        output: outputs.join("\n\n"),
                    },
                    session.frontend,
                );
            }
            (None, None) => {}
        }
        Ok(self.has_done(step))
    }

    /// A branch that is more than one task is a workflow of its own.
    fn task_for(
        &self,
        session: &Session<'_>,
        plan: &Plan,
        branch: &Step,
    ) -> Result<Task, HarnessError> {
        if let Some(text) = &branch.task {
            return Task::new(session.settings, branch.scope(), self.filled(plan, text), None);
        }
        let mut values = plan.values.clone();
        values.extend(
            self.state
                .outputs
                .iter()
                .map(|(step, output)| (template::output(step), output.clone())),
        );
        let steps =
            if branch.steps.is_empty() { vec![branch.clone()] } else { branch.steps.clone() };
        Ok(Task {
            task: format!("the branch {}", branch.key()),
            plan: Some(Plan { steps, output: None, values }),
            ..self.task.clone()
        })
    }

    /// The call that stands for a step, which is made if need be.
    fn open_step(&mut self, session: &Session<'_>, step: &Step) -> Result<Open, HarnessError> {
        let find = |state: &State| {
            state.open.iter().find(|it| it.call.id == step.key() && !it.is_finished()).cloned()
        };
        if find(&self.state).is_none() {
            let call = ToolCall {
                id: step.key().to_owned(),
                name: "workflow_step".to_owned(),
                arguments: serde_json::json!({"step": step.key()}).to_string(),
            };
            self.note(Event::Called(call), session.frontend);
        }
        find(&self.state)
            .ok_or_else(|| HarnessError::Database("a step that has begun is not open".to_owned()))
    }

    fn end_step(&mut self, session: &Session<'_>, call: u32, step: &Step, output: &str) {
        let result = ToolResult::new(Outcome::Ok, text::shorten(output, 400));
        self.note(
            Event::StepFinished { step: step.key().to_owned(), output: output.to_owned() },
            session.frontend,
        );
        self.note(
            Event::ToolFinished { call, tool: "workflow_step".to_owned(), result },
            session.frontend,
        );
    }

    fn output_of(&self, step: &Step) -> Option<&String> {
        self.state.outputs.get(step.key())
    }

    fn has_done(&self, step: &Step) -> bool {
        self.output_of(step).is_some()
    }

    fn filled(&self, plan: &Plan, text: &str) -> String {
        template::fill(text, |name| {
            let step = name.strip_prefix("steps.").and_then(|it| it.strip_suffix(".output"));
            step.and_then(|it| self.state.outputs.get(it))
                .or(plan.values.get(name))
                .map(String::as_str)
        })
    }
}

fn failed(step: &Step, child: &Child, state: &State) -> HarnessError {
    let cause =
        state.error.as_deref().and_then(|it| it.lines().next()).unwrap_or("a person cancelled it");
    HarnessError::invalid(
        format!("the step `{}` did not finish, in run {}: {cause}", step.key(), child.id),
        "`sentinel resume` tries that step again, and repeats no other",
    )
}
