//! A scratch home with one project, and the real binaries run inside it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};

use serde_json::Value;

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Current,
    /// An ordinary user. Only root can become one.
    Nobody,
    /// The current user under an ordinary id, which is all that an isolated network has.
    Mapped,
}

/// What Sentinel finds that the kernel offers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kernel {
    /// It may make no user namespace.
    pub is_reduced: bool,
    /// The most that Landlock may claim.
    pub abi: Option<u8>,
}

pub struct Machine {
    pub kernel: Kernel,
    scratch: tempfile::TempDir,
    binaries: PathBuf,
    user: User,
    pub home: PathBuf,
    pub workspace: PathBuf,
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn run(&mut self) -> Ran;
    fn run_with_input(&mut self, input: &[u8]) -> Ran;
}

impl Machine {
    /// `sentinel` is the built program. The other binaries are beside it.
    pub fn new(sentinel: &Path, user: User) -> Self {
        let scratch = tempfile::Builder::new().prefix("sentinel-test-").tempdir().unwrap();
        fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let home = scratch.path().canonicalize().unwrap().join("home");
        let binaries = sentinel.parent().unwrap().to_owned();
        let mut machine = Self {
            kernel: Kernel::default(),
            workspace: home.join("project"),
            home,
            scratch,
            binaries,
            user,
        };
        machine.make_directory(&machine.workspace);
        machine.configure("");
        if user == User::Nobody {
            machine.install_binaries();
        }
        machine
    }

    /// The current user and, where that is root, an ordinary one too.
    pub fn users() -> Vec<User> {
        if crate::network::is_isolated() {
            vec![User::Current, User::Mapped]
        } else if rustix::process::geteuid().is_root() {
            vec![User::Current, User::Nobody]
        } else {
            vec![User::Current]
        }
    }

    /// Puts the binaries into the scratch directory, where any user can run them or remove them.
    pub fn install_binaries(&mut self) {
        let reachable = self.scratch.path().join("bin");
        fs::create_dir(&reachable).unwrap();
        for entry in fs::read_dir(&self.binaries).unwrap().flatten() {
            let (from, to) = (entry.path(), reachable.join(entry.file_name()));
            let is_ours = entry.file_name().to_string_lossy().starts_with("sentinel")
                && from.extension().is_none();
            // Copying in this process would let another test's fork hold the file open for writing.
            if is_ours && fs::hard_link(&from, &to).is_err() {
                Command::new("cp").args([from, to]).run().succeeds();
            }
        }
        self.binaries = reachable;
    }

    pub fn binary(&self, name: &str) -> PathBuf {
        self.binaries.join(name)
    }

    pub fn state(&self) -> PathBuf {
        self.home.join(".sentinel")
    }

    pub fn configure(&self, yaml: &str) {
        self.write("../.sentinel/sentinel.yaml", yaml);
    }

    /// Writes a file, with its directories, at a path that starts in the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.workspace.join(path);
        self.make_directory(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.hand_over(&path);
        path.canonicalize().unwrap()
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }

    fn make_directory(&self, path: &Path) {
        if !path.exists() {
            self.make_directory(path.parent().unwrap());
            fs::create_dir(path).unwrap();
            self.hand_over(path);
        }
    }

    fn hand_over(&self, path: &Path) {
        if self.user == User::Nobody {
            lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    /// An unconfined program in the workspace, as this machine's user and with a bare environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.workspace).stdin(Stdio::null()).env_clear();
        command
            .env("HOME", &self.home)
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("LANG", "C.UTF-8");
        // Neither the real machine's configuration nor its Ollama may take part.
        command
            .env("SENTINEL_CONFIG", self.state().join("sentinel.yaml"))
            .env("OLLAMA_HOST", "127.0.0.1:1");
        if self.user == User::Nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn sentinel(&self, arguments: &[&str]) -> Command {
        let program = self.binary("sentinel");
        let mut command = self.command(&program);
        let map: &[&str] = if self.user == User::Mapped {
            &["--map-user=65534", "--map-group=65534"]
        } else {
            &["--map-current-user"]
        };
        if self.kernel.is_reduced || self.user == User::Mapped {
            // The limit is that of a namespace of our own.
            let limit = if self.kernel.is_reduced {
                "echo 0 >/proc/sys/user/max_user_namespaces"
            } else {
                ":"
            };
            let script = format!(
                "{limit} && exec /usr/bin/setpriv --inh-caps=-all --ambient-caps=-all \"$@\""
            );
            command = self.command("/usr/bin/unshare");
            command.args(map).args(["--keep-caps", "/bin/sh", "-c", &script, "sh"]).arg(program);
        }
        command
            .args(arguments)
            .envs(self.kernel.abi.map(|abi| ("SENTINEL_DANGEROUS_LANDLOCK_ABI", abi.to_string())));
        command
    }

    /// A shell script under `sentinel exec`.
    pub fn confined(&self, flags: &[&str], script: &str) -> Ran {
        self.sentinel(&["exec"]).args(flags).args(["--", "sh", "-c", script]).run()
    }

    pub fn unconfined(&self, script: &str) -> Ran {
        self.command("sh").args(["-c", script]).run()
    }

    pub fn trail_files(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.state().join("trails"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut files: Vec<_> =
            files.filter(|file| file.extension().is_some_and(|it| it == "jsonl")).collect();
        files.sort();
        files
    }

    pub fn trail_text(&self) -> String {
        self.trail_files().iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }

    /// The entries of every trail that record this kind of event.
    pub fn entries(&self, event: &str) -> Vec<Value> {
        let text = self.trail_text();
        let entries = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        entries.filter(|entry| entry["event"] == event).collect()
    }
}

impl Run for Command {
    fn run_with_input(&mut self, input: &[u8]) -> Ran {
        let mut child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A program may refuse its input before it has read all of it.
        let _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap().into()
    }

    fn run(&mut self) -> Ran {
        self.output().unwrap_or_else(|cause| panic!("cannot start {self:?}: {cause}")).into()
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] =
            [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status, stdout, stderr }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// The program ran and failed, as opposed to Sentinel failing to start it.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(!matches!(self.status.code(), Some(0 | 101 | 125)), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout, stdout, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(self.stderr.contains(part), "standard error lacks {part:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:#?}"))
    }
}
