//! The supervisor's handle on a sandbox.

use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::leftovers::Leftovers;
use crate::mediator::Mediator;
use crate::process::Executor;
use crate::protocol::{RawPath, Reply, Request};
use crate::{Confinement, Excerpt, Listing, Plan, SandboxError};

/// A running sandbox. Dropping it ends every process inside and waits until they are gone.
pub struct Sandbox {
    pub(crate) channel: Channel,
    pub(crate) plan: Plan,
    pub(crate) confinement: Confinement,
    /// The master side of its terminal, until a program takes it.
    pub(crate) terminal: Mutex<Option<OwnedFd>>,
    /// Held from a request on `channel` to its reply.
    pub(crate) turn: Mutex<()>,
    pub(crate) mediator: Option<Arc<Mediator>>,
    // The processes end first, so that their cgroup can be removed.
    pub(crate) executor: Executor,
    pub(crate) cgroup: Cgroup,
    pub(crate) _leftovers: Leftovers,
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

    /// A function that does the same from any thread, which ends every wait on this sandbox.
    pub fn killer(&self) -> Result<impl Fn() + Send + Sync + use<>, SandboxError> {
        Ok(self.executor.killer()?)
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

    /// How many connections inside found no route or no listener.
    /// The reduced mode has [`Self::take_refused`] instead.
    pub fn dead_ends(&self) -> Result<u64, SandboxError> {
        if self.mediator.is_some() { Ok(0) } else { self.ask(&Request::CountDeadEnds) }
    }

    /// The addresses to which the supervisor has refused to connect a program since the last call.
    pub fn take_refused(&self) -> Vec<SocketAddr> {
        self.mediator.as_ref().map(|mediator| mediator.take_refused()).unwrap_or_default()
    }

    /// How often the limit on memory and the limit on tasks have been hit. Only a cgroup counts.
    pub fn limit_hits(&self) -> [u64; 2] {
        self.cgroup.hits()
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, SandboxError> {
        let _turn = self.take_turn();
        Ok(ask(&self.channel, request, &[])?.0)
    }

    pub(crate) fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn ask<T: DeserializeOwned>(
    channel: &Channel,
    request: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> Result<(T, Vec<OwnedFd>), SandboxError> {
    channel.send(request, descriptors)?;
    let (reply, descriptors): (Reply<T>, _) = channel.receive()?;
    Ok((reply.map_err(SandboxError::Request)?, descriptors))
}
