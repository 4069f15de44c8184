//! A person's access to the files of agents and teams.
//!
//! An agent may have planted symlinks, pipes or anything else there, and may still be running. The
//! kernel therefore resolves every path beneath the root, and follows no link.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;
use schemars::JsonSchema;
use sentinel_policy::{Access, Node, Policy};
use serde::Serialize;

use crate::confined::{new_id, policy_for_person};
use crate::store::make_private;
use crate::{Agent, Definition, HarnessError, Scope, Settings, Team};

const MAX_NAME_BYTES: usize = 255;

pub struct Workspace {
    pub root: PathBuf,
    scope: Scope,
    policy: Policy,
}

#[derive(Serialize, JsonSchema)]
pub struct Root {
    /// The scope of its agent or team.
    pub root: Scope,
    pub name: String,
    pub path: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Item {
    pub name: String,
    pub kind: ItemKind,
    pub size: u64,
    #[schemars(with = "String")]
    pub modified: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ItemKind {
    Directory,
    File,
    /// A symlink, a pipe or a socket, none of which is ever opened.
    Other,
}

impl Workspace {
    pub fn roots(settings: &Settings) -> Vec<Root> {
        let root = |scope: Scope, name: &str, path: PathBuf| Root {
            root: scope.settled(settings),
            name: name.to_owned(),
            path: path.display().to_string(),
        };
        let (agents, teams) = (Agent::roster(settings).found, Team::all(settings).found);
        let agents = agents
            .iter()
            .map(|it| root(Scope::Agent(it.name.clone()), &it.name, it.workspace(settings)));
        let teams = teams
            .iter()
            .map(|it| root(Scope::Team(it.name.clone()), &it.name, it.workspace(&settings.places)));
        agents.chain(teams).collect()
    }

    pub fn of(settings: &Settings, scope: &Scope) -> Result<Self, HarnessError> {
        let find = |name| Agent::find(settings, name).map(|it| (it.workspace(settings), Some(it)));
        let (root, agent) = match scope {
            Scope::Head => find(&settings.head())?,
            Scope::Agent(name) => find(name)?,
            Scope::Team(name) => (Team::load(settings, name)?.workspace(&settings.places), None),
            Scope::Workflow(_) => {
                return Err(HarnessError::invalid(
                    "a workflow has no workspace",
                    "name one of its agents or teams",
                ));
            }
        };
        make_private(&root)?;
        let root = root.canonicalize().map_err(HarnessError::at(&root))?;
        let policy = policy_for_person(settings, &root, agent.as_ref())?;
        Ok(Self { root, scope: scope.clone(), policy })
    }

    /// The first `limit` names after `after`.
    pub fn list(&self, path: &str, after: &str, limit: usize) -> Result<Vec<Item>, HarnessError> {
        let directory =
            self.open(&self.judged(path, Node::Directory, Access::Read)?, OFlags::DIRECTORY)?;
        let entries = Dir::read_from(&directory).map_err(unusable(Path::new(path)))?;
        let mut names: Vec<_> = entries.flatten().map(|it| it.file_name().to_owned()).collect();
        names.retain(|it| it.to_bytes() > after.as_bytes() && ![c".", c".."].contains(&&**it));
        names.sort_unstable();
        let item = |name: &std::ffi::CString| {
            let status = rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
            Some(Item {
                name: name.to_string_lossy().into_owned(),
                kind: match FileType::from_raw_mode(status.st_mode) {
                    FileType::Directory => ItemKind::Directory,
                    FileType::RegularFile => ItemKind::File,
                    _ => ItemKind::Other,
                },
                size: status.st_size.unsigned_abs(),
                modified: Timestamp::from_second(status.st_mtime).unwrap_or_default(),
            })
        };
        Ok(names.iter().filter_map(item).take(limit).collect())
    }

    pub fn read(&self, path: &str) -> Result<File, HarnessError> {
        // Opening a pipe must not wait for a writer.
        let file =
            File::from(self.open(&self.judged(path, Node::File, Access::Read)?, OFlags::NONBLOCK)?);
        match file.metadata().is_ok_and(|it| it.is_file()) {
            true => Ok(file),
            false => Err(HarnessError::invalid(
                format!("`{}` is not a file", path.escape_debug()),
                "list its folder to see what it is",
            )),
        }
    }

    /// Refuses a path that [`Self::write`] would refuse, and changes nothing.
    pub fn check_writable(&self, path: &str, replaces: bool) -> Result<(), HarnessError> {
        let path = self.judged(path, Node::File, Access::Write)?;
        let name = path.file_name().unwrap_or_default();
        let found = match self.open(path.parent().unwrap_or(&path), OFlags::DIRECTORY) {
            _ if name.len() > MAX_NAME_BYTES => Err(Errno::NAMETOOLONG),
            Err(HarnessError::NotFound { .. }) => Err(Errno::NOENT),
            directory => rustix::fs::statat(directory?, name, AtFlags::SYMLINK_NOFOLLOW),
        };
        let cause = match found {
            Err(Errno::NOENT) => return Ok(()),
            Err(cause) => cause,
            Ok(_) if !replaces => Errno::EXIST,
            Ok(it) if FileType::from_raw_mode(it.st_mode) == FileType::Directory => Errno::ISDIR,
            Ok(_) => return Ok(()),
        };
        Err(unusable(&path)(cause))
    }

    /// Writes the whole file or nothing, and makes its folders.
    pub fn write(
        &self,
        settings: &Settings,
        path: &str,
        content: &[u8],
        replaces: bool,
    ) -> Result<(), HarnessError> {
        let path = self.judged(path, Node::File, Access::Write)?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(HarnessError::invalid("the file has no name", "give it one"));
        };
        let (mut walked, mut directory) =
            (PathBuf::new(), self.open(Path::new(""), OFlags::DIRECTORY)?);
        for step in parent {
            let _ = rustix::fs::mkdirat(&directory, step, Mode::from(0o777));
            walked.push(step);
            directory = self.open(&walked, OFlags::DIRECTORY)?;
        }
        settings.record_change(format!("upload {} to {}", path.display(), self.scope))?;
        let draft = format!(".upload-{}", new_id()?);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&directory, &draft, flags, Mode::from(0o666));
        let mut file = File::from(file.map_err(unusable(&path))?);
        let how = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        let written = file.write_all(content).and_then(|()| file.sync_all());
        let placed = written.map_err(HarnessError::at(&path)).and_then(|()| {
            rustix::fs::renameat_with(&directory, &draft, &directory, name, how)
                .map_err(unusable(&path))
        });
        placed.inspect_err(|_| _ = rustix::fs::unlinkat(&directory, &draft, AtFlags::empty()))
    }

    /// What policy keeps from the agent is kept from whoever looks over its shoulder too.
    fn judged(&self, path: &str, node: Node, access: Access) -> Result<PathBuf, HarnessError> {
        let steps = Path::new(path).components().filter(|it| *it != Component::CurDir);
        if path.contains('\0') || !steps.clone().all(|it| matches!(it, Component::Normal(_))) {
            return Err(HarnessError::invalid(
                format!("`{}` is not a path within the workspace", path.escape_debug()),
                "write it from the workspace's top, without `..`",
            ));
        }
        let path: PathBuf = steps.collect();
        let whole: PathBuf = self.root.components().chain(path.components()).collect();
        let is_control = access == Access::Write && sentinel_sandbox::is_control(&path);
        match self.policy.forbids(&whole, node, access) {
            Some(finding) => Err(HarnessError::Refused(finding)),
            None if is_control => Err(HarnessError::invalid(
                format!("`{}` could run later, outside the sandbox", path.display()),
                "put it there from a terminal",
            )),
            None => Ok(path),
        }
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, HarnessError> {
        let root = File::open(&self.root).map_err(HarnessError::at(&self.root))?;
        let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY;
        let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(root, Path::new(".").join(path), flags, Mode::empty(), how)
            .map_err(unusable(path))
    }
}

fn unusable(path: &Path) -> impl FnOnce(Errno) -> HarnessError {
    let name = path.display().to_string();
    move |cause| match cause {
        Errno::NOENT => HarnessError::NotFound { what: "file", id: name },
        Errno::EXIST => HarnessError::Exists { what: "file", name },
        Errno::LOOP => HarnessError::invalid(
            format!("`{}` leads through a symlink, and none is followed", name.escape_debug()),
            "name the file itself",
        ),
        Errno::NOTDIR | Errno::ISDIR | Errno::NAMETOOLONG | Errno::NXIO | Errno::ACCESS => {
            HarnessError::invalid(
                format!("cannot use `{}`: {}", name.escape_debug(), io::Error::from(cause)),
                "list its folder to see what is there",
            )
        }
        _ => HarnessError::File { path: name.into(), cause: cause.into() },
    }
}
