//! Tells losing work from clearing what can be made again.

use std::path::Path;

use super::glob;
use super::marks::{self, BENEATH};
use super::programs::has;
use super::survey::Survey;
use super::sweep::Sweep;
use crate::path::is_within;
use crate::{Access, FileKind, Locations, Node, Reason, Target};

/// Directories that a build, a package manager or a test run fills.
const GENERATED: &str = "node_modules bower_components target dist build _build out obj coverage \
    htmlcov __pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .venv venv \
    .eggs .next .nuxt .output .svelte-kit .astro .angular .turbo .vite .parcel-cache .cache \
    .docusaurus .expo .nyc_output .gradle .terraform .dart_tool .build .zig-cache zig-out \
    .stack-work dist-newstyle DerivedData Pods CMakeFiles _site storybook-static \
    playwright-report test-results .ipynb_checkpoints .sass-cache";

/// Other names that hold nothing worth keeping.
const LITTER: &str = "tmp .tmp temp logs *.egg-info cmake-build-* build-* *.pyc *.pyo *.o *.a \
    *.so *.obj *.class *.log *.log.* *.tmp *.temp *.bak *.orig *.rej *.swp *.swo *~ *.map *.pid \
    *.out *.tsbuildinfo *.profraw *.gcda *.gcno *.aux *.py[co] *.py[cod] .coverage .coverage.* \
    coverage.* lcov.info .eslintcache .DS_Store Thumbs.db CMakeCache.txt *.lock package-lock.json \
    pnpm-lock.yaml";

const SCRATCH: [&str; 6] =
    ["/tmp", "/var/tmp", "/private/tmp", "/dev/shm", "/var/folders", "/private/var/folders"];
const CACHES: [&str; 6] =
    [".cache", ".npm", ".cargo/registry", ".gradle/caches", ".m2/repository", "Library/Caches"];

/// The directories that hold the hook's settings.
const CLIENT_DIRECTORIES: [&str; 2] = [".claude", ".codex"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    /// One file, named on purpose.
    Named,
    /// Whatever a wildcard matched.
    Matched,
    /// A directory and all within it.
    Tree,
}

pub(super) fn is_generated(name: &str) -> bool {
    has(GENERATED, name)
}

fn is_litter(name: &str) -> bool {
    is_generated(name) || LITTER.split(' ').any(|it| it == name || glob::matches(it, name))
}

impl Survey<'_> {
    pub fn remove(&mut self, path: &str, extent: Extent) {
        if !self.fits(path) {
            return;
        }
        if let Some((root, name)) = path.split_once(BENEATH) {
            self.sweep(path, &Sweep::of_everything(Access::Write));
            if !is_litter(name) && !self.is_disposable(&self.spelled(&format!("{root}/x"))) {
                self.destructive(&format!("this deletes `{path}`"));
            }
            if name == "*" {
                self.displace(root);
            }
            return;
        }
        let Some(target) = self.displace(path) else { return };
        let kind = self.facts.kind(&target.resolved).filter(|_| !self.remote);
        let is_vague = !marks::is_known(path) || target.spelled.to_string_lossy().contains('…');
        let is_ours = target.resolved.starts_with(&self.locations().project);
        let loses_work = match (kind, extent) {
            (Some(FileKind::Symlink), _) => false,
            (Some(FileKind::File), Extent::Matched) => true,
            (Some(FileKind::File), _) => !is_ours || is_database(path),
            (_, Extent::Tree) => true,
            (Some(FileKind::Directory), _) => false,
            // `"$name.txt"` still names one file, while `"$anything"` may name any number.
            (None, _) => !is_ours || is_database(path) || is_vague && !names_one_file(path),
        };
        if loses_work && !self.is_disposable(&target.resolved) {
            self.destructive(&format!("this deletes `{path}`"));
        }
    }

    /// Records that a command wipes a file's content.
    pub fn erase(&mut self, path: &str) {
        let Some(target) = self.target(path).filter(|_| !path.starts_with("/dev/")) else { return };
        let exists = self.facts.kind(&target.resolved).is_some() || path.contains(BENEATH);
        if exists && !self.is_disposable(&target.resolved) {
            self.destructive(&format!("this wipes the content of `{path}`"));
        }
    }

    /// Records that whatever is at `path` is deleted, moved or replaced. A symlink there is
    /// itself the target.
    pub fn displace(&mut self, path: &str) -> Option<Target> {
        if path.is_empty() || !self.fits(path) {
            return None;
        }
        let (directory, name) = path.rsplit_once('/').unwrap_or((".", path));
        let target = if matches!(name, "" | "." | ".." | "~") {
            self.target(path)?
        } else {
            let resolved = self.target(&format!("{directory}/"))?.resolved;
            Target { spelled: self.spelled(path), resolved: resolved.join(marks::shown(name)) }
        };
        if self.remote {
            return Some(target);
        }
        let Locations { home, project, private, .. } = self.locations();
        let files = self.policy.layers().iter().map(|layer| &layer.file);
        let mut ours = files.chain(private).chain([home, project]);
        if ours.any(|it| is_within(it, &target.resolved)) {
            self.concern(
                Reason::BroadReach,
                "built-in floor",
                &format!("this covers all of `{path}`, including Sentinel's policy or state"),
                "name the files that you mean, or have a person approve it",
            );
        }
        self.guard_settings(&target);
        let is_directory = self.facts.kind(&target.resolved) == Some(FileKind::Directory);
        let node = if is_directory { Node::Directory } else { Node::File };
        self.touch(target.clone(), node, Access::Write);
        Some(target)
    }

    /// Changing a client's directory as a whole changes the settings within it.
    pub fn guard_settings(&mut self, target: &Target) {
        for end in [&target.spelled, &target.resolved] {
            if CLIENT_DIRECTORIES.iter().any(|name| end.ends_with(name)) {
                let name = if end.ends_with(".codex") { "hooks.json" } else { "settings.json" };
                let settings = Target { spelled: end.join(name), resolved: end.join(name) };
                self.touch(settings, Node::File, Access::Write);
            }
        }
    }

    pub fn is_disposable(&self, path: &Path) -> bool {
        let Locations { home, project, .. } = self.locations();
        let any_litter = |names: &Path| names.iter().any(|it| is_litter(&it.to_string_lossy()));
        if is_within(project, path) || is_within(home, path) {
            return false;
        }
        if self.made(path) {
            return true;
        }
        if let Ok(names) = path.strip_prefix(project) {
            return any_litter(names);
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Ok(names) = path.strip_prefix(home) {
            return CACHES.iter().any(|cache| names.starts_with(cache)) || is_litter(&name);
        }
        let is_scratch = |root: &&str| path.starts_with(root) && path != Path::new(root);
        SCRATCH.iter().any(is_scratch) || path.iter().count() > 3 && is_litter(&name)
    }
}

fn is_database(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| has("db sqlite sqlite3 tfstate", ending))
}

fn names_one_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    !name.contains('*') && name.chars().any(char::is_alphanumeric)
}
