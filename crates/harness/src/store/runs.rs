//! Listings of runs. None reads an event, and none costs more for the number of older runs.

use jiff::Timestamp;
use rusqlite::{Row, params_from_iter};
use sentinel_policy::text;
use serde::Serialize;

use super::{Store, time, word};
use crate::{HarnessError, Kind, Scope, Status};

const TITLE_BYTES: usize = 60;
const COLUMNS: &str = "id, status, kind, scope, agent, task, workspace, parent, created, updated, cron_job, \
    status LIKE 'waiting%' AND EXISTS (SELECT 1 FROM mail WHERE (SELECT root FROM runs AS it WHERE it.id = mail.run) = runs.id OR mail.run = runs.id)";

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct RunSummary {
    pub id: String,
    pub status: Status,
    pub kind: Kind,
    pub title: String,
    pub task: String,
    pub cron_job: Option<String>,
    pub agent: String,
    pub scope: Scope,
    pub workspace: String,
    pub parent: Option<String>,
    #[schemars(with = "String")]
    pub created: Timestamp,
    /// When its status last changed.
    #[schemars(with = "String")]
    pub updated: Timestamp,
    /// It has been answered, and only `resume` is missing.
    pub awaits_resume: bool,
}

/// Each field that is set narrows the listing.
#[derive(Clone, Default)]
pub struct RunFilter {
    /// Only runs that are older than this one.
    pub before: Option<String>,
    pub status: Option<Status>,
    pub kind: Option<Kind>,
    pub scope: Option<Scope>,
    pub cron_job: Option<String>,
}

impl Store {
    /// The newest runs first.
    pub fn runs(&self, filter: &RunFilter, limit: u32) -> Result<Vec<RunSummary>, HarnessError> {
        let conditions = [
            ("number < (SELECT number FROM runs WHERE id = ?)", filter.before.clone()),
            ("status = ?", filter.status.as_ref().map(text::word)),
            ("kind = ?", filter.kind.as_ref().map(text::word)),
            ("scope = ?", filter.scope.as_ref().map(Scope::to_string)),
            ("cron_job = ?", filter.cron_job.clone()),
        ];
        let (tests, values): (Vec<_>, Vec<_>) = conditions
            .into_iter()
            .filter_map(|(test, value)| Some((format!(" AND {test}"), value?)))
            .unzip();
        let sql = format!(
            "SELECT {COLUMNS} FROM runs WHERE true{} ORDER BY number DESC LIMIT {limit}",
            tests.concat()
        );
        self.rows(&sql, params_from_iter(values), summary)
    }

    pub fn run(&self, id: &str) -> Result<RunSummary, HarnessError> {
        let found =
            self.rows(&format!("SELECT {COLUMNS} FROM runs WHERE id = ?"), [id], summary)?.pop();
        found.ok_or_else(|| HarnessError::NotFound { what: "run", id: id.to_owned() })
    }

    /// The run and all beneath it, each after its parent.
    pub fn tree(&self, id: &str) -> Result<Vec<RunSummary>, HarnessError> {
        let sql = format!(
            "WITH RECURSIVE tree(member) AS (SELECT ? UNION ALL SELECT id FROM tree JOIN runs ON parent = member) \
             SELECT {COLUMNS} FROM tree JOIN runs ON id = member ORDER BY number"
        );
        self.rows(&sql, [id], summary)
    }

    /// The run that must be driven for this one to go on: itself, or the highest that waits for it.
    pub fn top(&self, id: &str) -> Result<String, HarnessError> {
        let mut run = self.run(id)?;
        while let Some(parent) = run.parent.as_ref().filter(|_| !run.status.has_ended()) {
            match self.run(parent)? {
                parent if parent.status.has_ended() => break,
                parent => run = parent,
            }
        }
        Ok(run.id)
    }

    /// The chat of this scope and workspace that was last used.
    pub fn latest_chat(
        &self,
        scope: &Scope,
        workspace: &str,
    ) -> Result<Option<RunSummary>, HarnessError> {
        let sql = format!(
            "SELECT {COLUMNS} FROM runs WHERE kind = 'chat' AND scope = ? AND workspace = ? ORDER BY updated DESC LIMIT 1"
        );
        Ok(self.rows(&sql, [&scope.to_string(), workspace], summary)?.pop())
    }

    /// The whole id of the one run whose id starts with `prefix`.
    pub fn find_run(&self, prefix: &str) -> Result<String, HarnessError> {
        let sql = "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || '~' AND ?1 != '' LIMIT 2";
        match self.rows(sql, [prefix], |row| Ok(row.get::<_, String>(0)?))?.as_slice() {
            [] => Err(HarnessError::NotFound { what: "run", id: prefix.to_owned() }),
            [id] => Ok(id.clone()),
            _ => Err(HarnessError::Ambiguous(prefix.to_owned())),
        }
    }
}

fn summary(row: &Row<'_>) -> Result<RunSummary, HarnessError> {
    let task: String = row.get(5)?;
    Ok(RunSummary {
        id: row.get(0)?,
        status: word(row, 1)?,
        kind: word(row, 2)?,
        scope: word(row, 3)?,
        agent: row.get(4)?,
        title: text::shorten(&task, TITLE_BYTES).into_owned(),
        task,
        workspace: row.get(6)?,
        parent: row.get(7)?,
        created: time(row, 8)?,
        updated: time(row, 9)?,
        cron_job: row.get(10)?,
        awaits_resume: row.get(11)?,
    })
}
