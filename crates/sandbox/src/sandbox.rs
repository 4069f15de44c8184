//! The supervisor's handle on a sandbox.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::Channel;
use crate::process::Executor;
use crate::protocol::{Bind, RawPath, Reply, Request, Setup};
use crate::{Environment, Excerpt, Listing, Matches, Page, Plan, SandboxError, Search, Streams};

/// Longer than any request may take. An executor that is silent for this long is given up.
const PATIENCE: Duration = Duration::from_secs(90);

/// A running sandbox. Dropping it ends every process inside and waits until they are gone.
pub struct Sandbox {
    pub(crate) channel: Channel,
    plan: Plan,
    confinement: Confinement,
    executor: Executor,
}

/// Namespaces being made in the background, while the caller works out what goes in them.
pub struct Launch {
    channel: Channel,
    executor: Executor,
}

pub struct Options<'a> {
    pub environment: Environment,
    /// Networks, as address and prefix length, on which the [`Dock`] can listen besides loopback.
    pub networks: Vec<(Ipv4Addr, u8)>,
    /// Streams that a program will inherit and may reopen as `/dev/stdout` and the like.
    pub streams: Option<&'a Streams>,
    pub dangerous_skip_landlock: bool,
}

/// What the executor put in force. A layer that fails stops the sandbox, so none is ever missing.
#[derive(Clone, Debug, Serialize)]
pub struct Confinement {
    pub namespaces: [&'static str; 7],
    /// Absent only when Landlock was switched off.
    pub landlock_abi: Option<i32>,
    pub seccomp: bool,
    pub no_new_privs: bool,
    pub write: Vec<String>,
    pub read: Vec<String>,
    pub hidden: Vec<String>,
    pub frozen: Vec<String>,
    pub env: Vec<String>,
}

/// Opens listeners inside the sandbox's network, which is its only way out.
pub struct Dock(Mutex<Channel>);

impl Launch {
    pub fn begin() -> Result<Self, SandboxError> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { channel: Channel(ours), executor: Executor::spawn(&theirs)? })
    }

    pub fn confine(
        self,
        plan: Plan,
        options: Options<'_>,
    ) -> Result<(Sandbox, Dock), SandboxError> {
        let Self { channel, executor } = self;
        let setup = Setup {
            user: options.environment.user,
            layout: plan.layout.clone(),
            environment: options.environment.variables.into_iter().collect(),
            networks: options.networks,
            landlock: !options.dangerous_skip_landlock,
        };
        let streams = options.streams.map(Streams::inherited).unwrap_or_default();
        let ready = ask_for_descriptor(&channel, &setup, &streams);
        let (landlock_abi, dock) = ready.map_err(|error| SandboxError::Setup(error.to_string()))?;
        let confinement = Confinement::new(&setup, landlock_abi);
        let dock = UnixStream::from(dock);
        dock.set_read_timeout(Some(PATIENCE))?;
        Ok((Sandbox { channel, plan, confinement, executor }, Dock(Mutex::new(Channel(dock)))))
    }
}

impl Sandbox {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn confinement(&self) -> &Confinement {
        &self.confinement
    }

    /// Starts ending every process, so that the caller can work while the kernel tears down.
    pub fn kill(&self) {
        self.executor.kill();
    }

    /// Where an absolute path leads inside. The methods below take such paths and follow no
    /// symlink, so the file that was judged is the file that is used.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, SandboxError> {
        self.ask(&Request::Resolve(path.into())).map(|path: RawPath| path.to_path_buf())
    }

    pub fn read(
        &self,
        path: &Path,
        skip_lines: u64,
        max_lines: u64,
        max_bytes: u64,
    ) -> Result<Excerpt, SandboxError> {
        self.ask(&Request::Read { path: path.into(), skip_lines, max_lines, max_bytes })
    }

    pub fn write(&self, path: &Path, content: String) -> Result<(), SandboxError> {
        self.ask(&Request::Write { path: path.into(), content })
    }

    pub fn list(&self, path: &Path) -> Result<Listing, SandboxError> {
        self.ask(&Request::List(path.into()))
    }

    pub fn search(&self, path: &Path, search: Search) -> Result<Matches, SandboxError> {
        self.ask(&Request::Search(path.into(), search))
    }

    /// Fetches `url` over `connection`, so that the server's bytes are parsed only inside.
    pub fn fetch(&self, url: &str, connection: &TcpStream) -> Result<Page, SandboxError> {
        Ok(ask(&self.channel, &Request::Fetch(url.to_owned()), &[connection.as_fd()])?.0)
    }

    /// How many connections inside found no route or no listener.
    pub fn dead_ends(&self) -> Result<u64, SandboxError> {
        self.ask(&Request::CountDeadEnds)
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, SandboxError> {
        Ok(ask(&self.channel, request, &[])?.0)
    }
}

impl Dock {
    pub fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.bind(&Bind::Tcp(address)).map(TcpListener::from)
    }

    pub fn udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.bind(&Bind::Udp(address)).map(UdpSocket::from)
    }

    fn bind(&self, bind: &Bind) -> io::Result<OwnedFd> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        ask_for_descriptor(&channel, bind, &[]).map(|((), socket)| socket).map_err(io::Error::other)
    }
}

impl Confinement {
    fn new(setup: &Setup, landlock_abi: Option<i32>) -> Self {
        let name = |path: &RawPath| path.display().to_string();
        let grants = |writable| {
            let grants = setup.layout.grants.iter().filter(move |grant| grant.writable == writable);
            grants.map(|grant| name(&grant.inside)).collect()
        };
        Self {
            namespaces: ["user", "mount", "pid", "net", "ipc", "uts", "cgroup"],
            landlock_abi,
            seccomp: true,
            no_new_privs: true,
            write: grants(true),
            read: grants(false),
            hidden: setup.layout.hidden.iter().map(name).collect(),
            frozen: setup.layout.frozen.iter().map(name).collect(),
            env: setup.environment.iter().map(|(name, _)| name.display().to_string()).collect(),
        }
    }
}

fn ask<T: DeserializeOwned>(
    channel: &Channel,
    request: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> Result<(T, Vec<OwnedFd>), SandboxError> {
    channel.send(request, descriptors)?;
    let (reply, descriptors): (Reply<T>, _) = channel.receive()?;
    Ok((reply.map_err(SandboxError::Request)?, descriptors))
}

pub(crate) fn ask_for_descriptor<T: DeserializeOwned>(
    channel: &Channel,
    request: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> Result<(T, OwnedFd), SandboxError> {
    let (reply, mut descriptors) = ask(channel, request, descriptors)?;
    Ok((reply, descriptors.pop().ok_or_else(|| io::Error::other("a reply lacks its descriptor"))?))
}
