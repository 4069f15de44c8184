//! The cards on which a person answers a run. What will really happen comes first, whole; what the
//! agent says about it is set apart.

use std::path::Path;

use maud::{Markup, html};
use sentinel_harness::{Need, PendingApproval, Request, Rule};
use sentinel_policy::Reason;

use super::act::Act;
use super::parts::{self, exact, pill, plain, quoted};
use crate::api::needs::outranks;
use crate::call::Call;
use crate::fault::Result;

pub fn need(call: &Call, need: &Need) -> Result<Markup> {
    let id = need.id();
    let act = |verb| Act::new(call, format!("POST /api/approvals/{id}/{verb}"));
    let (kind, wish, body, answer) = match &need.request {
        Request::Approval(pending) if pending.finding.rule == "approval step" => (
            pill("warn", "Approval"),
            "waits for your approval to go on".to_owned(),
            html! { (parts::command(&pending.preview)) (parts::facts([("Step", parts::codes([&pending.subject]))])) },
            html! { (act("approve").around("approve", approval_button())) (denial(act("deny"), "Why it should stop (optional)")) },
        ),
        Request::Approval(pending) => {
            let is_unknown = pending.finding.reason == Reason::OutcomeUnknown;
            let kind = if is_unknown { pill("bad", "Outcome unknown") } else { pill("warn", "Approval") };
            (kind, wish(&pending.tool), approval(call, need, pending)?, html! {
                @if outranks(pending, call) { p.quiet { "Only an admin can approve a change to an agent, a team or a job." } }
                @else { (consent(act("approve"), pending)) }
                (denial(act("deny"), "Tell the agent why not (optional)"))
            })
        }
        Request::Question { question, .. } => (
            pill("busy", "Question"),
            "asks".to_owned(),
            html! { blockquote.said { (plain(question)) } },
            act("answer").around("line", html! { input name="answer" aria-label="Your answer" placeholder="Your answer" required autocomplete="off" data-key="d"; button.primary { "Answer" } }),
        ),
        Request::Budget { message, .. } => (
            pill("warn", "Budget"),
            "has reached its budget".to_owned(),
            parts::problem(message),
            html! { div.actions {
                (act("extend").key('a').primary().button("Allow as much again"))
                (Act::new(call, format!("POST /api/runs/{}/cancel", need.root_id)).key('d').danger().button("Stop the run"))
            } },
        ),
    };
    let who = html! { @for agent in &need.delegated_by { span.quiet { (agent) " › " } } b { (need.agent) } " " (wish) };
    let meta = html! { @if need.run_id != call.text("id") { a href={ "#/runs/" (need.run_id) } { "Open the run" } " · " } (parts::ago(need.created)) };
    Ok(card(
        &format!("need-{id}"),
        html! { (kind) h2 { (who) } span.meta { (meta) } },
        body,
        answer,
    ))
}

/// `id` is also what `/ui/fate` is asked once the card no longer waits.
pub fn card(id: &str, head: Markup, body: Markup, answer: Markup) -> Markup {
    html! { article.card.need id=(id) tabindex="-1" {
        header { (head) }
        (body)
        footer { @if answer.0.is_empty() { p.quiet { "Your role can read this, and cannot answer it." } } @else { (answer) } }
    } }
}

fn wish(tool: &str) -> String {
    match tool {
        "run_command" | "Bash" => "wants to run a command".to_owned(),
        "write_file" | "Write" => "wants to write a file".to_owned(),
        "edit_file" | "Edit" | "apply_patch" => "wants to change a file".to_owned(),
        "web_fetch" => "wants to fetch a page".to_owned(),
        tool => format!("wants to use {}", sentinel_policy::text::one_line(tool)),
    }
}

fn approval(call: &Call, need: &Need, pending: &PendingApproval) -> Result<Markup> {
    let PendingApproval { id, subject, preview, finding, digest, .. } = pending;
    let resolved = pending
        .rule
        .as_ref()
        .filter(|it| it.tool.ends_with("_file"))
        .and_then(|it| it.subject.as_ref());
    let subject = resolved
        .filter(|it| Path::new(it) != Path::new(&pending.directory).join(subject))
        .unwrap_or(subject);
    let is_diff = preview != subject && preview.contains("\n@@ ");
    let target = html! { @if preview != subject && !subject.is_empty() && !subject.contains('\n') { code { (exact(subject)) } } };
    let advice =
        html! { @if finding.reason == Reason::OutcomeUnknown { ". " (quoted(&finding.remedy)) } };
    let lines = preview.lines().count();
    let directory = match Path::new(&pending.directory).strip_prefix(&call.places().home) {
        Ok(within) => Path::new("~").join(within),
        Err(_) => pending.directory.clone().into(),
    };
    Ok(html! {
        @if is_diff { (parts::diff(preview)) } @else { (parts::command(preview)) }
        (parts::facts([
            ("Length", html! { @if !is_diff && lines > 1 { b { (parts::counted(lines, "line")) } } }),
            ("Target", target),
            ("Directory", html! { code title=(pending.directory) { (exact(&directory.to_string_lossy())) } }),
            ("Why it asks", html! { (quoted(&finding.message)) (advice) " " (parts::rule(finding)) }),
            ("Bound to", html! { code title=(digest) { (digest.short()) } span.quiet { " Any change to the action voids the approval." } }),
        ]))
        @if let Some(explanation) = call.store.explanation(id)?.filter(|_| need.run_id != call.text("id")) {
            figure.claim { figcaption { "The agent's own explanation, not checked" } blockquote { (plain(&sentinel_policy::text::shorten(explanation.trim(), 1000))) } }
        }
    })
}

/// Approving is a button of its own in a form without a text field, so Enter never does it.
fn consent(approve: Act, pending: &PendingApproval) -> Markup {
    let lasting = pending.rule.as_ref().map(|Rule { tool, subject }| {
        let which = match subject {
            None => "every call of",
            Some(_) if tool.ends_with("_file") => "this very file through",
            Some(_) => "this very call of",
        };
        [
            ("run", "This run", format!("Also allows every call of `{tool}` in this run.")),
            ("always", "Always", format!("Allows {which} `{tool}` here, until you revoke it.")),
        ]
    });
    let reaches = Vec::from_iter(
        [("once", "Once", "Allows only this call.".to_owned())]
            .into_iter()
            .chain(lasting.into_iter().flatten()),
    );
    html! {
        (approve.around("approve", html! {
            div.segments role="radiogroup" aria-label="Reach" { @for (value, name, _) in &reaches {
                label { input type="radio" name="reach" value=(value) checked[*value == "once"]; span { (name) } }
            } }
            (approval_button())
            div.previews { @for (value, _, preview) in &reaches { p.quiet data-reach=(value) { (quoted(preview)) } } }
        }))
    }
}

fn approval_button() -> Markup {
    html! { button.primary type="button" data-submit data-key="a" { "Approve" } }
}

fn denial(deny: Act, hint: &str) -> Markup {
    deny.around("line", html! {
        input name="note" aria-label="Note to the agent" placeholder=(hint) autocomplete="off" data-key="d";
        button.danger { "Deny" }
    })
}
