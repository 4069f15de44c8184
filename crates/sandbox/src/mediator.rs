//! Without a network namespace, the supervisor makes a program's sockets and connects them for it.
//!
//! The filter stops `socket`, `connect` and `listen`. None of them ever continues in the program,
//! which could change its memory after we had read it: we act on our own copy of the socket, with
//! our own copy of the address. Every TCP socket is tied to the loopback device, for good.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::sys::notify::{self, Call};

/// Sockets that a sandbox may hold while they are neither connected nor listening.
const MAX_UNUSED: usize = 512;
const MAX_REFUSED: usize = 64;

pub(crate) struct Mediator {
    notifications: OwnedFd,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By inode: our copy, and where the program's is.
    unused: HashMap<u64, (OwnedFd, PathBuf)>,
    listening: HashSet<u64>,
    /// The names that the sandbox's own Unix servers listen on, with each socket's inode.
    own: HashMap<Place, u64>,
    /// Addresses that the sandbox is told of, and the ports that really serve them.
    stand_ins: HashMap<SocketAddr, u16>,
    refused: Vec<SocketAddr>,
}

#[derive(PartialEq, Eq, Hash)]
enum Place {
    File { device: u64, inode: u64 },
    Abstract(Vec<u8>),
}

impl Mediator {
    /// Serves until the last program under the filter has gone.
    pub(crate) fn start(notifications: OwnedFd) -> io::Result<Arc<Self>> {
        let mediator = Arc::new(Self { notifications, state: Mutex::default() });
        let serving = mediator.clone();
        thread::Builder::new().spawn(move || serving.serve())?;
        Ok(mediator)
    }

    pub(crate) fn stand_in_for(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        self.state().stand_ins.insert(address, listener.local_addr()?.port());
        Ok(listener)
    }

    /// The addresses refused since the last call.
    pub(crate) fn take_refused(&self) -> Vec<SocketAddr> {
        std::mem::take(&mut self.state().refused)
    }

    fn serve(self: Arc<Self>) {
        loop {
            let mut wait = [PollFd::new(&self.notifications, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| poll(&mut wait, None)).is_err()
                || !wait[0].revents().contains(PollFlags::IN)
            {
                return;
            }
            // The caller may have been killed meanwhile.
            let Ok(call) = notify::receive(self.notifications.as_fd()) else { continue };
            match call.number {
                libc::SYS_socket => self.answer(&call, self.socket(&call)),
                libc::SYS_listen => self.answer(&call, self.listen(&call)),
                // It may wait for room in a server's queue, and that server may need us first.
                _ => {
                    let mediator = self.clone();
                    let connect = move || mediator.answer(&call, mediator.connect(&call));
                    thread::Builder::new()
                        .spawn(connect)
                        .map(drop)
                        .unwrap_or_else(|_| self.answer(&call, Err(Errno::AGAIN)));
                }
            }
        }
    }

    fn answer(&self, call: &Call, result: Result<i32>) {
        let _ = notify::answer(self.notifications.as_fd(), call, result);
    }

    fn socket(&self, call: &Call) -> Result<i32> {
        let [family, kind, protocol] = call.arguments.map(|argument| argument as i32);
        let flags = SocketFlags::from_bits_retain(kind as u32)
            & (SocketFlags::NONBLOCK | SocketFlags::CLOEXEC);
        let kind = kind & !(flags.bits() as i32);
        let is_tcp = matches!(family, libc::AF_INET | libc::AF_INET6)
            && kind == libc::SOCK_STREAM
            && matches!(protocol, 0 | libc::IPPROTO_TCP);
        // A datagram can name any address each time that it is sent.
        if !(is_tcp
            || family == libc::AF_UNIX && matches!(kind, libc::SOCK_STREAM | libc::SOCK_SEQPACKET))
        {
            return Err(Errno::ACCESS);
        }
        let (family, kind) =
            (AddressFamily::from_raw(family as u16), SocketType::from_raw(kind as u32));
        let socket = net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None)?;
        if is_tcp {
            notify::tie_to_loopback(socket.as_fd())?;
        }
        let mut state = self.state();
        // Our copy must not keep a port taken after the program has closed its own.
        state
            .unused
            .retain(|inode, (_, theirs)| fs::metadata(theirs).is_ok_and(|it| it.ino() == *inode));
        if state.unused.len() >= MAX_UNUSED {
            return Err(Errno::MFILE);
        }
        let process = process_of(call.thread)?;
        let number = notify::hand_over(
            self.notifications.as_fd(),
            call,
            socket.as_fd(),
            flags.contains(SocketFlags::CLOEXEC),
        )?;
        state.unused.insert(
            rustix::fs::fstat(&socket)?.st_ino,
            (socket, format!("/proc/{process}/fd/{number}").into()),
        );
        Ok(number)
    }

    fn listen(&self, call: &Call) -> Result<i32> {
        let inode = inode_of(call)?;
        let mut state = self.state();
        if state.listening.contains(&inode) {
            return Ok(0);
        }
        let (socket, _) = state.unused.get(&inode).ok_or(Errno::INVAL)?;
        net::listen(socket, call.arguments[1] as i32)?;
        if let Ok(address) = SocketAddrUnix::try_from(net::getsockname(socket)?) {
            let place = match address.path_bytes() {
                Some(path) => file_of(&open_from(call, path)?)?,
                None => Place::Abstract(address.abstract_name().unwrap_or_default().to_vec()),
            };
            state.own.insert(place, inode);
        }
        state.unused.remove(&inode);
        state.listening.insert(inode);
        Ok(0)
    }

    fn connect(&self, call: &Call) -> Result<i32> {
        let mut bytes =
            vec![0; (call.arguments[2] as u32 as usize).min(size_of::<libc::sockaddr_storage>())];
        let memory = File::open(format!("/proc/{}/mem", call.thread)).map_err(|_| Errno::ACCESS)?;
        memory.read_exact_at(&mut bytes, call.arguments[1]).map_err(|_| Errno::FAULT)?;
        let inode = inode_of(call)?;
        // The thread's id could have been reused before its files were opened.
        notify::is_waiting(self.notifications.as_fd(), call)?;
        let socket = self
            .state()
            .unused
            .get(&inode)
            .ok_or(Errno::ISCONN)?
            .0
            .try_clone()
            .map_err(|_| Errno::MFILE)?;

        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let connected = match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNIX => self.connect_unix(call, &socket, rest),
            family => net::connect(
                &socket,
                &self.destination(internet_address(family, rest).ok_or(Errno::AFNOSUPPORT)?)?,
            ),
        };
        if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            self.state().unused.remove(&inode);
        }
        connected.map(|()| 0)
    }

    /// Only a stand-in, or a server of the sandbox's own.
    fn destination(&self, wanted: SocketAddr) -> Result<SocketAddr> {
        let plain = SocketAddr::new(wanted.ip().to_canonical(), wanted.port());
        let mut state = self.state();
        if let Some(port) = state.stand_ins.get(&plain) {
            let loopback = if wanted.is_ipv6() {
                Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
            } else {
                IpAddr::from(Ipv4Addr::LOCALHOST)
            };
            return Ok((loopback, *port).into());
        }
        let is_local = plain.ip().is_loopback() || plain.ip().is_unspecified();
        // A host program may listen on the same port of another address, or on it once ours has gone.
        let listeners = if is_local { listeners_on(plain.port()) } else { Default::default() };
        if !listeners.is_empty() && listeners.iter().all(|inode| state.listening.contains(inode)) {
            return Ok(wanted);
        }
        if state.refused.len() < MAX_REFUSED && !state.refused.contains(&plain) {
            state.refused.push(plain);
        }
        Err(if is_local { Errno::CONNREFUSED } else { Errno::NETUNREACH })
    }

    fn connect_unix(&self, call: &Call, socket: &OwnedFd, name: &[u8]) -> Result<()> {
        let is_own = |place| {
            self.state()
                .own
                .get(&place)
                .copied()
                .filter(|inode| is_open(*inode))
                .ok_or(Errno::ACCESS)
        };
        if let [0, name @ ..] = name {
            is_own(Place::Abstract(name.to_vec()))?;
            return net::connect(socket, &SocketAddrUnix::new_abstract_name(name)?);
        }
        let file = open_from(call, name.split(|byte| *byte == 0).next().unwrap_or_default())?;
        is_own(file_of(&file)?)?;
        net::connect(socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The port and what follows it in a `sockaddr_in` or `sockaddr_in6`.
fn internet_address(family: i32, bytes: &[u8]) -> Option<SocketAddr> {
    let (port, rest) = bytes.split_first_chunk()?;
    let address = match family {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some((address, u16::from_be_bytes(*port)).into())
}

/// The inodes of all sockets on this machine that listen on `port`.
fn listeners_on(port: u16) -> Vec<u64> {
    const LISTENING: &str = "0A";
    let port = format!(":{port:04X}");
    let rows = ["tcp", "tcp6"].into_iter().flat_map(|table| {
        // Listeners come first, and the rest of the table can be long.
        let lines = File::open(format!("/proc/net/{table}"))
            .into_iter()
            .flat_map(|it| BufReader::new(it).lines());
        let rows = lines
            .map_while(io::Result::ok)
            .skip(1)
            .map(|row| row.split_whitespace().map(str::to_owned).collect::<Vec<_>>());
        rows.take_while(|row| row.get(3).is_some_and(|state| state == LISTENING))
    });
    rows.filter(|row| row.get(1).is_some_and(|local| local.ends_with(&port)))
        .filter_map(|row| row.get(9)?.parse().ok())
        .collect()
}

/// True while a Unix socket exists. Once it has gone, another program could take its name.
fn is_open(inode: u64) -> bool {
    let inode = inode.to_string();
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    String::from_utf8_lossy(&table).lines().any(|row| row.split_whitespace().nth(6) == Some(&inode))
}

fn inode_of(call: &Call) -> Result<u64> {
    Ok(rustix::fs::stat(format!("/proc/{}/fd/{}", call.thread, call.arguments[0] as i32))
        .map_err(|_| Errno::BADF)?
        .st_ino)
}

fn process_of(thread: u32) -> Result<u32> {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).map_err(|_| Errno::SRCH)?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
        .ok_or(Errno::SRCH)
}

fn open_from(call: &Call, path: &[u8]) -> Result<OwnedFd> {
    let path = Path::new(&format!("/proc/{}/cwd", call.thread)).join(OsStr::from_bytes(path));
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

fn file_of(file: &OwnedFd) -> Result<Place> {
    rustix::fs::fstat(file).map(|stat| Place::File { device: stat.st_dev, inode: stat.st_ino })
}
