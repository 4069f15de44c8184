//! The programs that the supervisor has started, and the terminal that one of them may have.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};

use crate::channel::Channel;
use crate::protocol::Change;
use crate::sys;

#[derive(Default)]
pub(super) struct Program {
    running: Option<Pid>,
    terminal: Option<OwnedFd>,
    jobs: Vec<Job>,
}

struct Job {
    pid: Pid,
    socket: Channel,
    is_wanted: bool,
}

impl Program {
    pub(super) fn spawn(
        &mut self,
        arguments: &[OsString],
        streams: Vec<OwnedFd>,
        foreground: bool,
    ) -> Result<(), Change> {
        self.running = Some(launch(arguments, streams, foreground)?);
        Ok(())
    }

    /// The last descriptor is the job's socket.
    pub(super) fn start(&mut self, arguments: &[OsString], mut descriptors: Vec<OwnedFd>) {
        let Some(socket) = descriptors.pop().map(|it| Channel(it.into())) else { return };
        match launch(arguments, descriptors, false) {
            Ok(pid) => self.jobs.push(Job { pid, socket, is_wanted: true }),
            Err(failure) => _ = socket.send(&failure, &[]),
        }
    }

    /// The sockets of the jobs that nobody has given up yet.
    pub(super) fn wanted(&self) -> impl Iterator<Item = &Channel> {
        self.jobs.iter().filter(|job| job.is_wanted).map(|job| &job.socket)
    }

    /// Kills the job at this place in [`Self::wanted`].
    pub(super) fn give_up(&mut self, place: usize) {
        if let Some(job) = self.jobs.iter_mut().filter(|job| job.is_wanted).nth(place) {
            job.is_wanted = false;
            send_signal(job.pid, Signal::KILL, true);
        }
    }

    /// Reaps orphans, as PID 1 must, until the program itself has changed or nothing is left.
    pub(super) fn reap(&mut self) -> Option<Change> {
        loop {
            let (pid, status) =
                process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()??;
            let ending = status
                .exit_status()
                .map(Change::Exited)
                .or(status.terminating_signal().map(Change::Killed));
            if let Some(ending) = &ending {
                self.jobs
                    .extract_if(.., |job| job.pid == pid)
                    .for_each(|job| _ = job.socket.send(ending, &[]));
            }
            if Some(pid) != self.running {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                return Some(Change::Stopped(signal));
            }
            self.running = None;
            return ending;
        }
    }

    pub(super) fn signal(&self, number: i32, whole_group: bool) {
        if let (Some(pid), Some(signal)) = (self.running, Signal::from_named_raw(number)) {
            send_signal(pid, signal, whole_group);
        }
    }

    /// Makes a terminal, controlling this session, and returns its master and its inner side.
    pub(super) fn open_terminal(&mut self) -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        let inner = self.terminal.insert(pty::ioctl_tiocgptpeer(&master, flags)?);
        process::ioctl_tiocsctty(&*inner)?;
        Ok((master, inner.try_clone()?))
    }

    pub(super) fn take_foreground(&self) {
        if let (Some(terminal), Some(pid)) = (&self.terminal, self.running) {
            let _ = sys::set_foreground(terminal.as_fd(), pid);
        }
    }
}

fn launch(arguments: &[OsString], streams: Vec<OwnedFd>, foreground: bool) -> Result<Pid, Change> {
    let (Some((program, arguments)), Ok([input, output, error])) =
        (arguments.split_first(), <[OwnedFd; 3]>::try_from(streams))
    else {
        return Err(Change::Failed(libc::EINVAL));
    };
    let start = |command: &mut Command| {
        command
            .args(arguments)
            .stdin(input.try_clone()?)
            .stdout(output.try_clone()?)
            .stderr(error.try_clone()?)
            .process_group(0);
        if foreground {
            sys::start_in_foreground(command);
        }
        command.spawn()
    };
    // As shells do, take a file with no `#!` line for a shell script.
    let child = match start(&mut Command::new(program)) {
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
            start(Command::new("/bin/sh").args(["-c", "exec \"$0\" \"$@\""]).arg(program))
        }
        child => child,
    };
    let child = child.map_err(|it| Change::Failed(it.raw_os_error().unwrap_or(libc::EINVAL)))?;
    Ok(Pid::from_child(&child))
}

fn send_signal(pid: Pid, signal: Signal, whole_group: bool) {
    let reached_group = whole_group && process::kill_process_group(pid, signal).is_ok();
    // The program may have moved itself to another group.
    if !reached_group || signal == Signal::KILL {
        let _ = process::kill_process(pid, signal);
    }
}

/// Orphans become our children, so killing children until there are none ends the whole tree.
pub(super) fn end_descendants() {
    let own = process::getpid().as_raw_nonzero().to_string();
    let is_child = |pid: &i32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        String::from_utf8_lossy(&stat)
            .rsplit_once(") ")
            .is_some_and(|(_, rest)| rest.split(' ').nth(1) == Some(&own))
    };
    while process::wait(WaitOptions::NOHANG).is_ok() {
        let everyone = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        // A child's id cannot be reused before we have reaped it.
        let children: Vec<_> = everyone.filter(is_child).filter_map(Pid::from_raw).collect();
        children.iter().for_each(|child| _ = process::kill_process(*child, Signal::KILL));
        children.iter().for_each(|child| _ = process::waitpid(Some(*child), WaitOptions::empty()));
    }
}
