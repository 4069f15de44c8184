//! The first process of a sandbox. It confines itself and then serves the supervisor, and it holds
//! no secret. In the full mode it is PID 1.

pub(crate) mod files;
pub(crate) mod lockdown;
mod network;
mod program;
mod root;
pub(crate) mod seccomp;
mod setup;

use std::fmt::Display;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{env, path::PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde::Serialize;

use self::program::Program;
use crate::channel::Channel;
use crate::protocol::{Reply, Request};
use crate::{Mode, leftovers, sys};

/// Serves until the supervisor goes away, and then ends every other process of the sandbox.
pub fn serve() -> io::Result<()> {
    let mut arguments = env::args_os().skip(1);
    let mode = match arguments.next().as_ref().and_then(|word| word.to_str()) {
        Some("full") if rustix::process::getpid().is_init() => Mode::Full,
        Some("reduced") => Mode::Reduced,
        Some(leftovers::JANITOR) => {
            leftovers::be_janitor(arguments.map(PathBuf::from));
            return Ok(());
        }
        _ => return Err(io::Error::other("only `sentinel` starts this program")),
    };
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    rustix::stdio::dup2_stdin(io::stdout())?;
    let Some((dock, mut program)) =
        setup::run(mode, arguments.flat_map(|it| it.into_string()).collect(), &channel)?
    else {
        return Ok(());
    };
    let served = answer_all(&channel, dock, &mut program);
    // When PID 1 exits, the kernel does this.
    if mode == Mode::Reduced {
        program::end_descendants();
    }
    served
}

fn answer_all(
    channel: &Channel,
    mut dock: Option<Channel>,
    program: &mut Program,
) -> io::Result<()> {
    let (mut child_changed, notifier) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, notifier)?;
    sys::set_signal_mask(sys::Mask::Empty);
    loop {
        let sources = [channel.as_fd(), child_changed.as_fd()]
            .into_iter()
            .chain(program.wanted().chain(&dock).map(AsFd::as_fd));
        let mut waits: Vec<_> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut waits, None))?;
        match waits.iter().position(|wait| !wait.revents().is_empty()) {
            Some(0) => answer(channel, program)?,
            Some(1) => {
                let _ = child_changed.read(&mut [0; 256])?;
                while let Some(change) = program.reap() {
                    channel.send(&change, &[])?;
                }
            }
            Some(place) if place - 2 < program.wanted().count() => program.give_up(place - 2),
            _ => dock = dock.filter(|dock| network::answer(dock).is_ok()),
        }
    }
}

fn answer(channel: &Channel, program: &mut Program) -> io::Result<()> {
    fn reply(channel: &Channel, result: Result<impl Serialize, impl Display>) -> io::Result<()> {
        channel.send(&result.map_err(|error| error.to_string()), &[])
    }
    let (request, descriptors) = channel.receive()?;
    match request {
        Request::Spawn { arguments, foreground } => {
            match program.spawn(&arguments, descriptors, foreground) {
                Ok(()) => Ok(()),
                Err(failure) => channel.send(&failure, &[]),
            }
        }
        Request::Start(arguments) => {
            program.start(&arguments, descriptors);
            Ok(())
        }
        Request::Signal { number, whole_group } => {
            program.signal(number, whole_group);
            Ok(())
        }
        Request::Foreground => {
            program.take_foreground();
            Ok(())
        }
        Request::Resolve(path) => reply(channel, files::resolve(&path)),
        Request::Read { path, skip_lines, max_lines, max_bytes } => {
            reply(channel, files::read(&path, skip_lines, max_lines, max_bytes))
        }
        Request::Write { path, content } => reply(channel, files::write(&path, content.as_bytes())),
        Request::List(path) => reply(channel, files::list(&path)),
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
