//! A tree of files: a `files` source, or the snapshot of a `git` one. It follows no symlink, and
//! leaves out what the policy forbids.

mod listing;
mod map;
mod search;
mod symbols;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read as _};
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::thread;

use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use sentinel_datasource::{Folder, Query, Read, SourceError};
use sentinel_policy::document::{Document, Rules};
use sentinel_policy::{Access, Finding, Layer, Locations, Node, Policy, Trust, text};
use sentinel_sandbox::worker;
use walkdir::{DirEntry, WalkDir};

use crate::page::Page;
use crate::{Answer, confine, unsuited};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: usize = 2000;
const MAX_THREADS: usize = 8;

struct Files<'a> {
    folder: &'a Folder,
    policy: &'a Policy,
    may_be_forbidden: &'a (dyn Fn(&OsStr) -> bool + Sync),
    threads: usize,
}

pub(crate) fn answer(folder: &Folder, query: &Query, page: &mut Page) -> Answer {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    confine(&Vec::from_iter(
        folder.log.iter().chain(&folder.names).chain([&folder.root]).cloned(),
    ))?;
    let policy = &policy(folder);
    let files = Files { folder, policy, may_be_forbidden: &policy.name_filter(), threads };
    match query {
        Query::Schema(_) => files.schema(page),
        Query::Search(search) => files.search(search, page),
        Query::Read(read) => files.read(read, page),
        Query::Tree(tree) => files.tree(tree, page),
        Query::Map(map) => files.map(map, page),
        Query::Log(log) => files.log(log, page),
        Query::Sql(_) | Query::Aggregation(_) => Err(unsuited()),
    }
}

fn policy(Folder { judged_as, home, forbids, .. }: &Folder) -> Policy {
    let layers = forbids.iter().cloned().map(|(file, base, forbid)| Layer {
        file,
        base,
        trust: Trust::Accepted,
        document: Document { policy: Rules { forbid, ..Rules::default() }, ..Document::default() },
    });
    let (home, project) = (home.clone(), judged_as.clone());
    Policy::new(layers.collect(), Locations { home, project, writable: vec![], private: vec![] })
}

impl Files<'_> {
    fn read(&self, read: &Read, page: &mut Page) -> Answer {
        let path = self.locate(Some(&read.file))?;
        let (start, end) = (read.start.unwrap_or(1).max(1), read.end.unwrap_or(usize::MAX));
        let text =
            worker::open(&path).and_then(text_of).map_err(|it| self.unreadable(&path, it))?;
        // All of it is masked, since the range may hold just the middle of a key.
        let text = page.masked(&text);
        let (name, total) = (self.name(&path), text.lines().count());
        if start > end.min(total.max(1)) {
            let problem = format!("`{name}` has {total} lines, and none is in that range");
            return Err(SourceError::new(problem, "correct `start` and `end`"));
        }
        page.note(&format!("{name}, {total} lines"));
        let longest = MAX_LINE_BYTES.min(page.room() / 2);
        for (number, line) in (1..=end).zip(text.lines()).skip(start - 1) {
            let line = format!("{number}: {}", text::shorten(line, longest));
            if !page.line(&line, &format!("go on with `start: {number}`")) {
                break;
            }
        }
        Ok(())
    }

    /// The path that a model means, by a name that [`Self::name`] has shown it.
    fn locate(&self, written: Option<&str>) -> Answer<PathBuf> {
        let written = written.unwrap_or_default();
        let mut path = self.within(written.as_bytes())?;
        if path.symlink_metadata().is_err() {
            path = self.within(&Cow::from(percent_decode_str(written)))?;
        }
        let node = if path.is_dir() { Node::Directory } else { Node::File };
        if let Some(finding) = self.forbids(&path, node) {
            let problem = format!("`{}` is withheld by {}", self.name(&path), finding.rule);
            return Err(SourceError::new(problem, finding.remedy));
        }
        for step in path.ancestors().take_while(|it| it.starts_with(&self.folder.root)) {
            if step.symlink_metadata().map_err(|it| self.unreadable(step, it))?.is_symlink() {
                return Err(self.unreadable(step, io::Error::other("it is a symlink")));
            }
        }
        Ok(path)
    }

    fn within(&self, written: &[u8]) -> Answer<PathBuf> {
        let mut path = self.folder.root.clone();
        for part in Path::new(OsStr::from_bytes(written)).components() {
            match part {
                Component::RootDir | Component::CurDir => {}
                Component::Normal(name) if name != ".git" => path.push(name),
                _ => {
                    let help = "give one from its top, without `..` or `.git`";
                    return Err(SourceError::new("the path leads out of the source", help));
                }
            }
        }
        Ok(path)
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.folder.root).unwrap_or(path)
    }

    /// A path that is not one line of plain text is percent-encoded.
    fn name(&self, path: &Path) -> String {
        let path = self.relative(path);
        match path.to_str().map(text::one_line) {
            Some(Cow::Borrowed("")) => ".".to_owned(),
            Some(Cow::Borrowed(plain)) => plain.to_owned(),
            _ => {
                percent_encode(path.as_os_str().as_bytes(), &const { CONTROLS.add(b'%') }).collect()
            }
        }
    }

    fn forbids(&self, path: &Path, node: Node) -> Option<Finding> {
        self.policy.forbids(&self.folder.judged_as.join(self.relative(path)), node, Access::Read)
    }

    /// What lies at and beneath `start`, in order.
    fn walk(&self, start: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> + Send {
        let is_shown = |entry: &DirEntry| {
            let node = if entry.file_type().is_dir() { Node::Directory } else { Node::File };
            let is_forbidden = (self.may_be_forbidden)(entry.file_name())
                && self.forbids(entry.path(), node).is_some();
            entry.depth() == 0 || entry.file_name() != ".git" && !is_forbidden
        };
        let by_name = |a: &DirEntry, b: &DirEntry| a.path().as_os_str().cmp(b.path().as_os_str());
        WalkDir::new(start).sort_by(by_name).into_iter().filter_entry(is_shown)
    }

    /// The regular files, with a note if some folders could not be listed.
    fn all(&self, start: &Path, page: &mut Page) -> Vec<PathBuf> {
        let (entries, failures): (Vec<_>, Vec<_>) = self.walk(start).partition(Result::is_ok);
        if let Some(Err(first)) = failures.first() {
            let first = self.name(first.path().unwrap_or(start));
            page.note(&format!("{} folders cannot be listed, such as `{first}`", failures.len()));
        }
        let files = entries.into_iter().flatten().filter(|it| it.file_type().is_file());
        files.map(DirEntry::into_path).collect()
    }

    fn unreadable(&self, path: &Path, cause: io::Error) -> SourceError {
        let problem = format!("cannot read `{}`: {cause}", self.name(path));
        SourceError::new(problem, "`tree` lists the files; only text can be read")
    }
}

/// The text of a file that has been seen to be a regular one.
fn text_of(file: File) -> io::Result<String> {
    let (mut file, mut bytes) = (file.take(MAX_FILE_BYTES + 1), Vec::new());
    file.read_to_end(&mut bytes)?;
    match encoding_rs::UTF_8.decode(&bytes).0 {
        text if text.contains('\0') => {
            Err(io::Error::new(io::ErrorKind::InvalidData, "it is a binary file"))
        }
        _ if file.limit() == 0 => Err(io::Error::other("it is too large: the limit is 64 MiB")),
        text => Ok(text.into_owned()),
    }
}
