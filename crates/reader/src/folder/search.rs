//! Searching. Threads take files in order, so a result that is cut is always cut at the same place.

use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::{Bytes, Lossy};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder};
use ignore::overrides::OverrideBuilder;
use sentinel_datasource::{Search, SourceError};
use sentinel_policy::text;

use super::{Files, open, text_of};
use crate::Answer;
use crate::page::Page;

const MAX_LINE_BYTES: usize = 300;
/// How many files a thread takes at once.
const BATCH: usize = 16;

type Lines = Vec<(u64, String)>;

impl Files<'_> {
    pub(super) fn search(&self, search: &Search, page: &mut Page) -> Answer {
        let start = self.locate(search.path.as_deref())?;
        let matcher = RegexMatcherBuilder::new()
            .fixed_strings(search.regex != Some(true))
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .build(&search.query)
            .map_err(|it| SourceError::new(it, "correct `query`, which must fit on one line"))?;
        let mut globs = OverrideBuilder::new(&self.folder.root);
        let added = search.glob.iter().try_for_each(|it| globs.add(it).map(drop));
        let globs = added.and_then(|()| globs.build());
        let globs = globs.map_err(|it| SourceError::new(it, "write `glob` like `*.rs`"))?;
        let files = self.walk(&start).filter_map(|entry| match entry {
            Err(cause) => cause.path().map(Path::to_owned),
            Ok(it) if it.file_type().is_file() => {
                (!globs.matched(it.path(), false).is_ignore()).then(|| it.into_path())
            }
            Ok(_) => None,
        });

        let (files, count) = (Mutex::new(files.enumerate()), AtomicUsize::new(0));
        let work = || {
            let mut searcher =
                SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
            let (mut found, matcher) = (Vec::new(), matcher.clone());
            while count.load(Ordering::Relaxed) <= page.limits.rows {
                let Ok(batch) = files.lock().map(|mut it| Vec::from_iter(it.by_ref().take(BATCH)))
                else {
                    break;
                };
                if batch.is_empty() {
                    break;
                }
                for (index, path) in batch {
                    let lines = matches(&path, &mut searcher, &matcher, page);
                    count.fetch_add(lines.as_ref().map_or(0, Vec::len), Ordering::Relaxed);
                    if !lines.as_ref().is_ok_and(Vec::is_empty) {
                        found.push((index, path, lines));
                    }
                }
            }
            found
        };
        let mut found = thread::scope(|scope| {
            let others: Vec<_> = (1..self.threads)
                .flat_map(|_| thread::Builder::new().spawn_scoped(scope, work))
                .collect();
            let mut found = work();
            for other in others {
                found.extend(other.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
            }
            found
        });
        found.sort_by_key(|it| it.0);
        self.report(found, page);
        Ok(())
    }

    fn report(&self, found: Vec<(usize, PathBuf, io::Result<Lines>)>, page: &mut Page) {
        let mut skipped = Vec::new();
        for (_, path, lines) in found {
            let name = self.name(&path);
            let lines = lines.map_err(|it| skipped.push(format!("`{name}`: {it}")));
            let show = |(number, line)| {
                page.counted(&format!("{name}:{number}: {line}"), "narrow it with `glob` or `path`")
            };
            if !lines.into_iter().flatten().all(show) {
                return;
            }
        }
        page.or_note("no matches");
        if let Some(first) = skipped.first().map(|it| text::shorten(it, 140)) {
            page.note(&format!("{} not searched, such as {first}", skipped.len()));
        }
    }
}

/// A file that matches is searched again once it is masked, or a pattern could spell a secret out.
fn matches(
    path: &Path,
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    page: &Page,
) -> io::Result<Lines> {
    let (mut file, mut has_match, mut lines) = (open(path)?, false, Vec::new());
    let stop = Bytes(|_, _| {
        has_match = true;
        Ok(false)
    });
    searcher.search_file(matcher, &file, stop)?;
    if !has_match {
        return Ok(lines);
    }
    let text = match file.rewind().and_then(|()| text_of(file)) {
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => return Ok(lines),
        text => text?,
    };
    let keep = Lossy(|number, line| {
        lines.push((number, text::shorten(line.trim(), MAX_LINE_BYTES).into_owned()));
        Ok(lines.len() <= page.limits.rows)
    });
    searcher.search_slice(matcher, page.masked(&text).as_bytes(), keep)?;
    Ok(lines)
}
