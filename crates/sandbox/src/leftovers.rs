//! Removes a sandbox's cgroups and scratch directory, even if the supervisor is killed.
//!
//! For that case a janitor process waits on a pipe. Most sandboxes are gone before one is worth
//! starting; if the supervisor is killed that early, the next sandbox sweeps up.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use rustix::io::Errno;
use rustix::process::{self, Pid};

use crate::process::executor_path;

const PREFIX: &str = "sentinel-sandbox-";
const JANITOR_DELAY: Duration = Duration::from_millis(20);
/// The executor's first argument when it is to be a janitor.
pub(crate) const JANITOR: &str = "janitor";

pub(crate) struct Leftovers {
    directories: Vec<PathBuf>,
    _alive: mpsc::Sender<()>,
}

/// A directory's name, which says what process it belongs to.
pub(crate) fn name(sandbox: &str) -> String {
    format!("{PREFIX}{}-{}-{sandbox}", pid_namespace(), std::process::id())
}

fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

impl Leftovers {
    pub(crate) fn new(directories: Vec<PathBuf>) -> Self {
        let ((alive, ended), watched) = (mpsc::channel(), directories.clone());
        let employ = move || -> io::Result<()> {
            if ended.recv_timeout(JANITOR_DELAY) == Err(RecvTimeoutError::Timeout) {
                let mut janitor = Command::new(executor_path()?);
                janitor.arg(JANITOR).args(watched).env_clear().current_dir("/").process_group(0);
                let mut janitor = janitor
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()?;
                let _ = ended.recv();
                janitor.wait()?;
            }
            Ok(())
        };
        if !directories.is_empty() {
            let _ = thread::Builder::new().spawn(employ);
        }
        Self { directories, _alive: alive }
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.directories.iter().for_each(|directory| _ = remove(directory));
    }
}

/// Waits for the supervisor to end, and then for the sandbox's last process.
pub(crate) fn be_janitor(directories: impl Iterator<Item = PathBuf>) {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    for directory in directories.filter(|it| {
        it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
    }) {
        (0..1000)
            .take_while(|_| !remove(&directory))
            .for_each(|_| thread::sleep(Duration::from_millis(10)));
    }
}

/// Removes what this user's supervisors that no longer exist have left in `parent`.
pub(crate) fn sweep(parent: &Path) {
    let ours = format!("{PREFIX}{}-", pid_namespace());
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| {
            Pid::from_raw(name.strip_prefix(&ours)?.split('-').next()?.parse().ok()?)
        });
        let is_orphan =
            owner.is_some_and(|owner| process::test_kill_process(owner) == Err(Errno::SRCH));
        if is_orphan
            && entry
                .metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == process::geteuid().as_raw())
        {
            remove(&entry.path());
        }
    }
}

/// True once it is gone. A cgroup's files go with it; a scratch directory must be emptied.
fn remove(directory: &Path) -> bool {
    match fs::remove_dir(directory) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
            fs::remove_dir_all(directory).is_ok() || {
                open_up(directory);
                fs::remove_dir_all(directory).is_ok()
            }
        }
        Err(error) => error.kind() == ErrorKind::NotFound,
        Ok(()) => true,
    }
}

/// Programs such as Go leave directories that not even their owner may change.
fn open_up(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        let _ = fs::set_permissions(&directory, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        pending.extend(
            entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()),
        );
    }
}
