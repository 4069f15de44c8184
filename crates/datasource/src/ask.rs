//! One question, one process. The request and its password go over standard input, which is a
//! socket, and the connection to a server is the process's standard output.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt};

use sentinel_leash::Connector;
use sentinel_leash::client::{GLANCE, is_stopped};

use crate::{Database, Place, Request, Source, SourceError};

const READER: &str = "sentinel-reader";
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_REPLY_BYTES: u64 = 16 << 20;
/// Lets a server end a query itself, and say so.
const GRACE: Duration = Duration::from_millis(500);

/// The answer is text in which credentials are masked.
pub fn ask(mut request: Request) -> Result<String, SourceError> {
    let connection = match &mut request.source {
        Source::Postgres(database) | Source::Mongo(database) => connect(database)?.into(),
        Source::Folder(_) | Source::Sqlite(_) => Stdio::null(),
    };
    let question = serde_json::to_vec(&request).map_err(broken)?;
    if question.len() > MAX_REQUEST_BYTES {
        return Err(SourceError::new("the query is larger than 1 MiB", "send a shorter one"));
    }
    let (ours, theirs) = UnixStream::pair().map_err(broken)?;
    let trusted =
        env::vars_os().filter(|(name, _)| name == "SSL_CERT_FILE" || name == "SSL_CERT_DIR");
    let started = Command::new(env::current_exe().map_err(broken)?.with_file_name(READER))
        .arg(env!("CARGO_PKG_VERSION"))
        .env_clear()
        .envs(trusted)
        .current_dir("/")
        .stdin(OwnedFd::from(theirs))
        .stdout(connection)
        .stderr(Stdio::null())
        .spawn();
    let mut reader = started.map_err(|cause| {
        let help = "a person must put it in the same directory as `sentinel`";
        SourceError::new(format!("cannot start `{READER}`: {cause}"), help)
    })?;
    let time = Duration::from_secs(request.limits.seconds);
    let reply = exchange(&ours, &question, time + GRACE);
    let _ = reader.kill();
    let _ = reader.wait();
    match reply {
        Err(cause) if cause.kind() == ErrorKind::TimedOut => Err(SourceError::new(
            format!("there was no answer within the time limit of {} s", time.as_secs()),
            "ask for less, or a person can raise the source's `timeout`",
        )),
        reply => serde_json::from_slice(&reply.map_err(broken)?).map_err(|_| {
            let problem = format!("`{READER}` met its limit on memory, or is from another release");
            SourceError::new(problem, "ask for less")
        })?,
    }
}

fn exchange(mut socket: &UnixStream, question: &[u8], time: Duration) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + time;
    socket.set_write_timeout(Some(time))?;
    socket.set_read_timeout(Some(GLANCE))?;
    socket.write_all(question)?;
    socket.shutdown(Shutdown::Write)?;
    let (mut socket, mut reply, mut piece) = (socket.take(MAX_REPLY_BYTES), vec![], [0; 16 << 10]);
    while Instant::now() < deadline && !is_stopped() {
        match socket.read(&mut piece) {
            Ok(0) => return Ok(reply),
            Ok(count) => reply.extend(piece.split_at(count).0),
            Err(cause)
                if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(cause) => return Err(cause),
        }
    }
    Err(ErrorKind::TimedOut.into())
}

/// Also settles whether TLS is used, and for which name.
fn connect(database: &mut Database) -> Result<OwnedFd, SourceError> {
    let mut failures = Vec::new();
    for place in &database.places {
        let (connected, name, is_local) = match place {
            Place::Socket(path) => (UnixStream::connect(path).map(OwnedFd::from), None, true),
            Place::Host(endpoint) => {
                let route = Connector::configured(endpoint).route(endpoint);
                let stream = route.map_err(io::Error::other).and_then(|it| it.connect());
                (stream.map(OwnedFd::from), Some(&endpoint.host), endpoint.host.is_localhost())
            }
        };
        match connected {
            Ok(connection) => {
                database.tls.get_or_insert(!is_local || database.authority.is_some());
                let name = name.map_or("localhost".to_owned(), ToString::to_string);
                database.server_name = name.trim_matches(['[', ']']).to_owned();
                return Ok(connection);
            }
            Err(cause) => failures.push(match place {
                Place::Socket(path) => format!("`{}`: {cause}", path.display()),
                Place::Host(endpoint) => format!("`{endpoint}`: {cause}"),
            }),
        }
    }
    Err(SourceError::new(
        format!("cannot reach the database at {}", failures.join("; ")),
        "check that it is running, and the source's location",
    ))
}

fn broken(cause: impl fmt::Display) -> SourceError {
    SourceError::new(format!("cannot talk to `{READER}`: {cause}"), "try again")
}
