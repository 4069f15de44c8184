//! The kernel calls that no safe library offers, each behind a safe function.

pub(crate) mod notify;

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, ptr};

use rustix::process::{Pid, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::Mode;

pub(crate) const NAMESPACES: c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// What the executor needs, within its own namespaces, until it has built the sandbox.
const SETUP_CAPABILITIES: CapabilitySet =
    CapabilitySet::SYS_ADMIN.union(CapabilitySet::NET_ADMIN).union(CapabilitySet::SETPCAP);

pub(crate) enum SpawnError {
    Namespaces(io::Error),
    Execute(io::Error),
}

struct Handover<'a> {
    /// The program first, and a null pointer last.
    arguments: &'a [*const c_char],
    socket: BorrowedFd<'a>,
    mode: Mode,
    failure: Option<i32>,
}

/// Executes a program with no environment, every signal blocked, and `socket` as its only
/// descriptor. In the full mode it is PID 1 of new namespaces.
pub(crate) fn spawn_executor(
    arguments: &[CString],
    socket: BorrowedFd<'_>,
    mode: Mode,
) -> Result<Pid, SpawnError> {
    // No handler may run in the child while it shares our memory.
    let mask = set_signal_mask(Mask::All);
    let arguments: Vec<_> = arguments.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
    let mut stack = Box::<[u128]>::new_uninit_slice(4096);
    let top = stack.as_mut_ptr_range().end.cast();
    let mut handover = Handover { arguments: &arguments, socket, mode, failure: None };
    // The network namespace is the slowest to make, so the executor makes it while it mounts.
    let namespaces = if mode == Mode::Full { NAMESPACES & !libc::CLONE_NEWNET } else { 0 };
    let flags = namespaces | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this thread until the child has executed or exited, so the
    // stack and the handover outlive its use of them. The child neither allocates nor locks.
    let pid = unsafe { libc::clone(child, top, flags, (&raw mut handover).cast()) };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    set_signal_mask(mask);
    let pid = pid.map_err(SpawnError::Namespaces)?;
    let Some(failure) = handover.failure else { return Ok(pid) };
    let _ = rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty());
    Err(match io::Error::from_raw_os_error(failure.abs()) {
        cause if failure < 0 => SpawnError::Namespaces(cause),
        cause => SpawnError::Execute(cause),
    })
}

extern "C" fn child(handover: *mut c_void) -> c_int {
    // SAFETY: the pointer is to the caller's handover, and the caller is suspended.
    let handover = unsafe { &mut *handover.cast::<Handover<'_>>() };
    if let Err(errno) = prepare_child(handover.socket, handover.mode) {
        handover.failure = Some(-errno.raw_os_error());
        return 1;
    }
    let arguments = handover.arguments;
    let program = arguments.first().copied().unwrap_or(ptr::null());
    // SAFETY: both lists end in a null pointer, and hold C strings that the caller keeps alive.
    unsafe { libc::execve(program, arguments.as_ptr(), [ptr::null()].as_ptr()) };
    handover.failure = io::Error::last_os_error().raw_os_error();
    1
}

fn prepare_child(socket: BorrowedFd<'_>, mode: Mode) -> rustix::io::Result<()> {
    rustix::stdio::dup2_stdin(socket)?;
    // SAFETY: the child has its own descriptor table and uses none of these again.
    if unsafe { libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) } != 0 {
        return Err(rustix::io::Errno::NOSYS);
    }
    if mode == Mode::Reduced {
        return Ok(());
    }
    // Only ambient capabilities survive an exec by a user other than root.
    let sets = rustix::thread::capabilities(None)?;
    let sets = CapabilitySets { inheritable: SETUP_CAPABILITIES, ..sets };
    rustix::thread::set_capabilities(None, sets)?;
    SETUP_CAPABILITIES
        .iter()
        .try_for_each(|it| rustix::thread::configure_capability_in_ambient_set(it, true))
}

/// Moves the calling thread, and all that it starts from now on, into an empty network.
pub(crate) fn enter_new_network() -> io::Result<()> {
    // SAFETY: this flag leaves the descriptor table and the address space alone.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }?)
}

pub(crate) enum Mask {
    All,
    Empty,
    Exactly(libc::sigset_t),
}

/// Sets the calling thread's mask, and returns the one that it had.
pub(crate) fn set_signal_mask(mask: Mask) -> Mask {
    // SAFETY: all zeros is a valid, empty `sigset_t`.
    let mut set: libc::sigset_t = unsafe { std::mem::zeroed() };
    let mut previous = set;
    match mask {
        // SAFETY: the pointer is to a live set.
        Mask::All => _ = unsafe { libc::sigfillset(&mut set) },
        Mask::Empty => {}
        Mask::Exactly(given) => set = given,
    }
    // SAFETY: both pointers are to live sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &set, &mut previous) };
    Mask::Exactly(previous)
}

/// Runs `send` while `signal` has its default effect on this process.
pub(crate) fn with_default_action(signal: Signal, send: impl FnOnce()) {
    // SAFETY: all zeros is a valid `sigaction`, and means SIG_DFL.
    let default: libc::sigaction = unsafe { std::mem::zeroed() };
    let mut previous = default;
    // SAFETY: both pointers are to live values of the right type.
    unsafe { libc::sigaction(signal.as_raw(), &default, &mut previous) };
    send();
    // SAFETY: this puts back exactly what the kernel handed out.
    unsafe { libc::sigaction(signal.as_raw(), &previous, ptr::null_mut()) };
}

/// Makes `group` the foreground of `terminal`, even when the caller is in the background.
pub(crate) fn set_foreground(terminal: BorrowedFd<'_>, group: Pid) -> io::Result<()> {
    set_signal_mask(Mask::All);
    let result = rustix::termios::tcsetpgrp(terminal, group);
    set_signal_mask(Mask::Empty);
    Ok(result?)
}

/// Has the command take the terminal on its standard input before its first instruction.
pub(crate) fn start_in_foreground(command: &mut Command) {
    let take = || set_foreground(rustix::stdio::stdin(), rustix::process::getpid());
    // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(take) };
}

/// Sets a variable of the executor, whose commands inherit it.
pub(crate) fn set_executor_variable(name: &OsStr, value: &OsStr) {
    // SAFETY: only the executor and the worker call this, as they start and have no other thread.
    unsafe { std::env::set_var(name, value) };
}

/// Restricts a mount, optionally with all beneath it, and cuts it off from later host mounts.
pub(crate) fn restrict_mount(
    mount: BorrowedFd<'_>,
    attributes: u64,
    recursive: bool,
) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: attributes,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&request));
    // SAFETY: the kernel reads `size` bytes of `request` and the empty path, and keeps neither.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &request, size)
    })
}

pub(crate) enum Interface {
    Up,
    Address(Ipv4Addr),
    Netmask(Ipv4Addr),
}

pub(crate) fn configure_interface(
    socket: BorrowedFd<'_>,
    name: &str,
    change: Interface,
) -> io::Result<()> {
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes().take(libc::IFNAMSIZ - 1)) {
        *slot = byte as libc::c_char;
    }
    let address = |address: Ipv4Addr| {
        let [a, b, c, d] = address.octets().map(|byte| byte as libc::c_char);
        let sa_data = [0, 0, a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0];
        libc::__c_anonymous_ifr_ifru {
            ifru_addr: libc::sockaddr { sa_family: libc::AF_INET as _, sa_data },
        }
    };
    let operation;
    (operation, request.ifr_ifru) = match change {
        Interface::Up => {
            (libc::SIOCSIFFLAGS, libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ })
        }
        Interface::Address(it) => (libc::SIOCSIFADDR, address(it)),
        Interface::Netmask(it) => (libc::SIOCSIFNETMASK, address(it)),
    };
    // SAFETY: each of the three operations reads one `ifreq`, with the member that was set.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), operation as _, &request) }.into())
}

/// The Landlock ABI of the running kernel. Tests of older kernels cap it through the environment,
/// and the attestation then shows the lower one.
pub(crate) fn landlock_abi() -> io::Result<i32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call takes no attributes and creates nothing.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, ASK_VERSION)
    };
    let cap =
        std::env::var("SENTINEL_DANGEROUS_LANDLOCK_ABI").ok().and_then(|cap| cap.parse().ok());
    check(abi).map(|()| (abi as i32).min(cap.unwrap_or(i32::MAX)))
}

/// With `listen`, returns the descriptor on which the filter's notifications arrive.
pub(crate) fn install_seccomp(
    program: &[libc::sock_filter],
    listen: bool,
) -> io::Result<Option<OwnedFd>> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel copies `len` instructions from the slice and writes nothing.
    let install = |flags: libc::c_ulong| unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    };
    if !listen {
        return check(install(0)).map(|()| None);
    }
    // Since Linux 5.19 a signal need not interrupt a call that the supervisor is already serving.
    let listener = match install(
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
    ) {
        ..0 => install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER),
        listener => listener,
    };
    // SAFETY: on success the call returns a new descriptor, which nothing else owns.
    check(listener).map(|()| Some(unsafe { OwnedFd::from_raw_fd(listener as c_int) }))
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
