//! What those who watch all runs need: news, totals, and the events that explain a wait.

use rusqlite::params;
use serde::Serialize;

use super::{Store, json, time, word};
use crate::event::{Event, Logged};
use crate::{HarnessError, Status};

/// An event among those of all runs.
#[derive(Serialize)]
pub struct News {
    /// It grows with each event that is stored.
    pub number: i64,
    pub run_id: String,
    #[serde(flatten)]
    pub logged: Logged,
}

impl Store {
    /// It differs after any other connection has written.
    pub fn revision(&self) -> Result<i64, HarnessError> {
        Ok(self
            .connection
            .prepare_cached("PRAGMA data_version")?
            .query_row([], |row| row.get(0))?)
    }

    pub fn latest_news(&self) -> Result<i64, HarnessError> {
        let sql = "SELECT ifnull(max(rowid), 0) FROM events";
        Ok(self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?)
    }

    pub fn news_after(&self, number: i64, limit: u32) -> Result<Vec<News>, HarnessError> {
        let sql = "SELECT events.rowid, id, seq, time, body FROM events JOIN runs ON run = number \
            WHERE events.rowid > ? ORDER BY events.rowid LIMIT ?";
        self.rows(sql, params![number, limit], |row| {
            let logged = Logged { seq: row.get(2)?, time: time(row, 3)?, event: json(row, 4)? };
            Ok(News { number: row.get(0)?, run_id: row.get(1)?, logged })
        })
    }

    pub fn census(&self) -> Result<Vec<(Status, i64)>, HarnessError> {
        let sql = "SELECT status, count(*) FROM runs GROUP BY status";
        self.rows(sql, [], |row| Ok((word(row, 0)?, row.get(1)?)))
    }

    /// What the model said as it made the call that this need is about.
    pub fn explanation(&self, need: &str) -> Result<Option<String>, HarnessError> {
        let sql = "SELECT body FROM approvals JOIN events USING (run) WHERE id = ? AND events.seq < approvals.seq \
            AND body LIKE '{\"type\":\"model_replied\"%' ORDER BY events.seq DESC LIMIT 1";
        let said = self.rows(sql, [need], |row| json(row, 0))?.pop();
        Ok(if let Some(Event::ModelReplied(reply)) = said { Some(reply.content) } else { None }
            .filter(|it| !it.trim().is_empty()))
    }
}
