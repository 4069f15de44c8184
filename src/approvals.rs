//! `sentinel approvals`, `sentinel approve` and `sentinel deny`.

use std::process::ExitCode;

use clap::Args;
use sentinel_harness::{
    Answer, ApprovalSummary, PendingApproval, Settings, Store, answer_approval,
};
use sentinel_policy::text;

use crate::output;

#[derive(Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Approve {
    /// An approval's id, or its run's
    id: String,
}

#[derive(Args)]
pub struct Deny {
    /// An approval's id, or its run's
    id: String,
    /// Tell the agent why, or what to do instead
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let approvals = Store::open(&Settings::load()?.places.state)?.approvals()?;
        if self.json {
            output::json(&approvals)?;
            return Ok(ExitCode::SUCCESS);
        }
        if approvals.is_empty() {
            output::note("nothing waits for approval");
        }
        for ApprovalSummary { run_id, created, approval } in &approvals {
            let (id, since) = (&approval.id, output::local_time(*created));
            output::line(format_args!(
                "{id}  run {run_id}  {since}  {}\n{}",
                approval.finding.message,
                preview(approval)
            ))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Approve {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        answer(&self.id, Answer::Approve, "approved")
    }
}

impl Deny {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        answer(&self.id, Answer::Deny(self.note), "denied")
    }
}

fn answer(id: &str, answer: Answer, verb: &str) -> anyhow::Result<ExitCode> {
    let (run, PendingApproval { tool, subject, .. }) =
        answer_approval(&Settings::load()?, id, answer)?;
    output::line(format_args!(
        "{verb} {tool} {}\n`sentinel resume {run}` carries the run on",
        text::one_line(&subject)
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// The whole command or diff, behind a margin so that none of it can pass for our own words.
pub fn preview(pending: &PendingApproval) -> String {
    let lines = pending.preview.strip_suffix('\n').unwrap_or(&pending.preview).split('\n');
    lines.map(|line| format!("  │ {line}")).collect::<Vec<_>>().join("\n")
}
