//! What the supervisor and the executor say to each other.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Every reply. The text of a failure is meant for a person or a model.
pub(crate) type Reply<T> = Result<T, String>;

/// The first message. It carries the standard streams that programs may reopen by name.
/// The reply is the Landlock ABI in force, with the dock's socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub user: String,
    pub layout: Layout,
    pub environment: Vec<(OsString, OsString)>,
    /// Networks, as address and prefix length, that the loopback interface also answers for.
    pub networks: Vec<(Ipv4Addr, u8)>,
    pub landlock: bool,
}

/// The part of the sandbox's file tree that differs from run to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub workspace: RawPath,
    pub home: RawPath,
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
    /// Not answered.
    Signal {
        number: i32,
        whole_group: bool,
    },
    /// Hands the sandbox's terminal to the running program. Not answered.
    Foreground,
    /// Answered with the master side of a new terminal.
    OpenTerminal,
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
    Search(RawPath, Search),
    /// Carries a connection to the URL's server.
    Fetch(String),
    /// Answered with the number of connections that had nowhere to go.
    CountDeadEnds,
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
#[derive(Serialize, Deserialize)]
pub(crate) enum Bind {
    Tcp(SocketAddr),
    Udp(SocketAddr),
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
    pub body: Excerpt,
}

/// A path that need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
