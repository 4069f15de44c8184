//! `request_review`.

use sentinel_guard::Permit;
use sentinel_policy::text;
use serde::{Deserialize, Serialize};

use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::cast::Cast;
use crate::review::checkout;

pub(super) const REQUEST_REVIEW: &str = "request_review";
const MAX_SUMMARY_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
struct RequestReview {
    summary: String,
}

pub(super) fn tools(cast: &Cast) -> Vec<Tool> {
    let about = "Ask the operator to review your branch. Commit everything first.";
    let fields = [("summary", "string", "What the branch changes")];
    let tool = |_| {
        Tool::of::<RequestReview>(REQUEST_REVIEW, Nature::Effect, about, &fields)
            .asking(Asks::IfConfigured)
            .routed_by("*")
    };
    cast.codebase().map(tool).into_iter().collect()
}

impl Call for RequestReview {
    fn subject(&self) -> &str {
        &self.summary
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let summary = self.summary.trim();
        if !(1..=MAX_SUMMARY_BYTES).contains(&summary.len()) {
            return Err(Failure::told("give a summary, of 16 KiB at most"));
        }
        let diffstat = checkout::request(bench.settings, bench.confined, bench.run, summary)
            .map_err(Failure::told)?;
        let diffstat = text::shorten(&diffstat, 4000);
        Ok(format!(
            "The operator will find it with `sentinel review show {}`. There is nothing more to do on this branch.\n{diffstat}",
            bench.run
        )
        .into())
    }
}
