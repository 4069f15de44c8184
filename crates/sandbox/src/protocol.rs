//! What the supervisor and the executor say to each other.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Every reply. The text of a failure is meant for a person or a model.
pub(crate) type Reply<T> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Namespaces, with Landlock and seccomp behind them.
    Full,
    /// Landlock and seccomp alone, with the supervisor making every connection.
    Reduced,
}

/// The first request, sent once the executor has replied that it is prepared. It carries the doors
/// of the cgroups, then the standard streams that programs may reopen by name. The reply carries
/// the dock's socket or the filter's listener, then the master side of any terminal.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub user: String,
    pub layout: Layout,
    pub environment: Vec<(OsString, OsString)>,
    /// Networks, as address and prefix length, that the loopback interface also answers for.
    pub networks: Vec<(Ipv4Addr, u8)>,
    /// The ABI to demand, unless Landlock is switched off.
    pub landlock: Option<Reply<i32>>,
    /// To come with the reply, which saves asking for each.
    pub sockets: Vec<Socket>,
    pub terminal: bool,
    pub cgroups: usize,
    pub rlimits: crate::Quota,
}

/// The part of the sandbox's file tree that differs from run to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub workspace: RawPath,
    pub home: RawPath,
    /// In the reduced mode, the host directory that holds the home, `tmp` and our own files.
    pub scratch: Option<RawPath>,
    /// Files that Sentinel makes up, with their contents.
    pub files: Vec<(RawPath, Vec<u8>)>,
    /// Outer ones first.
    pub grants: Vec<Grant>,
    /// Symlinks through which grants were named, with their contents.
    pub links: Vec<(RawPath, RawPath)>,
    /// Made read-only.
    pub frozen: Vec<RawPath>,
    /// Made unreadable.
    pub hidden: Vec<RawPath>,
    /// Directories that cannot be renamed, lest what is hidden in them escape the next scan.
    pub pinned: Vec<RawPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub host: RawPath,
    pub inside: RawPath,
    pub writable: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Carries three standard streams. Answered by a [`Change`] each time there is one.
    Spawn {
        arguments: Vec<OsString>,
        foreground: bool,
    },
    /// Carries three standard streams and a socket, which gets the program's last [`Change`].
    /// Closing the socket kills the program.
    Start(Vec<OsString>),
    /// Not answered.
    Signal {
        number: i32,
        whole_group: bool,
    },
    /// Hands the sandbox's terminal to the running program. Not answered.
    Foreground,
    Resolve(RawPath),
    Read {
        path: RawPath,
        skip_lines: u64,
        max_lines: u64,
        max_bytes: u64,
    },
    Write {
        path: RawPath,
        content: String,
    },
    List(RawPath),
    /// Answered with the number of connections that had nowhere to go.
    CountDeadEnds,
}

/// The one request that a worker serves.
#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    Search(RawPath, Search),
    /// Carries a connection to the URL's server.
    Fetch {
        url: String,
        variables: Vec<(OsString, OsString)>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    Exited(i32),
    Killed(i32),
    Stopped(i32),
    /// The program never started, with this error number.
    Failed(i32),
}

/// A request on the dock's socket, answered with a socket inside the sandbox's network.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) enum Socket {
    Listen(SocketAddr),
    Datagrams(SocketAddr),
    /// To this port of its loopback.
    Connect(u16),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub bytes: Vec<u8>,
    /// The file goes on after these bytes.
    pub more: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    /// Sorted. A directory's name ends in `/`.
    pub names: Vec<String>,
    pub more: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Search {
    pub pattern: String,
    pub regex: bool,
    pub glob: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Matches {
    pub found: Vec<Match>,
    pub unreadable: u64,
    /// A limit ended the search early.
    pub more: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Match {
    pub path: OsString,
    pub line: u64,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub status: u16,
    pub location: Option<String>,
    /// Readable text for HTML, and nothing for what is not text.
    pub text: Option<String>,
    /// The page was cut at its limit.
    pub more: bool,
}

/// A path that need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RawPath(OsString);

impl<P: Into<PathBuf>> From<P> for RawPath {
    fn from(path: P) -> Self {
        Self(path.into().into_os_string())
    }
}

impl Deref for RawPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}
