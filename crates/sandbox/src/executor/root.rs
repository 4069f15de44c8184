//! Builds the sandbox's file tree on an empty root.
//!
//! Mounts are made between descriptors, and no look-up follows a symlink: another run may be
//! rearranging the workspace while this one starts.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use super::Doing;
use super::files::make_directories;
use crate::plan::system;
use crate::protocol::{Layout, Reply, Setup};
use crate::sys;

pub(super) const HOSTNAME: &str = "sentinel";

const WRITABLE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
const READ_ONLY: u64 = WRITABLE | MOUNT_ATTR_RDONLY;
/// A device can be written through a read-only mount, but its owner and mode cannot be changed.
const DEVICE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY;

/// Nobody may open these two. They cover whatever is hidden.
const NO_FILE: &str = "/run/sentinel/hidden-file";
const NO_DIRECTORY: &str = "/run/sentinel/hidden-directory";
const PINS: &str = "/run/sentinel/pins";

/// The new root, while the host's is still in place.
pub(super) struct Root(OwnedFd);

impl Root {
    pub(super) fn begin() -> Reply<Self> {
        Self::new().doing("make the root")
    }

    pub(super) fn add_host_files(&self) -> Reply<()> {
        self.add_system().doing("mount the system directories")?;
        self.add_etc().doing("make `/etc`")
    }

    pub(super) fn furnish(&self, setup: &Setup) -> Reply<()> {
        let layout = &setup.layout;
        self.write_own_etc(setup).doing("make `/etc`")?;
        self.add_scratch(layout).doing("make the private directories")?;
        for (path, content) in &layout.files {
            self.create(path, 0o644)
                .and_then(|mut file| file.write_all(content))
                .doing("write Sentinel's own files")?;
        }
        for grant in &layout.grants {
            let attributes = if grant.writable { WRITABLE } else { READ_ONLY };
            let bound =
                find_on_host(&grant.host).and_then(|it| self.bind(&it, &grant.inside, attributes));
            bound.doing(format_args!("mount `{}`", grant.host.display()))?;
        }
        // One within a grant of the host's own files is there already.
        for (link, content) in &layout.links {
            let _ = self.link(link, content);
        }
        self.protect(layout)
    }

    fn new() -> io::Result<Self> {
        let root = new_filesystem("tmpfs", &[("mode", "755")], WRITABLE)?;
        attach(&root, &find_on_host(Path::new("/"))?)?;
        Ok(Self(root))
    }

    fn add_system(&self) -> io::Result<()> {
        system::DIRECTORIES.iter().try_for_each(|directory| self.mirror(Path::new(directory)))
    }

    fn add_etc(&self) -> io::Result<()> {
        system::etc_paths().try_for_each(|path| self.mirror(&path))
    }

    fn write_own_etc(&self, Setup { user, layout, .. }: &Setup) -> io::Result<()> {
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let home = layout.home.display();
        let contents: [String; system::OWN_ETC.len()] = [
            format!("{user}:x:{uid}:{gid}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
            format!("{user}:x:{gid}:\nnogroup:x:65534:\n"),
            format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"),
            "nameserver 127.0.0.53\n".to_owned(),
            "passwd: files\ngroup: files\nhosts: files dns\n".to_owned(),
        ];
        for (name, content) in system::OWN_ETC.iter().zip(contents) {
            self.create(&Path::new("/etc").join(name), 0o644)?.write_all(content.as_bytes())?;
        }
        Ok(())
    }

    pub(super) fn add_devices(&self) -> io::Result<()> {
        let dev = Path::new("/dev");
        for device in system::DEVICES.iter().map(|name| dev.join(name)) {
            self.bind(&find_on_host(&device)?, &device, DEVICE)?;
        }
        for (name, content) in [
            ("fd", "/proc/self/fd"),
            ("stdin", "/proc/self/fd/0"),
            ("stdout", "/proc/self/fd/1"),
            ("stderr", "/proc/self/fd/2"),
            ("ptmx", "pts/ptmx"),
        ] {
            self.link(&dev.join(name), Path::new(content))?;
        }
        let options = [("ptmxmode", "666"), ("mode", "620")];
        let terminals = new_filesystem("devpts", &options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC)?;
        attach(&terminals, &self.directory(&dev.join("pts"))?)
    }

    pub(super) fn add_proc(&self) -> io::Result<()> {
        let proc = new_filesystem("proc", &[], WRITABLE | MOUNT_ATTR_NOEXEC)?;
        attach(&proc, &self.directory(Path::new("/proc"))?)
    }

    /// Each is a directory of the root, mounted on itself so that it stays writable.
    fn add_scratch(&self, layout: &Layout) -> io::Result<()> {
        let shared = system::SCRATCH.iter().map(|path| (Path::new(path), 0o1777));
        for (path, mode) in shared.chain([(&*layout.home, 0o700)]) {
            let directory = self.directory(path)?;
            rustix::fs::chmodat(
                &directory,
                ".",
                Mode::from_raw_mode(mode),
                rustix::fs::AtFlags::empty(),
            )?;
            attach(&copy(&directory, WRITABLE)?, &directory)?;
        }
        Ok(())
    }

    fn protect(&self, layout: &Layout) -> Reply<()> {
        if layout.frozen.is_empty() && layout.hidden.is_empty() {
            return Ok(());
        }
        let (no_file, no_directory) =
            self.make_covers().doing("make the covers for hidden files")?;
        for path in &layout.frozen {
            let frozen = self.find(path).and_then(|it| attach(&copy(&it, READ_ONLY)?, &it));
            unless_gone(frozen).doing(format_args!("protect `{}`", path.display()))?;
        }
        for path in &layout.hidden {
            let hidden = self.find(path).and_then(|it| {
                let cover = if is_directory(&it)? { &no_directory } else { &no_file };
                attach(&copy(cover, READ_ONLY)?, &it)
            });
            unless_gone(hidden).doing(format_args!("hide `{}`", path.display()))?;
        }
        // The kernel refuses to rename a directory that is a mount point anywhere in the namespace.
        // Stacking them out of sight pins them without putting a mount boundary in the workspace.
        let mut top = self.directory(Path::new(PINS)).doing("pin directories")?;
        for path in &layout.pinned {
            let pinned = find_on_host(path).and_then(|it| copy(&it, READ_ONLY)).and_then(|it| {
                attach(&it, &top)?;
                top = it;
                Ok(())
            });
            unless_gone(pinned).doing(format_args!("pin `{}`", path.display()))?;
        }
        copy(&no_directory, READ_ONLY)
            .and_then(|cover| attach(&cover, &top))
            .doing("pin directories")
    }

    fn make_covers(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let no_file = self.create(Path::new(NO_FILE), 0)?;
        drop(no_file);
        let (parent, name) = self.parent(Path::new(NO_DIRECTORY))?;
        rustix::fs::mkdirat(parent, name, Mode::empty())?;
        Ok((self.find(Path::new(NO_FILE))?, self.find(Path::new(NO_DIRECTORY))?))
    }

    /// The caller is already in the sandbox's network, whose settings `/proc` then shows.
    pub(super) fn enter(self) -> io::Result<()> {
        let proc = self.find(Path::new("/proc"))?;
        let set = |name: &str, value: &[u8]| {
            rustix::io::write(
                rustix::fs::openat(
                    &proc,
                    format!("sys/net/ipv4/{name}"),
                    OFlags::WRONLY,
                    Mode::empty(),
                )?,
                value,
            )
        };
        // The DNS stub and forwarded hosts need low ports.
        set("ip_unprivileged_port_start", b"0")?;
        // The host's choice may pace packets, which halves the speed of loopback. It is only slower.
        let _ = set("tcp_congestion_control", b"reno");
        // The host's root could otherwise write the kernel's settings here without any capability.
        sys::restrict_mount(proc.as_fd(), READ_ONLY, false)?;
        sys::restrict_mount(self.0.as_fd(), READ_ONLY, false)?;
        rustix::process::fchdir(&self.0)?;
        rustix::process::pivot_root(".", ".")?;
        Ok(mount::unmount(".", UnmountFlags::DETACH)?)
    }

    /// Shows a system path as the host has it: the same symlink, or a read-only mount.
    fn mirror(&self, path: &Path) -> io::Result<()> {
        if let Ok(content) = fs::read_link(path) {
            return self.link(path, &content);
        }
        match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Ok(source) => self.bind(&source, path, READ_ONLY),
            Err(Errno::NOENT | Errno::ACCESS) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn bind(&self, source: &OwnedFd, at: &Path, attributes: u64) -> io::Result<()> {
        let target = match self.find(at) {
            Ok(existing) => existing,
            Err(_) if is_directory(source)? => self.directory(at)?,
            Err(_) => self.create(at, 0o444).map(drop).and_then(|()| self.find(at))?,
        };
        attach(&copy(source, attributes)?, &target)
    }

    fn link(&self, at: &Path, content: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(at)?;
        Ok(rustix::fs::symlinkat(content, parent, name)?)
    }

    fn create(&self, at: &Path, mode: u32) -> io::Result<File> {
        let (parent, name) = self.parent(at)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(mode))?.into())
    }

    fn parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.directory(parent)?, name))
    }

    fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        make_directories(self.0.as_fd(), path, 0o755)
    }

    fn find(&self, path: &Path) -> io::Result<OwnedFd> {
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        Ok(rustix::fs::openat2(
            &self.0,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            resolve,
        )?)
    }
}

fn find_on_host(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn new_filesystem(kind: &str, options: &[(&str, &str)], attributes: u64) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options
        .iter()
        .try_for_each(|(key, value)| mount::fsconfig_set_string(&context, *key, *value))?;
    mount::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::from_bits_retain(attributes as u32);
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// A mount of `source` and all beneath it, not yet attached anywhere.
fn copy(source: &OwnedFd, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let copy = mount::open_tree(source, "", flags)?;
    sys::restrict_mount(copy.as_fd(), attributes, true)?;
    Ok(copy)
}

fn attach(mount: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mount, "", target, "", flags)?)
}

fn is_directory(file: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir())
}

/// A file that was deleted since the scan needs no protection.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
