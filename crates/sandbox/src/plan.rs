//! Works out, from the policy and the grants, which files a sandbox will see.

mod scan;
pub(crate) mod system;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sentinel_policy::document::Grants;
use sentinel_policy::path::{self, Resolution};
use sentinel_policy::{Access, Node, Policy};

use crate::protocol::{Grant, Layout, RawPath};
use crate::{SandboxError, sys};

/// Each costs a mount, and the kernel limits those.
const MAX_HIDDEN: usize = 10_000;

/// The first Landlock ABI that keeps programs from the host's sockets inside a grant.
const ABI_WITH_UNIX_SOCKETS: i32 = 9;

#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) layout: Layout,
}

/// What an access to a path would meet inside the sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// The host's own file.
    Shared,
    /// The sandbox's own `/tmp`, home, `/etc` or the like, which is not the host's.
    Private,
    Hidden,
    /// Visible, but not writable.
    ReadOnly,
    /// A file that the policy keeps from being changed.
    Frozen,
    Outside,
}

impl Plan {
    /// The paths in `grants` are absolute. Writable ones become known to `policy`.
    pub fn new(
        workspace: &Path,
        grants: &Grants,
        policy: &mut Policy,
    ) -> Result<Self, SandboxError> {
        let writes = grants.write.iter().map(PathBuf::as_path).chain([workspace]);
        let wanted = writes.map(|it| (it, Access::Write));
        let wanted = wanted.chain(grants.read.iter().map(|it| (it.as_path(), Access::Read)));
        let found = wanted.map(|(path, access)| Ok((path, resolve(path, access)?, access)));
        let found: Vec<_> = found.collect::<Result<_, SandboxError>>()?;
        let writable =
            found.iter().filter(|it| it.2 == Access::Write).map(|it| it.1.path.as_path());
        let writable: Vec<_> = writable.collect();
        writable.iter().for_each(|path| policy.add_writable(path.to_path_buf()));

        let mut layout = Layout { workspace: workspace.into(), ..Layout::default() };
        for (spelled, resolution, access) in &found {
            check(resolution, *access, &writable, policy)
                .map_err(|(cause, help)| refusal(spelled, *access, cause, help))?;
            let path = RawPath::from(&resolution.path);
            let is_covered = writable.iter().any(|it| path.starts_with(it));
            if *access == Access::Write || !is_covered {
                layout.grants.push(Grant {
                    host: path.clone(),
                    inside: path,
                    writable: is_covered,
                });
            }
            layout.links.extend(resolution.links.iter().map(|(link, to)| (link.into(), to.into())));
        }
        layout.grants.sort_by(|left, right| left.inside.cmp(&right.inside));
        // A grant within a like one adds only a mount boundary, which would break renames.
        layout.grants.dedup_by(|inner, outer| {
            inner.inside.starts_with(&*outer.inside) && inner.writable == outer.writable
        });
        layout.home = private_home(&policy.locations().home, &layout.grants).into();

        let mut plan = Self { layout };
        let exposed = grants
            .expose
            .iter()
            .map(|it| Ok([path::normalize(it), resolve(it, Access::Read)?.path]));
        let exposed: Vec<_> = exposed.collect::<Result<_, SandboxError>>()?;
        plan.protect(policy, exposed.as_flattened())?;
        Ok(plan)
    }

    fn protect(&mut self, policy: &Policy, exposed: &[PathBuf]) -> Result<(), SandboxError> {
        let hide_sockets = sys::landlock_abi().unwrap_or(0) < ABI_WITH_UNIX_SOCKETS;
        let mut scan = scan::start(policy, exposed, hide_sockets);
        let roots: Vec<&Path> = self.layout.grants.iter().map(|grant| &*grant.host).collect();
        let is_granted = |path: &Path| roots.iter().any(|root| path.starts_with(root));
        // A rule with a fixed start also binds where the walk does not go, system directories too.
        let named = policy.named_places();
        let named = named
            .iter()
            .filter(|it| !roots.contains(&it.as_path()) && (is_granted(it) || is_system(it)));
        roots.iter().copied().chain(named.map(PathBuf::as_path)).for_each(|root| scan.tree(root));
        scan.hard_links(&roots);

        // Nothing exposes Sentinel's own files, and a symlink named like a secret hides no system file.
        let private = policy.locations().private.iter();
        scan.hidden
            .extend(private.filter(|it| (is_granted(it) || is_system(it)) && it.exists()).cloned());
        let is_forbidden = |path: &Path| policy.forbids(path, Node::File, Access::Read).is_some();
        scan.hidden.retain(|path| {
            !roots.contains(&path.as_path())
                && (is_granted(path) || is_system(path) && is_forbidden(path))
        });
        if scan.hidden.len() > MAX_HIDDEN {
            return Err(SandboxError::TooManyHidden(MAX_HIDDEN));
        }
        let is_writable =
            |path: &Path| self.grant_of(path).is_some_and(|it| it.writable && *it.inside != *path);
        let (hidden, frozen) = (outermost(&scan.hidden), outermost(&scan.frozen));
        let frozen: Vec<_> = frozen.into_iter().filter(|it| is_writable(it)).collect();
        let above = hidden.iter().chain(&frozen).flat_map(|path| path.ancestors().skip(1));
        let pinned: BTreeSet<&Path> = above.filter(|it| is_writable(it)).collect();
        self.layout.pinned = pinned.into_iter().map(RawPath::from).collect();
        (self.layout.hidden, self.layout.frozen) = (hidden, frozen);
        Ok(())
    }

    /// Shows a directory of Sentinel's own, read-only, at another place.
    pub fn lend(&mut self, host: &Path, inside: &Path) {
        self.layout.grants.push(Grant {
            host: host.into(),
            inside: inside.into(),
            writable: false,
        });
    }

    pub fn workspace(&self) -> &Path {
        &self.layout.workspace
    }

    pub fn home(&self) -> &Path {
        &self.layout.home
    }

    /// `path` is absolute and free of symlinks.
    pub fn reach(&self, path: &Path, access: Access) -> Reach {
        let within = |list: &[RawPath]| list.iter().any(|it| path.starts_with(&**it));
        let under = |list: &[&str]| list.iter().any(|it| path.starts_with(it));
        let in_etc = |list: &[&str]| {
            path.strip_prefix("/etc").is_ok_and(|it| list.iter().any(|entry| it.starts_with(entry)))
        };
        let is_shared = is_system(path) || in_etc(system::ETC);
        let is_own =
            under(system::SCRATCH) || under(system::KERNEL) || path.starts_with(self.home());
        let is_own_etc =
            access == Access::Read && (path == Path::new("/etc") || in_etc(&system::OWN_ETC));
        match (self.grant_of(path), access) {
            _ if within(&self.layout.hidden) => Reach::Hidden,
            (_, Access::Write) if within(&self.layout.frozen) => Reach::Frozen,
            (Some(grant), Access::Write) if !grant.writable => Reach::ReadOnly,
            (Some(_), _) => Reach::Shared,
            (None, Access::Read) if is_shared => Reach::Shared,
            (None, Access::Write) if is_shared => Reach::ReadOnly,
            _ if is_own || is_own_etc => Reach::Private,
            (None, _) => Reach::Outside,
        }
    }

    fn grant_of(&self, path: &Path) -> Option<&Grant> {
        self.layout.grants.iter().rfind(|grant| path.starts_with(&*grant.inside))
    }
}

fn resolve(spelled: &Path, access: Access) -> Result<Resolution, SandboxError> {
    let missing =
        |cause: String| refusal(spelled, access, cause, "create it first, or correct the path");
    fs::metadata(spelled).map_err(|cause| missing(cause.to_string()))?;
    path::resolve(spelled, |link| fs::read_link(link).ok())
        .map_err(|cause| missing(cause.to_string()))
}

/// Why a path cannot be granted, and what to do.
fn check(
    resolution: &Resolution,
    access: Access,
    writable: &[&Path],
    policy: &Policy,
) -> Result<(), (String, &'static str)> {
    let (path, locations) = (&resolution.path, policy.locations());
    let narrower = "work in, or grant, a directory that holds only what the program needs";
    let planted = |(link, _): &&(PathBuf, _)| writable.iter().any(|it| link.starts_with(it));
    if let Some((link, _)) = resolution.links.iter().find(planted) {
        let cause =
            format!("`{}` is a symlink that a confined program could repoint", link.display());
        return Err((cause, "name the real path instead"));
    }
    let is_kernel =
        system::KERNEL.iter().any(|it| path.starts_with(it)) && !path.starts_with("/dev/shm");
    if path.parent().is_none()
        || is_kernel
        || ["/etc", "/run"].iter().any(|it| path == Path::new(it))
    {
        return Err(("it opens up too much of this machine".to_owned(), narrower));
    }
    if access == Access::Write && locations.home.starts_with(path) {
        return Err(("it holds your home directory".to_owned(), narrower));
    }
    if access == Access::Write
        && locations.private.first().is_some_and(|state| state.starts_with(path))
    {
        return Err(("it holds Sentinel's state".to_owned(), narrower));
    }
    let node = if path.is_dir() { Node::Directory } else { Node::File };
    match policy.forbids(path, node, access) {
        Some(finding) => {
            let cause = format!("{} (rule: {})", finding.message, finding.rule);
            Err((cause, "any forbid beats any grant; `policy.forbid.except` lifts single entries"))
        }
        None => Ok(()),
    }
}

fn refusal(path: &Path, access: Access, cause: String, help: &'static str) -> SandboxError {
    let verb =
        if access == Access::Write { "let the sandbox write" } else { "let the sandbox read" };
    SandboxError::Grant { verb, path: path.to_owned(), cause, help }
}

/// The empty home goes where the real one is, unless something else is mounted there.
fn private_home<'a>(home: &'a Path, grants: &[Grant]) -> &'a Path {
    let is_granted = grants.iter().any(|grant| home.starts_with(&*grant.inside));
    let is_reserved = home.parent().is_none()
        || is_system(home)
        || system::KERNEL.iter().any(|it| home.starts_with(it));
    if is_granted || is_reserved { Path::new("/run/sentinel/home") } else { home }
}

fn is_system(path: &Path) -> bool {
    system::DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

fn outermost(paths: &BTreeSet<PathBuf>) -> Vec<RawPath> {
    let mut paths: Vec<_> = paths.iter().map(RawPath::from).collect();
    paths.dedup_by(|inner, outer| inner.starts_with(&**outer));
    paths
}
