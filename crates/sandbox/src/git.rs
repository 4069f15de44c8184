//! Just enough of git's files to carry an identity in and to keep commands from being planted.
//! git itself is never run outside a sandbox.

use std::fs;
use std::path::{Path, PathBuf};

/// Keys that name no program and no file. A `*` stands for any subsection or key.
const INERT_KEYS: &str = "branch.*.description branch.*.merge branch.*.pushremote branch.*.rebase branch.*.remote \
    commit.gpgsign core.autocrlf core.eol core.filemode core.ignorecase core.logallrefupdates \
    core.precomposeunicode core.repositoryformatversion core.sparsecheckout core.sparsecheckoutcone core.symlinks \
    extensions.objectformat extensions.refstorage extensions.worktreeconfig fetch.prune gc.auto index.sparse \
    init.defaultbranch lfs.repositoryformatversion merge.ff pull.ff pull.rebase push.autosetupremote push.default \
    remote.*.fetch remote.*.partialclonefilter remote.*.promisor remote.*.tagopt submodule.*.active submodule.active \
    user.email user.name";

/// These are inert unless their value picks a helper program, as `ext::` does.
const URL_KEYS: &str = "remote.*.url remote.*.pushurl submodule.*.url";

/// One line of a configuration file.
#[derive(PartialEq)]
enum Line<'a> {
    /// A header, a comment or nothing.
    Structure,
    Entry {
        section: String,
        subsection: Option<&'a str>,
        key: String,
        value: &'a str,
    },
    /// Valid or not, it is not in the plain form that git itself writes.
    Odd(&'a str),
}

/// The user's name and email as a configuration file, with includes followed one level deep, and
/// the patterns that they ignore in every repository.
pub fn identity(home: &Path, project: &Path) -> (String, String) {
    let mut ignored = home.join(".config/git/ignore");
    let mut identity = String::from("[user]\n");
    let mut take = |line: &Line<'_>| match line {
        Line::Entry { section, subsection: None, key, value }
            if section == "user" && matches!(key.as_str(), "name" | "email") =>
        {
            identity += &format!("\t{key} = {value}\n");
        }
        Line::Entry { section, key, value, .. } if section == "core" && key == "excludesfile" => {
            ignored =
                sentinel_policy::path::absolute(Path::new(value.trim_matches('"')), home, home);
        }
        _ => {}
    };
    for file in [".config/git/config", ".gitconfig"].map(|name| home.join(name)) {
        let locate = |path: &str| {
            sentinel_policy::path::absolute(
                Path::new(path.trim_matches('"')),
                file.parent().unwrap_or(home),
                home,
            )
        };
        let applies = |condition: &str| {
            condition
                .strip_prefix("gitdir:")
                .is_some_and(|it| project.starts_with(locate(it.trim_end_matches("**"))))
        };
        for (_, line) in lines(&fs::read_to_string(&file).unwrap_or_default()) {
            match &line {
                Line::Entry { section, subsection, key, value }
                    if key == "path"
                        && (section == "include"
                            || section == "includeif" && subsection.is_some_and(applies)) =>
                {
                    lines(&fs::read_to_string(locate(value)).unwrap_or_default())
                        .for_each(|(_, line)| take(&line));
                }
                line => take(line),
            }
        }
    }
    (identity, fs::read_to_string(ignored).unwrap_or_default())
}

/// Where the configuration of a main tree, `file`, has moved its hooks to.
pub(crate) fn hooks_directory(file: &Path, text: &str) -> Option<PathBuf> {
    let tree = file.parent().filter(|it| it.ends_with(".git"))?.parent()?;
    let named = lines(text).filter_map(|(_, line)| match line {
        Line::Entry { section, key, value, .. } if section == "core" && key == "hookspath" => {
            Some(value)
        }
        _ => None,
    });
    Some(sentinel_policy::path::normalize(&tree.join(named.last()?.trim_matches('"'))))
}

/// `text` less the logins in its web addresses and its extra headers, if it has any.
pub(crate) fn without_logins(text: &str) -> Option<String> {
    let clean = |line: &str| {
        let (start, rest) = line.split_once("://")?;
        let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
        // A long name with no password is a token.
        (login.contains(':') || login.len() >= 20)
            .then(|| format!("{start}://{}", rest.split_at(login.len() + 1).1))
    };
    let kept = text
        .split_inclusive('\n')
        .filter(|line| !line.trim_start().to_lowercase().starts_with("extraheader"));
    Some(kept.map(|line| clean(line).unwrap_or_else(|| line.to_owned())).collect::<String>())
        .filter(|kept| kept != text)
}

/// An ignore file that names exactly those of `files` that lie in `root`.
pub fn patterns<'a>(root: &Path, files: impl Iterator<Item = &'a Path>) -> String {
    let names = files
        .filter_map(|file| file.strip_prefix(root).ok()?.to_str())
        .filter(|name| !name.contains('\n'));
    let escape = |it: char| "*?[\\ ".contains(it).then_some('\\').into_iter().chain([it]);
    names.map(|name| format!("/{}\n", String::from_iter(name.chars().flat_map(escape)))).collect()
}

/// Those of `files` that the repository at `root` tracks. An index of version 4 hides some.
pub fn tracked<'a>(root: &Path, git_directory: &Path, files: &'a [String]) -> Vec<&'a str> {
    let index = if files.is_empty() {
        Vec::new()
    } else {
        fs::read(git_directory.join("index")).unwrap_or_default()
    };
    let is_tracked = |file: &&str| {
        let Ok(path) =
            Path::new(file).strip_prefix(root).map(|it| it.as_os_str().as_encoded_bytes())
        else {
            return false;
        };
        // An entry's path follows its length and ends in a NUL.
        memchr::memmem::find(&index, &[&(path.len() as u16).to_be_bytes(), path, &[0]].concat())
            .is_some()
    };
    files.iter().map(String::as_str).filter(is_tracked).collect()
}

/// `new` without whatever it adds to `old` that could run a program, and a word on each such thing.
pub(crate) fn defuse(old: &str, new: &str) -> (String, Vec<String>) {
    let known: Vec<_> = lines(old).map(|(_, line)| line).collect();
    // Around a line that we cannot read, we cannot be sure what the others mean either.
    if old != new
        && lines(new).any(|(_, line)| matches!(line, Line::Odd(_)))
        && !only_appends_inert(old, new)
    {
        return (old.to_owned(), vec!["lines that are not in git's plain form".to_owned()]);
    }
    let (mut kept, mut dropped) = (String::new(), Vec::new());
    for (text, line) in lines(new) {
        match &line {
            Line::Entry { section, key, .. } if !line.is_inert() && !known.contains(&line) => {
                dropped.push(format!("`{section}.{key}`"))
            }
            _ => kept.push_str(text),
        }
    }
    (kept, dropped)
}

fn only_appends_inert(old: &str, new: &str) -> bool {
    let added = new
        .strip_prefix(old)
        .filter(|it| old.ends_with('\n') && !old.trim_end().ends_with('\\') && it.starts_with('['));
    added.is_some_and(|added| lines(added).all(|(_, line)| line.is_inert()))
}

impl Line<'_> {
    fn is_inert(&self) -> bool {
        let Self::Entry { section, subsection, key, value } = self else {
            return *self == Self::Structure;
        };
        let name = format!("{section}.{}{key}", if subsection.is_some() { "*." } else { "" });
        let is_in = |list: &str| list.split_whitespace().any(|listed| listed == name);
        let is_plain_url =
            !value.contains(['"', '\\']) && !value.contains("::") && !value.starts_with('-');
        is_in(INERT_KEYS) && (is_plain_url || section == "user")
            || is_in(URL_KEYS) && is_plain_url
            // A submodule's own directory is named like this, and a new repository is not bare.
            || name == "core.worktree" && value.starts_with("../../") && !value.trim_start_matches("../").contains("..")
            || name == "core.bare" && *value == "false"
    }
}

fn lines(text: &str) -> impl Iterator<Item = (&str, Line<'_>)> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let mut header = (String::new(), None);
    text.split_inclusive('\n').map(move |whole| {
        let line = whole.trim_start_matches('\u{feff}').trim_matches([' ', '\t', '\r', '\n']);
        let read = || match line.strip_prefix('[') {
            _ if line.contains(|it: char| it.is_control() && it != '\t') => None,
            _ if line.is_empty() || line.starts_with(['#', ';']) => Some((None, Line::Structure)),
            Some(inner) => {
                let inner = inner.strip_suffix(']')?;
                let (section, subsection) = match inner.split_once(" \"") {
                    Some((section, rest)) => (
                        section,
                        Some(rest.strip_suffix('"').filter(|it| !it.contains(['"', '\\']))?),
                    ),
                    None => (inner, None),
                };
                is_name(section)
                    .then(|| (Some((section.to_lowercase(), subsection)), Line::Structure))
            }
            None => {
                let (key, value) = line.split_once('=').unwrap_or((line, ""));
                let (section, subsection) = header.clone();
                let entry = Line::Entry {
                    section,
                    subsection,
                    key: key.trim_end().to_lowercase(),
                    value: value.trim_start(),
                };
                (is_name(key.trim_end()) && !line.ends_with('\\')).then_some((None, entry))
            }
        };
        let (opened, line) = read().unwrap_or((None, Line::Odd(line)));
        header = opened.unwrap_or(std::mem::take(&mut header));
        (whole, line)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "[core]\n\tpager = less\n";

    #[test]
    fn what_push_and_clone_write_is_kept() {
        let new = format!(
            "{OLD}[remote \"origin\"]\n\turl = git@a.test:x.git\n[branch \"main\"]\n\tremote = origin\n\tmerge = refs/heads/main\n"
        );
        assert_eq!(defuse(OLD, &new), (new.clone(), Vec::new()));
    }

    #[test]
    fn no_spelling_of_a_command_survives() {
        for added in [
            "\tfsmonitor = evil\n",
            "\tPager = evil\n",
            "[CORE]\n\thooksPath=evil\n",
            "[core] fsmonitor = evil\n",
            "[alias]\n\tst = !evil\n",
            "[include]\n\tpath = evil\n",
            "[filter \"x\"]\n\tclean = evil\n",
            "[remote \"o\"]\n\turl = ext::evil\n",
            "[remote \"o\"]\n\turl = ext:\"\":evil\n",
            "[remote.o]\n\tuploadpack = evil\n",
            "[user]\n\tname = a\\\n[branch \"x\"]\n\tremote = evil\n",
            "[branch \"x\"] [core]\n\tremote = a\n\tfsmonitor = evil\n",
            "[branch \"x\"]\n\tremote = a\r[core]\rfsmonitor = evil\n",
        ] {
            let (kept, dropped) = defuse(OLD, &format!("{OLD}{added}"));
            assert!(
                kept.starts_with(OLD) && !kept.contains("evil") && !dropped.is_empty(),
                "{added:?} left {kept:?}"
            );
        }
    }
}
