//! Serves one sandbox: its listeners, and the connections that come through them.

use std::collections::{HashMap, HashSet};
use std::io::{self, PipeReader, PipeWriter};
use std::net::{
    IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket,
};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use sentinel_policy::{Endpoint, Host, HostRule};

use crate::dns::{self, Answer};
use crate::{ConnectError, Connector, Refusal, session, workers};

/// Where the sandbox's `resolv.conf` and proxy variables point.
const SERVICE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
const PROXY_PORT: u16 = 13128;

/// Allowed names get made-up addresses from this network, which is reserved for benchmarks.
const MADE_UP: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 1), 16);
const MAX_NAMES: usize = 1024;
const MAX_CONNECTIONS: usize = 1024;

/// How long bytes that a program sent just before its end may take to leave.
const LINGER: Duration = Duration::from_secs(2);

/// Opens listeners inside the sandbox's network.
pub trait Network: Send + 'static {
    fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener>;
    fn udp(&self, address: SocketAddr) -> io::Result<UdpSocket>;
}

/// Hears every decision before it takes effect.
pub trait Sink: Send + Sync + 'static {
    /// An error stops the connection.
    fn allowed(&self, endpoint: &Endpoint) -> io::Result<()>;
    fn refused(&self, refusal: &Refusal);
}

/// Dropping it closes the listeners and every connection.
pub struct Leash {
    shared: Arc<Shared>,
    acceptor: Option<(PipeWriter, JoinHandle<()>)>,
}

pub(crate) struct Shared {
    connector: Connector,
    sink: Arc<dyn Sink>,
    live: Mutex<Live>,
    sender_ended: Condvar,
}

#[derive(Default)]
struct Live {
    /// Connections whose client may still have bytes to deliver.
    senders: usize,
    upstreams: Vec<Weak<TcpStream>>,
}

/// What a listener stands for.
#[derive(Clone)]
pub(crate) enum Door {
    Proxy,
    To(Endpoint),
}

struct Acceptor<N> {
    network: N,
    shared: Arc<Shared>,
    doors: Vec<(TcpListener, Door)>,
    names: HashMap<Host, Ipv4Addr>,
}

impl Leash {
    /// The variables that send a program's requests through the proxy.
    pub fn variables() -> impl Iterator<Item = (&'static str, String)> {
        let proxy = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
        let proxy = proxy.map(|name| (name, format!("http://{SERVICE}:{PROXY_PORT}")));
        let direct =
            ["NO_PROXY", "no_proxy"].map(|name| (name, "localhost,127.0.0.1,::1".to_owned()));
        proxy.into_iter().chain(direct)
    }

    /// The networks, besides loopback, on which listeners for these hosts will be opened.
    pub fn networks(allowed: &[HostRule]) -> Vec<(Ipv4Addr, u8)> {
        let network = |rule: &HostRule| match rule.host() {
            Some(Host::Address(IpAddr::V4(it))) if !it.is_loopback() && !it.is_unspecified() => {
                Some((*it, 32))
            }
            Some(Host::Address(_)) => None,
            Some(host) if host.is_localhost() => None,
            _ => Some(MADE_UP),
        };
        allowed.iter().filter_map(network).collect::<HashSet<_>>().into_iter().collect()
    }

    pub fn start(
        network: impl Network,
        connector: Connector,
        sink: Arc<dyn Sink>,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            connector,
            sink,
            live: Mutex::default(),
            sender_ended: Condvar::new(),
        });
        let resolver = network.udp((SERVICE, 53).into())?;
        resolver.set_nonblocking(true)?;
        let mut acceptor =
            Acceptor { network, shared: shared.clone(), doors: Vec::new(), names: HashMap::new() };
        acceptor.listen((SERVICE, PROXY_PORT).into(), Door::Proxy)?;
        acceptor.forward_addresses()?;
        let (stopped, stop) = io::pipe()?;
        let thread = thread::Builder::new().spawn(move || acceptor.run(&resolver, &stopped))?;
        Ok(Self { shared, acceptor: Some((stop, thread)) })
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.acceptor.take() {
            drop(stop);
            let _ = thread.join();
        }
        let waited =
            self.shared
                .sender_ended
                .wait_timeout_while(self.shared.live(), LINGER, |live| live.senders > 0);
        let (live, _) = waited.unwrap_or_else(PoisonError::into_inner);
        for upstream in live.upstreams.iter().filter_map(Weak::upgrade) {
            let _ = upstream.shutdown(Shutdown::Both);
        }
    }
}

impl<N: Network> Acceptor<N> {
    fn listen(&mut self, address: SocketAddr, door: Door) -> io::Result<()> {
        let listener = self.network.tcp(address)?;
        listener.set_nonblocking(true)?;
        // Accepted connections inherit this.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        self.doors.push((listener, door));
        Ok(())
    }

    /// Makes each granted address and port answer inside as it does outside.
    fn forward_addresses(&mut self) -> io::Result<()> {
        let mut opened = HashSet::new();
        for rule in self.shared.clone().connector.allowed() {
            let (host, address) = match rule.host() {
                Some(host) if host.is_localhost() => (host, Ipv4Addr::LOCALHOST),
                Some(host @ Host::Address(IpAddr::V4(address))) if !address.is_unspecified() => {
                    (host, *address)
                }
                _ => continue,
            };
            for &port in rule.ports().iter().filter(|port| opened.insert((address, **port))) {
                let door = Door::To(Endpoint { host: host.clone(), port });
                self.listen((address, port).into(), door.clone())?;
                if host.is_localhost() {
                    // The kernel may have no IPv6.
                    let _ = self.listen((Ipv6Addr::LOCALHOST, port).into(), door);
                }
            }
        }
        Ok(())
    }

    /// Should this thread end early, its listeners close and the sandbox has no network.
    fn run(mut self, resolver: &UdpSocket, stopped: &PipeReader) {
        loop {
            let listeners = self.doors.iter().map(|(listener, _)| listener.as_fd());
            let sources = [stopped.as_fd(), resolver.as_fd()].into_iter().chain(listeners);
            let mut waits: Vec<_> =
                sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
            if rustix::io::retry_on_intr(|| poll(&mut waits, None)).is_err() {
                return;
            }
            let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
            let [stop, asked, knocked @ ..] = ready.as_slice() else { return };
            for ((listener, door), _) in
                self.doors.iter().zip(knocked).filter(|(_, knocked)| **knocked)
            {
                // At the end, those still queued are served too: they may hold a last upload.
                let queued = listener.incoming().map_while(Result::ok);
                queued
                    .take(if *stop { MAX_CONNECTIONS } else { 1 })
                    .for_each(|it| self.admit(it, door));
            }
            if *asked {
                dns::serve_one(resolver, |host| self.look_up(host));
            }
            if *stop {
                return;
            }
        }
    }

    fn admit(&self, client: TcpStream, door: &Door) {
        let Some(sender) = Sender::count(&self.shared) else { return };
        let door = door.clone();
        // If no thread can be had, the connection closes.
        let _ = workers::spawn(move || session::serve(client, door, sender));
    }

    /// No question ever goes upstream from here: a name is looked up only to connect to it.
    fn look_up(&mut self, host: Host) -> Answer {
        if let Some(address) = self.names.get(&host) {
            return Answer::Address(*address);
        }
        let connector = &self.shared.clone().connector;
        let ports =
            connector.allowed().iter().filter(|rule| rule.names(&host)).flat_map(HostRule::ports);
        let endpoints: HashSet<_> =
            ports.map(|&port| Endpoint { host: host.clone(), port }).collect();
        let refusals: Vec<_> =
            endpoints.iter().filter_map(|it| connector.check(it).err()).collect();
        if refusals.len() == endpoints.len() {
            self.shared.refuse(&refusals.into_iter().next().unwrap_or(Refusal::UnlistedName(host)));
            return Answer::NoSuchName;
        }
        if self.names.len() >= MAX_NAMES {
            return Answer::Failure;
        }
        let address = Ipv4Addr::from_bits(MADE_UP.0.to_bits() + 1 + self.names.len() as u32);
        for endpoint in endpoints {
            // This fails only where the sandbox's own server holds the port on every address.
            let _ = self.listen((address, endpoint.port).into(), Door::To(endpoint));
        }
        self.names.insert(host, address);
        Answer::Address(address)
    }
}

impl Shared {
    /// Judges, reports, and only then connects.
    pub(crate) fn connect(&self, endpoint: &Endpoint) -> Result<Arc<TcpStream>, ConnectError> {
        let route = self.connector.route(endpoint).inspect_err(|error| {
            if let ConnectError::Refused(refusal) = error {
                self.refuse(refusal);
            }
        })?;
        self.sink.allowed(endpoint)?;
        let upstream = Arc::new(route.connect()?);
        let mut live = self.live();
        live.upstreams.retain(|it| it.strong_count() > 0);
        live.upstreams.push(Arc::downgrade(&upstream));
        Ok(upstream)
    }

    pub(crate) fn refuse(&self, refusal: &Refusal) {
        self.sink.refused(refusal);
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Held for as long as a client may still be sending.
pub(crate) struct Sender(pub Arc<Shared>);

impl Sender {
    fn count(shared: &Arc<Shared>) -> Option<Self> {
        let mut live = shared.live();
        live.upstreams.retain(|it| it.strong_count() > 0);
        if live.senders.max(live.upstreams.len()) >= MAX_CONNECTIONS {
            return None;
        }
        live.senders += 1;
        Some(Self(shared.clone()))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.live().senders -= 1;
        self.0.sender_ended.notify_all();
    }
}
