//! Approvals that a person has made to last, for one run or for good.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use super::{Need, Store, time};
use crate::event::Rule;
use crate::{HarnessError, Settings};

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Grant {
    pub id: String,
    pub agent: String,
    pub workspace: String,
    /// The one run that it holds for. Without one, it holds for the agent in that workspace.
    pub run: Option<String>,
    #[serde(flatten)]
    pub rule: Rule,
    pub by: String,
    #[schemars(with = "String")]
    pub created: Timestamp,
    #[schemars(with = "Option<String>")]
    pub last_used: Option<Timestamp>,
}

impl Store {
    /// Those that can still apply, newest first. A chat can always go on.
    pub fn grants(&self) -> Result<Vec<Grant>, HarnessError> {
        let sql = "SELECT id, agent, workspace, run, tool, subject, granted_by, created, used FROM grants WHERE run IS NULL \
            OR EXISTS (SELECT 1 FROM runs WHERE runs.id = run AND (status != 'done' OR kind = 'chat')) ORDER BY rowid DESC";
        self.rows(sql, [], |row| {
            Ok(Grant {
                id: row.get(0)?,
                agent: row.get(1)?,
                workspace: row.get(2)?,
                run: row.get(3)?,
                rule: Rule { tool: row.get(4)?, subject: row.get(5)? },
                by: row.get(6)?,
                created: time(row, 7)?,
                last_used: row.get::<_, Option<i64>>(8)?.map(|_| time(row, 8)).transpose()?,
            })
        })
    }

    /// It stops applying with the next call, in every process.
    pub fn revoke(&self, settings: &Settings, id: &str) -> Result<(), HarnessError> {
        if self.connection.execute("DELETE FROM grants WHERE id = ?", [id])? == 0 {
            return Err(HarnessError::NotFound { what: "grant", id: id.to_owned() });
        }
        settings.record_change(format!("revoke the grant {id}"))
    }

    pub fn revoke_all(&self, agent: &str) -> Result<(), HarnessError> {
        Ok(self.connection.execute("DELETE FROM grants WHERE agent = ?", [agent]).map(drop)?)
    }

    /// The id of a grant that covers this call, which is marked as used.
    pub(crate) fn use_grant(
        &self,
        run: &str,
        agent: &str,
        rule: &Rule,
    ) -> Result<Option<String>, HarnessError> {
        let sql = "SELECT grants.id FROM runs JOIN grants USING (workspace) WHERE runs.id = ?1 AND grants.agent = ?4 AND tool = ?2 \
            AND ifnull(run = ?1, true) AND (subject IS NULL OR subject = ?3)";
        let found: Option<String> = self
            .connection
            .prepare_cached(sql)?
            .query_row(params![run, rule.tool, rule.subject, agent], |row| row.get(0))
            .optional()?;
        if let Some(id) = &found {
            self.connection
                .prepare_cached("UPDATE grants SET used = ? WHERE id = ?")?
                .execute(params![Timestamp::now().as_millisecond(), id])?;
        }
        Ok(found)
    }
}

/// The grant takes the id of the approval that it came from. A subagent's is its profile's.
pub(crate) fn grant(
    connection: &Connection,
    need: &Need,
    run: Option<&str>,
    rule: &Rule,
    by: &str,
) -> Result<(), HarnessError> {
    let values = params![
        need.id(),
        need.agent.split('/').next(),
        need.workspace,
        run,
        rule.tool,
        rule.subject,
        by,
        Timestamp::now().as_millisecond()
    ];
    Ok(connection
        .execute("INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", values)
        .map(drop)?)
}
