//! Work that has a process or a thread of its own, so that several pieces go on at once, and that
//! is given up as soon as the sandbox ends.

use std::ffi::CString;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{self, Signal, WaitOptions};
use serde::de::DeserializeOwned;

use crate::channel::Channel;
use crate::launch::PATIENCE;
use crate::process::executor_path;
use crate::protocol::{Errand, Reply};
use crate::sys::{self, SpawnError};
use crate::{Matches, Mode, Page, Plan, Sandbox, SandboxError, Search};

const WORKER: &str = "sentinel-worker";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

impl Plan {
    /// Lets the sandbox [search](Sandbox::search). It costs a mount. Call it after [`Self::fit`].
    pub fn lend_worker(&mut self) {
        self.worker = worker_path().ok().map(|host| self.lend(&host, WORKER, false));
    }
}

impl Sandbox {
    /// Like [`Self::read`], it follows no symlink.
    pub fn search(&self, path: &Path, search: Search) -> Result<Matches, SandboxError> {
        let program = self.plan.worker.as_ref().ok_or_else(no_worker)?;
        let (ours, theirs) = UnixStream::pair()?;
        let nowhere = std::fs::File::options().write(true).open("/dev/null")?;
        let streams = [theirs.as_fd(), nowhere.as_fd(), nowhere.as_fd()];
        let _job = self.start(vec![program.into(), RELEASE.into()], streams)?;
        drop(theirs);
        self.send_on(ours, &Errand::Search(path.into(), search), &[])
    }

    /// Fetches `url` over `connection`, in a process that can do nothing else.
    pub fn fetch(&self, url: &str, connection: &TcpStream) -> Result<Page, SandboxError> {
        let (program, (ours, theirs)) = (worker_path()?, UnixStream::pair()?);
        let arguments = [program.as_os_str().as_bytes(), RELEASE.as_bytes()].map(CString::new);
        let arguments: Vec<_> = arguments.into_iter().flatten().collect();
        let worker = sys::spawn_executor(&arguments, theirs.as_fd(), Mode::Reduced).map_err(
            |(SpawnError::Namespaces(cause) | SpawnError::Execute(cause))| {
                SandboxError::Request(format!("cannot start `{WORKER}`: {cause}"))
            },
        )?;
        drop(theirs);
        let trusted =
            env::vars_os().filter(|(name, _)| name == "SSL_CERT_FILE" || name == "SSL_CERT_DIR");
        let errand = Errand::Fetch { url: url.to_owned(), variables: trusted.collect() };
        let page = self.send_on(ours, &errand, &[connection.as_fd()]);
        let _ = process::kill_process(worker, Signal::KILL);
        let _ = retry_on_intr(|| process::waitpid(Some(worker), WaitOptions::empty()));
        page
    }

    /// Runs `work`, which cannot be interrupted, and abandons it if the sandbox ends first.
    pub fn unless_ended<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, SandboxError> {
        let (done, working) = io::pipe()?;
        let thread = thread::Builder::new().spawn(move || {
            let _working = working;
            work()
        })?;
        self.wait_for(done.as_fd())?;
        thread.join().map_err(|_| SandboxError::Request("the work failed".to_owned()))
    }

    fn send_on<T: DeserializeOwned>(
        &self,
        socket: UnixStream,
        errand: &Errand,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<T, SandboxError> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let channel = Channel(socket);
        let sent = channel.send(errand, descriptors);
        self.wait_for(channel.as_fd())?;
        match sent.and_then(|()| channel.receive::<Reply<T>>()) {
            Ok((reply, _)) => reply.map_err(SandboxError::Request),
            Err(_) => Err(SandboxError::Request(format!(
                "`{WORKER}` ended without an answer: it met a limit on time or memory, or is from another release"
            ))),
        }
    }

    /// Waits until `source` can be read or is closed.
    fn wait_for(&self, source: BorrowedFd<'_>) -> Result<(), SandboxError> {
        let mut waits =
            [PollFd::new(&self.channel, PollFlags::RDHUP), PollFd::new(&source, PollFlags::IN)];
        let patience = Timespec::try_from(PATIENCE).ok();
        match retry_on_intr(|| poll(&mut waits, patience.as_ref()))? {
            0 => Err(SandboxError::Request(format!("no answer in {} seconds", PATIENCE.as_secs()))),
            _ if waits[0].revents().is_empty() => Ok(()),
            _ => Err(io::Error::other("its executor has ended").into()),
        }
    }
}

fn worker_path() -> Result<PathBuf, SandboxError> {
    Some(executor_path()?.with_file_name(WORKER)).filter(|it| it.is_file()).ok_or_else(no_worker)
}

fn no_worker() -> SandboxError {
    SandboxError::Request(format!(
        "`{WORKER}` is missing\n help: a person must put it in the same directory as `sentinel`"
    ))
}
