//! An HTTP client that opens no connection of its own: it is handed each one.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::RecvFlags;
use sentinel_policy::Endpoint;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    self, Buffers, ConnectionDetails, Connector as _, LazyBuffers, NextTimeout, RustlsConnector,
    Transport,
};
use ureq::{Agent, Error};

use crate::machine::{self, Errand};
use crate::{ConnectError, Connector};

const FETCH_TIME: Duration = Duration::from_secs(60);
const FETCH_SILENCE: Duration = Duration::from_secs(20);
const MAX_PAGE_BYTES: u64 = 4 << 20;
const IDLE_CONNECTIONS: usize = 64;
/// How often a wait for a server looks at [`is_stopped`].
pub const GLANCE: Duration = Duration::from_millis(100);

thread_local! {
    static STOP: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
    /// The HTTP client has no way to change a timeout in the middle of a body.
    static PATIENCE: Cell<Option<Duration>> = const { Cell::new(None) };
}

pub struct Fetched {
    pub status: u16,
    pub location: Option<String>,
    pub content_type: Option<String>,
    pub body: Vec<u8>,
    /// The body was cut at its limit.
    pub more: bool,
}

/// The authorities that this machine trusts, read ahead by a process that will open no file later.
pub struct Roots(RootCerts);

impl Roots {
    pub fn needed_for(url: &str) -> Self {
        let found = url.starts_with("https:").then(rustls_native_certs::load_native_certs);
        let found = found.map(|it| it.certs).unwrap_or_default();
        Self(found.iter().map(|der| Certificate::from_der(der).to_owned()).into())
    }
}

/// A client that connects through `connector`, and gives up on a server that is silent for `silence`.
/// It follows no redirect, so a key goes only where it was sent.
pub fn agent(connector: Connector, silence: Duration) -> Agent {
    build(silence, move |uri| {
        let (endpoint, _) = Endpoint::of_url(&uri.to_string()).map_err(io::Error::other)?;
        match connector.route(&endpoint) {
            Ok(route) => route.connect(),
            Err(ConnectError::Unreachable(cause)) => Err(cause),
            Err(refused) => Err(io::Error::other(refused)),
        }
    })
}

/// A client for plain HTTP to the gateway's Muzzle, which has the key of `alias`.
pub fn key_holder(alias: String, silence: Duration) -> Agent {
    build(silence, move |_| Ok(machine::run(Errand::Model { alias: alias.clone() })?.1))
}

/// From now on, this thread's waits for a server end once `stop` is set.
pub fn obey(stop: Arc<AtomicBool>) {
    STOP.set(Some(stop));
}

pub fn is_stopped() -> bool {
    STOP.with_borrow(|stop| stop.as_ref().is_some_and(|it| it.load(Ordering::SeqCst)))
}

/// Runs `read`, in which this thread's clients give up on a server that is silent for `silence`.
pub fn impatiently<T>(silence: Duration, read: impl FnOnce() -> T) -> T {
    let before = PATIENCE.replace(Some(silence));
    let result = read();
    PATIENCE.set(before);
    result
}

/// Gets `url` over a connection that a [`Connector`] has already made.
pub fn fetch(url: &str, connection: TcpStream, roots: Roots) -> Result<Fetched, Error> {
    let connection = Mutex::new(Some(connection));
    let take = move |_: &Uri| {
        connection.lock().ok().and_then(|mut it| it.take()).ok_or(ErrorKind::NotConnected.into())
    };
    let request = trusting(roots.0, FETCH_SILENCE, take)
        .get(url)
        .config()
        .timeout_global(Some(FETCH_TIME))
        .build();
    let (head, body) = request.call()?.into_parts();
    let [location, content_type] = ["location", "content-type"]
        .map(|name| Some(String::from_utf8_lossy(head.headers.get(name)?.as_bytes()).into_owned()));
    let (mut reader, mut body) = (body.into_reader().take(MAX_PAGE_BYTES), Vec::new());
    reader.read_to_end(&mut body)?;
    Ok(Fetched {
        status: head.status.as_u16(),
        location,
        content_type,
        body,
        more: reader.limit() == 0,
    })
}

pub(crate) fn build(
    silence: Duration,
    connect: impl Fn(&Uri) -> io::Result<TcpStream> + Send + Sync + 'static,
) -> Agent {
    trusting(RootCerts::PlatformVerifier, silence, connect)
}

fn trusting(
    roots: RootCerts,
    silence: Duration,
    connect: impl Fn(&Uri) -> io::Result<TcpStream> + Send + Sync + 'static,
) -> Agent {
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = Config::builder()
        .proxy(None)
        .max_redirects(0)
        .max_idle_connections(IDLE_CONNECTIONS)
        .max_idle_connections_per_host(IDLE_CONNECTIONS)
        .http_status_as_error(false)
        .user_agent(concat!("sentinel/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build());
    let source = Source { connect: Box::new(connect), silence };
    Agent::with_parts(config.build(), source.chain(RustlsConnector::default()), NoLookUp)
}

/// Names are looked up by the [`Connector`], once, when it judges them.
#[derive(Debug)]
struct NoLookUp;

impl Resolver for NoLookUp {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

type Connect = dyn Fn(&Uri) -> io::Result<TcpStream> + Send + Sync;

struct Source {
    connect: Box<Connect>,
    silence: Duration,
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Source")
    }
}

impl transport::Connector for Source {
    type Out = Connection;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        _: Option<()>,
    ) -> Result<Option<Connection>, Error> {
        let stream = (self.connect)(details.uri)?;
        stream.set_read_timeout(Some(GLANCE))?;
        stream.set_write_timeout(Some(self.silence))?;
        let buffers = LazyBuffers::new(
            details.config.input_buffer_size(),
            details.config.output_buffer_size(),
        );
        Ok(Some(Connection { stream, buffers, silence: self.silence }))
    }
}

#[derive(Debug)]
struct Connection {
    stream: TcpStream,
    buffers: LazyBuffers,
    silence: Duration,
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        self.stream.write_all(self.buffers.output().split_at(amount).0).map_err(name_silence)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        if timeout.after.is_zero() {
            return Err(Error::Timeout(timeout.reason));
        }
        let (started, silence) = (Instant::now(), PATIENCE.get().unwrap_or(self.silence));
        let count = loop {
            match rustix::io::read(&self.stream, self.buffers.input_append_buf()) {
                Err(Errno::AGAIN | Errno::INTR) if started.elapsed() < silence && !is_stopped() => {
                }
                read => {
                    break read.map_err(|errno| {
                        name_silence(if errno == Errno::INTR { Errno::AGAIN } else { errno }.into())
                    })?;
                }
            }
        };
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        let peeked =
            rustix::net::recv(&self.stream, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        peeked == Err(Errno::AGAIN)
    }
}

fn name_silence(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock => {
            io::Error::new(ErrorKind::TimedOut, "the server stopped answering").into()
        }
        _ => error.into(),
    }
}
