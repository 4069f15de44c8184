//! Searching. Threads take files in order, so a result that is cut is always cut at the same place.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use ignore::overrides::OverrideBuilder;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use sentinel_datasource::{Search, SourceError};
use sentinel_policy::{Node, text};

use super::{Files, MAX_FILE_BYTES, text_of};
use crate::Answer;
use crate::page::Page;

const MAX_LINE_BYTES: usize = 300;
/// How many files a thread takes at once.
const BATCH: usize = 16;

type Lines = Vec<(u64, String)>;

/// Whether there was one. The library's own sinks need lines to be counted.
struct FirstMatch(bool);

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
        let mut globs = OverrideBuilder::new(".");
        let added = search.glob.iter().try_for_each(|it| globs.add(it).map(drop));
        let globs = added.and_then(|()| globs.build());
        let globs = globs.map_err(|it| SourceError::new(it, "write `glob` like `*.rs`"))?;
        let names = self.folder.names.as_ref().map(fs::read).transpose();
        let names = names.map_err(|it| self.unreadable(&start, it))?;
        let files: Box<dyn Iterator<Item = PathBuf> + Send> = match &names {
            Some(names) => Box::new(self.listed(names, self.relative(&start))),
            None => Box::new(self.walked(&start)),
        };
        let files = files.filter(|it| {
            let mut places = it.ancestors().enumerate().filter(|it| it.1 != Path::new(""));
            globs.is_empty() || !places.any(|(above, it)| globs.matched(it, above > 0).is_ignore())
        });

        let root = File::open(&self.folder.root).map_err(|it| self.unreadable(&start, it))?;
        let (files, count) = (Mutex::new(files.enumerate()), AtomicUsize::new(0));
        let work = || {
            let mut searcher = SearcherBuilder::new()
                .line_number(false)
                .binary_detection(BinaryDetection::quit(0))
                .build();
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
                    let lines = open(&root, &path)
                        .and_then(|file| matches(file, &mut searcher, &matcher, page));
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

    /// Paths from the root. A folder that cannot be listed is among them, and is then reported.
    fn walked(&self, start: &Path) -> impl Iterator<Item = PathBuf> + Send {
        self.walk(start).filter_map(|entry| match entry {
            Ok(it) => it.file_type().is_file().then(|| self.relative(it.path()).to_owned()),
            Err(cause) => cause.path().map(|it| self.relative(it).to_owned()),
        })
    }

    /// The same, from a snapshot's list.
    fn listed(&self, names: &[u8], start: &Path) -> impl Iterator<Item = PathBuf> + Send {
        let (mut folder, mut is_suspect) = (OsStr::new(""), false);
        names.split(|it| *it == 0).filter_map(move |name| {
            let path = Path::new(OsStr::from_bytes(name));
            let parent = path.parent().filter(|_| path.starts_with(start))?;
            if parent.as_os_str() != folder {
                (folder, is_suspect) =
                    (parent.as_os_str(), parent.iter().any(self.may_be_forbidden));
            }
            let is_suspect = is_suspect || (self.may_be_forbidden)(path.file_name()?);
            (!is_suspect || self.forbids(path, Node::File).is_none()).then(|| path.to_owned())
        })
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

/// It is known to be a regular file. Asking again would cost a tenth of a search.
fn open(root: &File, path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(openat2(root, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// A file that matches is searched again once it is masked, or a pattern could spell a secret out.
fn matches(
    mut file: File,
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    page: &Page,
) -> io::Result<Lines> {
    let (mut first, mut lines) = (FirstMatch(false), Vec::new());
    // The buffer saves the system call that looks for a byte order mark.
    let mut start = (&file).take(MAX_FILE_BYTES + 1);
    searcher.search_reader(matcher, BufReader::with_capacity(16 << 10, &mut start), &mut first)?;
    if !first.0 && start.limit() > 0 {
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
    Searcher::new().search_slice(matcher, page.masked(&text).as_bytes(), keep)?;
    Ok(lines)
}

impl Sink for FirstMatch {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, _: &SinkMatch<'_>) -> io::Result<bool> {
        self.0 = true;
        Ok(false)
    }
}
