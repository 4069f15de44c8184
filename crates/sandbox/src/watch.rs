//! Finds, after a sandbox has ended, the files that would run later and that no mount protected.
//!
//! A mount can only protect what exists, and git must be able to replace its configuration. So what
//! is new or changed is set aside afterwards, and what was there before is put back.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use sentinel_policy::path;
use serde::{Deserialize, Serialize};

use crate::git;
use crate::plan::controls::{self, Control};
use crate::plan::walk;
use crate::protocol::RawPath;

/// Larger controls are compared by this much, and cannot be put back.
const MAX_BYTES: u64 = 1 << 20;
/// How many levels of directories that a program has closed are opened again.
const MAX_ROUNDS: usize = 64;

/// How the controls stood at the start. It is stored, so that it can be settled after a crash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watch {
    roots: Vec<RawPath>,
    /// Not looked into: mounts protect them, or the person granted them by name.
    exempt: Vec<RawPath>,
    /// Controls whose names say nothing.
    hooks: Vec<RawPath>,
    known: BTreeMap<RawPath, Content>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Link(RawPath),
    Other,
}

impl Watch {
    pub(crate) fn new(
        roots: Vec<RawPath>,
        exempt: Vec<RawPath>,
        hooks: Vec<RawPath>,
        controls: &[(PathBuf, Control)],
    ) -> Self {
        let mut watch = Self { roots, exempt, hooks, known: BTreeMap::new() };
        watch.known = watch
            .files(controls)
            .into_iter()
            .map(|(path, _, content)| (path.into(), content))
            .collect();
        watch
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(&(1u8, self)).unwrap_or_default()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes)
            .ok()
            .and_then(|(version, watch): (u8, _)| (version == 1).then_some(watch))
    }

    /// Call it once no program is left. `run` goes into the names. Returns a line on each change.
    pub fn settle(&self, run: &str) -> Vec<String> {
        let mut report = Vec::new();
        for (path, control, now) in self.files(&self.find()) {
            let before = self.known.get(&RawPath::from(&path));
            if before.is_none() && self.is_checked_out_again(&path, &now) {
                continue;
            }
            if let Some((what, replacement)) = judge(&path, control, before, &now) {
                let aside = path.with_added_extension(format!("{run}.set-aside"));
                report.push(match set_aside(&path, &aside, replacement.as_ref()) {
                    Ok(()) => format!("`{}` would run outside the sandbox, so {what} was set aside in `{}`", path.display(), aside.display()),
                    Err(cause) => format!("`{}` would run outside the sandbox, and could NOT be set aside ({cause}); check it now", path.display()),
                });
            }
        }
        for (path, content) in
            self.known.iter().filter(|(path, _)| path.symlink_metadata().is_err())
        {
            report.extend(
                restore(path, content)
                    .is_ok()
                    .then(|| format!("`{}` was removed, and has been put back", path.display())),
            );
        }
        report
    }

    fn find(&self) -> Vec<(PathBuf, Control)> {
        let (mut found, mut pending) =
            (Vec::new(), Vec::from_iter(self.roots.iter().map(|root| root.to_path_buf())));
        for round in 0..MAX_ROUNDS {
            for root in std::mem::take(&mut pending).iter().filter(|root| !self.is_exempt(root)) {
                // A program may close a directory to us, and someone would open it again later.
                if round > 0 {
                    open_up(root);
                }
                pending.extend(walk::with_root(root, |name, kind, path| {
                    if name == ".git" && kind.is_dir() {
                        open_up(&path());
                    }
                    controls::find(name, kind, path, &mut found);
                }));
            }
        }
        found.extend(
            self.hooks
                .iter()
                .filter(|it| it.symlink_metadata().is_ok())
                .map(|it| (it.to_path_buf(), Control::Whole)),
        );
        found
    }

    /// Each control as files, with a directory's content in its place. git's samples never run.
    fn files(&self, controls: &[(PathBuf, Control)]) -> Vec<(PathBuf, Control, Content)> {
        let mut paths = BTreeMap::new();
        for (path, control) in controls.iter().filter(|(path, _)| !self.is_exempt(path)) {
            let mut pending = vec![path.clone()];
            while let Some(path) = pending.pop() {
                if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                    paths.insert(path, *control);
                    continue;
                }
                open_up(&path);
                pending.extend(
                    fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()),
                );
            }
        }
        paths.retain(|path, _| {
            path.extension().is_none_or(|it| it != "sample" && it != "set-aside")
        });
        paths
            .into_iter()
            .map(|(path, control)| (path.clone(), control, Content::of(&path)))
            .collect()
    }

    /// True for a new worktree's copy of a control that the main tree had at the start.
    fn is_checked_out_again(&self, path: &Path, content: &Content) -> bool {
        let tree = path.ancestors().skip(1).find(|it| it.join(".git").is_file());
        let Some(name) = tree.and_then(|tree| path.strip_prefix(tree).ok()) else { return false };
        let is_same = |original: PathBuf| {
            original != path
                && match self.known.get(&RawPath::from(&original)) {
                    Some(known) => known == content,
                    None => self.is_exempt(&original) && Content::of(&original) == *content,
                }
        };
        *content != Content::Other && self.roots.iter().map(|root| root.join(name)).any(is_same)
    }

    fn is_exempt(&self, path: &Path) -> bool {
        self.exempt.iter().any(|exempt| path.starts_with(&**exempt))
    }
}

/// What is wrong with a control, if anything, and what should stand in its place.
fn judge(
    path: &Path,
    control: Control,
    before: Option<&Content>,
    now: &Content,
) -> Option<(String, Option<Content>)> {
    let whole = || {
        Some((
            if before.is_some() { "the change" } else { "the new file" }.to_owned(),
            before.cloned(),
        ))
    };
    match (control, now.text(), now) {
        _ if before == Some(now) => None,
        (Control::GitConfig, Some(text), Content::File { mode, .. }) => {
            let (kept, dropped) =
                git::defuse(before.and_then(Content::text).unwrap_or_default(), text);
            let what = format!("the version with {}", dropped.join(", "));
            (!dropped.is_empty())
                .then(|| (what, Some(Content::File { bytes: kept.into(), mode: *mode })))
        }
        (Control::GitPointer, Some(text), _)
            if before.is_none() && leads_to_a_watched_place(path, text) =>
        {
            None
        }
        _ => whole(),
    }
}

/// True for what `git worktree add` and `git submodule` write.
fn leads_to_a_watched_place(pointer: &Path, text: &str) -> bool {
    let directory = pointer.parent().unwrap_or(pointer);
    let Some(target) = text.strip_prefix("gitdir: ") else {
        return text.trim_end() == "../.."
            && directory.parent().is_some_and(|it| it.ends_with("worktrees"));
    };
    let Ok(target) = path::resolve(&directory.join(target.trim_end_matches('\n')), |link| {
        fs::read_link(link).ok()
    }) else {
        return false;
    };
    let names: Vec<_> = target.path.components().map(Component::as_os_str).collect();
    let is_skipped =
        names.iter().any(|name| walk::SKIPPED_DIRECTORIES.iter().any(|skipped| name == skipped));
    let is_kept_by_git = |inside: &[_]| matches!(inside, [_, kind, _, ..] if ["modules", "worktrees"].map(std::ffi::OsStr::new).contains(kind));
    let inside = names.iter().position(|name| *name == ".git").and_then(|at| names.get(at..));
    !is_skipped
        && target.links.is_empty()
        && inside.is_some_and(|it| is_kept_by_git(it) && it.len() == 3)
}

fn set_aside(path: &Path, aside: &Path, replacement: Option<&Content>) -> io::Result<()> {
    path.parent().into_iter().for_each(open_up);
    // The program may have put something in the way.
    let _ = fs::remove_dir_all(aside);
    fs::rename(path, aside)?;
    replacement.map_or(Ok(()), |content| restore(path, content))
}

fn restore(path: &Path, content: &Content) -> io::Result<()> {
    // A directory above may have been replaced by a symlink.
    if path.parent().is_none_or(|parent| parent.canonicalize().is_ok_and(|real| real != parent)) {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    match content {
        Content::File { bytes, mode } => fs::File::options()
            .write(true)
            .create_new(true)
            .mode(*mode)
            .open(path)?
            .write_all(bytes),
        Content::Link(target) => symlink(&**target, path),
        Content::Other => Err(io::Error::other("the original was not kept")),
    }
}

fn open_up(directory: &Path) {
    if let Some(mode) = directory
        .symlink_metadata()
        .ok()
        .map(|it| it.permissions().mode())
        .filter(|mode| mode & 0o700 != 0o700)
    {
        let _ = fs::set_permissions(directory, Permissions::from_mode(mode | 0o700));
    }
}

impl Content {
    fn of(path: &Path) -> Self {
        match path.symlink_metadata() {
            Ok(it) if it.is_symlink() => {
                fs::read_link(path).map_or(Self::Other, |target| Self::Link(target.into()))
            }
            Ok(it) if it.is_file() && it.len() <= MAX_BYTES => {
                fs::read(path).map_or(Self::Other, |bytes| Self::File {
                    bytes,
                    mode: it.permissions().mode() & 0o777,
                })
            }
            _ => Self::Other,
        }
    }

    fn text(&self) -> Option<&str> {
        match self {
            Self::File { bytes, .. } => str::from_utf8(bytes).ok(),
            Self::Link(_) | Self::Other => None,
        }
    }
}
