//! `schema`, `tree` and `log`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use sentinel_datasource::{Log, Tree};
use sentinel_policy::{Node, text};

use super::Files;
use crate::page::Page;
use crate::{Answer, unsuited};

const DEFAULT_DEPTH: usize = 2;
const DEFAULT_COMMITS: usize = 20;
const SHOWN_TYPES: usize = 12;
const SHOWN_PATHS: usize = 8;

impl Files<'_> {
    pub(super) fn schema(&self, page: &mut Page) -> Answer {
        let root = self.locate(None)?;
        let (files, mut types) = (self.all(&root, page), BTreeMap::<_, usize>::new());
        files
            .iter()
            .flat_map(|it| it.extension())
            .for_each(|it| *types.entry(it).or_default() += 1);
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|it| Reverse(it.1));
        let named =
            |(kind, count): &(&OsStr, _)| format!(", {count} .{}", self.name(kind.as_ref()));
        let types: String = types.iter().take(SHOWN_TYPES).map(named).collect();
        page.line(&format!("{} files{types}", files.len()), "use `tree`");
        self.list(&root, &files, 1, page);
        Ok(())
    }

    pub(super) fn tree(&self, tree: &Tree, page: &mut Page) -> Answer {
        let start = self.locate(tree.path.as_deref())?;
        let files = self.all(&start, page);
        self.list(&start, &files, tree.depth.unwrap_or(DEFAULT_DEPTH).max(1), page);
        if files.is_empty() {
            page.note("no files");
        }
        Ok(())
    }

    /// Goes less deep than asked where that lets all of it fit.
    fn list(&self, start: &Path, files: &[PathBuf], depth: usize, page: &mut Page) {
        let mut lines = self.folded(start, files, 1);
        for deeper in 2..=depth {
            let more = self.folded(start, files, deeper);
            if more == lines {
                break;
            } else if more.iter().map(|it| it.len() + 1).sum::<usize>() >= page.room() {
                page.note(&format!("only a depth of {} fits; narrow it with `path`", deeper - 1));
                break;
            }
            lines = more;
        }
        let _ = lines.iter().all(|it| page.line(it, "narrow it with `path`"));
    }

    /// A line for each file within `depth` of `start`, and for each folder at that depth.
    pub(super) fn folded(&self, start: &Path, files: &[PathBuf], depth: usize) -> Vec<String> {
        let (kept, mut counts) = (start.components().count() + depth, Vec::<(&Path, usize)>::new());
        for file in files {
            let excess = file.components().count().saturating_sub(kept);
            let shown = file.ancestors().nth(excess).unwrap_or(file);
            match counts.last_mut() {
                Some((last, count)) if *last == shown => *count += 1,
                _ => counts.push((shown, excess.min(1))),
            }
        }
        let line = |(path, count)| match count {
            0 => self.name(path),
            1 => format!("{}/ (1 file)", self.name(path)),
            _ => format!("{}/ ({count} files)", self.name(path)),
        };
        counts.into_iter().map(line).collect()
    }

    pub(super) fn log(&self, log: &Log, page: &mut Page) -> Answer {
        let file = self.folder.log.as_ref().ok_or_else(unsuited)?;
        let bytes = fs::read(file).map_err(|it| self.unreadable("the log".as_ref(), it))?;
        // The path may have been deleted since.
        let written = log.path.as_deref().unwrap_or_default();
        let wanted = [
            self.within(written.as_bytes())?,
            self.within(&Vec::from_iter(percent_decode_str(written)))?,
        ];
        let wanted = wanted.each_ref().map(|it| self.relative(it));
        let words = log.query.as_deref().unwrap_or_default().to_lowercase();
        let (mut pieces, mut left) =
            (bytes.split(|it| *it == 0).peekable(), log.limit.unwrap_or(DEFAULT_COMMITS).max(1));
        let mut seen = 0;
        while left > 0
            && let Some([b'/', title @ ..]) = pieces.next()
        {
            seen += 1;
            let mut paths = Vec::new();
            while let Some(path) = pieces.next_if(|it| !it.starts_with(b"/")) {
                // git puts a line feed before a commit's first path.
                paths.push(path.strip_prefix(b"\n").filter(|_| paths.is_empty()).unwrap_or(path));
            }
            let title = String::from_utf8_lossy(title);
            let title = page.masked(&title);
            if !title.to_lowercase().contains(&words) {
                continue;
            }
            let paths = paths.into_iter().map(|it| Path::new(OsStr::from_bytes(it)));
            let is_shown = |path: &&Path| {
                wanted.iter().any(|it| path.starts_with(it))
                    && !path.as_os_str().is_empty()
                    && self.forbids(path, Node::File).is_none()
            };
            let mut names: Vec<_> =
                paths.filter(is_shown).take(SHOWN_PATHS + 1).map(|it| self.name(it)).collect();
            if names.is_empty() && wanted[0] != Path::new("") {
                continue;
            }
            names.iter_mut().skip(SHOWN_PATHS).for_each(|it| *it = "…".to_owned());
            let title = text::one_line(&text::shorten(&title, 300)).into_owned();
            let entry = format!("{title}\n  {}", names.join(", "));
            left = if page.counted(entry.trim_end(), "narrow it") { left - 1 } else { 0 };
        }
        page.or_note("no commits match");
        if seen == Log::MAX_COMMITS {
            page.note(&format!("only the latest {seen} commits are kept"));
        }
        Ok(())
    }
}
