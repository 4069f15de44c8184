//! Gives up every privilege, then adds Landlock as a second wall behind the mounts.

use std::error::Error;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::plan::system;
use crate::protocol::Layout;
use crate::{Mode, Quota};

pub(crate) fn drop_privileges() -> rustix::io::Result<()> {
    // With an empty bounding set, not even root regains a capability by executing a program.
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            // Without the capability to do this there is none to regain, given no new privileges.
            Err(Errno::INVAL | Errno::PERM) => break,
            result => result?,
        }
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    thread::set_no_new_privs(true)?;
    // Commands run as the same user. This keeps them from our memory and our socket.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// Holds what no cgroup does. The limit on memory is then for each process.
pub(super) fn limit(quota: Quota, mode: Mode) -> rustix::io::Result<()> {
    // Without a user namespace the user's other threads count too. This is how many the machine has.
    let running =
        || fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(4)?.parse().ok();
    let others = if mode == Mode::Reduced { running().unwrap_or(0) } else { 0 };
    let limits = [
        (Resource::Data, quota.memory_bytes),
        (Resource::Nproc, quota.tasks.map(|tasks| tasks + others)),
    ];
    for (resource, limit) in
        limits.into_iter().filter_map(|(resource, limit)| Some((resource, limit?)))
    {
        let lower =
            |present: Option<u64>| Some(present.map_or(limit, |present| present.min(limit)));
        let Rlimit { current, maximum } = process::getrlimit(resource);
        process::setrlimit(resource, Rlimit { current: lower(current), maximum: lower(maximum) })?;
    }
    Ok(())
}

/// Follows no symlink, so what is granted is what the supervisor has judged.
pub(crate) fn allow_only_reading(version: i32, paths: &[PathBuf]) -> Result<(), Box<dyn Error>> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessFs::from_all(ABI::from(version)))?.create()?;
    for path in paths {
        let (flags, mode) = (OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty());
        let file = rustix::fs::openat2(CWD, path, flags, mode, ResolveFlags::NO_SYMLINKS)?;
        let access = match FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) {
            FileType::Directory => AccessFs::ReadFile | AccessFs::ReadDir,
            _ => AccessFs::ReadFile.into(),
        };
        ruleset = ruleset.add_rule(PathBeneath::new(file, access))?;
    }
    Ok(ruleset.restrict_self().map(drop)?)
}

/// Demands everything that this ABI offers for files and scopes.
pub(super) fn apply_landlock(
    version: i32,
    layout: &Layout,
    streams: &[OwnedFd],
) -> Result<(), Box<dyn Error>> {
    let abi = ABI::from(version);
    let read = AccessFs::from_read(abi);
    // Withholding `ResolveUnix` bars sockets made outside; the sandbox's own are unaffected.
    let write = AccessFs::from_all(abi)
        & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix);
    let device = write & AccessFs::from_file(abi) & !AccessFs::Execute | AccessFs::ReadDir;

    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let mut ruleset = ruleset.create()?;
    let mut allow = |file: &dyn AsFd, access: BitFlags<AccessFs>| -> Result<(), Box<dyn Error>> {
        let is_directory = FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir();
        let access = if is_directory { access } else { access & AccessFs::from_file(abi) };
        (&mut ruleset).add_rule(PathBeneath::new(file, access))?;
        Ok(())
    };

    let granted = layout
        .grants
        .iter()
        .map(|it| (it.inside.to_path_buf(), if it.writable { write } else { read }));
    for (path, access) in granted.chain([(layout.home.to_path_buf(), write)]) {
        allow(&PathFd::new(path)?, access)?;
    }
    let each = |paths: &[&str], above: &str, access| {
        paths.iter().map(|it| (Path::new(above).join(it), access)).collect::<Vec<_>>()
    };
    let fixed: Vec<(PathBuf, _)> = match &layout.scratch {
        // The root holds nothing but what was mounted for reading.
        None => [
            each(system::SCRATCH, "/", write),
            each(&["/"], "/", read),
            each(&["/dev"], "/", device),
        ]
        .concat(),
        Some(scratch) => [
            each(system::DIRECTORIES, "/", read),
            each(&system::OWN_ETC, "/etc", read),
            each(system::DEVICES, "/dev", device),
            system::etc_paths().map(|path| (path, read)).collect(),
            vec![("/proc".into(), read), (scratch.join("own"), read), (scratch.join("tmp"), write)],
            // Semaphores need it. It is shared with the host, so it cannot be listed.
            vec![(
                "/dev/shm".into(),
                write & !(AccessFs::ReadDir | AccessFs::MakeDir | AccessFs::Execute),
            )],
        ]
        .concat(),
    };
    for (path, access) in fixed {
        PathFd::new(path).map_or(Ok(()), |path| allow(&path, access))?;
    }
    for stream in streams {
        let access = match rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => write & (AccessFs::WriteFile | AccessFs::Truncate),
            _ => device & !AccessFs::ReadDir,
        };
        // Pipes and sockets take no rule and need none.
        let _ = allow(stream, access);
    }
    ruleset.restrict_self()?;
    Ok(())
}
