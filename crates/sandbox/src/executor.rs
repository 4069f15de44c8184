//! PID 1 of a sandbox. It confines itself and then serves the supervisor; it holds no secret.

mod files;
mod lockdown;
mod network;
mod program;
mod root;
mod search;
mod seccomp;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Read};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{env, fs, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::process::{self, Signal};
use serde::Serialize;

use self::program::Program;
use self::root::Root;
use crate::channel::Channel;
use crate::protocol::{Reply, Request, Setup};
use crate::{Page, sys};

/// Fetches a URL over a connection that the supervisor has made.
pub type Fetcher = fn(&str, TcpStream) -> Result<Page, String>;

/// Serves until the supervisor goes away. When this process exits, the kernel ends all the others.
pub fn serve(fetcher: Fetcher) -> io::Result<()> {
    if !process::getpid().is_init() {
        return Err(io::Error::other("only `sentinel` starts this program"));
    }
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    rustix::stdio::dup2_stdin(io::stdout())?;
    let umask = process::umask(Mode::empty());
    let root = prepare();
    let (setup, streams) = channel.receive()?;
    let (dock, their_dock) = UnixStream::pair()?;
    let confined = root.and_then(|root| confine(root, &setup, streams));
    process::umask(umask);
    channel.send(&confined, &[their_dock.as_fd()])?;
    if confined.is_err() {
        return Ok(());
    }
    drop((setup, their_dock));

    let (mut child_changed, notifier) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, notifier)?;
    sys::set_signal_mask(sys::Mask::Empty);
    let (mut dock, mut program) = (Some(Channel(dock)), Program::default());
    loop {
        let sources = [channel.as_fd(), child_changed.as_fd()]
            .into_iter()
            .chain(dock.as_ref().map(AsFd::as_fd));
        let mut waits: Vec<_> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut waits, None))?;
        match waits.iter().position(|wait| !wait.revents().is_empty()) {
            Some(0) => answer(&channel, &mut program, fetcher)?,
            Some(1) => {
                let _ = child_changed.read(&mut [0; 256])?;
                while let Some(change) = program.reap() {
                    channel.send(&change, &[])?;
                }
            }
            _ => dock = dock.filter(|dock| network::answer(dock).is_ok()),
        }
    }
}

/// Builds what every sandbox has, while the supervisor is still working out the rest.
fn prepare() -> Reply<Root> {
    let arguments: Vec<_> = env::args_os().skip(1).flat_map(OsString::into_string).collect();
    let [env!("CARGO_PKG_VERSION"), uid, gid] =
        arguments.iter().map(String::as_str).collect::<Vec<_>>()[..]
    else {
        return Err("`sentinel-executor` is from another release".to_owned());
    };
    process::set_parent_process_death_signal(Some(Signal::KILL)).doing("watch the supervisor")?;
    process::setsid().doing("leave the terminal's session")?;
    fs::write("/proc/self/setgroups", "deny").doing("fix the groups")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).doing("map the user")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).doing("map the group")?;
    rustix::system::sethostname(root::HOSTNAME.as_bytes()).doing("set the host name")?;
    // All threads share the mounts. The network must be made by this one, which lives on.
    thread::scope(|scope| {
        let root =
            thread::Builder::new().spawn_scoped(scope, Root::begin).doing("start a thread")?;
        network::create().doing("make the network")?;
        root.join().unwrap_or_else(|_| Err("cannot build the root".to_owned()))
    })
}

/// Each step depends on those before it, and the first failure leaves nothing running.
fn confine(root: Root, setup: &Setup, streams: Vec<OwnedFd>) -> Reply<Option<i32>> {
    network::add_addresses(&setup.networks).doing("add addresses")?;
    root.furnish(setup)?;
    root.enter().doing("switch to the new root")?;
    lockdown::drop_privileges().doing("drop privileges")?;
    let abi = setup.landlock.then(|| lockdown::apply_landlock(&setup.layout, &streams));
    let abi = abi.transpose().doing("apply Landlock")?;
    seccomp::install().doing("install the seccomp filter")?;
    env::set_current_dir(&*setup.layout.workspace).doing("enter the workspace")?;
    setup.environment.iter().for_each(|(name, value)| sys::set_executor_variable(name, value));
    Ok(abi)
}

fn answer(channel: &Channel, program: &mut Program, fetcher: Fetcher) -> io::Result<()> {
    fn reply(channel: &Channel, result: Result<impl Serialize, impl Display>) -> io::Result<()> {
        channel.send(&result.map_err(|error| error.to_string()), &[])
    }
    let (request, mut descriptors) = channel.receive()?;
    match request {
        Request::Spawn { arguments, foreground } => {
            match program.spawn(&arguments, descriptors, foreground) {
                Ok(()) => Ok(()),
                Err(failure) => channel.send(&failure, &[]),
            }
        }
        Request::Signal { number, whole_group } => {
            program.signal(number, whole_group);
            Ok(())
        }
        Request::Foreground => {
            program.take_foreground();
            Ok(())
        }
        Request::OpenTerminal => match program.open_terminal() {
            Ok(master) => channel.send(&Reply::Ok(()), &[master.as_fd()]),
            Err(error) => reply(channel, Err::<(), _>(error)),
        },
        Request::Resolve(path) => reply(channel, files::resolve(&path)),
        Request::Read { path, skip_lines, max_lines, max_bytes } => {
            reply(channel, files::read(&path, skip_lines, max_lines, max_bytes))
        }
        Request::Write { path, content } => reply(channel, files::write(&path, content.as_bytes())),
        Request::List(path) => reply(channel, files::list(&path)),
        Request::Search(path, search) => reply(channel, search::run(&path, &search)),
        Request::Fetch(url) => {
            let connection = descriptors.pop().ok_or_else(|| io::Error::other("no connection"))?;
            reply(channel, fetcher(&url, connection.into()))
        }
        Request::CountDeadEnds => reply(channel, network::dead_ends()),
    }
}

/// Names the step of the set-up that failed.
trait Doing<T> {
    fn doing(self, step: impl Display) -> Reply<T>;
}

impl<T, E: Display> Doing<T> for Result<T, E> {
    fn doing(self, step: impl Display) -> Reply<T> {
        self.map_err(|cause| format!("cannot {step}: {cause}"))
    }
}
