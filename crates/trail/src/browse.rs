//! Reading part of a trail quickly, for display. Nothing here checks a signature.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;

use crate::disk::{if_present, read_line};
use crate::entry::MAX_BYTES;
use crate::error::AtPath;
use crate::{Trail, TrailError};

const BLOCK: u64 = 1 << 16;

impl Trail {
    /// Visits the lines from the byte `start` on. A trail that had to start anew may be shorter
    /// than that, and is then read whole.
    pub fn browse_from(
        &self,
        start: u64,
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<(), TrailError> {
        let path = self.path();
        let Some(mut file) = if_present(File::open(&path)).at(&path)? else { return Ok(()) };
        if start <= file.metadata().at(&path)?.len() {
            file.seek(SeekFrom::Start(start)).at(&path)?;
        }
        let mut reader = BufReader::with_capacity(BLOCK as usize, file);
        while let Some(line) = read_line(&mut reader).at(&path)? {
            if visit(&line).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Visits the lines before the byte `end`, newest first, each with the byte at which it starts.
    pub fn browse_back(
        &self,
        end: u64,
        mut visit: impl FnMut(u64, &[u8]) -> ControlFlow<()>,
    ) -> Result<(), TrailError> {
        let path = self.path();
        let Some(file) = if_present(File::open(&path)).at(&path)? else { return Ok(()) };
        // `rest` is what has been read from `start` on, and is not yet known to be a whole line.
        let (mut start, mut rest) = (end.min(file.metadata().at(&path)?.len()), Vec::new());
        while start > 0 && rest.len() <= MAX_BYTES {
            let mut block = vec![0; start.min(BLOCK) as usize];
            start -= block.len() as u64;
            file.read_exact_at(&mut block, start).at(&path)?;
            block.append(&mut rest);
            let mut after = start + block.len() as u64;
            for line in block.rsplit(|byte| *byte == b'\n') {
                let at = after - line.len() as u64;
                if at == start && start > 0 {
                    rest = line.to_vec();
                } else if !line.is_empty() && visit(at, line).is_break() {
                    return Ok(());
                }
                after = at.saturating_sub(1);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn browsing_back_finds_every_line_and_its_start_across_blocks() {
        let directory = tempfile::tempdir().unwrap();
        let trail = Trail::new(directory.path(), "test");
        let lines = [3, 65_535, 1, 200_000, 65_534, 7].map(|length| "x".repeat(length));
        let text = lines.join("\n") + "\n";
        std::fs::write(trail.path(), &text).unwrap();
        let mut found = Vec::new();
        let keep = |at, line: &[u8]| {
            found.insert(0, (at, line.len()));
            ControlFlow::Continue(())
        };
        trail.browse_back(u64::MAX, keep).unwrap();
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|it| it.0 as u64 + 1));
        assert_eq!(found, Vec::from_iter(starts.zip(lines.iter().map(String::len))));
    }
}
