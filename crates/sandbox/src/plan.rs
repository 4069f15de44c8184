//! Works out, from the policy and the grants, which files a sandbox will see.

pub(crate) mod controls;
mod mode;
mod scan;
pub(crate) mod system;
mod toolchains;
pub(crate) mod walk;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sentinel_policy::document::Grants;
use sentinel_policy::path::{self, Resolution};
use sentinel_policy::{Access, Node, Policy};

use self::controls::Control;
pub use self::walk::is_skipped;
use crate::protocol::{Grant, Layout, RawPath};
use crate::{SandboxError, git, sys};

/// Each costs a mount, and the kernel limits those.
const MAX_HIDDEN: usize = 10_000;

/// The first Landlock ABI that keeps programs from the host's sockets inside a grant.
const ABI_WITH_UNIX_SOCKETS: i32 = 9;

#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) layout: Layout,
    /// The writable grants of the host's own files.
    roots: Vec<PathBuf>,
    controls: Vec<(PathBuf, Control)>,
    /// Controls that a person has granted by name.
    released: Vec<PathBuf>,
    /// Forbidden files that programs may read.
    exposed: Vec<PathBuf>,
    /// The directories that `core.hooksPath` names.
    hooks: Vec<PathBuf>,
    /// git's configuration files that hold a login, each with its text less the logins.
    logins: Vec<(PathBuf, String)>,
    pub(crate) variables: Vec<(&'static str, PathBuf)>,
    /// Where `sentinel-worker` is inside, if it was lent.
    pub(crate) worker: Option<PathBuf>,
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
        layout.grants.sort_by(|left, right| Path::cmp(&left.inside, &right.inside));
        // A grant within a like one adds only a mount boundary, which would break renames.
        layout.grants.dedup_by(|inner, outer| {
            inner.inside.starts_with(&*outer.inside) && inner.writable == outer.writable
        });
        layout.home = private_home(&policy.locations().home, &layout.grants).into();

        let exposed = grants
            .expose
            .iter()
            .map(|it| Ok([path::normalize(it), resolve(it, Access::Read)?.path]));
        let exposed: Vec<_> = exposed.collect::<Result<_, SandboxError>>()?;
        let released = writable
            .iter()
            .filter(|it| **it != workspace && it.file_name().is_some_and(controls::is_named));
        let released = released.map(|it| it.to_path_buf()).collect();
        let roots =
            layout.grants.iter().filter(|it| it.writable).map(|it| it.host.to_path_buf()).collect();
        let (exposed, controls, variables) = (exposed.into_flattened(), Vec::new(), Vec::new());
        let mut plan = Self {
            worker: None,
            layout,
            roots,
            controls,
            released,
            exposed,
            hooks: Vec::new(),
            logins: Vec::new(),
            variables,
        };
        plan.protect(policy)?;
        Ok(plan)
    }

    fn protect(&mut self, policy: &Policy) -> Result<(), SandboxError> {
        let hide_sockets = sys::landlock_abi().unwrap_or(0) < ABI_WITH_UNIX_SOCKETS;
        let mut scan = scan::start(policy, &self.exposed, hide_sockets);
        let roots: Vec<_> =
            self.layout.grants.iter().map(|grant| grant.host.to_path_buf()).collect();
        let roots: Vec<_> = roots.iter().map(PathBuf::as_path).collect();
        // Toolchains are too large to walk, so only the places where they keep credentials are hidden.
        let toolchains = toolchains::find(&policy.locations().home);
        for root in toolchains.roots.iter().filter_map(|root| resolve(root, Access::Read).ok()) {
            let is_apart = roots
                .iter()
                .all(|other| !other.starts_with(&root.path) && !root.path.starts_with(other));
            if is_apart && check(&root, Access::Read, &roots, policy).is_ok() {
                self.layout
                    .links
                    .extend(root.links.iter().map(|(link, to)| (link.into(), to.into())));
                self.layout.grants.push(Grant {
                    host: (&root.path).into(),
                    inside: root.path.into(),
                    writable: false,
                });
            }
        }
        scan.hidden.extend(
            toolchains
                .credentials
                .iter()
                .flat_map(fs::canonicalize)
                .filter(|it| !self.exposed.contains(it)),
        );
        self.variables = toolchains.variables;
        let is_granted = |path: &Path| self.grant_of(path).is_some();
        // A rule with a fixed start also binds where the walk does not go, system directories too.
        let named = policy.named_places();
        let named = named
            .iter()
            .filter(|it| !roots.contains(&it.as_path()) && (is_granted(it) || is_system(it)));
        roots.iter().copied().chain(named.map(PathBuf::as_path)).for_each(|root| scan.tree(root));
        let is_released = |path: &Path| self.released.iter().any(|it| path.starts_with(it));
        let mut controls = std::mem::take(&mut scan.controls);
        let is_ours = |path: &Path| self.roots.iter().any(|root| path.starts_with(root));
        let (mut hooks, mut logins) = (Vec::new(), Vec::new());
        for (file, _) in controls.iter().filter(|(file, control)| {
            *control == Control::GitConfig && file.symlink_metadata().is_ok_and(|it| it.is_file())
        }) {
            let text = fs::read_to_string(file).unwrap_or_default();
            logins.extend(
                git::without_logins(&text)
                    .filter(|_| !self.exposed.contains(file))
                    .map(|text| (file.clone(), text)),
            );
            hooks.extend(
                git::hooks_directory(file, &text)
                    .filter(|it| is_ours(it) && !self.roots.contains(it) && !is_released(it)),
            );
        }
        controls
            .extend(hooks.iter().filter(|it| it.exists()).map(|it| (it.clone(), Control::Whole)));
        controls.retain(|(path, _)| is_ours(path) && !is_released(path));
        // A worktree that git cannot see looks deleted, and would be pruned.
        let notes = controls
            .iter()
            .filter(|(path, _)| path.ends_with("commondir"))
            .filter_map(|(path, _)| path.parent());
        let leads_outside = |note: &&Path| {
            fs::read_to_string(note.join("gitdir"))
                .is_ok_and(|it| !is_ours(&path::normalize(&note.join(it.trim_end()))))
        };
        scan.frozen.extend(notes.filter(leads_outside).map(Path::to_owned));
        let fixed = controls.iter().filter(|(_, control)| *control != Control::GitConfig);
        scan.frozen.extend(fixed.flat_map(|(path, _)| fs::canonicalize(path)));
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
        (self.hooks, self.logins) = (hooks, logins);
        (self.layout.hidden, self.layout.frozen, self.controls) = (hidden, frozen, controls);
        Ok(())
    }

    /// The writable grants, workspace included.
    pub fn roots(&self) -> &[PathBuf] {
        &self.roots
    }

    pub fn hidden(&self) -> impl Iterator<Item = &Path> {
        self.layout.hidden.iter().map(|path| &**path)
    }

    pub fn exposed(&self) -> &[PathBuf] {
        &self.exposed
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
        let is_scratch = self
            .layout
            .scratch
            .as_ref()
            .map_or_else(|| under(system::SCRATCH), |it| path.starts_with(&**it));
        let is_own = is_scratch || under(system::KERNEL) || path.starts_with(self.home());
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
