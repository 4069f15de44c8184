//! Serves one sandbox: what it may reach now, and the connections that it has.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sentinel_policy::{Endpoint, Host, HostRule};

use crate::doors::{self, Door, Doors, MADE_UP};
use crate::{ConnectError, Connector, Credentials, Refusal};

/// Where the sandbox's `resolv.conf` and proxy variables point.
const SERVICE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
const PROXY_PORT: u16 = 13128;
pub(crate) const MAX_CONNECTIONS: usize = 1024;

/// How long bytes that a program sent just before its end may take to leave.
const LINGER: Duration = Duration::from_secs(2);
/// How long a connection waits for a person.
const ASKING_TIME: Duration = Duration::from_secs(30);

/// The way into the sandbox's network.
pub trait Network: Send + Sync + 'static {
    fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener>;
    /// Nothing if its programs have no UDP.
    fn udp(&self, address: SocketAddr) -> io::Result<Option<UdpSocket>>;
    /// To a server on its loopback.
    fn connect(&self, port: u16) -> io::Result<TcpStream>;
}

/// Hears every decision before it takes effect.
pub trait Sink: Send + Sync + 'static {
    /// An error stops the connection.
    fn allowed(&self, endpoint: &Endpoint) -> io::Result<()>;
    fn refused(&self, refusal: &Refusal);
    /// A connection has begun to wait for a person.
    fn waiting(&self, endpoint: &Endpoint);
}

#[derive(Default)]
pub struct Extras {
    /// A connection to an unlisted host waits for a grant before it is refused.
    pub asks: bool,
    pub credentials: Option<Credentials>,
    /// Listeners on the host, each for the server on that port inside.
    pub published: Vec<(TcpListener, u16)>,
}

/// Dropping it closes the listeners and every connection.
pub struct Leash {
    handle: Handle,
    acceptor: Option<JoinHandle<()>>,
}

/// Changes what a running sandbox may reach.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

pub(crate) struct Shared {
    pub network: Box<dyn Network>,
    pub asks: bool,
    pub credentials: Option<Credentials>,
    sink: Arc<dyn Sink>,
    doors: Mutex<Doors>,
    live: Mutex<Live>,
    changed: Condvar,
}

struct Live {
    connector: Arc<Connector>,
    /// Connections whose client may still have bytes to deliver.
    senders: usize,
    upstreams: Vec<(Endpoint, Weak<TcpStream>)>,
    /// Each lets one connection through.
    passes: Vec<HostRule>,
    waiting: Vec<Endpoint>,
    /// A person was asked about these and did not answer, so they wait no more.
    unanswered: HashSet<Endpoint>,
    /// How many revocations there have been.
    epoch: u64,
    is_over: bool,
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

    /// Where every sandbox has its resolver and its proxy.
    pub fn service() -> [SocketAddr; 2] {
        [53, PROXY_PORT].map(|port| (SERVICE, port).into())
    }

    /// The networks, besides loopback, on which listeners for these hosts will be opened.
    pub fn networks(allowed: &[HostRule]) -> Vec<(Ipv4Addr, u8)> {
        let network = |rule: &HostRule| match rule.host() {
            Some(Host::Address(IpAddr::V4(it))) if !it.is_loopback() && !it.is_unspecified() => {
                Some((*it, 32))
            }
            _ => None,
        };
        allowed
            .iter()
            .filter_map(network)
            .chain([MADE_UP])
            .collect::<HashSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn start(
        network: impl Network,
        connector: Connector,
        sink: Arc<dyn Sink>,
        extras: Extras,
    ) -> io::Result<Self> {
        let Extras { asks, credentials, published } = extras;
        let [resolver, proxy] = Self::service();
        let resolver = network.udp(resolver)?;
        resolver.iter().try_for_each(|resolver| resolver.set_nonblocking(true))?;
        let mut doors = Doors::new();
        doors.add(network.tcp(proxy)?, Door::Proxy)?;
        connector.allowed().iter().try_for_each(|rule| doors.forward(&network, rule))?;
        published
            .into_iter()
            .try_for_each(|(listener, port)| doors.add(listener, Door::Inward(port)))?;
        let woken = doors.start()?;
        let live = Live {
            connector: Arc::new(connector),
            senders: 0,
            upstreams: Vec::new(),
            passes: Vec::new(),
            waiting: Vec::new(),
            unanswered: HashSet::new(),
            epoch: 0,
            is_over: false,
        };
        let (network, doors, live, changed) =
            (Box::new(network), doors.into(), live.into(), Condvar::new());
        let shared = Arc::new(Shared { network, asks, credentials, sink, doors, live, changed });
        let handle = Handle(shared.clone());
        let acceptor = thread::Builder::new()
            .spawn(move || doors::accept(&shared, resolver.as_ref(), &woken))?;
        Ok(Self { handle, acceptor: Some(acceptor) })
    }

    /// Serves the connections that are queued, and takes no more.
    pub fn stop(&self) {
        let shared = &self.handle.0;
        shared.live().is_over = true;
        shared.changed.notify_all();
        shared.doors().stop();
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        self.stop();
        let shared = &self.handle.0;
        let _ = self.acceptor.take().map(JoinHandle::join);
        let waited =
            shared.changed.wait_timeout_while(shared.live(), LINGER, |live| live.senders > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.close(|_| true);
    }
}

impl Handle {
    pub fn connector(&self) -> Arc<Connector> {
        self.0.connector()
    }

    /// The destinations that wait for a person, and those that are connected.
    pub fn activity(&self) -> [Vec<Endpoint>; 2] {
        let live = self.0.live();
        let connected =
            live.upstreams.iter().filter(|it| it.1.strong_count() > 0).map(|it| it.0.clone());
        [live.waiting.clone(), connected.collect()]
    }

    /// For the rest of the run, or for one connection. No grant beats a forbid.
    pub fn allow(&self, rule: &HostRule, once: bool) {
        // Where no listener can be had, the proxy still serves.
        let _ = self.0.doors().forward(&*self.0.network, rule);
        let mut live = self.0.live();
        if once {
            live.passes.push(rule.clone());
        } else {
            live.connector = Arc::new(live.connector.with(rule));
        }
        self.0.changed.notify_all();
    }

    /// Withdraws every grant of that very host, closes its connections, and refuses those that wait
    /// for a person. False if there was none of these.
    pub fn revoke(&self, rule: &HostRule) -> bool {
        let mut live = self.0.live();
        let (connector, passes) = (live.connector.without(rule), live.passes.len());
        live.passes.retain(|pass| !rule.withdraws(pass));
        let mut found = connector.allowed().len() < live.connector.allowed().len()
            || live.passes.len() < passes;
        let waiting = Vec::from_iter(live.waiting.iter().filter(|it| rule.forbids(it)).cloned());
        found |= !waiting.is_empty();
        live.unanswered.extend(waiting);
        self.0.changed.notify_all();
        let before = live.connector.clone();
        found |= live.close(|to| {
            connector.check(to).is_err() && (rule.forbids(to) || before.check(to).is_ok())
        });
        (live.connector, live.epoch) = (Arc::new(connector), live.epoch + 1);
        found
    }
}

impl Live {
    /// True if there was any to close.
    fn close(&self, is_meant: impl Fn(&Endpoint) -> bool) -> bool {
        let meant =
            self.upstreams.iter().filter(|it| is_meant(&it.0)).filter_map(|it| it.1.upgrade());
        // The relays on both sides end with this.
        meant.fold(false, |_, upstream| {
            let _ = upstream.shutdown(Shutdown::Both);
            true
        })
    }

    /// The connector for one connection to `endpoint`, which uses up a pass if it needs one.
    fn admit(&mut self, endpoint: &Endpoint) -> Option<Arc<Connector>> {
        if !matches!(self.connector.check(endpoint), Err(Refusal::Unlisted(_))) {
            return Some(self.connector.clone());
        }
        let pass = self.passes.iter().position(|pass| pass.allows(endpoint))?;
        Some(Arc::new(self.connector.with(&self.passes.swap_remove(pass))))
    }
}

impl Shared {
    /// Judges, reports, and only then connects.
    pub(crate) fn connect(&self, endpoint: &Endpoint) -> Result<Arc<TcpStream>, ConnectError> {
        let (connector, epoch) = self.await_grant(endpoint);
        let route = connector.route(endpoint).inspect_err(|error| {
            if let ConnectError::Refused(refusal) = error {
                self.refuse(refusal);
            }
        })?;
        self.sink.allowed(endpoint)?;
        let upstream = Arc::new(route.connect()?);
        let mut live = self.live();
        // A revocation may have come while we were connecting.
        if live.epoch != epoch {
            live.connector
                .check(endpoint)
                .map_err(|refusal| ConnectError::Refused(Box::new(refusal)))?;
        }
        live.upstreams.push((endpoint.clone(), Arc::downgrade(&upstream)));
        Ok(upstream)
    }

    fn await_grant(&self, endpoint: &Endpoint) -> (Arc<Connector>, u64) {
        let mut live = self.live();
        let mut admitted = live.admit(endpoint);
        if admitted.is_none() && self.asks && !live.unanswered.contains(endpoint) {
            let is_first = !live.waiting.contains(endpoint);
            live.waiting.push(endpoint.clone());
            drop(live);
            if is_first {
                self.sink.waiting(endpoint);
            }
            let waited = self.changed.wait_timeout_while(self.live(), ASKING_TIME, |live| {
                admitted = live.admit(endpoint);
                admitted.is_none() && !live.is_over && !live.unanswered.contains(endpoint)
            });
            live = waited.unwrap_or_else(PoisonError::into_inner).0;
            let own = live.waiting.iter().position(|it| it == endpoint);
            own.map(|own| live.waiting.swap_remove(own));
            if admitted.is_none() && live.unanswered.len() < MAX_CONNECTIONS {
                live.unanswered.insert(endpoint.clone());
            }
        }
        (admitted.unwrap_or_else(|| live.connector.clone()), live.epoch)
    }

    pub(crate) fn refuse(&self, refusal: &Refusal) {
        self.sink.refused(refusal);
    }

    pub(crate) fn connector(&self) -> Arc<Connector> {
        self.live().connector.clone()
    }

    pub(crate) fn doors(&self) -> MutexGuard<'_, Doors> {
        self.doors.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn live(&self) -> MutexGuard<'_, Live> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Held for as long as a client may still be sending.
pub(crate) struct Sender(pub Arc<Shared>);

impl Sender {
    pub(crate) fn count(shared: &Arc<Shared>) -> Option<Self> {
        let mut live = shared.live();
        live.upstreams.retain(|it| it.1.strong_count() > 0);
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
        self.0.changed.notify_all();
    }
}
