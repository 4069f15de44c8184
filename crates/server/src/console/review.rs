//! The card on which a person reads a run's branch and decides on it.

use maud::{Markup, html};
use sentinel_harness::review::{Changes, Review, ReviewStatus};
use sentinel_host::tokens::Role::Operator;
use sentinel_policy::text;

use super::act::Act;
use super::cards;
use super::parts::{self, exact, pill, plain};
use crate::call::Call;
use crate::fault::Result;

const MAX_SHOWN_BYTES: usize = 256 << 10;

pub fn card(call: &Call, review: &Review) -> Result<Markup> {
    let Review { run_id, agent, codebase, branch, tip, .. } = review;
    let commit = review.commit.as_deref().unwrap_or_default();
    let Changes { commits, diffstat, diff } = review.changes(&call.store)?;
    let act = |verb| Act::new(call, format!("POST /api/reviews/{run_id}/{verb}"));
    // Nobody is offered to push what they were not shown.
    let is_whole = commits.len() + diffstat.len() + diff.len() <= MAX_SHOWN_BYTES;
    let head = html! {
        (pill("busy", "Review")) h2 { b { (agent) } " asks for a review" }
        span.meta { a href={ "#/runs/" (run_id) } { "Open the run" } " · " (parts::ago(review.updated)) }
    };
    let body = html! {
        pre.command { (exact(text::shorten(&diffstat, MAX_SHOWN_BYTES).trim_end())) }
        @if !is_whole { div.notice.warn { (parts::quoted(&format!("It is too large for this page. Read and push it with `sentinel review show {run_id}`."))) } }
        @else if call.may(Operator) { (parts::diff(&diff)) pre.command { (exact(commits.trim_end())) } }
        @if tip != commit { div.notice.warn { "The branch has moved on since, so this cannot be pushed. Ask the agent for a new request." } }
        (parts::facts([
            ("Goes to", html! { code { (branch) } " of " (codebase) }),
            ("Commit", html! { code title=(commit) { (format!("{commit:.12}")) } }),
        ]))
        figure.claim { figcaption { "The agent's own summary, not checked" } blockquote { (plain(&review.summary)) } }
    };
    let answer = html! { @if call.may(Operator) {
        div.actions {
            @if is_whole && tip == commit { (act("push").with("commit", commit).primary().button("Push")) }
            (act("reject").danger().button("Reject"))
        }
        (act("comment").around("line", html! {
            input name="comments" aria-label="Comments for the agent" placeholder="What should change?" required autocomplete="off" data-key="d";
            button { "Send comments" }
        }))
    } };
    // Another request makes another card, so no diff changes under a person's hand.
    Ok(cards::card(
        &format!("review-{run_id}-{}", review.updated.as_millisecond()),
        head,
        body,
        answer,
    ))
}

/// What became of a review's card.
pub fn fate(call: &Call, card: &str) -> Option<Markup> {
    let review =
        Review::find(&call.store, card.strip_prefix("review-")?.split('-').next()?).ok()?;
    let by = review.decided_by.filter(|_| review.status != ReviewStatus::Pending)?;
    Some(html! { b.verb { (text::word(&review.status)) } " by " (by) })
}
