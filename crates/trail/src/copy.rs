//! A trail in a backup.

use std::fs::{self, File};
use std::io;

use crate::error::AtPath;
use crate::{Trail, TrailError};

const RESTORED: &str = "restored-";

impl Trail {
    /// Its head, its entries, and how many bytes of those belong with that head.
    pub fn freeze(&self) -> Result<(Vec<u8>, File, u64), TrailError> {
        let freeze = || {
            let entries = File::open(self.path())?;
            entries.lock_shared()?;
            let (head, length) = (fs::read(self.head_path())?, entries.metadata()?.len());
            entries.unlock().map(|()| (head, entries, length))
        };
        let frozen: io::Result<_> = freeze();
        frozen.at(&self.path())
    }

    /// Sets a restored trail aside, as it stood at the second `made`. The original may have grown
    /// since, and extending the copy would sign a second, different checkpoint of the same size.
    pub fn close_restored(&self, made: i64) -> Result<(), TrailError> {
        let closed = Self::new(&self.directory, &format!("{}.{RESTORED}{made}", self.name()));
        fs::rename(self.head_path(), closed.head_path())
            .and_then(|()| fs::rename(self.path(), closed.path()))
            .at(&self.path())
    }

    /// The trail of this name that was being written at the second `time`.
    pub fn as_of(&self, time: i64) -> Result<Self, TrailError> {
        let made = |it: &Self| {
            it.name()
                .strip_prefix(self.name())?
                .strip_prefix('.')?
                .strip_prefix(RESTORED)?
                .parse::<i64>()
                .ok()
        };
        let closed = Self::all(&self.directory)?
            .into_iter()
            .filter(|it| made(it).is_some_and(|made| time <= made));
        Ok(closed.min_by_key(made).unwrap_or_else(|| self.clone()))
    }
}
