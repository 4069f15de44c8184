//! A run's events in words.

use sentinel_policy::text;

use crate::{Event, Outcome};

/// Nothing for an event that needs no words.
pub fn event(event: &Event) -> Option<String> {
    Some(match event {
        Event::RunStarted(task) => {
            format!("task, in {}: {}", task.perimeter.workspace.display(), task.task)
        }
        Event::UserMessage { text, by } => format!("{by}: {text}"),
        Event::Steered { text, by } => format!("steered by {by}: {text}"),
        Event::Briefed { .. }
        | Event::FollowUp { .. }
        | Event::Called(_)
        | Event::Permitted { .. }
        | Event::ClientHeard { .. }
        | Event::ModelPinned { .. } => return None,
        Event::ClientStep { kind, text } => format!("{kind}: {}", text.trim()),
        Event::StepFinished { step, .. } => format!("the step {step} is done"),
        Event::ChildDismissed { child } => format!("a person cancelled run {child}"),
        Event::Compacted { kept, .. } => {
            format!("summarised all but the last {kept} messages, to fit the model's context")
        }
        Event::QuestionAnswered { by, .. } => format!("answered by {by}"),
        Event::IntentsFound { intents } => {
            format!("the trail holds {} calls whose outcome was lost", intents.len())
        }
        Event::Delegated { child, task, .. } => format!(
            "> {} takes over, as run {child}: {}",
            task.speaker(),
            text::one_line(&text::shorten(&task.task, 200))
        ),
        Event::ChildEnded { child, status, .. } => format!("< run {child}: {}", text::word(status)),
        Event::AwaitingChildren { .. } => "parked until a child run is answered".to_owned(),
        Event::RunResumed => "resumed".to_owned(),
        Event::ModelChosen { provider, model, endpoint, source, .. } => {
            format!("model {model} ({} at {endpoint}), {source}", text::word(provider))
        }
        Event::FsSandbox(confinement) => format!("fs_sandbox {confinement}"),
        Event::SecurityAttestation(attestation) => {
            let mut rest = attestation.clone();
            rest.as_object_mut().map(|fields| fields.shift_remove("sandbox"));
            format!("security_attestation {rest}")
        }
        Event::Warning { text } => format!("warning: {text}"),
        Event::ModelReplied(reply) if reply.calls.is_empty() || reply.content.trim().is_empty() => {
            return None;
        }
        Event::ModelReplied(reply) => format!("model: {}", reply.content.trim()),
        Event::ApprovalRequested(pending) => format!(
            "approval {} requested: {} {}",
            pending.id,
            pending.tool,
            text::one_line(&pending.subject)
        ),
        Event::ApprovalAnswered { id, approved, by, note } => {
            let note = note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            format!("approval {id} {} by {by}{note}", if *approved { "given" } else { "denied" })
        }
        Event::BudgetReached { message, .. } => format!("parked: {message}"),
        Event::BudgetExtended { by } => format!("budget extended by {by}"),
        Event::QuestionAsked { question, .. } => format!("question: {question}"),
        Event::ToolStarted { tool, subject, .. } => format!("> {tool} {}", text::one_line(subject)),
        Event::ToolFinished { tool, result, .. } => {
            let problem = match (result.outcome, &result.refused) {
                (_, Some(refused)) => Some(format!("  refused: {refused}")),
                (Outcome::Ok, None) => None,
                (Outcome::Error, None) => {
                    // A remedy means little without the error before it.
                    let mut lines = result
                        .output
                        .lines()
                        .rev()
                        .map(|line| format!("  {}", text::shorten(line, 300)));
                    lines.next().map(|last| {
                        match lines.next().filter(|_| last.starts_with("   help: ")) {
                            Some(error) => format!("{error}\n{last}"),
                            None => last,
                        }
                    })
                }
                (Outcome::Invalid, None) => {
                    result.output.lines().next().map(|line| format!("! {line}"))
                }
                (Outcome::Denied, None) => Some(format!("! {tool} {}", result.output)),
            };
            let saved =
                result.saved.as_ref().map(|path| format!("  the whole output is in {path}"));
            problem.into_iter().chain(saved).reduce(|first, second| format!("{first}\n{second}"))?
        }
        Event::RunDone { answer } => format!("answer: {}", answer.trim()),
        Event::RunFailed { reason } => format!("failed: {reason}"),
        Event::RunCancelled => "cancelled".to_owned(),
    })
}
