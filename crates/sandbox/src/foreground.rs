//! Runs a program inside the sandbox in the supervisor's place: same streams, signals and status.

mod terminal;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::FileType;
use rustix::io::retry_on_intr;
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::stdio;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use self::terminal::Terminal;
use crate::protocol::{Change, Request};
use crate::{Sandbox, SandboxError, sys};

/// A terminal sends these to a whole job.
const GROUP_SIGNALS: [Signal; 6] =
    [Signal::INT, Signal::QUIT, Signal::TSTP, Signal::HUP, Signal::CONT, Signal::WINCH];
/// People and supervisors send these to one process.
const PROCESS_SIGNALS: [Signal; 4] = [Signal::TERM, Signal::USR1, Signal::USR2, Signal::ALARM];

/// This process's standard streams, and which of them are terminals.
pub struct Streams([(BorrowedFd<'static>, bool); 3]);

#[derive(Debug)]
pub enum Exit {
    Code(i32),
    /// `typed` says that a key press caused it, which unconfined would have reached our whole job.
    Signal {
        number: i32,
        typed: bool,
    },
    NotStarted(io::Error),
}

impl Streams {
    pub fn current() -> Result<Self, SandboxError> {
        let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        for stream in streams {
            if FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode).is_dir() {
                let help = "it would be a way out of the sandbox; redirect a file instead";
                return Err(SandboxError::Request(format!(
                    "a standard stream is a directory\n help: {help}"
                )));
            }
        }
        Ok(Self(streams.map(|stream| (stream, stream.is_terminal()))))
    }

    pub(crate) fn has_terminal(&self) -> bool {
        self.0.iter().any(|(_, is_terminal)| *is_terminal)
    }

    /// The streams that pass in as they are. The real terminal never does.
    pub(crate) fn inherited(&self) -> Vec<BorrowedFd<'static>> {
        self.0.iter().filter(|(_, is_terminal)| !is_terminal).map(|(stream, _)| *stream).collect()
    }
}

impl Sandbox {
    pub fn run_in_foreground(
        &self,
        arguments: Vec<OsString>,
        streams: &Streams,
    ) -> Result<Exit, SandboxError> {
        let (read, write) = UnixStream::pair()?;
        let relayed = GROUP_SIGNALS.iter().chain(&PROCESS_SIGNALS).map(|signal| signal.as_raw());
        let mut signals = SignalDelivery::with_pipe(read, write, SignalOnly, relayed)?;
        let mut terminal = self.spawn_attached(arguments, streams)?;
        loop {
            let mut waits = vec![
                PollFd::new(&self.channel, PollFlags::IN),
                PollFd::new(signals.get_read(), PollFlags::IN),
            ];
            waits.extend(terminal.iter().flat_map(Terminal::waits));
            retry_on_intr(|| poll(&mut waits, None))?;
            let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();

            if let Some(terminal) = &mut terminal {
                terminal.relay(ready.get(3) == Some(&true));
            }
            for signal in signals.pending().filter_map(Signal::from_named_raw) {
                match &terminal {
                    Some(terminal) if signal == Signal::WINCH => terminal.copy_size(),
                    _ => self.signal(signal, GROUP_SIGNALS.contains(&signal))?,
                }
            }
            if ready.first() != Some(&true) {
                continue;
            }
            let change = self.channel.receive()?.0;
            terminal.iter_mut().for_each(Terminal::drain);
            let typed = |number| terminal.as_ref().is_some_and(|terminal| terminal.typed(number));
            match change {
                Change::Exited(code) => return Ok(Exit::Code(code)),
                Change::Killed(number) => return Ok(Exit::Signal { number, typed: typed(number) }),
                Change::Failed(errno) => {
                    return Ok(Exit::NotStarted(io::Error::from_raw_os_error(errno)));
                }
                Change::Stopped(number) => {
                    self.follow_stop(number, typed(libc::SIGTSTP), terminal.as_mut())?
                }
            }
        }
    }

    fn spawn_attached(
        &self,
        arguments: Vec<OsString>,
        streams: &Streams,
    ) -> Result<Option<Terminal>, SandboxError> {
        let [input, output, error] = streams.0;
        let real = |order: [(BorrowedFd<'static>, bool); 3]| {
            order.into_iter().find(|it| it.1).map(|it| it.0)
        };
        let mut terminal = None;
        let mut inner = None;
        if let (Some(keyboard), Some(screen)) = (real(streams.0), real([output, error, input])) {
            let master = self
                .terminal
                .lock()
                .ok()
                .and_then(|mut it| it.take())
                .ok_or_else(|| io::Error::other("it has no terminal"))?;
            let opened =
                terminal.insert(Terminal::new(master, keyboard, screen, input.1 && output.1)?);
            inner = Some(opened.inner_end()?);
        }
        let passed = streams.0.map(|(stream, is_terminal)| {
            inner.as_ref().filter(|_| is_terminal).map_or(stream, AsFd::as_fd)
        });
        let foreground = terminal.as_ref().is_some_and(Terminal::is_attached);
        self.channel.send(&Request::Spawn { arguments, foreground }, &passed)?;

        // A pipe's other end must see it close when the program closes it, not when we exit.
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        if !input.1 {
            stdio::dup2_stdin(&nothing)?;
        }
        if !output.1 {
            stdio::dup2_stdout(&nothing)?;
        }
        Ok(terminal)
    }

    fn signal(&self, signal: Signal, whole_group: bool) -> io::Result<()> {
        self.channel.send(&Request::Signal { number: signal.as_raw(), whole_group }, &[])
    }

    /// The program has stopped: it wants the terminal, or it is being suspended and we go with it.
    fn follow_stop(
        &self,
        number: i32,
        typed: bool,
        terminal: Option<&mut Terminal>,
    ) -> io::Result<()> {
        match (number, terminal) {
            (libc::SIGTTIN | libc::SIGTTOU, Some(terminal)) => {
                terminal.attach()?;
                self.channel.send(&Request::Foreground, &[])?;
            }
            (_, Some(terminal)) if terminal.is_attached() => {
                terminal.detach();
                raise(Signal::TSTP, typed);
                terminal.attach()?;
            }
            (libc::SIGTSTP, _) => raise(Signal::TSTP, false),
            _ => return Ok(()),
        }
        self.signal(Signal::CONT, true)
    }
}

impl Exit {
    /// Ends this process as the program ended. Returns the status that a shell would report.
    pub fn imitate(&self) -> u8 {
        match self {
            Self::Code(code) => *code as u8,
            Self::NotStarted(cause) if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::NotStarted(_) => 126,
            Self::Signal { number, typed } => {
                // The supervisor's memory holds the signing key, so it must leave no core dump.
                let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
                let _ = process::setrlimit(
                    Resource::Core,
                    Rlimit { current: Some(0), maximum: Some(0) },
                );
                if let Some(signal) = Signal::from_named_raw(*number) {
                    raise(signal, *typed);
                }
                (*number as u8).wrapping_add(128)
            }
        }
    }
}

fn raise(signal: Signal, whole_job: bool) {
    sys::with_default_action(signal, || {
        let _ = if whole_job {
            process::kill_current_process_group(signal)
        } else {
            process::kill_process(process::getpid(), signal)
        };
    });
}
