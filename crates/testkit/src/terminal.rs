//! A real terminal for a program to run on, and a person at it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::{Machine, PATIENCE};

pub struct Terminal {
    master: File,
    child: Child,
    output: Receiver<Vec<u8>>,
    /// What has been printed and not yet matched.
    unread: String,
}

impl Terminal {
    /// Starts `arguments` as the leader of a session that this terminal controls.
    pub fn start(machine: &Machine, arguments: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let inner: OwnedFd = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        set_size(&master, 24, 80);

        let mut command: Command = machine.command("setsid");
        let path = format!("{}:/usr/bin:/bin", machine.binary("").display());
        command
            .args(["--ctty", "--wait"])
            .args(arguments)
            .env("PATH", path)
            .env("TERM", "dumb")
            .env("PS1", "ready> ");
        let child = command
            .stdin(inner.try_clone().unwrap())
            .stdout(inner.try_clone().unwrap())
            .stderr(inner)
            .spawn()
            .unwrap();

        let ((sender, output), mut reader) = (mpsc::channel(), master.try_clone().unwrap());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        Self { master, child, output, unread: String::new() }
    }

    /// Waits for `text` and returns everything up to its end.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.find(text) {
                return self.unread.drain(..at + text.len()).collect();
            }
            match self.output.recv_timeout(PATIENCE) {
                Ok(bytes) => self.unread += &String::from_utf8_lossy(&bytes),
                Err(_) => panic!("{text:?} never appeared after {:?}", self.unread),
            }
        }
    }

    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.master, rows, columns);
    }

    /// True while the terminal edits lines and echoes, as it does before any program changes it.
    pub fn is_cooked(&self) -> bool {
        termios::tcgetattr(&self.master)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO)
    }

    pub fn wait(&mut self) -> ExitStatus {
        crate::eventually("the program on the terminal ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn set_size(master: &File, ws_row: u16, ws_col: u16) {
    termios::tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
