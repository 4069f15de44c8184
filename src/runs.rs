//! `sentinel runs` and `sentinel show`.

use std::process::ExitCode;

use clap::Args;
use sentinel_harness::{Event, Outcome, Settings, State, Store};
use sentinel_policy::text;
use serde_json::json;

use crate::output;

#[derive(Args)]
pub struct List {
    /// How many to list
    #[arg(long, default_value_t = 50)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Show {
    /// The run's id, or the start of it
    id: String,
    /// Print JSON, with every message and event
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let runs = Store::open(&Settings::load()?.places.state)?.runs(self.limit)?;
        if self.json {
            output::json(&runs)?;
        } else if runs.is_empty() {
            output::note("no runs yet; start one with `sentinel run TASK`");
        } else {
            let rows = runs.into_iter().map(|run| {
                let hint = if run.awaits_resume { " (answered: resume it)" } else { "" };
                [run.id, text::word(&run.status) + hint, output::local_time(run.created), run.task]
            });
            output::table(["ID", "STATUS", "STARTED", "TASK"], rows)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Show {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let store = Store::open(&Settings::load()?.places.state)?;
        let id = store.find_run(&self.id)?;
        let events = store.events(&id)?;
        let state = State::of(events.iter().map(|logged| &logged.event));
        if self.json {
            output::json(&json!({
                "id": id,
                "status": state.status,
                "task": state.task.as_ref().map(|task| &task.task),
                "answer": state.answer,
                "error": state.error,
                "messages": state.messages,
                "events": events,
            }))?;
            return Ok(ExitCode::SUCCESS);
        }
        output::line(format_args!("run {id}: {}", text::word(&state.status)))?;
        for logged in &events {
            let detail = match &logged.event {
                Event::ToolFinished { result, .. } if result.outcome == Outcome::Ok => {
                    Some(format!("  {}", text::shorten(result.output.trim_end(), 400)))
                }
                _ => None,
            };
            for entry in detail.into_iter().chain(describe(&logged.event)) {
                // Indenting keeps a model's text from passing for an entry of its own.
                output::line(format_args!(
                    "{}  {}",
                    output::local_time(logged.time),
                    entry.replace('\n', &format!("\n{:23}", ""))
                ))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// An event in words, unless it is one that needs none.
pub fn describe(event: &Event) -> Option<String> {
    Some(match event {
        Event::RunStarted(task) => {
            format!("task, in {}: {}", task.scope.workspace.display(), task.task)
        }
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
        Event::BudgetReached { message } => format!("parked: {message}"),
        Event::BudgetExtended { by } => format!("budget extended by {by}"),
        Event::QuestionAsked { question, .. } => format!("question: {question}"),
        Event::ToolStarted { tool, subject, .. } => format!("> {tool} {}", text::one_line(subject)),
        Event::ToolFinished { tool, result, .. } => {
            let problem = match (result.outcome, &result.refused) {
                (_, Some(refused)) => Some(format!("  refused: {refused}")),
                (Outcome::Ok, None) => None,
                (Outcome::Error, None) => result
                    .output
                    .lines()
                    .last()
                    .map(|line| format!("  {}", text::shorten(line, 300))),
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
