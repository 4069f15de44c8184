//! The executor as a child process of the supervisor.

use std::ffi::{CString, OsString};
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::{env, io};

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::SandboxError;
use crate::sys::{self, SpawnError};

/// Dropping it ends every process of the sandbox and waits until they are gone.
pub(crate) struct Executor {
    pid: Pid,
    /// The kernel kills the executor when the thread that started it ends, so it stays on that one.
    same_thread: PhantomData<*const ()>,
}

impl Executor {
    pub(crate) fn spawn(socket: &UnixStream) -> Result<Self, SandboxError> {
        let path = env::current_exe()?.with_file_name("sentinel-executor");
        // Until it has mapped them, the executor cannot see its own user and group.
        let ids = [process::geteuid().as_raw(), process::getegid().as_raw()];
        let arguments = [path.clone().into(), env!("CARGO_PKG_VERSION").into()].into_iter();
        let arguments = arguments.chain(ids.map(|id| OsString::from(id.to_string())));
        let arguments: Result<Vec<_>, _> =
            arguments.map(|it| CString::new(it.into_vec())).collect();
        match sys::spawn_in_namespaces(&arguments.map_err(io::Error::from)?, socket.as_fd()) {
            Ok(pid) => Ok(Self { pid, same_thread: PhantomData }),
            Err(SpawnError::Namespaces(cause)) => {
                Err(SandboxError::Setup(format!("cannot create namespaces: {cause}")))
            }
            Err(SpawnError::Execute(cause)) => Err(SandboxError::NoExecutor { path, cause }),
        }
    }

    /// The id cannot have been reused, because only `drop` reaps it.
    pub(crate) fn kill(&self) {
        let _ = process::kill_process(self.pid, Signal::KILL);
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.kill();
        // PID 1 can be reaped only after every other process of its namespace has gone.
        let _ =
            rustix::io::retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}
