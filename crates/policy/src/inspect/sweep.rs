//! Finds what wildcards and recursive commands reach.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::Path;

use super::marks::{self, BENEATH, UNKNOWN};
use super::survey::{Limit, MAX_PATH, Survey};
use super::{glob, removal};
use crate::path::is_within;
use crate::{Access, FileKind, Node, Reason, Target};

/// Each entry is matched against every filter, so only this many are applied.
const MAX_FILTERS: usize = 32;

/// How a command goes through a directory.
#[derive(Clone, Default)]
pub(super) struct Sweep {
    pub writes: bool,
    /// It shows or copies whatever it meets, or it searches for secrets.
    pub exposes: bool,
    pub skips_hidden: bool,
    /// Globs on names. With none, every file counts.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl Sweep {
    pub fn of_everything(access: Access) -> Self {
        Self { writes: access == Access::Write, exposes: access == Access::Read, ..Self::default() }
    }

    fn access(&self) -> Access {
        if self.writes { Access::Write } else { Access::Read }
    }
}

impl Survey<'_> {
    /// Judges `path` and, if it is a directory, the forbidden files within. Aiming at one of
    /// those is denied, while taking one in along with the rest asks.
    pub fn sweep(&mut self, path: &str, sweep: &Sweep) {
        let (root, name) = path.split_once(BENEATH).unwrap_or((path, "*"));
        let root = if root.is_empty() { "." } else { root };
        for pattern in sweep.include.iter().take(MAX_FILTERS) {
            let directory = fixed_part(pattern.trim_start_matches("**/"));
            if !directory.is_empty() {
                self.file(&format!("{root}/{directory}"), sweep.access());
            }
        }
        let Some(root) = self.file(root, sweep.access()) else { return };
        let include = if name == "*" { sweep.include.clone() } else { vec![name.to_owned()] };
        let include: Vec<_> = (include.iter().take(MAX_FILTERS))
            .flat_map(|it| {
                let names =
                    glob::braces(last_name(it).to_owned()).unwrap_or_else(|| vec!["*".to_owned()]);
                if self.spend(Limit::Steps, names.len()) { names } else { Vec::new() }
            })
            .take(MAX_FILTERS)
            .collect();
        let aimed: Vec<_> = include.iter().filter(|it| self.aims(it, sweep.access())).collect();
        let surrounds_home = is_within(&self.locations().home, &root.resolved);
        let is_broad = sweep.exposes || surrounds_home && include.is_empty();
        if aimed.is_empty() && !is_broad
            || self.policy.forbids_either_end(&root, Node::Directory, sweep.access()).is_some()
        {
            return;
        }
        let wanted = |name: &str| match is_broad {
            true => include.is_empty() || include.iter().any(|it| glob::matches(it, name)),
            false => aimed.iter().any(|it| glob::matches(it, name)),
        };
        let Some(found) = self.first_forbidden(&root, sweep, &wanted) else { return };
        let name = found.spelled.file_name().unwrap_or_default().to_string_lossy();
        if aimed.iter().any(|it| glob::matches(it, &name)) {
            return self.touch(found, Node::File, sweep.access());
        }
        let finding = self.policy.forbids_either_end(&found, Node::File, sweep.access());
        let (root, found) = (root.spelled.display(), found.spelled.display());
        self.concern(
            Reason::BroadReach,
            &finding.map(|it| it.rule).unwrap_or_default(),
            &format!("this covers all of `{root}`, including the forbidden `{found}`"),
            "name the directories that you need, exclude that file, or have a person approve it",
        );
    }

    /// True for a glob that picks out particular files, or a kind that is forbidden by name.
    fn aims(&mut self, pattern: &str, access: Access) -> bool {
        let is_forbidden = |filler| {
            let path = self.spelled(&pattern.replace('*', filler));
            self.policy.forbids(&path, Node::File, access).is_some()
        };
        let is_extension = pattern.starts_with("*.") || pattern.trim_matches(['*', '.']).is_empty();
        (!is_extension || is_forbidden("") || is_forbidden("x")) && self.spend(Limit::Names, 16)
    }

    /// Goes breadth first, because secrets lie near the top. Dependencies and build output are
    /// skipped: they are huge, and their sample keys are nobody's secret.
    fn first_forbidden(
        &mut self,
        root: &Target,
        sweep: &Sweep,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Option<Target> {
        let policy = self.policy;
        let is_suspect = policy.name_filter();
        let excludes = |name: &str| {
            let mut patterns = sweep.exclude.iter().take(MAX_FILTERS);
            patterns.any(|it| {
                glob::matches(last_name(it.trim_end_matches(['*', '/'])), name)
                    || !it.contains('/') && glob::matches(it, name)
            })
        };
        let filters = 1 + (sweep.exclude.len() + sweep.include.len()).min(MAX_FILTERS) / 8;
        let mut waiting = VecDeque::from([(root.resolved.clone(), false)]);
        while let Some((directory, within_suspect)) = waiting.pop_front() {
            for (name, kind) in self.entries(&directory) {
                let text = name.to_string_lossy();
                let is_hidden = sweep.skips_hidden && text.starts_with('.');
                if !self.spend(Limit::Entries, filters - 1) {
                    return None;
                }
                if kind == FileKind::Symlink || is_hidden || excludes(&text) {
                    continue;
                }
                let path = directory.join(&name);
                if kind == FileKind::Directory {
                    if text != ".git" && !removal::is_generated(&text) {
                        waiting.push_back((path, within_suspect || is_suspect(&name)));
                    }
                } else if wanted(&text)
                    && (within_suspect || is_suspect(&name))
                    && self.spend(Limit::Names, 4)
                    && policy.forbids(&path, Node::File, sweep.access()).is_some()
                {
                    return Some(Target { spelled: path.clone(), resolved: path });
                }
            }
        }
        None
    }

    fn entries(&mut self, directory: &Path) -> Vec<(OsString, FileKind)> {
        if !self.spend(Limit::Entries, 4) {
            return Vec::new();
        }
        let mut entries = self.facts.list(directory, self.left(Limit::Entries) + 1);
        if !self.spend(Limit::Entries, entries.len()) {
            return Vec::new();
        }
        entries.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        entries
    }

    /// The paths that a shell pattern matches, spelled as the shell would.
    pub fn glob(&mut self, pattern: &str) -> Vec<String> {
        if pattern.len() > MAX_PATH || pattern.starts_with(UNKNOWN) || self.remote {
            return Vec::new();
        }
        let mut found = vec![String::new()];
        let mut segments = pattern.split('/').peekable();
        let mut listed = false;
        while let Some(segment) = segments.next() {
            let slash = if segments.peek().is_some() { "/" } else { "" };
            listed = glob::is_pattern(segment);
            if !self.spend(Limit::Entries, found.len()) {
                return Vec::new();
            }
            if !listed {
                let name = glob::literal(segment);
                found.iter_mut().for_each(|path| path.extend([&name, slash]));
            } else if segment == "**" && !slash.is_empty() {
                let mut next = 0;
                while let Some(directory) = found.get(next).cloned() {
                    let deeper = self.matching(&directory, "*", |it| it == FileKind::Directory);
                    found.extend(deeper.into_iter().map(|path| path + "/"));
                    next += 1;
                }
            } else {
                let fits = |kind| slash.is_empty() || kind != FileKind::File;
                let matches = found.iter().flat_map(|it| self.matching(it, segment, fits));
                found = matches.map(|path| path + slash).collect();
            }
        }
        found.retain(|path| listed || self.kind(path).is_some());
        found
    }

    fn matching(
        &mut self,
        directory: &str,
        pattern: &str,
        fits: impl Fn(FileKind) -> bool,
    ) -> Vec<String> {
        let Some(target) = self.target(directory) else { return Vec::new() };
        let shows_hidden = self.dot_glob || pattern.trim_start_matches('\\').starts_with('.');
        let entries = self.entries(&target.resolved);
        let names = entries.iter().filter(|it| fits(it.1)).map(|it| it.0.to_string_lossy());
        names
            .filter(|name| (shows_hidden || !name.starts_with('.')) && glob::matches(pattern, name))
            .map(|name| format!("{directory}{}", marks::shown(&name)))
            .collect()
    }
}

/// The directories at the start of a glob that have no wildcards.
pub(super) fn fixed_part(pattern: &str) -> String {
    let is_fixed = |name: &&str| name.ends_with('/') && !name.contains(['*', '?', '[', '{']);
    pattern.split_inclusive('/').take_while(is_fixed).collect()
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
