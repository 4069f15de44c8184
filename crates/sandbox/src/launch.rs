//! Starting a sandbox, in the strongest mode that the machine allows.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::Serialize;

use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::leftovers::Leftovers;
use crate::process::Executor;
use crate::protocol::{RawPath, Reply, Setup, Socket};

use crate::{Dock, Environment, Mode, Plan, Quota, Sandbox, SandboxError, Streams, sys};

/// Longer than any request may take. An executor that is silent for this long is given up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// An executor that is getting ready in the background, while the caller works out the rest.
pub struct Launch {
    channel: Channel,
    executor: Executor,
    /// Why the full mode cannot be had.
    obstacle: Option<String>,
    is_prepared: bool,
}

pub struct Options<'a> {
    pub environment: Environment,
    /// Networks, as address and prefix length, on which the [`Dock`] can listen besides loopback.
    pub networks: Vec<(Ipv4Addr, u8)>,
    /// Where the dock will first be asked for UDP and for TCP.
    pub service: [SocketAddr; 2],
    /// Streams that a program will inherit and may reopen as `/dev/stdout` and the like.
    pub streams: Option<&'a Streams>,
    pub cgroup: Cgroup,
    pub dangerous_skip_landlock: bool,
}

/// What the executor put in force. A layer of its mode that fails stops the sandbox.
#[derive(Clone, Debug, Serialize)]
pub struct Confinement {
    pub mode: Mode,
    pub namespaces: &'static [&'static str],
    /// Absent only when Landlock was switched off.
    pub landlock_abi: Option<i32>,
    pub seccomp: bool,
    pub no_new_privs: bool,
    pub limits: Quota,
    /// `cgroup1`, `cgroup2` or `rlimits`.
    pub limited_by: &'static str,
    pub write: Vec<String>,
    pub read: Vec<String>,
    pub hidden: Vec<String>,
    pub frozen: Vec<String>,
    pub env: Vec<String>,
}

impl Launch {
    pub fn begin() -> Result<Self, SandboxError> {
        match Self::spawn(Mode::Full, None) {
            Err(SandboxError::Setup(obstacle)) => Self::spawn(Mode::Reduced, Some(obstacle)),
            launch => launch,
        }
    }

    fn spawn(mode: Mode, obstacle: Option<String>) -> Result<Self, SandboxError> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        Ok(Self {
            executor: Executor::spawn(mode, &ours, &theirs)?,
            channel: Channel(ours),
            obstacle,
            is_prepared: false,
        })
    }

    /// Waits until the mode is known. Some systems grant a namespace and then refuse its use, so
    /// only building one tells. With the reduced mode comes the reason for it.
    pub fn mode(&mut self) -> Result<(Mode, Option<&str>), SandboxError> {
        while !self.is_prepared {
            let prepared = self
                .channel
                .receive::<Reply<()>>()
                .map_or_else(|it| Err(it.to_string()), |it| it.0);
            match (prepared, &self.obstacle) {
                (Ok(()), _) => self.is_prepared = true,
                (Err(obstacle), None) => *self = Self::spawn(Mode::Reduced, Some(obstacle))?,
                (Err(cause), Some(_)) => return Err(SandboxError::Setup(cause)),
            }
        }
        Ok((self.executor.mode, self.obstacle.as_deref()))
    }

    /// `plan` has been fitted to [`Self::mode`]. `meanwhile` runs while the executor applies it.
    pub fn confine<T>(
        mut self,
        plan: Plan,
        options: Options<'_>,
        meanwhile: impl FnOnce() -> T,
    ) -> Result<(Sandbox, Dock, T), SandboxError> {
        let mode = self.mode()?.0;
        let Self { channel, executor, .. } = self;
        if mode == Mode::Reduced && options.dangerous_skip_landlock {
            return Err(SandboxError::Setup(
                "without namespaces, Landlock cannot be switched off".to_owned(),
            ));
        }
        let (cgroup, leftovers) = (options.cgroup, Leftovers::new(Vec::from_iter(plan.scratch())));
        let [udp, tcp] = options.service;
        let mut setup = Setup {
            sockets: if mode == Mode::Full {
                vec![Socket::Datagrams(udp), Socket::Listen(tcp)]
            } else {
                Vec::new()
            },
            user: options.environment.user,
            layout: plan.layout.clone(),
            environment: options.environment.variables.into_iter().collect(),
            networks: options.networks,
            landlock: (!options.dangerous_skip_landlock)
                .then(|| sys::landlock_abi().map_err(|it| it.to_string())),
            terminal: options.streams.is_some_and(Streams::has_terminal),
            cgroups: cgroup.doors.len(),
            rlimits: cgroup.rest(),
        };
        let streams = options.streams.map(Streams::inherited).unwrap_or_default();
        let passed: Vec<_> = cgroup.doors.iter().map(AsFd::as_fd).chain(streams).collect();
        let failed = |error: &dyn ToString| SandboxError::Setup(error.to_string());
        channel.send(&setup, &passed).map_err(|error| failed(&error))?;
        let done = meanwhile();
        let (reply, handed) = channel.receive::<Reply<()>>().map_err(|error| failed(&error))?;
        reply.map_err(SandboxError::Setup)?;
        let mut handed = handed.into_iter();
        let network = handed
            .next()
            .ok_or_else(|| SandboxError::Setup("its reply lacks a socket".to_owned()))?;
        let dock = Dock::new(mode, network, setup.sockets.drain(..).zip(&mut handed).collect())?;
        let confinement = Confinement::new(mode, &setup, cgroup.quota, cgroup.kind);
        let (terminal, mediator) = (handed.next().into(), dock.mediator());
        Ok((
            Sandbox {
                channel,
                plan,
                confinement,
                terminal,
                turn: Default::default(),
                mediator,
                executor,
                cgroup,
                _leftovers: leftovers,
            },
            dock,
            done,
        ))
    }
}

impl Confinement {
    fn new(mode: Mode, setup: &Setup, limits: Quota, limited_by: &'static str) -> Self {
        let name = |path: &RawPath| path.display().to_string();
        let grants = |writable| {
            let grants = setup.layout.grants.iter().filter(move |grant| grant.writable == writable);
            grants.map(|grant| name(&grant.inside)).collect()
        };
        Self {
            mode,
            namespaces: match mode {
                Mode::Full => &["user", "mount", "pid", "net", "ipc", "uts", "cgroup"],
                Mode::Reduced => &[],
            },
            landlock_abi: setup.landlock.clone().and_then(Result::ok),
            seccomp: true,
            no_new_privs: true,
            limits,
            limited_by,
            write: grants(true),
            read: grants(false),
            hidden: setup.layout.hidden.iter().map(name).collect(),
            frozen: setup.layout.frozen.iter().map(name).collect(),
            env: setup.environment.iter().map(|(name, _)| name.display().to_string()).collect(),
        }
    }
}
