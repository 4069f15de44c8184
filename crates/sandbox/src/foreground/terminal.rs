//! Relays between the person's terminal and one that belongs to the sandbox.
//!
//! The program never holds the real terminal, so it cannot type into the person's shell, read
//! their keys from the background or signal their other jobs. In a pipeline the keyboard may be
//! meant for another member, so it is taken only once the program asks for it.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, read, retry_on_intr, write};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

const CHUNK: usize = 16 << 10;

pub(super) struct Terminal {
    master: OwnedFd,
    keyboard: BorrowedFd<'static>,
    screen: BorrowedFd<'static>,
    /// The program has the terminal to itself, so the inner one processes its output.
    exclusive: bool,
    /// The real terminal's settings, for as long as we have changed them.
    saved: Option<Termios>,
    /// Keys that the program has no room for yet.
    waiting: Vec<u8>,
    last_keys: Vec<u8>,
    hung_up: bool,
}

impl Terminal {
    pub(super) fn new(
        master: OwnedFd,
        keyboard: BorrowedFd<'static>,
        screen: BorrowedFd<'static>,
        interactive: bool,
    ) -> io::Result<Self> {
        let in_background =
            termios::tcgetpgrp(keyboard).is_ok_and(|it| it != rustix::process::getpgrp());
        let exclusive = interactive && !in_background;
        let mut settings = termios::tcgetattr(keyboard)?;
        if !exclusive {
            settings.output_modes -= OutputModes::OPOST;
        }
        termios::tcsetattr(&master, OptionalActions::Now, &settings)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let (waiting, last_keys) = Default::default();
        let mut terminal = Self {
            master,
            keyboard,
            screen,
            exclusive,
            saved: None,
            waiting,
            last_keys,
            hung_up: false,
        };
        terminal.copy_size();
        if exclusive {
            terminal.attach()?;
        }
        Ok(terminal)
    }

    pub(super) fn inner_end(&self) -> io::Result<OwnedFd> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        Ok(pty::ioctl_tiocgptpeer(&self.master, flags)?)
    }

    pub(super) fn is_attached(&self) -> bool {
        self.saved.is_some()
    }

    /// Starts passing keys on. In the background, the kernel stops us here until we are resumed.
    pub(super) fn attach(&mut self) -> io::Result<()> {
        if self.is_attached() {
            return Ok(());
        }
        // Draining waits for the foreground, so the settings read next are not a line editor's.
        retry_on_intr(|| termios::tcdrain(self.keyboard))?;
        let saved = termios::tcgetattr(self.keyboard)?;
        let mut raw = saved.clone();
        raw.make_raw();
        if !self.exclusive {
            raw.output_modes = saved.output_modes;
        }
        retry_on_intr(|| termios::tcsetattr(self.keyboard, OptionalActions::Drain, &raw))?;
        self.saved = Some(saved);
        self.last_keys.clear();
        self.copy_size();
        Ok(())
    }

    pub(super) fn detach(&mut self) {
        if let Some(saved) = self.saved.take() {
            let _ =
                retry_on_intr(|| termios::tcsetattr(self.keyboard, OptionalActions::Drain, &saved));
        }
    }

    pub(super) fn copy_size(&self) {
        let _ = termios::tcgetwinsize(self.screen)
            .and_then(|size| termios::tcsetwinsize(&self.master, size));
    }

    /// The inner terminal, then the keyboard if we want keys.
    pub(super) fn waits(&self) -> impl Iterator<Item = PollFd<'_>> {
        let room = if self.waiting.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        let listens = self.is_attached() && self.waiting.is_empty() && !self.hung_up;
        let keyboard = listens.then(|| PollFd::new(&self.keyboard, PollFlags::IN));
        [PollFd::new(&self.master, PollFlags::IN | room)].into_iter().chain(keyboard)
    }

    pub(super) fn relay(&mut self, keys_ready: bool) {
        self.show();
        if keys_ready {
            let mut keys = [0; CHUNK];
            match read(self.keyboard, &mut keys) {
                Ok(count @ 1..) => self.waiting = keys.split_at(count).0.to_vec(),
                Err(Errno::INTR | Errno::AGAIN) => {}
                Ok(0) | Err(_) => self.hung_up = true,
            }
            self.last_keys.clone_from(&self.waiting);
        }
        if !self.waiting.is_empty() {
            let sent = write(&self.master, &self.waiting).unwrap_or(0);
            self.waiting.drain(..sent);
        }
    }

    /// Shows what is left, without waiting on a background process that never stops printing.
    pub(super) fn drain(&mut self) {
        (0..64).take_while(|_| self.show()).for_each(drop);
    }

    fn show(&self) -> bool {
        let mut output = [0; CHUNK];
        let count = read(&self.master, &mut output).unwrap_or(0);
        let mut rest = output.split_at(count).0;
        while !rest.is_empty() {
            match write(self.screen, rest) {
                Ok(written) => rest = rest.split_at(written).1,
                Err(Errno::INTR | Errno::AGAIN) => {
                    let _ =
                        rustix::event::poll(&mut [PollFd::new(&self.screen, PollFlags::OUT)], None);
                }
                Err(_) => break,
            }
        }
        count > 0
    }

    /// True when the last keys held the one that sends this signal.
    pub(super) fn typed(&self, signal: i32) -> bool {
        let key = match signal {
            libc::SIGINT => SpecialCodeIndex::VINTR,
            libc::SIGQUIT => SpecialCodeIndex::VQUIT,
            libc::SIGTSTP => SpecialCodeIndex::VSUSP,
            _ => return false,
        };
        self.saved.as_ref().is_some_and(|saved| self.last_keys.contains(&saved.special_codes[key]))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.detach();
    }
}
