//! Gives up every privilege, then adds Landlock as a second wall behind the mounts.

use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::plan::system;
use crate::protocol::Layout;
use crate::sys;

pub(super) fn drop_privileges() -> rustix::io::Result<()> {
    // With an empty bounding set, not even root regains a capability by executing a program.
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            Err(Errno::INVAL) => break,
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

/// Demands everything that the kernel's ABI offers for files and scopes, and returns that ABI.
pub(super) fn apply_landlock(layout: &Layout, streams: &[OwnedFd]) -> Result<i32, Box<dyn Error>> {
    let version = sys::landlock_abi()?;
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

    let scratch = system::SCRATCH.iter().map(Path::new).chain([&*layout.home]);
    let writable = layout.grants.iter().filter(|grant| grant.writable).map(|grant| &*grant.inside);
    // The root holds nothing but what was mounted for reading.
    let rules = [(Path::new("/"), read), (Path::new("/dev"), device)];
    for (path, access) in scratch.chain(writable).map(|path| (path, write)).chain(rules) {
        allow(&PathFd::new(path)?, access)?;
    }
    for stream in streams {
        let access = match rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => write & (AccessFs::WriteFile | AccessFs::Truncate),
            _ => write & (AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate),
        };
        // Pipes and sockets take no rule and need none.
        let _ = allow(stream, access);
    }
    ruleset.restrict_self()?;
    Ok(version)
}
