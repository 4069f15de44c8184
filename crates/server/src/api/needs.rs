//! Answering what runs wait for.

use hyper::StatusCode;
use schemars::JsonSchema;
use sentinel_harness::{Answer, Need, PendingApproval, Reach, Request};
use sentinel_host::tokens::Role::{Admin, Operator, Viewer};
use serde::Deserialize;

use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::{Limit, Nothing};
use crate::output::DONE;
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
struct Listed {
    /// The id of the last one on the page before.
    after: Option<String>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Approve {
    #[serde(default)]
    reach: Reach,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Deny {
    /// For the agent.
    note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reply {
    answer: String,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/approvals",
        Viewer,
        "List the approvals, questions and budgets that wait",
        |call: &Call, Listed { after, limit }| Ok(call.store.needs(after.as_deref(), limit.0)?),
    );
    routes.add(
        "POST /api/approvals/{id}/approve",
        Operator,
        "Allow a waiting call. One that changes an agent, a team or a job takes an admin",
        |call: &Call, Approve { reach }| approve(call, Answer::Approve(reach)),
    );
    routes.add(
        "POST /api/approvals/{id}/deny",
        Operator,
        "Refuse a waiting call",
        |call: &Call, Deny { note }| {
            give(call, Answer::Deny(note.filter(|it| !it.trim().is_empty())))
        },
    );
    routes.add(
        "POST /api/approvals/{id}/answer",
        Operator,
        "Answer a question",
        |call: &Call, Reply { answer }| give(call, Answer::Reply(answer)),
    );
    routes.add(
        "POST /api/approvals/{id}/extend",
        Operator,
        "Allow a run its budget once more",
        |call: &Call, Nothing| give(call, Answer::Extend),
    );
    routes.add(
        "GET /api/grants",
        Viewer,
        "List the approvals that last",
        |call: &Call, Nothing| Ok(call.store.grants()?),
    );
    routes.add(
        "DELETE /api/grants/{id}",
        Operator,
        "Have such calls ask again",
        |call: &Call, Nothing| {
            Ok(call.store.revoke(&call.settings, call.text("id")).map(|()| DONE)?)
        },
    );
}

/// Nobody approves what their role may not do directly.
pub fn outranks(pending: &PendingApproval, call: &Call) -> bool {
    pending.changes_a_definition() && !call.may(Admin)
}

fn approve(call: &Call, answer: Answer) -> Result<Need> {
    let need = answer.addressee(&call.store, call.text("id"))?;
    match &need.request {
        Request::Approval(pending) if outranks(pending, call) => Err(Fault::new(
            StatusCode::FORBIDDEN,
            format!("approving `{}` takes an admin", pending.tool),
            "ask one to approve it, or deny it",
        )),
        // By its own id, since a run's may by now stand for another call.
        _ => Ok(answer.give(&call.settings, &call.store, need.id())?),
    }
}

fn give(call: &Call, answer: Answer) -> Result<Need> {
    Ok(answer.give(&call.settings, &call.store, call.text("id"))?)
}
