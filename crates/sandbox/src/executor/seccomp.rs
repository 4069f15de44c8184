//! The system call filter.
//!
//! Every call up to [`LAST_REVIEWED`] has been considered, and passes unless it is listed here.
//! Anything newer answers "not implemented", which programs already cope with.

use std::io;
use std::os::fd::OwnedFd;

use libc::{c_long, sock_filter};

use crate::{Mode, sys};

/// `file_setattr`, of Linux 6.17. The x32 numbers lie above it too.
const LAST_REVIEWED: u32 = 469;
const SYS_OPEN_TREE_ATTR: c_long = 467;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

const REFUSED: &[c_long] = &[
    // Changing the file tree would uncover what is hidden.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    // Other namespaces, and files by handle, lie outside the walls.
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // Key rings, the kernel's log and quotas are shared with the host.
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_syslog,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    // Large parts of the kernel with a history of exploits. io_uring also bypasses this filter.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Administration. These need capabilities, and are refused in case one is ever gained.
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
];

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
const UNKNOWN: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const NO_FAMILY: u32 = libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32;
const NO_PROTOCOL: u32 = libc::SECCOMP_RET_ERRNO | libc::EPROTONOSUPPORT as u32;

// Offsets into `seccomp_data`. Only an argument's low half is read, as the kernel does for these.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENT: [u32; 4] = [16, 24, 32, 40];

type Code = Vec<sock_filter>;

/// In the reduced mode, returns the descriptor on which the supervisor hears of socket calls.
pub(super) fn install(mode: Mode, landlock_covers_truncate: bool) -> io::Result<Option<OwnedFd>> {
    let mut rules: Vec<(c_long, Code)> = REFUSED.iter().map(|call| (*call, give(REFUSE))).collect();
    let no_namespaces = |flags: i32| {
        [load(ARGUMENT[0]), when(libc::BPF_JSET, flags as u32, give(REFUSE)), give(ALLOW)].concat()
    };
    rules.extend([
        (libc::SYS_clone, no_namespaces(sys::NAMESPACES)),
        (libc::SYS_unshare, no_namespaces(sys::NAMESPACES | libc::CLONE_NEWTIME)),
        // Its flags are behind a pointer. The C library falls back to `clone`.
        (libc::SYS_clone3, give(UNKNOWN)),
        (libc::SYS_ioctl, no_typing()),
    ]);
    rules.extend(match mode {
        Mode::Full => {
            vec![(libc::SYS_socket, plain_sockets()), (libc::SYS_socketpair, plain_sockets())]
        }
        Mode::Reduced => in_place_of_namespaces(),
    });
    rules.extend(
        (mode == Mode::Reduced && !landlock_covers_truncate)
            .then(|| (libc::SYS_truncate, give(REFUSE))),
    );
    rules.sort_by_key(|(call, _)| *call);

    sys::install_seccomp(&if_native(search(&spans(rules))), mode == Mode::Reduced)
}

/// For a process that needs only the descriptors it has: it can open, start and signal nothing.
pub(crate) fn install_bare() -> io::Result<()> {
    install_bare_with(Vec::new())
}

/// The same, with threads, and with the files that Landlock lets it read.
pub(crate) fn install_reading() -> io::Result<()> {
    let allowed = [
        // Finding and reading files.
        libc::SYS_openat,
        libc::SYS_openat2,
        libc::SYS_getdents64,
        libc::SYS_fstat,
        libc::SYS_newfstatat,
        libc::SYS_statx,
        libc::SYS_faccessat,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_access,
        libc::SYS_lseek,
        libc::SYS_pread64,
        // SQLite takes locks, waits for them, and asks who it is.
        libc::SYS_fcntl,
        libc::SYS_clock_nanosleep,
        libc::SYS_getpid,
        libc::SYS_geteuid,
        // The C library sets a thread up, and ends it.
        libc::SYS_mprotect,
        libc::SYS_madvise,
        libc::SYS_rt_sigaction,
        libc::SYS_rt_sigprocmask,
        libc::SYS_sigaltstack,
        libc::SYS_set_robust_list,
        libc::SYS_rseq,
        libc::SYS_sched_getaffinity,
        libc::SYS_gettid,
        libc::SYS_exit,
    ];
    let only_threads = when(libc::BPF_JSET, libc::CLONE_THREAD as u32, give(ALLOW));
    let only_threads = [load(ARGUMENT[0]), only_threads, give(REFUSE)].concat();
    let more = [
        any_of(&allowed.map(|call| call as u32), ALLOW),
        any_of(&[libc::SYS_clone3 as u32], UNKNOWN),
        when(libc::BPF_JEQ, libc::SYS_clone as u32, only_threads),
    ];
    install_bare_with(more.concat())
}

fn install_bare_with(more: Code) -> io::Result<()> {
    let allowed = [
        // Its connection and its reply.
        libc::SYS_read,
        libc::SYS_recvfrom,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_setsockopt,
        libc::SYS_close,
        // Memory.
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_mremap,
        libc::SYS_munmap,
        // TLS needs randomness and the date, and its library takes locks.
        libc::SYS_getrandom,
        libc::SYS_clock_gettime,
        libc::SYS_futex,
        libc::SYS_exit_group,
    ];
    let equals = |call: c_long, then| when(libc::BPF_JEQ, call as u32, then);
    let program = [
        any_of(&allowed.map(|call| call as u32), ALLOW),
        equals(libc::SYS_sendmsg, no_fast_open(ARGUMENT[2])),
        equals(libc::SYS_sendto, no_fast_open(ARGUMENT[3])),
        more,
        give(REFUSE),
    ];
    sys::install_seccomp(&if_native(program.concat()), false).map(drop)
}

/// Runs `then` with the call's number loaded. Another architecture's numbers mean other calls.
fn if_native(then: Code) -> Code {
    let is_ours = instruction(libc::BPF_JMP | libc::BPF_JEQ, ARCHITECTURE, 1, 0);
    [load(ARCH), vec![is_ours], give(UNKNOWN), load(NUMBER), then].concat()
}

/// This flag connects without `connect`.
fn no_fast_open(flags: u32) -> Code {
    [load(flags), when(libc::BPF_JSET, libc::MSG_FASTOPEN as u32, give(REFUSE)), give(ALLOW)]
        .concat()
}

/// What namespaces would otherwise keep apart.
fn in_place_of_namespaces() -> Vec<(c_long, Code)> {
    let unless = |argument: u32, test: u32, value: i32| {
        [load(argument), when(test, value as u32, give(REFUSE)), give(ALLOW)].concat()
    };
    let own = rustix::process::getpid().as_raw_nonzero().get();
    // Programs must not end the executor, which is what ends them, nor signal everyone.
    let spare_us =
        [load(ARGUMENT[0]), any_of(&[own, -own, -1].map(|pid| pid as u32), REFUSE), give(ALLOW)]
            .concat();
    let only_self = [load(ARGUMENT[0]), any_of(&[0], ALLOW), give(REFUSE)].concat();
    let only_streams = [
        load(ARGUMENT[1]),
        vec![instruction(libc::BPF_ALU | libc::BPF_AND, 0xf, 0, 0)],
        any_of(&[libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32], ALLOW),
        give(REFUSE),
    ]
    .concat();
    let groups: [(&[c_long], Code); 8] = [
        // The supervisor does these itself.
        (
            &[libc::SYS_socket, libc::SYS_connect, libc::SYS_listen],
            give(libc::SECCOMP_RET_USER_NOTIF),
        ),
        // One end of a pair of datagram sockets can still send to any name.
        (&[libc::SYS_socketpair], only_streams),
        (&[libc::SYS_sendmsg], no_fast_open(ARGUMENT[2])),
        (&[libc::SYS_sendto, libc::SYS_sendmmsg], no_fast_open(ARGUMENT[3])),
        (
            &[
                libc::SYS_kill,
                libc::SYS_tkill,
                libc::SYS_tgkill,
                libc::SYS_rt_sigqueueinfo,
                libc::SYS_rt_tgsigqueueinfo,
                libc::SYS_pidfd_open,
            ],
            spare_us,
        ),
        (&[libc::SYS_prlimit64], only_self),
        // A filter of the program's own with a listener would take the socket calls over.
        (
            &[libc::SYS_seccomp],
            unless(ARGUMENT[1], libc::BPF_JSET, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32),
        ),
        // System V objects and message queues are the host's, and a signal can name a directory of `/proc`.
        (
            &[
                libc::SYS_shmget,
                libc::SYS_shmat,
                libc::SYS_shmctl,
                libc::SYS_semget,
                libc::SYS_semop,
                libc::SYS_semtimedop,
                libc::SYS_semctl,
                libc::SYS_msgget,
                libc::SYS_msgsnd,
                libc::SYS_msgrcv,
                libc::SYS_msgctl,
                libc::SYS_mq_open,
                libc::SYS_mq_unlink,
                libc::SYS_pidfd_send_signal,
            ],
            give(UNKNOWN),
        ),
    ];
    groups.iter().flat_map(|(calls, code)| calls.iter().map(|call| (*call, code.clone()))).collect()
}

/// These two put characters into a terminal's input.
fn no_typing() -> Code {
    let requests = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
    [load(ARGUMENT[1]), any_of(&requests, REFUSE), give(ALLOW)].concat()
}

/// Unix, TCP and UDP sockets, and the netlink protocol that lists addresses.
fn plain_sockets() -> Code {
    let protocols = |allowed: &[i32]| {
        let allowed: Vec<_> = allowed.iter().map(|protocol| *protocol as u32).collect();
        [load(ARGUMENT[2]), any_of(&allowed, ALLOW), give(NO_PROTOCOL)].concat()
    };
    let internet = [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP];
    let family = |family: i32, then| when(libc::BPF_JEQ, family as u32, then);
    [
        load(ARGUMENT[0]),
        family(libc::AF_UNIX, give(ALLOW)),
        family(libc::AF_INET, protocols(&internet)),
        family(libc::AF_INET6, protocols(&internet)),
        family(libc::AF_NETLINK, protocols(&[libc::NETLINK_ROUTE])),
        give(NO_FAMILY),
    ]
    .concat()
}

/// Cuts the call numbers into runs with one answer each, given by their first number.
fn spans(rules: Vec<(c_long, Code)>) -> Vec<(u32, Code)> {
    let mut spans = vec![(0, give(ALLOW))];
    for (call, code) in rules {
        spans.pop_if(|(start, _)| *start == call as u32);
        spans.extend([(call as u32, code), (call as u32 + 1, give(ALLOW))]);
    }
    spans.push((LAST_REVIEWED + 1, give(UNKNOWN)));
    spans.dedup_by(
        |next, last| matches!((&next.1[..], &last.1[..]), ([next], [last]) if next.k == last.k),
    );
    spans
}

/// A binary search. Installing a filter runs it once for every call number, so depth costs time.
fn search(spans: &[(u32, Code)]) -> Code {
    match spans.split_at(spans.len() / 2) {
        (low @ [_, ..], high @ [(start, _), ..]) => {
            [when(libc::BPF_JGE, *start, search(high)), search(low)].concat()
        }
        (_, only) => only.iter().flat_map(|(_, code)| code.clone()).collect(),
    }
}

fn any_of(values: &[u32], answer: u32) -> Code {
    values.iter().flat_map(|value| when(libc::BPF_JEQ, *value, give(answer))).collect()
}

/// Runs `then`, which must end by answering, if the loaded word passes the test.
fn when(test: u32, value: u32, then: Code) -> Code {
    let jumps = match u8::try_from(then.len()) {
        Ok(length) => vec![instruction(libc::BPF_JMP | test, value, 0, length)],
        Err(_) => vec![
            instruction(libc::BPF_JMP | test, value, 1, 0),
            instruction(libc::BPF_JMP | libc::BPF_JA, then.len() as u32, 0, 0),
        ],
    };
    [jumps, then].concat()
}

fn load(offset: u32) -> Code {
    vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)]
}

fn give(answer: u32) -> Code {
    vec![instruction(libc::BPF_RET, answer, 0, 0)]
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}
