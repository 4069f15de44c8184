//! The bare repository that mirrors a `git` source. git only ever runs on it in a sandbox of its
//! own, which reaches the origin and nothing else, and in which Leash adds the login.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use sentinel_datasource::Remote;
use sentinel_leash::Connector;
use sentinel_policy::document::Grants;
use sentinel_policy::mask::Masker;
use sentinel_policy::{Endpoint, Host, text};
use sentinel_sandbox::{Ending, Limits};

use super::{Datasource, folder, lock, place};
use crate::confined::Confined;
use crate::{HarnessError, Secret, Settings, hints, kept};

/// The mirror's branch for what was last fetched, and its `HEAD`.
pub(crate) const FETCHED: &str = "refs/heads/source";
const REPOSITORY: &str = "mirror.git";
const LIMITS: Limits = Limits { time: Duration::from_secs(1800), output_bytes: 128 << 20 };
/// `LOGIN` holds a placeholder. A stalled transfer ends after a minute.
const GIT: &str = r#"GIT_TERMINAL_PROMPT=0 LC_ALL=C GIT_NO_REPLACE_OBJECTS=1 exec git \
    -c core.hooksPath=/dev/null \
    -c gc.autoDetach=false -c maintenance.autoDetach=false \
    -c http.lowSpeedLimit=1 -c http.lowSpeedTime=60 \
    -c "http.extraHeader=${LOGIN:+Authorization: Basic $LOGIN}" "$@""#;
/// Someone else's repository is safe to read in the sandbox.
const UPLOAD_PACK: &str = "--upload-pack=git -c safe.directory='*' upload-pack";
/// It shares the mirror's sandbox, so the origin's settings must start no program.
const RECEIVE_PACK: &str = "--receive-pack=git -c safe.directory='*' -c core.hooksPath=/dev/null \
    -c core.alternateRefsCommand=true -c core.fsmonitor=false -c receive.autogc=false \
    -c receive.denyCurrentBranch=refuse receive-pack";

pub(crate) struct Mirror<'a> {
    settings: &'a Settings,
    source: &'a Datasource,
    remote: Remote,
}

/// What git's sandbox has of the origin.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// Neither a way to it nor its login.
    Absent,
    Readable,
    Writable,
}

/// git at work on a mirror, which no other process changes meanwhile.
pub(crate) struct Git<'a> {
    confined: &'a Confined,
    /// What git is given as the remote.
    pub origin: String,
    /// Its working directory, which holds the mirror.
    pub workspace: PathBuf,
    wanted: String,
}

impl<'a> Mirror<'a> {
    pub(crate) fn of(settings: &'a Settings, source: &'a Datasource) -> Result<Self, HarnessError> {
        Ok(Self { settings, source, remote: Remote::parse(&source.location)? })
    }

    /// The repository's own directory, if it is on this machine. Its files are not needed.
    pub(super) fn local_origin(&self) -> Result<Option<PathBuf>, HarnessError> {
        let Remote::Local(path) = &self.remote else { return Ok(None) };
        let found =
            [path.join(".git"), path.clone()].into_iter().find(|it| it.join("objects").is_dir());
        let found = found.ok_or_else(|| {
            HarnessError::invalid(
                format!("`{}` is not a git repository", path.display()),
                "give the top folder of a clone, and not of a linked worktree, or a bare repository",
            )
        })?;
        place::unmoved(self.settings, &found).map(Some)
    }

    /// Checks that the origin answers and has the branch.
    pub(super) fn probe(&self) -> Result<(), HarnessError> {
        self.with_git(Origin::Readable, |git| git.probe())
    }

    pub(crate) fn with_git<T>(
        &self,
        access: Origin,
        work: impl FnOnce(&Git<'_>) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        let Self { settings, source, .. } = self;
        let folder = folder(&settings.places, &source.name);
        let _lock = lock(&folder)?;
        let (mut grants, mut secrets) = (Grants::default(), Vec::new());
        let origin = match &self.remote {
            _ if access == Origin::Absent => String::new(),
            Remote::Local(_) => {
                let paths =
                    if access == Origin::Writable { &mut grants.write } else { &mut grants.read };
                paths.extend(self.local_origin()?);
                // Sandboxes keep agents from a clone's settings and hooks, and not from a bare repository's.
                let mut bare =
                    paths.iter().filter(|it| access == Origin::Writable && !it.ends_with(".git"));
                bare.try_for_each(|it| place::check_unwritable(settings, it, &[]))?;
                let url = paths.iter().flat_map(url::Url::from_file_path).next();
                url.map(String::from).unwrap_or_default()
            }
            Remote::Web(endpoint, url) => {
                grants.hosts = with_addresses(endpoint).iter().map(Endpoint::rule).collect();
                secrets.extend(source.secret(&settings.places)?.map(|value| Secret {
                    name: "LOGIN".to_owned(),
                    host: endpoint.rule(),
                    header: "Authorization".to_owned(),
                    value,
                }));
                url.clone()
            }
        };
        let wanted = source.branch.as_ref().map_or("HEAD".into(), |it| format!("refs/heads/{it}"));
        let (name, workspace) = (format!("datasource:{}", source.name), folder.join("workspace"));
        // The last checkout's index, and what a git that was cut off has left.
        let locks = ["index", "shallow", "config", "HEAD", FETCHED].map(|it| format!("{it}.lock"));
        for left in locks.iter().map(String::as_str).chain(["index"]) {
            kept::discard(&workspace.join(REPOSITORY).join(left))?;
        }
        Confined::apart_with(settings, &name, &folder, grants, &secrets, |confined| {
            let git = Git { confined, origin, workspace, wanted };
            git.run(&["init", "--quiet", "--bare", "--template=", "--initial-branch=source"])?;
            work(&git)
        })
    }
}

impl Git<'_> {
    /// Moves [`FETCHED`] to the origin's branch, and gives that commit.
    pub(crate) fn fetch(&self, with_history: bool) -> Result<String, HarnessError> {
        self.probe()?;
        // To git the largest depth means all, and also deepens a mirror that was shallow.
        let depth = format!("--depth={}", if with_history { i32::MAX } else { 1 });
        let moved = format!("+{}:{FETCHED}", self.wanted);
        self.run(&[
            "fetch",
            "--quiet",
            "--no-tags",
            &depth,
            self.upload_pack(),
            &self.origin,
            &moved,
        ])?;
        Ok(self.run(&["rev-parse", "--verify", FETCHED])?.trim().to_owned())
    }

    /// Moves one ref of the origin forward to `commit`, or makes it.
    pub(crate) fn push(&self, commit: &str, reference: &str) -> Result<(), HarnessError> {
        let is_local = self.origin.starts_with("file:");
        let receiver = if is_local { RECEIVE_PACK } else { "--receive-pack=git-receive-pack" };
        let moved = format!("{commit}:{reference}");
        self.run(&["push", "--quiet", "--no-follow-tags", receiver, &self.origin, &moved]).map(drop)
    }

    fn probe(&self) -> Result<(), HarnessError> {
        let found = self.run(&["ls-remote", self.upload_pack(), &self.origin, &self.wanted])?;
        if found.lines().any(|it| it.split_once('\t').is_some_and(|it| it.1 == self.wanted)) {
            return Ok(());
        }
        let problem = match self.wanted.strip_prefix("refs/heads/") {
            Some(branch) => format!("the repository has no branch `{branch}`"),
            None => "the repository is empty, or its default branch has no commit".to_owned(),
        };
        Err(HarnessError::invalid(problem, "commit to it, or name another `branch`"))
    }

    fn upload_pack(&self) -> &'static str {
        if self.origin.starts_with("file:") { UPLOAD_PACK } else { "--upload-pack=git-upload-pack" }
    }

    /// Runs a command of git's on the mirror, and gives what it printed.
    pub(crate) fn run(&self, arguments: &[&str]) -> Result<String, HarnessError> {
        Ok(String::from_utf8_lossy(&self.output(arguments)?).into_owned())
    }

    pub(crate) fn output(&self, arguments: &[&str]) -> Result<Vec<u8>, HarnessError> {
        self.script(GIT, &[&["--git-dir", REPOSITORY], arguments].concat(), b"")
    }

    /// Runs a shell script in [`Self::workspace`], and gives what it printed.
    pub(crate) fn script(
        &self,
        script: &str,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>, HarnessError> {
        let start = ["/bin/sh", "-c", script, "git"];
        let command = start.iter().chain(arguments).map(OsString::from).collect();
        let ran = self.confined.sandbox.capture(command, input, LIMITS)?;
        let output = String::from_utf8_lossy(&ran.output);
        let problem = match ran.ending {
            Ending::Exited(0) => return Ok(ran.output),
            Ending::Exited(127) => {
                return Err(HarnessError::invalid("git is not installed", "install it"));
            }
            Ending::TimeLimit => "it took more than 30 minutes".to_owned(),
            Ending::OutputLimit => "it printed more than 128 MiB".to_owned(),
            Ending::Killed(signal) => format!("it was killed by signal {signal}"),
            Ending::Exited(_) if output.contains("terminal prompts disabled") => {
                "the server wants a login, or has refused this one".to_owned()
            }
            Ending::Exited(_) => {
                Masker::default().bounded(text::shorten(output.trim(), 2000).as_ref())
            }
        };
        let refused = hints::line(&self.confined.hints(None)).map(|it| format!("; refused: {it}"));
        Err(HarnessError::invalid(
            format!("git failed: {problem}{}", refused.unwrap_or_default()),
            match self.origin.is_empty() {
                true => "correct what git names, and try again",
                false => {
                    "check the source's location and token, and that the repository can be reached"
                }
            },
        ))
    }
}

/// The operator chose the host, so it may have an internal address, which a sandbox must be granted.
fn with_addresses(endpoint: &Endpoint) -> Vec<Endpoint> {
    let is_named = matches!(endpoint.host, Host::Name(_)) && !endpoint.host.is_localhost();
    let route = is_named.then(|| Connector::configured(endpoint).route(endpoint).ok()).flatten();
    let addresses = route.iter().flat_map(|it| it.addresses());
    let literals = addresses.map(|it| Endpoint { host: Host::Address(it.ip()), port: it.port() });
    [endpoint.clone()].into_iter().chain(literals).collect()
}
