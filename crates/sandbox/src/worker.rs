//! What `sentinel-worker` and `sentinel-reader` need in order to take a task and to confine themselves.

use std::fmt::Display;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::{env, io};

use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
use serde::Serialize;

use crate::channel::Channel;
pub use crate::executor::files::open;
use crate::executor::{lockdown, seccomp};
use crate::protocol::Errand;
use crate::{Search, sys};

const MAX_FETCH_MEMORY: u64 = 512 << 20;
const MAX_FETCH_CPU_SECONDS: u64 = 20;
const MAX_READER_MEMORY: u64 = 2 << 30;

pub enum Task {
    /// The worker is a program inside the run's sandbox.
    Search(PathBuf, Search),
    /// The worker is outside it, where no program of the agent's can reach the connection.
    Fetch(String, Connection),
}

/// A connection to a server, which only a locked-down process gets to read.
pub struct Connection(OwnedFd);

pub struct Supervisor(Channel);

/// Also keeps other processes from this one's memory.
pub fn check_release() -> io::Result<()> {
    if env::args_os().nth(1).is_none_or(|release| release != env!("CARGO_PKG_VERSION")) {
        return Err(io::Error::other("only `sentinel` of the same release starts this program"));
    }
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Call it before any thread is started.
pub fn receive() -> io::Result<(Supervisor, Task)> {
    check_release()?;
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    let task = match channel.receive()? {
        (Errand::Search(root, search), _) => Task::Search(root.to_path_buf(), search),
        (Errand::Fetch { url, variables }, mut descriptors) => {
            variables.iter().for_each(|(name, value)| sys::set_executor_variable(name, value));
            let connection = descriptors.pop().ok_or(io::ErrorKind::NotConnected)?;
            Task::Fetch(url, Connection(connection))
        }
    };
    Ok((Supervisor(channel), task))
}

impl Supervisor {
    pub fn reply(self, result: Result<impl Serialize, impl Display>) -> io::Result<()> {
        self.0.send(&result.map_err(|error| error.to_string()), &[])
    }
}

impl Connection {
    /// From here on the process can compute, and use the descriptors that it has, and no more.
    pub fn after_lockdown(self) -> Result<TcpStream, String> {
        let lock = || -> io::Result<()> {
            let limits =
                [(Resource::Data, MAX_FETCH_MEMORY), (Resource::Cpu, MAX_FETCH_CPU_SECONDS)];
            give_up(&limits)?;
            seccomp::install_bare()
        };
        lock().map(|()| self.0.into()).map_err(|cause| format!("cannot confine the fetch: {cause}"))
    }
}

/// From here on the process can compute, use the descriptors that it has, and read at or beneath
/// these paths. Call it before any thread is started.
pub fn confine_to(readable: &[PathBuf]) -> Result<(), Box<dyn std::error::Error>> {
    if !readable.is_empty() {
        lockdown::allow_only_reading(sys::landlock_abi()?, readable)?;
    }
    give_up(&[(Resource::Data, MAX_READER_MEMORY)])?;
    Ok(if readable.is_empty() { seccomp::install_bare() } else { seccomp::install_reading() }?)
}

/// Sets these limits, drops every privilege, and ends with the supervisor.
fn give_up(limits: &[(Resource, u64)]) -> io::Result<()> {
    for &(resource, limit) in limits {
        let limit = process::getrlimit(resource).maximum.into_iter().chain([limit]).min();
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    lockdown::drop_privileges()?;
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}
