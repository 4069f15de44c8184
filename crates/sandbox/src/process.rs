//! The executor as a child process of the supervisor.

use std::ffi::{CString, OsString};
use std::marker::PhantomData;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::MutexGuard;
use std::{env, io};

use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use sentinel_policy::text;

use crate::sys::{self, SpawnError};
use crate::{Mode, SandboxError};

/// Dropping it ends every process of the sandbox and waits until they are gone.
pub(crate) struct Executor {
    pub mode: Mode,
    pid: Pid,
    socket: UnixStream,
    /// The kernel kills the executor when the thread that started it ends, so it stays on that one.
    same_thread: PhantomData<MutexGuard<'static, ()>>,
}

pub(crate) fn executor_path() -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("sentinel-executor"))
}

impl Executor {
    pub(crate) fn spawn(
        mode: Mode,
        ours: &UnixStream,
        theirs: &UnixStream,
    ) -> Result<Self, SandboxError> {
        let (path, socket) = (executor_path()?, ours.try_clone()?);
        // Until it has mapped them, the executor cannot see its own user and group.
        let [uid, gid] =
            [process::geteuid().as_raw(), process::getegid().as_raw()].map(|id| id.to_string());
        let arguments =
            [text::word(&mode), env!("CARGO_PKG_VERSION").to_owned(), uid, gid].map(OsString::from);
        let arguments = [path.clone().into()].into_iter().chain(arguments);
        let arguments: Result<Vec<_>, _> =
            arguments.map(|it| CString::new(it.into_vec())).collect();
        match sys::spawn_executor(&arguments.map_err(io::Error::from)?, theirs.as_fd(), mode) {
            Ok(pid) => Ok(Self { mode, pid, socket, same_thread: PhantomData }),
            Err(SpawnError::Namespaces(cause)) => {
                Err(SandboxError::Setup(format!("cannot create namespaces: {cause}")))
            }
            Err(SpawnError::Execute(cause)) => Err(SandboxError::NoExecutor { path, cause }),
        }
    }

    /// Unlike an id, the descriptors stay safe to use after the executor has gone.
    pub(crate) fn killer(&self) -> io::Result<impl Fn() + Send + Sync + use<>> {
        let open = || process::pidfd_open(self.pid, PidfdFlags::empty());
        let (process, socket) =
            ((self.mode == Mode::Full).then(open).transpose()?, self.socket.try_clone()?);
        Ok(move || match &process {
            Some(process) => _ = process::pidfd_send_signal(process, Signal::KILL),
            None => _ = socket.shutdown(Shutdown::Both),
        })
    }

    /// The id cannot have been reused, because only `drop` reaps it.
    pub(crate) fn kill(&self) {
        match self.mode {
            Mode::Full => _ = process::kill_process(self.pid, Signal::KILL),
            // Its death would end nothing else, so it is told to end the others first.
            Mode::Reduced => _ = self.socket.shutdown(Shutdown::Both),
        }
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
