//! Takes one tool call from the model's text to the gate, and from a permit to its result.

use sentinel_guard::{Admission, Approval, Clearance, Permit, record};
use sentinel_muzzle::ToolCall;
use sentinel_policy::{Action, Digest, Finding, Reason, text};
use serde_json::json;

use super::drive::Driver;
use crate::HarnessError;
use crate::config::ToolSetting;
use crate::confined::new_id;
use crate::event::{Event, Outcome, PendingApproval, ToolResult};
use crate::state::Stage;
use crate::tools::{Call, Toolbox};

impl Driver<'_> {
    pub(super) fn call_tool(
        &mut self,
        number: u32,
        request: &ToolCall,
        looping: bool,
    ) -> Result<(), HarnessError> {
        let gate = &self.confined.gate;
        let outputs = self.outputs.clone();
        let toolbox = Toolbox { confined: self.confined, outputs: &outputs, number };
        let (action, clearance) = match toolbox.action(request)? {
            Ok((call, action)) if looping => {
                let message = format!(
                    "this `{}` call keeps giving the same result, so it was skipped as a loop",
                    call.name()
                );
                (
                    action,
                    Clearance::Refused(Finding::new(
                        Reason::InvalidCall,
                        "repeated call",
                        message,
                        "do something different, or give your answer",
                    )),
                )
            }
            Ok((call, action)) => {
                let clearance = match toolbox.out_of_reach(&action) {
                    Some(finding) => Clearance::Refused(finding),
                    None => self.clearance(&call, self.approval(&toolbox, &call, &action)?),
                };
                (action, clearance)
            }
            // Text that was not understood could hold anything, so the trail gets only its digest.
            Err(finding) => {
                let action = Action {
                    tool: request.name.clone(),
                    arguments: json!({ "data": request.arguments }),
                    effects: Vec::new(),
                };
                (action, Clearance::Refused(finding))
            }
        };
        match gate.admit(&number.to_string(), action, clearance)? {
            Admission::Permitted(permit) => self.execute(permit, &toolbox)?,
            Admission::Held(action, finding) => {
                let call = Call::of(&action)?;
                match toolbox.preview(&call, &action)? {
                    Ok(preview) => {
                        let (id, digest, policy) =
                            (new_id()?, action.digest(), gate.policy().digest());
                        let (tool, subject) = (action.tool, call.subject());
                        self.note(Event::ApprovalRequested(PendingApproval {
                            id,
                            call: number,
                            tool,
                            subject,
                            preview,
                            finding,
                            digest,
                            policy,
                        }));
                    }
                    // Nobody is troubled to approve an edit that cannot apply.
                    Err(failure) => self.finish_call(number, &action.tool, failure),
                }
            }
            Admission::Refused(finding) => {
                let result = ToolResult::refusal(&finding);
                self.note(Event::ToolFinished {
                    call: number,
                    tool: text::shorten(&request.name, 100).into_owned(),
                    result,
                });
            }
        }
        Ok(())
    }

    /// The approval that a person gave, unless the diff that they saw is no longer the diff.
    fn approval(
        &self,
        toolbox: &Toolbox<'_>,
        call: &Call,
        action: &Action,
    ) -> Result<Option<Approval>, HarnessError> {
        let Stage::Approved(PendingApproval { id, digest, preview, .. }) = &self.run.state.stage
        else {
            return Ok(None);
        };
        let stands = *digest == action.digest()
            && toolbox.preview(call, action)?.is_ok_and(|now| now == *preview);
        Ok(stands.then(|| Approval { id: id.clone(), digest: *digest }))
    }

    /// What `tools:` and the run's own history say about a call.
    fn clearance(&self, call: &Call, given: Option<Approval>) -> Clearance {
        let (tool, state) = (call.name(), &self.run.state);
        let setting = |value: &str, message: &str, remedy: &str| {
            let remedy = format!("{remedy} `tools: {{{tool}: {value}}}` in `sentinel.yaml`");
            Finding::new(
                Reason::ToolSetting,
                format!("tools.{tool}"),
                format!("`{tool}` {message}"),
                remedy,
            )
        };
        if let Stage::Denied(note) = &state.stage {
            let note = note.as_ref().map(|note| format!(", saying: {note}")).unwrap_or_default();
            let unknown =
                if state.attempted { "an earlier attempt may have run, and " } else { "" };
            let message = format!("{unknown}a person declined this call{note}");
            return Clearance::Refused(Finding::new(
                Reason::DeniedByPerson,
                "approval",
                message,
                "do not try it another way",
            ));
        }
        match self.settings.config.tool_setting(tool) {
            ToolSetting::Deny => {
                Clearance::Refused(setting("needs_approval", "is switched off", "a person can set"))
            }
            ToolSetting::InteractiveOnly if !self.frontend.is_attended() => {
                Clearance::Refused(setting(
                    "needs_approval",
                    "is `interactive_only`, and nobody is at a terminal",
                    "a person can run this on a terminal, or set",
                ))
            }
            _ if state.attempted && !call.is_read() => {
                let message = "this call was started before, and its outcome is unknown";
                let remedy = "check whether it took effect; approve to run it again";
                Clearance::NeedsApproval(
                    Finding::new(Reason::OutcomeUnknown, "record, then act", message, remedy),
                    given,
                )
            }
            ToolSetting::NeedsApproval | ToolSetting::InteractiveOnly => Clearance::NeedsApproval(
                setting("auto", "needs approval", "to stop being asked, set"),
                given,
            ),
            ToolSetting::Auto => Clearance::Automatic,
        }
    }

    fn execute(&mut self, permit: Permit, toolbox: &Toolbox<'_>) -> Result<(), HarnessError> {
        let (call, number) = (Call::of(permit.action())?, toolbox.number);
        if let Call::AskUser { question } = call {
            self.note(Event::QuestionAsked { call: number, question });
            return Ok(());
        }
        self.note(Event::ToolStarted {
            call: number,
            tool: call.name().to_owned(),
            subject: call.subject(),
        });
        // A crash from here on leaves a start with no result, which nobody repeats unasked.
        self.run.store_events()?;
        let result = toolbox.execute(permit)?;
        self.finish_call(number, call.name(), result);
        Ok(())
    }

    pub(super) fn finish_call(&mut self, number: u32, tool: &str, result: ToolResult) {
        let (status, output) = (text::word(&result.outcome), Some(Digest::of(&result.output)));
        self.confined.gate.recorder().defer(record::Event::Outcome {
            call: number.to_string(),
            status,
            output,
            ran: None,
        });
        self.note(Event::ToolFinished { call: number, tool: tool.to_owned(), result });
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
