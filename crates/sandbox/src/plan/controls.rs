//! Files that run later, outside the sandbox, without anyone choosing to run them.

use std::ffi::OsStr;
use std::fs::{self, FileType};
use std::path::{Path, PathBuf};

/// Each name, and the directory that it must be in, if any. A directory counts with all in it.
const CONTROLS: &[(&str, &str)] = &[
    (".sentinel.yaml", ""),
    // Agents.
    ("settings.json", ".claude"),
    ("settings.local.json", ".claude"),
    ("hooks", ".claude"),
    (".mcp.json", ""),
    ("config.toml", ".codex"),
    ("hooks.json", ".codex"),
    // Shells and editors.
    (".envrc", ""),
    ("tasks.json", ".vscode"),
    ("settings.json", ".vscode"),
    ("tasks.json", ".zed"),
    // What hook managers point git at.
    (".husky", ""),
    (".githooks", ""),
    (".pre-commit-config.yaml", ""),
    ("lefthook.yml", ""),
    (".lefthook.yml", ""),
    ("lefthook-local.yml", ""),
];

/// How deep submodules may lie within a repository's directory.
const MAX_MODULE_DEPTH: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Control {
    /// No change to it is harmless.
    Whole,
    /// Some of its keys name programs.
    GitConfig,
    /// Says where a repository's own directory is, which is harmless if that one is watched.
    GitPointer,
}

/// True for the last name of a control or of its directory. Granting one by name releases it.
pub(crate) fn is_named(name: &OsStr) -> bool {
    CONTROLS.iter().any(|(own, parent)| name == *own || name == *parent)
}

/// Whether a path within a workspace is a control, or lies within one.
pub fn is_control(path: &Path) -> bool {
    let is_listed =
        |it: &Path| CONTROLS.iter().any(|(own, parent)| it.ends_with(Path::new(parent).join(own)));
    path.ancestors().any(|it| it.ends_with(".git") || is_listed(it))
}

/// The controls that one directory entry is or, for a repository's directory, holds.
pub(crate) fn find(
    name: &OsStr,
    kind: FileType,
    path: impl FnOnce() -> PathBuf,
    found: &mut Vec<(PathBuf, Control)>,
) {
    if name == ".git" {
        return if kind.is_dir() {
            in_repository(&path(), 0, found)
        } else {
            found.push((path(), Control::GitPointer))
        };
    }
    if !is_named(name) {
        return;
    }
    let path = path();
    let is_control = |(own, parent): &(&str, &str)| {
        // A symlink in a directory's place would lead past the walk.
        name == *own && path.parent().is_some_and(|it| it.ends_with(parent))
            || name == *parent && kind.is_symlink()
    };
    if CONTROLS.iter().any(is_control) {
        found.push((path, Control::Whole));
    }
}

fn in_repository(directory: &Path, depth: usize, found: &mut Vec<(PathBuf, Control)>) {
    let is_repository = depth == 0 || directory.join("HEAD").symlink_metadata().is_ok();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
        match name.to_str().filter(|_| is_repository) {
            Some("config" | "config.worktree") => found.push((entry.path(), Control::GitConfig)),
            Some("commondir") => found.push((entry.path(), Control::GitPointer)),
            Some("hooks") => found.push((entry.path(), Control::Whole)),
            Some("modules" | "worktrees") | None
                if kind.is_symlink() || depth == MAX_MODULE_DEPTH =>
            {
                found.push((entry.path(), Control::Whole))
            }
            Some("modules" | "worktrees") | None if kind.is_dir() => {
                in_repository(&entry.path(), depth + 1, found)
            }
            _ => {}
        }
    }
}
