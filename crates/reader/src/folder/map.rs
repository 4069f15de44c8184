//! The shape of a codebase, cut to fit a budget. Only the files that it shows are parsed.

use std::path::{Path, PathBuf};

use sentinel_datasource::Map;
use sentinel_sandbox::worker;
use tree_sitter::Parser;

use super::symbols::Language;
use super::{Files, text_of};
use crate::Answer;
use crate::page::Page;

const MIN_BUDGET: usize = 1000;
/// However many files there are, each may use this much.
const MIN_SHARE: usize = 200;
/// Anything larger is almost always generated.
const MAX_SOURCE_BYTES: u64 = 512 << 10;
/// What lies in these comes last.
const MINOR: &[&str] = &[
    "__tests__",
    "benches",
    "dist",
    "examples",
    "fixtures",
    "node_modules",
    "test",
    "testdata",
    "tests",
    "third_party",
    "vendor",
];

impl Files<'_> {
    pub(super) fn map(&self, map: &Map, page: &mut Page) -> Answer {
        let budget = map.budget.unwrap_or(usize::MAX).max(MIN_BUDGET);
        page.limits.bytes = page.limits.bytes.min(budget);
        let start = self.locate(map.path.as_deref())?;
        let files = self.all(&start, page);
        let mut sources: Vec<_> =
            files.iter().filter_map(|it| Some((it, Language::of(it)?))).collect();
        sources.sort_by_cached_key(|(path, _)| {
            let path = path.strip_prefix(&start).unwrap_or(path);
            (path.iter().any(|part| MINOR.iter().any(|it| part == *it)), path.iter().count())
        });

        // The last quarter is for the folders of what is left.
        let (mut room, mut parser, mut lines) = (page.room() / 4 * 3, Parser::new(), Vec::new());
        for (done, (path, language)) in sources.iter().enumerate() {
            let share = (room / (sources.len() - done)).max(MIN_SHARE);
            let line = self.outline(path, *language, &mut parser, share);
            let Some(less) = room.checked_sub(line.len() + 1) else { break };
            room = less;
            lines.push((*path, line));
        }
        lines.sort();
        let is_left = |path: &&PathBuf| lines.binary_search_by_key(path, |it| it.0).is_err();
        let left: Vec<_> = files.iter().filter(is_left).cloned().collect();
        let remedy = "give a `path` to map one folder";
        let _ = lines.iter().all(|it| page.line(&it.1, remedy));
        if files.is_empty() {
            page.note("no files");
        } else if lines.len() < sources.len() {
            let (shown, all) = (lines.len(), sources.len());
            page.note(&format!("{shown} of {all} source files fit; {remedy}. The rest:"));
        } else if !left.is_empty() {
            page.note("other files:");
        }
        let _ = self.folded(&start, &left, 1).iter().all(|it| page.line(it, remedy));
        Ok(())
    }

    fn outline(
        &self,
        path: &Path,
        language: Language,
        parser: &mut Parser,
        share: usize,
    ) -> String {
        let mut line = self.name(path);
        if path.metadata().is_ok_and(|it| it.len() > MAX_SOURCE_BYTES) {
            return line + " (too large to map)";
        }
        let symbols = match worker::open(path).and_then(text_of) {
            Ok(text) => language.symbols(parser, &text),
            Err(cause) => return format!("{line} ({cause})"),
        };
        for (index, symbol) in symbols.iter().enumerate() {
            line += if index == 0 { ": " } else { ", " };
            if line.len() + symbol.len() > share {
                return format!("{line}{} more", symbols.len() - index);
            }
            line += symbol;
        }
        line
    }
}
