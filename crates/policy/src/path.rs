//! Turns a path as someone spelled it into the file that it reaches.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit on symlinks in one look-up.
const MAX_LINKS: usize = 40;

#[derive(Debug, PartialEq)]
pub struct Resolution {
    /// Free of symlinks. Names that do not exist yet are kept.
    pub path: PathBuf,
    /// Each symlink that was followed, with its content.
    pub links: Vec<(PathBuf, PathBuf)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{}` goes through more than {MAX_LINKS} symlinks\n help: remove the loop", .0.display())]
pub struct LinkLoop(PathBuf);

/// A Mac's disk takes `.ENV` for `.env`.
const IS_CASELESS: bool = cfg!(any(target_os = "macos", feature = "caseless"));

/// One spelling for all those that the disk takes for the same name.
pub(crate) fn fold_text(text: &str) -> Cow<'_, str> {
    // By way of the capitals, so that `ſ` becomes `s`.
    if IS_CASELESS {
        text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
    } else {
        text.into()
    }
}

pub(crate) fn fold(path: &Path) -> Cow<'_, Path> {
    if IS_CASELESS {
        PathBuf::from(&*fold_text(&path.to_string_lossy())).into()
    } else {
        path.into()
    }
}

pub(crate) fn is_within(path: &Path, directory: &Path) -> bool {
    fold(path).starts_with(fold(directory))
}

/// Expands `~` and starts a relative path at `directory`.
pub fn absolute(path: &Path, directory: &Path, home: &Path) -> PathBuf {
    match path.strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => directory.join(path),
    }
}

/// Removes `.` and `..` from an absolute path without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    resolve(path, |_| None).map_or_else(|LinkLoop(path)| path, |resolution| resolution.path)
}

/// Follows an absolute path as the kernel would. `read_link` gives a symlink's content.
pub fn resolve(
    path: &Path,
    read_link: impl Fn(&Path) -> Option<PathBuf>,
) -> Result<Resolution, LinkLoop> {
    let mut resolution = Resolution { path: PathBuf::from("/"), links: Vec::new() };
    match descend(&mut resolution, path, &read_link) {
        Some(()) => Ok(resolution),
        None => Err(LinkLoop(path.to_owned())),
    }
}

fn descend(
    at: &mut Resolution,
    path: &Path,
    read_link: &impl Fn(&Path) -> Option<PathBuf>,
) -> Option<()> {
    for component in path.components() {
        match component {
            Component::RootDir => at.path = PathBuf::from("/"),
            Component::CurDir | Component::Prefix(_) => {}
            Component::ParentDir => _ = at.path.pop(),
            Component::Normal(name) => {
                at.path.push(name);
                let Some(content) = read_link(&at.path) else { continue };
                if at.links.len() == MAX_LINKS {
                    return None;
                }
                at.links.push((at.path.clone(), content.clone()));
                at.path.pop();
                descend(at, &content, read_link)?;
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn reach(path: &str) -> Result<PathBuf, LinkLoop> {
        let read_link = |path: &Path| match path.to_str()? {
            "/p/keys" => Some("../home/.ssh".into()),
            "/p/loop" => Some("loop".into()),
            _ => None,
        };
        resolve(Path::new(path), read_link).map(|resolution| resolution.path)
    }

    #[test]
    fn a_parent_is_taken_after_the_symlink_before_it() {
        assert_eq!(reach("/p/keys/../.aws/new").unwrap(), Path::new("/home/.aws/new"));
        assert_eq!(normalize(Path::new("/p/keys/../.aws/new")), Path::new("/p/.aws/new"));
    }

    #[test]
    fn a_loop_is_an_error() {
        assert!(reach("/p/loop/x").is_err());
    }

    /// Replaces each link with its content in the list of names still to be walked.
    fn model(path: &str, links: &[(String, String)]) -> Option<String> {
        let (mut at, mut followed) = (Vec::new(), 0);
        let mut waiting: Vec<_> = path.rsplit('/').collect();
        while let Some(name) = waiting.pop() {
            match name {
                "" | "." => continue,
                ".." => _ = at.pop(),
                _ => {
                    at.push(name);
                    let here = format!("/{}", at.join("/"));
                    let Some((_, content)) = links.iter().find(|it| it.0 == here) else { continue };
                    followed += 1;
                    if followed > MAX_LINKS {
                        return None;
                    }
                    at.truncate(if content.starts_with('/') { 0 } else { at.len() - 1 });
                    waiting.extend(content.rsplit('/'));
                }
            }
        }
        Some(format!("/{}", at.join("/")))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn resolving_agrees_with_a_naive_walk(
            path in r"(/(a|b|c|\.|\.\.|)){1,7}",
            links in prop::collection::vec(("(/[abc]){1,2}", r"/?(a|b|\.\.)(/(a|c|\.\.)){0,2}"), 0..4),
        ) {
            let read_link = |path: &Path| {
                links.iter().find(|it| Path::new(&it.0) == path).map(|it| PathBuf::from(&it.1))
            };
            let resolved = resolve(Path::new(&path), read_link).ok().map(|it| it.path);
            prop_assert_eq!(resolved, model(&path, &links).map(PathBuf::from));
        }
    }
}
