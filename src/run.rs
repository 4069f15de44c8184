//! `sentinel run` and `sentinel resume`.

use std::process::ExitCode;

use anyhow::bail;
use clap::Args;
use sentinel_harness::{Resumption, Run, Settings, Status};
use serde_json::json;

use crate::output;
use crate::scope::ScopeFlags;
use crate::terminal::Terminal;

/// The exit status of a run that waits for a person.
const PARKED: u8 = 3;

#[derive(Args)]
pub struct Start {
    /// What the agent is to do
    #[arg(required = true)]
    task: Vec<String>,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    scope: ScopeFlags,
}

#[derive(Args)]
pub struct Resume {
    /// The run's id, or the start of it
    id: String,
    /// Your answer to the question that the run has asked
    #[arg(long, value_name = "TEXT")]
    answer: Option<String>,
    /// Allow the run its budget once more
    #[arg(long)]
    extend_budget: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct Common {
    /// An alias from sentinel.yaml, an Ollama tag, or PROVIDER/MODEL
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Start {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let task = self.task.join(" ");
        if task.trim().is_empty() {
            bail!(
                "the task is empty\n help: say what to do, like `sentinel run 'Summarise this project'`"
            );
        }
        let settings = Settings::load()?;
        let mut terminal = Terminal::new(&settings, self.common.json);
        let run = Run::start(
            &settings,
            task,
            self.scope.scope()?,
            self.common.model.as_deref(),
            &mut terminal,
        )?;
        self.common.report(&run, &terminal)
    }
}

impl Resume {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let mut terminal = Terminal::new(&settings, self.common.json);
        let run = Run::resume(
            &settings,
            &self.id,
            self.common.model.as_deref(),
            Resumption { answer: self.answer, extends_budget: self.extend_budget },
            &mut terminal,
        )?;
        self.common.report(&run, &terminal)
    }
}

impl Common {
    fn report(&self, run: &Run, terminal: &Terminal) -> anyhow::Result<ExitCode> {
        terminal.pass_signal_on(run);
        let Run { id, state, .. } = run;
        if let Some(pending) = state.pending_approval() {
            let approval = &pending.id;
            output::note(format_args!(
                "{}\nrun {id} is parked: {}\n help: `sentinel approve {approval}` or `sentinel deny {approval}`, then `sentinel resume {id}`",
                crate::approvals::preview(pending),
                pending.finding.message,
            ));
        } else if let Some(question) = state.pending_question() {
            output::note(format_args!(
                "run {id} is parked with a question: {question}\n help: `sentinel resume {id} --answer TEXT`"
            ));
        } else if let Some(message) = &state.over_budget {
            output::note(format_args!(
                "run {id} is parked: {message}; then `sentinel resume {id}`, where `--extend-budget` allows a run's own budget once more"
            ));
        } else if let Some(error) = &state.error {
            output::note(format_args!("error: run {id} failed: {error}"));
        }
        if self.json {
            output::json(&json!({
                "id": id,
                "status": state.status,
                "answer": state.answer,
                "error": state.error,
                "approval": state.pending_approval(),
                "budget": state.over_budget,
                "question": state.pending_question(),
            }))?;
        } else if let Some(answer) = state.answer.as_ref().filter(|_| !terminal.has_shown_answer())
        {
            output::line(answer.trim_end())?;
        }
        Ok(match state.status {
            Status::Done => ExitCode::SUCCESS,
            Status::WaitingApproval | Status::WaitingInput => PARKED.into(),
            Status::Running | Status::Failed | Status::Cancelled => ExitCode::FAILURE,
        })
    }
}
