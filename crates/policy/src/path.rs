//! Turns a path as someone spelled it into the file that it reaches.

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
}
