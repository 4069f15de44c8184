//! Finds the files that a patch changes.

use super::survey::Survey;
use crate::Access;

const HEADERS: [&str; 4] =
    ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// The files named in Codex's `apply_patch` format.
pub(super) fn files(patch: &str) -> impl Iterator<Item = &str> {
    patch.lines().filter_map(|line| {
        HEADERS.iter().find_map(|header| line.trim_start().strip_prefix(header)).map(str::trim)
    })
}

impl Survey<'_> {
    /// Records the writes of a patch that a command applies, in Codex's format or a unified diff.
    pub fn patch(&mut self, patch: &str) {
        let unified = patch.lines().filter_map(|line| {
            let name = line.strip_prefix("+++ ").or(line.strip_prefix("--- a/"))?;
            name.strip_prefix("b/").unwrap_or(name).split('\t').next()
        });
        for file in files(patch).chain(unified) {
            self.file(file, Access::Write);
        }
    }
}
