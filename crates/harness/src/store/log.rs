//! A run's events, and its mail: events that others leave for whoever drives it.
//!
//! Only the holder of a run's lock writes its log. It moves mail into the log in one transaction,
//! so that a message, an answer or a cancellation is neither lost nor acted on twice.

use jiff::Timestamp;
use rusqlite::{Connection, params};
use sentinel_muzzle::Message;
use sentinel_policy::text;
use serde::Serialize;

use super::{Need, RunSummary, Store, json, time};
use crate::event::{Event, Logged, Status};
use crate::{HarnessError, State};

const LISTED_TASK_CHARS: usize = 140;

/// Everything about one run.
#[derive(Serialize, schemars::JsonSchema)]
pub struct History {
    /// With the whole of its task.
    #[serde(flatten)]
    pub summary: RunSummary,
    pub answer: Option<String>,
    pub error: Option<String>,
    pub needs: Vec<Need>,
    /// Every run beneath it.
    pub children: Vec<RunSummary>,
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub messages: Vec<Message>,
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub events: Vec<Logged>,
    /// Its mail.
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub queued: Vec<Event>,
}

impl Store {
    pub fn history(&self, run: &str) -> Result<History, HarnessError> {
        // One snapshot, so that the status and the events belong together.
        let _snapshot = self.connection.unchecked_transaction()?;
        let (summary, events) = (self.run(run)?, self.events(run)?);
        let state = State::of(events.iter().map(|logged| &logged.event));
        Ok(History {
            messages: state.conversation.transcript().cloned().collect(),
            summary: RunSummary { task: state.task.task, ..summary },
            answer: state.answer,
            error: state.error,
            needs: self.needs_of(run)?,
            children: self.tree(run)?.into_iter().skip(1).collect(),
            events,
            queued: self.mail(run, 0)?.into_iter().map(|it| it.1).collect(),
        })
    }

    pub fn events(&self, run: &str) -> Result<Vec<Logged>, HarnessError> {
        self.events_after(run, 0, u32::MAX)
    }

    pub fn events_after(
        &self,
        run: &str,
        seq: u32,
        limit: u32,
    ) -> Result<Vec<Logged>, HarnessError> {
        let sql = "SELECT seq, time, body FROM events JOIN runs ON run = number WHERE id = ? AND seq > ? ORDER BY seq LIMIT ?";
        self.rows(sql, params![run, seq, limit], |row| {
            Ok(Logged { seq: row.get(0)?, time: time(row, 1)?, event: json(row, 2)? })
        })
    }

    pub fn state(&self, run: &str) -> Result<State, HarnessError> {
        Ok(State::of(self.events(run)?.iter().map(|logged| &logged.event)))
    }

    /// The mail that has come after `collected`, oldest first, each with its id.
    pub fn mail(&self, run: &str, collected: i64) -> Result<Vec<(i64, Event)>, HarnessError> {
        let sql = "SELECT id, body FROM mail WHERE run = ? AND id > ? ORDER BY id";
        self.rows(sql, params![run, collected], |row| Ok((row.get(0)?, json(row, 1)?)))
    }

    /// Each run that has mail, with the id of its newest.
    pub(crate) fn addressees(&self) -> Result<Vec<(String, i64)>, HarnessError> {
        self.rows("SELECT run, max(id) FROM mail GROUP BY run", [], |row| Ok(row.try_into()?))
    }

    pub(crate) fn being_cancelled(&self) -> Result<Vec<String>, HarnessError> {
        self.rows(
            "SELECT run FROM mail WHERE body = ?",
            [serde_json::to_string(&Event::RunCancelled)?],
            |row| Ok(row.get(0)?),
        )
    }
}

/// Adds events to a run's log, and drops its mail up to `collected`.
pub(crate) fn append(
    transaction: &Connection,
    run: &str,
    events: &[Event],
    status: Status,
    collected: Option<i64>,
) -> Result<(), HarnessError> {
    let (now, status) = (Timestamp::now().as_millisecond(), text::word(&status));

    let execute = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
        transaction.prepare_cached(sql)?.execute(values)
    };
    if let Some(Event::RunStarted(task)) = events.first() {
        let words = task.task.split_whitespace().flat_map(|word| word.chars().chain([' ']));
        let listed: String = words.take(LISTED_TASK_CHARS).collect();
        let (parent, root) = task.parent.as_ref().map(|it| (&it.run, &it.root)).unzip();
        execute(
            "INSERT INTO runs (id, status, agent, task, created, updated, kind, scope, workspace, parent, root, cron_job) \
                     VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7, ?8, ?9, ifnull(?10, ?1), ?11)",
            params![
                run,
                status,
                task.speaker(),
                listed.trim_end(),
                now,
                text::word(&task.kind),
                task.scope.to_string(),
                task.perimeter.workspace.to_string_lossy(),
                parent,
                root,
                task.job.as_ref().filter(|_| parent.is_none()).map(|it| it.name.as_str())
            ],
        )?;
    }
    let sql = "SELECT number, status, (SELECT ifnull(max(seq), 0) FROM events WHERE run = number) FROM runs WHERE id = ?";
    let (number, before, last): (i64, String, u32) =
        transaction.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
    // A run waits for one thing at a time, so whatever it waited for has lapsed.
    let lapses = before != status || events.iter().any(|event| event.need().is_some());
    if lapses {
        execute("UPDATE approvals SET pending = 0 WHERE run = ? AND pending", params![number])?;
        execute(
            "UPDATE runs SET status = ?, updated = ? WHERE number = ?",
            params![status, now, number],
        )?;
    }
    for (event, seq) in events.iter().zip(last + 1..) {
        execute(
            "INSERT INTO events VALUES (?, ?, ?, ?)",
            params![number, seq, now, serde_json::to_string(event)?],
        )?;
        if let Some(id) = event.need() {
            let sql =
                "INSERT INTO approvals (id, run, seq, pending) VALUES (?, ?, ?, ? LIKE 'waiting%')";
            execute(sql, params![id, number, seq, status])?;
        }
    }
    if let Some(collected) = collected {
        execute("DELETE FROM mail WHERE run = ? AND id <= ?", params![run, collected])?;
    }
    Ok(())
}

pub(crate) fn post(connection: &Connection, run: &str, event: &Event) -> Result<(), HarnessError> {
    let sql = "INSERT INTO mail (run, body) VALUES (?, ?)";
    Ok(connection.prepare_cached(sql)?.execute([run, &serde_json::to_string(event)?]).map(drop)?)
}
