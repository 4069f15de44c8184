//! Cuts a large output down for the model and keeps the whole of it on disk.

use std::fs;

use super::Bench;
use crate::HarnessError;
use crate::event::{Outcome, ToolResult};

/// The most of one output that a model is given.
pub(super) const MAX_SHOWN_BYTES: usize = 24 << 10;

impl Bench<'_> {
    pub(crate) fn fit(&self, result: ToolResult) -> Result<ToolResult, HarnessError> {
        self.fitted(result.outcome, result.output.as_bytes())
    }

    /// Keeps the start and the end, where commands say what they do and what went wrong.
    pub(crate) fn fitted(
        &self,
        outcome: Outcome,
        output: &[u8],
    ) -> Result<ToolResult, HarnessError> {
        if output.len() <= MAX_SHOWN_BYTES {
            return Ok(ToolResult::new(outcome, String::from_utf8_lossy(output)));
        }
        let name = format!("{}.txt", self.number);
        let path = self.outputs.join(&name);
        fs::write(&path, output).map_err(HarnessError::at(&path))?;
        let (start, rest) = output.split_at(MAX_SHOWN_BYTES / 3);
        let (dropped, end) = rest.split_at(rest.len() - MAX_SHOWN_BYTES / 3);
        let [start, end] = [start, end].map(String::from_utf8_lossy);
        let text = format!(
            "{start}\n[truncated: {} bytes cut here; the whole output is in {}]\n{end}",
            dropped.len(),
            self.confined.outputs.join(name).display()
        );
        Ok(ToolResult { saved: Some(path.display().to_string()), ..ToolResult::new(outcome, text) })
    }
}
