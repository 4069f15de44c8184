//! `sentinel.db`. The events are the record; the other tables are kept in step for listing.

mod usage;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use sentinel_policy::text;
use serde::Serialize;

pub use self::usage::{Grouping, UsageSummary};
pub(crate) use self::usage::{Period, Spent};
use crate::HarnessError;
use crate::event::{Event, Logged, PendingApproval, Status};

/// Each entry takes the database from its index to the next version.
const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        status TEXT NOT NULL,
        agent TEXT NOT NULL,
        task TEXT NOT NULL,
        created INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE events (
        run INTEGER NOT NULL REFERENCES runs,
        seq INTEGER NOT NULL,
        time INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (run, seq)
    ) STRICT;
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY,
        run INTEGER NOT NULL REFERENCES runs,
        seq INTEGER NOT NULL,
        pending INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX pending_approvals ON approvals (run) WHERE pending;
",
    usage::SCHEMA,
];

const BUSY_TIME: Duration = Duration::from_secs(30);
/// A process that has just parked a run holds it for a moment longer.
const LOCK_TIME: Duration = Duration::from_secs(2);
const LISTED_TASK_CHARS: usize = 140;

pub struct Store {
    connection: Connection,
    state: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct RunSummary {
    pub id: String,
    pub status: Status,
    /// Its approval has been answered, and only `resume` is missing.
    pub awaits_resume: bool,
    pub agent: String,
    pub task: String,
    pub created: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct ApprovalSummary {
    pub run_id: String,
    pub created: Timestamp,
    #[serde(flatten)]
    pub approval: PendingApproval,
}

/// Whoever holds this drives the run. The kernel frees it when that process dies.
pub(crate) struct RunLock {
    _file: File,
}

impl Store {
    pub fn open(state: &Path) -> Result<Self, HarnessError> {
        let path = state.join("sentinel.db");
        // Conversations are private even in a state directory that others may list. Closing any
        // descriptor of an open database would drop its locks, so this never opens an existing one.
        make_private(state)?;
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let connection = Connection::open(&path)?;
        connection.busy_timeout(BUSY_TIME)?;
        // A checkpoint at every exit would cost a short run more than all of its own writes.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 256")?;
        let mut store = Self { connection, state: state.to_owned() };
        if store.version()? as usize != MIGRATIONS.len() {
            store.migrate()?;
        }
        Ok(store)
    }

    fn version(&self) -> rusqlite::Result<u32> {
        self.connection.pragma_query_value(None, "user_version", |row| row.get(0))
    }

    fn migrate(&mut self) -> Result<(), HarnessError> {
        // SQLite does not wait for a change of journal mode, so first users take turns.
        let turn =
            File::open(&self.state).and_then(|directory| directory.lock().map(|()| directory));
        let _turn = turn.map_err(HarnessError::at(&self.state))?;
        let version = self.version()?;
        let steps =
            MIGRATIONS.get(version as usize..).ok_or(HarnessError::NewerDatabase(version))?;
        self.connection.pragma_update(None, "journal_mode", "WAL")?;
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        steps.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        Ok(transaction.commit()?)
    }

    /// Adds events to a run's log, all or none. The caller holds the run's lock.
    pub(crate) fn append(&mut self, run: &str, events: &[Event]) -> Result<(), HarnessError> {
        let now = Timestamp::now().as_millisecond();
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let execute = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
            transaction.prepare_cached(sql)?.execute(values)
        };
        if let Some(Event::RunStarted(task)) = events.first() {
            let flattened = task.task.split_whitespace().collect::<Vec<_>>().join(" ");
            let listed: String = flattened.chars().take(LISTED_TASK_CHARS).collect();
            let sql = "INSERT INTO runs (id, status, agent, task, created) VALUES (?, 'running', ?, ?, ?)";
            execute(sql, params![run, task.agent, listed, now])?;
        }
        let sql = "SELECT number, status, (SELECT ifnull(max(seq), 0) FROM events WHERE run = number) FROM runs WHERE id = ?";
        let (number, status, last): (i64, String, u32) =
            transaction.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
        for (event, seq) in events.iter().zip(last + 1..) {
            execute(
                "INSERT INTO events VALUES (?, ?, ?, ?)",
                params![number, seq, now, serde_json::to_string(event)?],
            )?;
            match event {
                Event::ApprovalRequested(pending) => execute(
                    "INSERT INTO approvals VALUES (?, ?, ?, 1)",
                    params![pending.id, number, seq],
                )?,
                Event::ApprovalAnswered { .. } | Event::RunFailed { .. } | Event::RunCancelled => {
                    execute(
                        "UPDATE approvals SET pending = 0 WHERE run = ? AND pending",
                        params![number],
                    )?
                }
                _ => 0,
            };
        }
        let latest = events.iter().rev().find_map(Event::status).map(|it| text::word(&it));
        if let Some(latest) = latest.filter(|latest| *latest != status) {
            execute("UPDATE runs SET status = ? WHERE number = ?", params![latest, number])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn events(&self, run: &str) -> Result<Vec<Logged>, HarnessError> {
        let sql = "SELECT seq, time, body FROM events JOIN runs ON run = number WHERE id = ? ORDER BY seq";
        self.rows(sql, [run], |row| {
            Ok(Logged { seq: row.get(0)?, time: time(row, 1)?, event: event(row, 2)? })
        })
    }

    /// The newest runs first. The cost does not grow with the number of older ones.
    pub fn runs(&self, limit: u32) -> Result<Vec<RunSummary>, HarnessError> {
        self.rows(
            "SELECT id, status, agent, task, created, status = 'waiting_approval' AND NOT EXISTS \
             (SELECT 1 FROM approvals WHERE run = number AND pending) FROM runs ORDER BY number DESC LIMIT ?",
            [limit],
            |row| {
                let status = serde_json::from_value(row.get::<_, String>(1)?.into())?;
                Ok(RunSummary {
                    id: row.get(0)?,
                    status,
                    awaits_resume: row.get(5)?,
                    agent: row.get(2)?,
                    task: row.get(3)?,
                    created: time(row, 4)?,
                })
            },
        )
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

    /// The approvals that wait for a person, oldest run first.
    pub fn approvals(&self) -> Result<Vec<ApprovalSummary>, HarnessError> {
        let sql = "SELECT runs.id, time, body FROM approvals JOIN events USING (run, seq) JOIN runs ON run = number WHERE pending ORDER BY run";
        self.rows(sql, [], |row| match event(row, 2)? {
            Event::ApprovalRequested(approval) => {
                Ok(ApprovalSummary { run_id: row.get(0)?, created: time(row, 1)?, approval })
            }
            _ => Err(HarnessError::Database(
                "an approval refers to another kind of event".to_owned(),
            )),
        })
    }

    pub(crate) fn run_of_approval(&self, id: &str) -> Result<Option<String>, HarnessError> {
        let sql = "SELECT runs.id FROM approvals JOIN runs ON run = number WHERE approvals.id = ?";
        Ok(self.connection.query_row(sql, [id], |row| row.get(0)).optional()?)
    }

    /// Where a run's large outputs are kept.
    pub(crate) fn directory(&self, run: &str) -> PathBuf {
        self.state.join("runs").join(run)
    }

    /// Removes the traces of a run that never began.
    pub(crate) fn forget(&self, run: &str) {
        let _ = fs::remove_dir(self.directory(run));
        let _ = fs::remove_file(self.directory(run).with_extension("lock"));
    }

    pub(crate) fn lock(&self, run: &str) -> Result<RunLock, HarnessError> {
        // The sandbox can read the run's directory, and so could hold a lock on it.
        let path = self.directory(run).with_extension("lock");
        make_private(&self.directory(run))?;
        let failed = |cause: io::Error| HarnessError::File { path: path.clone(), cause };
        let file =
            File::options().append(true).create(true).mode(0o600).open(&path).map_err(failed)?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(RunLock { _file: file }),
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
                Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_TIME => {
                    return Err(HarnessError::Busy(run.to_owned()));
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&Row<'_>) -> Result<T, HarnessError>,
    ) -> Result<Vec<T>, HarnessError> {
        self.connection.prepare(sql)?.query_and_then(values, read)?.collect()
    }
}

fn time(row: &Row<'_>, column: usize) -> Result<Timestamp, HarnessError> {
    Timestamp::from_millisecond(row.get(column)?)
        .map_err(|cause| HarnessError::Database(cause.to_string()))
}

fn event(row: &Row<'_>, column: usize) -> Result<Event, HarnessError> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}

pub(crate) fn make_private(path: &Path) -> Result<(), HarnessError> {
    sentinel_trail::make_private(path).map_err(HarnessError::at(path))
}
