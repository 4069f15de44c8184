//! `sentinel review`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::review::{Changes, Review, ReviewStatus};
use sentinel_harness::{Settings, Store};
use sentinel_policy::text;
use serde_json::json;

use crate::approvals::margined;
use crate::output;

#[derive(Args)]
pub struct ReviewCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List the branches that runs have made
    List,
    /// Show a branch's summary, commits, diffstat and diff
    Show { run: String },
    /// Push the commit that you have reviewed to the run's branch
    Push {
        run: String,
        /// Its whole id, as `show` prints it
        commit: String,
    },
    /// Close a review without pushing
    Reject { run: String },
    /// Send comments back to the run
    Comment {
        run: String,
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Write all of a run's work, committed or not, as a patch
    Recover {
        run: String,
        /// A new file [default: RUN.patch]
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

impl ReviewCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let settings = &Settings::load()?;
        let store = &Store::open(&settings.places.state)?;
        let find = |run: &str| Review::find(store, run);
        let review = match self.verb {
            Verb::List => return list(&Review::list(settings, store)?, self.json),
            Verb::Show { run } => return show(&find(&run)?, store, self.json),
            Verb::Push { run, commit } => find(&run)?.push(settings, store, &commit)?,
            Verb::Reject { run } => find(&run)?.reject(settings, store)?,
            Verb::Comment { run, text } => {
                let review = find(&run)?.comment(settings, store, &text.join(" "))?;
                output::note(format_args!(
                    "a service carries the run on, and so does `sentinel resume {}`",
                    review.run_id
                ));
                review
            }
            Verb::Recover { run, output } => {
                let review = find(&run)?;
                let file = output.unwrap_or_else(|| format!("{}.patch", review.run_id).into());
                let patch = review.recover(settings, store)?;
                output::new_file(&file, &patch)?;
                return output::done(format_args!(
                    "wrote `{}`, for `git apply` on {}",
                    file.display(),
                    review.base
                ));
            }
        };
        match self.json {
            true => output::fields(true, [json!(review)]),
            false => {
                output::done(format_args!("{}: {}", review.branch, text::word(&review.status)))
            }
        }
    }
}

fn list(reviews: &[Review], as_json: bool) -> anyhow::Result<ExitCode> {
    let heading = ["RUN", "STATUS", "AGENT", "CODEBASE", "SUMMARY"];
    output::listing(as_json, reviews, "no run has left work in a codebase", heading, |it| {
        let left = if it.uncommitted.is_some() { ", with uncommitted work" } else { "" };
        [
            it.run_id.clone(),
            text::word(&it.status) + left,
            it.agent.to_string(),
            it.codebase.to_string(),
            text::shorten(&it.summary, 80).into_owned(),
        ]
    })?;
    Ok(ExitCode::SUCCESS)
}

fn show(review: &Review, store: &Store, as_json: bool) -> anyhow::Result<ExitCode> {
    let changes = review.changes(store)?;
    if as_json {
        return output::fields(true, [json!(review), json!(changes)]);
    }
    let (Review { run_id, branch, codebase, base, .. }, status) = (review, review.status);
    output::line(format_args!("{branch} of {codebase}, from {base}: {}", text::word(&status)))?;
    let Some(commit) = &review.commit else {
        return output::done(format_args!("`sentinel review recover {run_id}` gives its work"));
    };
    let Changes { commits, diffstat, diff } = &changes;
    let summary = ("The agent's summary, not checked", &review.summary);
    for (heading, body) in [summary, ("Commits", commits), ("Diffstat", diffstat), ("Diff", diff)] {
        output::line(format_args!("\n{heading}\n{}", margined(body)))?;
    }
    if review.tip != *commit {
        output::line("\nThe branch has moved on since, so this cannot be pushed.")?;
    } else if matches!(status, ReviewStatus::Pending | ReviewStatus::Commented) {
        output::line(format_args!("\nTo push it: sentinel review push {run_id} {commit}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
