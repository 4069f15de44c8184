//! The database in a backup.

use std::path::Path;

use super::{RunFilter, Store};
use crate::{HarnessError, Status, control};

impl Store {
    /// The copy is of one moment, whatever is being written meanwhile.
    pub fn copy_to(&self, file: &Path) -> Result<(), HarnessError> {
        Ok(self.connection.execute("VACUUM INTO ?", [file.to_string_lossy()]).map(drop)?)
    }

    /// Checks a copy, and readies it for use. Gives the runs that it has stopped.
    ///
    /// What runs and jobs did after the copy was made is not in it, so none may go on unasked.
    pub fn revive_copy(state: &Path) -> Result<Vec<String>, HarnessError> {
        let store = Self::open(state)?;
        let verdict: String =
            store.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(HarnessError::Database(verdict));
        }
        store.connection.pragma_update(None, "journal_mode", "WAL")?;
        store.connection.execute_batch("DELETE FROM reservations; DELETE FROM notices; UPDATE jobs SET since = unixepoch() * 1000")?;
        let running = store
            .runs(&RunFilter { status: Some(Status::Running), ..RunFilter::default() }, u32::MAX)?;
        let busy = running
            .into_iter()
            .map(|it| it.id)
            .chain(store.addressees()?.into_iter().map(|it| it.0));
        let tops = busy.map(|run| store.top(&run)).collect::<Result<Vec<_>, _>>()?;
        store.connection.execute("DELETE FROM mail", [])?;
        Ok(control::cancel_trees(&store, &tops, None)?.stopped)
    }
}
