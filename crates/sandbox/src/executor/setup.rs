//! The steps by which the executor confines itself. The first failure leaves nothing running.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{env, fs, io, thread};

use rustix::process::{self, Signal};

use super::program::Program;
use super::root::{self, Root};
use super::{Doing, lockdown, network, seccomp};
use crate::channel::Channel;
use crate::protocol::{Reply, Setup};
use crate::{Mode, sys};

/// Returns the dock, if the mode has one, and the state for running programs. Nothing on failure.
pub(super) fn run(
    mode: Mode,
    arguments: Vec<String>,
    channel: &Channel,
) -> io::Result<Option<(Option<Channel>, Program)>> {
    let umask = process::umask(rustix::fs::Mode::empty());
    let root = match prepare(mode, &arguments, || channel.send(&Reply::Ok(()), &[])) {
        Ok(root) => root,
        Err(failure) => return channel.send(&Reply::<()>::Err(failure), &[]).map(|()| None),
    };

    let (setup, descriptors) = channel.receive()?;
    let (mut program, (dock, their_dock)) = (Program::default(), UnixStream::pair()?);
    let confined = confine(root, &setup, descriptors, &mut program);
    process::umask(umask);
    let (listener, terminal) = match confined {
        Ok(handed) => handed,
        Err(failure) => return channel.send(&Reply::<()>::Err(failure), &[]).map(|()| None),
    };
    let sockets: Vec<_> = setup.sockets.iter().map(network::make).collect::<io::Result<_>>()?;
    let network = listener.as_ref().map_or(their_dock.as_fd(), AsFd::as_fd);
    channel.send(
        &Reply::Ok(()),
        &Vec::from_iter(
            [network].into_iter().chain(sockets.iter().chain(&terminal).map(AsFd::as_fd)),
        ),
    )?;
    Ok(Some((listener.is_none().then_some(Channel(dock)), program)))
}

/// Builds what every sandbox has, while the supervisor is still working out the rest.
/// `confirm` is called once the steps that a machine may withhold have all worked.
fn prepare(
    mode: Mode,
    arguments: &[String],
    confirm: impl FnOnce() -> io::Result<()>,
) -> Reply<Option<Root>> {
    let [env!("CARGO_PKG_VERSION"), uid, gid] =
        arguments.iter().map(String::as_str).collect::<Vec<_>>()[..]
    else {
        return Err("`sentinel-executor` is from another release".to_owned());
    };
    process::setsid().doing("leave the terminal's session")?;
    if mode == Mode::Reduced {
        process::set_child_subreaper(Some(process::getpid())).doing("adopt orphans")?;
        return confirm().doing("answer").map(|()| None);
    }
    process::set_parent_process_death_signal(Some(Signal::KILL)).doing("watch the supervisor")?;
    fs::write("/proc/self/setgroups", "deny").doing("fix the groups")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).doing("map the user")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).doing("map the group")?;
    rustix::system::sethostname(root::HOSTNAME.as_bytes()).doing("set the host name")?;
    // All threads share the mounts. The network must be made by this one, which lives on.
    let root = Root::begin()?;
    thread::scope(|scope| {
        let system = thread::Builder::new()
            .spawn_scoped(scope, || root.add_host_files())
            .doing("start a thread")?;
        root.add_proc().doing("mount `/proc`")?;
        network::create().doing("make the network")?;
        confirm().doing("answer")?;
        root.add_devices().doing("make `/dev`")?;
        system.join().unwrap_or_else(|_| Err("cannot build the root".to_owned()))
    })?;
    Ok(Some(root))
}

/// Returns the filter's listener and the terminal's master side, where there are such.
fn confine(
    root: Option<Root>,
    setup: &Setup,
    mut descriptors: Vec<OwnedFd>,
    program: &mut Program,
) -> Reply<(Option<OwnedFd>, Option<OwnedFd>)> {
    let mode = if root.is_some() { Mode::Full } else { Mode::Reduced };
    let mut streams = descriptors.split_off(setup.cgroups.min(descriptors.len()));
    descriptors
        .into_iter()
        .try_for_each(|door| rustix::io::write(door, b"0").map(drop))
        .doing("enter the cgroup")?;
    if let Some(root) = root {
        network::add_addresses(&setup.networks).doing("add addresses")?;
        root.furnish(setup)?;
        root.enter().doing("switch to the new root")?;
    }
    let terminal =
        setup.terminal.then(|| program.open_terminal()).transpose().doing("open a terminal")?;
    let (master, inner) = terminal.unzip();
    streams.extend(inner);
    lockdown::limit(setup.rlimits, mode).doing("set the limits")?;
    lockdown::drop_privileges().doing("drop privileges")?;
    if let Some(abi) = setup.landlock.clone() {
        lockdown::apply_landlock(abi.doing("find Landlock")?, &setup.layout, &streams)
            .doing("apply Landlock")?;
    }
    let listener = seccomp::install(mode, matches!(setup.landlock, Some(Ok(3..))))
        .doing("install the seccomp filter")?;
    env::set_current_dir(&*setup.layout.workspace).doing("enter the workspace")?;
    setup.environment.iter().for_each(|(name, value)| sys::set_executor_variable(name, value));
    Ok((listener, master))
}
