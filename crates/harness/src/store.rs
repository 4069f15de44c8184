//! `sentinel.db`. The events are the record; the other tables are kept in step for listing.

mod copy;
mod feed;
mod grants;
mod log;
mod needs;
mod runs;
mod usage;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

pub use self::feed::News;
pub use self::grants::Grant;
pub(crate) use self::grants::grant;
pub use self::log::History;
pub(crate) use self::log::{append, post};
pub use self::needs::{Need, Request, Settled};
pub use self::runs::{RunFilter, RunSummary};
pub use self::usage::{Grouping, Spending, UsageSummary};
pub(crate) use self::usage::{Period, Spent};
use crate::HarnessError;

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
    "
    ALTER TABLE runs ADD updated INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD kind TEXT NOT NULL DEFAULT 'task';
    ALTER TABLE runs ADD scope TEXT NOT NULL DEFAULT 'naomi';
    ALTER TABLE runs ADD workspace TEXT NOT NULL DEFAULT '';
    ALTER TABLE runs ADD parent TEXT;
    ALTER TABLE runs ADD root TEXT;
    ALTER TABLE runs ADD cron_job TEXT;
    ALTER TABLE runs ADD extensions INTEGER NOT NULL DEFAULT 0;
    UPDATE runs SET root = id, updated = created;
    CREATE INDEX runs_by_status ON runs (status);
    CREATE INDEX runs_by_kind ON runs (kind);
    CREATE INDEX runs_by_scope ON runs (scope);
    CREATE INDEX children ON runs (parent) WHERE parent IS NOT NULL;
    CREATE INDEX runs_of_jobs ON runs (cron_job) WHERE cron_job IS NOT NULL;
    CREATE INDEX chats ON runs (scope, workspace, updated) WHERE kind = 'chat';
    ALTER TABLE approvals ADD answered_by TEXT;
    ALTER TABLE approvals ADD answer TEXT;
    CREATE TABLE mail (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run TEXT NOT NULL,
        body TEXT NOT NULL
    ) STRICT;
    CREATE INDEX mail_of_runs ON mail (run);
    CREATE TABLE grants (
        id TEXT PRIMARY KEY,
        agent TEXT NOT NULL,
        workspace TEXT NOT NULL,
        run TEXT,
        tool TEXT NOT NULL,
        subject TEXT,
        granted_by TEXT NOT NULL,
        created INTEGER NOT NULL,
        used INTEGER
    ) STRICT;
    CREATE INDEX grants_of_agents ON grants (agent, workspace, tool);
    CREATE TABLE jobs (name TEXT PRIMARY KEY, timing TEXT NOT NULL, since INTEGER NOT NULL) STRICT;
    CREATE TABLE firings (
        job TEXT NOT NULL,
        due INTEGER NOT NULL,
        fate TEXT NOT NULL,
        run TEXT,
        note TEXT NOT NULL,
        PRIMARY KEY (job, due)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE dismissals (job TEXT PRIMARY KEY, due INTEGER NOT NULL) STRICT;
    CREATE TABLE notices (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        channel TEXT NOT NULL,
        body TEXT NOT NULL,
        tries INTEGER NOT NULL,
        due INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX due_notices ON notices (channel, due);
    CREATE TABLE reviews (
        run TEXT PRIMARY KEY,
        agent TEXT NOT NULL,
        codebase TEXT NOT NULL,
        status TEXT NOT NULL DEFAULT 'unrequested',
        base TEXT NOT NULL,
        tip TEXT NOT NULL,
        uncommitted TEXT,
        reviewed TEXT,
        updated INTEGER NOT NULL,
        decided_by TEXT,
        summary TEXT NOT NULL DEFAULT '',
        commits TEXT NOT NULL DEFAULT '',
        diffstat TEXT NOT NULL DEFAULT '',
        diff TEXT NOT NULL DEFAULT ''
    ) STRICT;
    CREATE INDEX reviews_by_status ON reviews (status);
",
];

const BUSY_TIME: Duration = Duration::from_secs(30);

pub struct Store {
    pub(crate) connection: Connection,
    pub(crate) state: PathBuf,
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
        connection.set_prepared_statement_cache_capacity(48);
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

    /// Where a run's large outputs are kept.
    pub(crate) fn directory(&self, run: &str) -> PathBuf {
        self.state.join("runs").join(run)
    }

    /// Removes the traces of a run that never began.
    pub(crate) fn forget(&self, run: &str) {
        let _ = fs::remove_dir(self.directory(run));
        let _ = fs::remove_file(self.directory(run).with_extension("lock"));
    }

    pub(crate) fn lock(&self, run: &str, patience: Duration) -> Result<RunLock, HarnessError> {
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
                Err(TryLockError::WouldBlock) if started.elapsed() >= patience => {
                    return Err(HarnessError::Busy(run.to_owned()));
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    /// Runs `work` while no other process can write, and keeps its changes only if it succeeds.
    pub(crate) fn transact<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let result = work(&transaction)?;
        Ok(transaction.commit().map(|()| result)?)
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&Row<'_>) -> Result<T, HarnessError>,
    ) -> Result<Vec<T>, HarnessError> {
        self.connection.prepare_cached(sql)?.query_and_then(values, read)?.collect()
    }
}

pub(crate) fn time(row: &Row<'_>, column: usize) -> Result<Timestamp, HarnessError> {
    Timestamp::from_millisecond(row.get(column)?)
        .map_err(|cause| HarnessError::Database(cause.to_string()))
}

pub(crate) fn word<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T, HarnessError> {
    Ok(serde_json::from_value(row.get::<_, String>(column)?.into())?)
}

fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T, HarnessError> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}

pub(crate) fn make_private(path: &Path) -> Result<(), HarnessError> {
    sentinel_trail::make_private(path).map_err(HarnessError::at(path))
}
