//! What runs wait for a person to settle.

use jiff::Timestamp;
use rusqlite::Row;
use serde::Serialize;

use super::{Store, json, time};
use crate::event::{Event, PendingApproval};
use crate::{HarnessError, Name};

const SELECT: &str = "SELECT runs.id, root, agent, workspace, asked.time, asked.body, first.body FROM approvals \
    JOIN runs ON approvals.run = number JOIN events AS asked ON asked.run = number AND asked.seq = approvals.seq \
    JOIN events AS first ON first.run = number AND first.seq = 1";

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Need {
    pub run_id: String,
    /// The run that a person or a schedule started.
    pub root_id: String,
    pub agent: String,
    /// The agents that handed the work down to this one.
    pub delegated_by: Vec<Name>,
    pub workspace: String,
    #[schemars(with = "String")]
    pub created: Timestamp,
    #[serde(flatten)]
    pub request: Request,
}

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly all are approvals")]
pub enum Request {
    Approval(PendingApproval),
    Question { id: String, question: String },
    Budget { id: String, message: String },
}

/// A need that has lapsed has neither.
pub struct Settled {
    pub by: Option<String>,
    /// `approved`, `denied`, `answered` or `extended`.
    pub answer: Option<String>,
}

impl Need {
    pub fn id(&self) -> &str {
        match &self.request {
            Request::Approval(PendingApproval { id, .. })
            | Request::Question { id, .. }
            | Request::Budget { id, .. } => id,
        }
    }
}

impl Store {
    /// What waits, oldest run first, from the run after that of the need `after`.
    pub fn needs(&self, after: Option<&str>, limit: u32) -> Result<Vec<Need>, HarnessError> {
        let start = "ifnull((SELECT run FROM approvals WHERE id = ?), 0)";
        let sql = format!(
            "{SELECT} WHERE pending AND approvals.run > {start} ORDER BY approvals.run LIMIT ?"
        );
        self.rows(&sql, rusqlite::params![after, limit], need)
    }

    /// What this run and those beneath it wait for.
    pub fn needs_of(&self, run: &str) -> Result<Vec<Need>, HarnessError> {
        let sql = format!("{SELECT} WHERE pending AND runs.id = ?");
        let waiting = self.tree(run)?.into_iter().filter(|it| !it.status.has_ended());
        waiting
            .map(|it| self.rows(&sql, [it.id], need))
            .collect::<Result<Vec<_>, _>>()
            .map(|it| it.concat())
    }

    /// Fails if it was answered or has lapsed.
    pub fn need(&self, id: &str) -> Result<Need, HarnessError> {
        match self.need_in_any_state(id)? {
            (found, None) => Ok(found),
            (found, Some(Settled { by, .. })) => {
                Err(HarnessError::Answered { id: id.to_owned(), run: found.root_id, by })
            }
        }
    }

    pub fn need_in_any_state(&self, id: &str) -> Result<(Need, Option<Settled>), HarnessError> {
        let found = self.rows(&format!("{SELECT} WHERE approvals.id = ?"), [id], need)?.pop();
        let found =
            found.ok_or_else(|| HarnessError::NotFound { what: "approval", id: id.to_owned() })?;
        let sql = "SELECT answered_by, answer FROM approvals WHERE id = ? AND NOT pending";
        let settled =
            self.rows(sql, [id], |row| Ok(Settled { by: row.get(0)?, answer: row.get(1)? }));
        Ok((found, settled?.pop()))
    }

    pub fn count_needs(&self) -> Result<u32, HarnessError> {
        let sql = "SELECT count(*) FROM approvals WHERE pending";
        Ok(self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?)
    }
}

fn need(row: &Row<'_>) -> Result<Need, HarnessError> {
    let request = match json(row, 5)? {
        Event::ApprovalRequested(pending) => Request::Approval(pending),
        Event::QuestionAsked { id, question, .. } => Request::Question { id, question },
        Event::BudgetReached { id, message } => Request::Budget { id, message },
        _ => {
            return Err(HarnessError::Database(
                "an approval refers to another kind of event".to_owned(),
            ));
        }
    };
    let parent = if let Event::RunStarted(task) = json(row, 6)? { task.parent } else { None };
    Ok(Need {
        run_id: row.get(0)?,
        root_id: row.get(1)?,
        agent: row.get(2)?,
        delegated_by: parent.map(|it| it.agents).unwrap_or_default(),
        workspace: row.get(3)?,
        created: time(row, 4)?,
        request,
    })
}
