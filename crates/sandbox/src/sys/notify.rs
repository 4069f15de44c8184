//! Seccomp's user notification: a program's system call waits while the supervisor does its work.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::{Errno, Result};

/// A system call that is waiting for its answer.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    id: u64,
    pub thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 3],
}

pub(crate) fn receive(listener: BorrowedFd<'_>) -> Result<Call> {
    // SAFETY: all zeros is a valid `seccomp_notif`, and is what the kernel demands.
    let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills exactly one `seccomp_notif`.
    check(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)
    })?;
    let [first, second, third, ..] = notice.data.args;
    Ok(Call {
        id: notice.id,
        thread: notice.pid,
        number: notice.data.nr.into(),
        arguments: [first, second, third],
    })
}

/// Ends the call with this result. It never runs in the program.
pub(crate) fn answer(listener: BorrowedFd<'_>, call: &Call, result: Result<i32>) -> Result<()> {
    let (val, error) =
        result.map_or_else(|errno| (0, -errno.raw_os_error()), |value| (value.into(), 0));
    let response = libc::seccomp_notif_resp { id: call.id, val, error, flags: 0 };
    // SAFETY: this request reads exactly one `seccomp_notif_resp`.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) })
        .map(drop)
}

/// Gives the caller a copy of `file`, and returns its number there.
pub(crate) fn hand_over(
    listener: BorrowedFd<'_>,
    call: &Call,
    file: BorrowedFd<'_>,
    close_on_exec: bool,
) -> Result<i32> {
    let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
    let request = libc::seccomp_notif_addfd {
        id: call.id,
        flags: 0,
        srcfd: file.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags,
    };
    // SAFETY: this request reads exactly one `seccomp_notif_addfd`.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
}

pub(crate) fn is_waiting(listener: BorrowedFd<'_>, call: &Call) -> Result<()> {
    // SAFETY: this request reads exactly one `u64`.
    check(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id)
    })
    .map(drop)
}

/// Anyone may set this once. Changing it again takes a capability.
pub(crate) fn tie_to_loopback(socket: BorrowedFd<'_>) -> Result<()> {
    let name = c"lo";
    // SAFETY: the kernel reads the given number of bytes of the name, and keeps no pointer.
    let set = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_BINDTODEVICE,
            name.as_ptr().cast(),
            name.count_bytes() as u32,
        )
    };
    check(set).map(drop)
}

fn check(result: libc::c_int) -> Result<i32> {
    if result < 0 {
        Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}
