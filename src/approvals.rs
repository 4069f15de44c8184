//! `sentinel approvals`, `approve`, `deny` and `grants`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::{Answer, Need, PendingApproval, Reach, Request, Settings, Store};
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
    /// Also allow every later call of this tool in this run
    #[arg(long, visible_alias = "for-run")]
    run: bool,
    /// Also allow this agent the same command or file, in this workspace, from now on
    #[arg(long, conflicts_with = "run")]
    always: bool,
}

#[derive(Args)]
pub struct Deny {
    /// An approval's id, or its run's
    id: String,
    /// Tell the agent why, or what to do instead
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

#[derive(Args)]
pub struct Grants {
    #[command(subcommand)]
    verb: Option<GrantsVerb>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum GrantsVerb {
    /// List the approvals that last, which is the default
    List,
    /// Have such calls ask again
    Revoke { id: String },
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let needs = Store::open(&Settings::load()?.places.state)?.needs(None, u32::MAX)?;
        if self.json {
            output::json(&needs)?;
            return Ok(ExitCode::SUCCESS);
        }
        if needs.is_empty() {
            output::note("nothing waits for approval");
        }
        for need in &needs {
            let what = match &need.request {
                Request::Approval(pending) => {
                    format!("{}\n{}", pending.finding.message, preview(pending))
                }
                Request::Question { question, .. } => format!(
                    "a question, for `sentinel resume {} --answer TEXT`\n{}",
                    need.run_id,
                    margined(question)
                ),
                Request::Budget { message, .. } => message.clone(),
            };
            output::line(format_args!(
                "{}  run {}  {}  {}: {what}",
                need.id(),
                need.run_id,
                output::local_time(need.created),
                asker(need)
            ))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Approve {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let reach = match (self.run, self.always) {
            (true, _) => Reach::Run,
            (_, true) => Reach::Always,
            _ => Reach::Once,
        };
        answer(&self.id, Answer::Approve(reach), "approved")
    }
}

impl Deny {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        answer(&self.id, Answer::Deny(self.note), "denied")
    }
}

impl Grants {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = Settings::load()?;
        let store = Store::open(&settings.places.state)?;
        if let Some(GrantsVerb::Revoke { id }) = &self.verb {
            store.revoke(&settings, id)?;
            output::line(format_args!("revoked {id}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        let heading = ["ID", "AGENT", "FOR", "LAST USED", "ALLOWS"];
        output::listing(
            self.json,
            &store.grants()?,
            "no approval lasts; `sentinel approve --always` makes one that does",
            heading,
            |grant| {
                let span = grant
                    .run
                    .as_ref()
                    .map_or_else(|| grant.workspace.clone(), |run| format!("run {run}"));
                [
                    grant.id.clone(),
                    grant.agent.clone(),
                    span,
                    grant.last_used.map_or("never".to_owned(), output::local_time),
                    grant.rule.to_string(),
                ]
            },
        )
    }
}

fn answer(id: &str, answer: Answer, verb: &str) -> anyhow::Result<ExitCode> {
    let settings = Settings::load()?;
    let store = Store::open(&settings.places.state)?;
    let need = answer.give(&settings, &store, id)?;
    if let Request::Approval(PendingApproval { tool, subject, .. }) = &need.request {
        output::line(format_args!("{verb} {tool} {}", text::one_line(subject)))?;
    }
    if let Some(grant) = store.grants()?.iter().find(|grant| grant.id == need.id()) {
        output::line(format_args!(
            "granted {}; `sentinel grants revoke {}` ends that",
            text::one_line(&grant.rule.to_string()),
            grant.id
        ))?;
    }
    output::line(format_args!(
        "`sentinel resume {}` carries the run on, unless a service does",
        need.root_id
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// The agent, after those that delegated to it.
pub fn asker(need: &Need) -> String {
    need.delegated_by.iter().map(|name| format!("{name} > ")).collect::<String>() + &need.agent
}

/// The whole command or diff.
pub fn preview(pending: &PendingApproval) -> String {
    margined(&pending.preview)
}

/// Behind a margin, so that none of it can pass for our own words.
pub fn margined(text: &str) -> String {
    let lines = text.strip_suffix('\n').unwrap_or(text).split('\n');
    lines.map(|line| format!("  │ {line}")).collect::<Vec<_>>().join("\n")
}
