//! A sandbox's listeners, and the thread that accepts on them and answers its look-ups.

use std::collections::{HashMap, HashSet};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use sentinel_policy::{Endpoint, Host, HostRule, WEB_PORTS};

use crate::dns::{self, Answer};
use crate::leash::{MAX_CONNECTIONS, Sender, Shared};
use crate::{Connector, Network, Refusal, relay, session, workers};

/// Allowed names get made-up addresses from this network, which is reserved for benchmarks.
pub(crate) const MADE_UP: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 1), 16);
const MAX_NAMES: usize = 1024;

/// What a listener stands for.
#[derive(Clone)]
pub(crate) enum Door {
    Proxy,
    To(Endpoint),
    /// On the host, for a server on this port inside.
    Inward(u16),
}

pub(crate) struct Doors {
    open: Vec<Arc<(TcpListener, Door)>>,
    tried: HashSet<SocketAddr>,
    names: HashMap<Host, Ipv4Addr>,
    /// A byte makes the thread look at `open` again. Closing it ends the thread.
    wake: Option<PipeWriter>,
}

impl Doors {
    pub(crate) fn new() -> Self {
        Self { open: Vec::new(), tried: HashSet::new(), names: HashMap::new(), wake: None }
    }

    /// Returns what [`accept`] waits on.
    pub(crate) fn start(&mut self) -> io::Result<PipeReader> {
        let (woken, wake) = io::pipe()?;
        rustix::io::ioctl_fionbio(&wake, true)?;
        self.wake = Some(wake);
        Ok(woken)
    }

    pub(crate) fn stop(&mut self) {
        self.wake = None;
    }

    pub(crate) fn add(&mut self, listener: TcpListener, door: Door) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        // Accepted connections inherit this.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        self.open.push(Arc::new((listener, door)));
        // A full pipe wakes the thread as well.
        let _ = self.wake.as_mut().map(|wake| wake.write(&[0]));
        Ok(())
    }

    fn listen(
        &mut self,
        network: &dyn Network,
        address: SocketAddr,
        to: Endpoint,
    ) -> io::Result<()> {
        if self.tried.contains(&address) {
            return Ok(());
        }
        self.add(network.tcp(address)?, Door::To(to))?;
        self.tried.insert(address);
        Ok(())
    }

    /// Makes a granted address, or a name that has been looked up, answer inside as it does outside.
    pub(crate) fn forward(&mut self, network: &dyn Network, rule: &HostRule) -> io::Result<()> {
        let named = self.names.iter().filter(|(host, _)| rule.names(host));
        let mut places: Vec<_> = named.map(|(host, address)| (host.clone(), *address)).collect();
        places.extend(rule.host().and_then(|host| match host {
            host if host.is_localhost() => Some((host.clone(), Ipv4Addr::LOCALHOST)),
            Host::Address(IpAddr::V4(address)) if !address.is_unspecified() => {
                Some((host.clone(), *address))
            }
            _ => None,
        }));
        for (host, address) in places {
            for &port in rule.ports() {
                let endpoint = Endpoint { host: host.clone(), port };
                self.listen(network, (address, port).into(), endpoint.clone())?;
                if host.is_localhost() {
                    // The kernel may have no IPv6.
                    let _ = self.listen(network, (Ipv6Addr::LOCALHOST, port).into(), endpoint);
                }
            }
        }
        Ok(())
    }

    fn address_for(&mut self, network: &dyn Network, host: &Host, ports: HashSet<u16>) -> Answer {
        if self.names.len() >= MAX_NAMES && !self.names.contains_key(host) {
            return Answer::Failure;
        }
        let next = Ipv4Addr::from_bits(MADE_UP.0.to_bits() + 1 + self.names.len() as u32);
        let address = *self.names.entry(host.clone()).or_insert(next);
        for port in ports {
            // This fails only where the sandbox's own server holds the port on every address.
            let _ =
                self.listen(network, (address, port).into(), Endpoint { host: host.clone(), port });
        }
        Answer::Address(address)
    }
}

/// Should this end early, the listeners close and the sandbox has no network.
pub(crate) fn accept(shared: &Arc<Shared>, resolver: Option<&UdpSocket>, mut woken: &PipeReader) {
    loop {
        let open = shared.doors().open.clone();
        let listeners = open.iter().map(|door| door.0.as_fd());
        let sources = [woken.as_fd()].into_iter().chain(listeners).chain(resolver.map(AsFd::as_fd));
        let mut waits: Vec<_> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        if rustix::io::retry_on_intr(|| poll(&mut waits, None)).is_err() {
            break;
        }
        let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
        let mut ready = ready.into_iter();
        let stop =
            ready.next() == Some(true) && !woken.read(&mut [0; 256]).is_ok_and(|count| count > 0);
        for (door, _) in open.iter().zip(&mut ready).filter(|(_, knocked)| *knocked) {
            // At the end, those still queued are served too: they may hold a last upload.
            for client in
                door.0.incoming().map_while(Result::ok).take(if stop { MAX_CONNECTIONS } else { 1 })
            {
                let (Some(sender), door) = (Sender::count(shared), door.1.clone()) else {
                    continue;
                };
                // If no thread can be had, the connection closes.
                let _ = workers::spawn(move || match door {
                    Door::Inward(port) => {
                        let server = sender.0.network.connect(port);
                        drop(sender);
                        let _ = server.and_then(|server| relay::both_ways(client, server));
                    }
                    Door::Proxy => session::serve(client, None, sender),
                    Door::To(endpoint) => session::serve(client, Some(&endpoint), sender),
                });
            }
        }
        if let Some(resolver) = resolver.filter(|_| ready.next() == Some(true)) {
            dns::serve_one(resolver, |host| look_up(shared, host));
        }
        if stop {
            break;
        }
    }
    shared.doors().open.clear();
}

/// No question ever goes upstream from here: a name is looked up only to connect to it.
fn look_up(shared: &Shared, host: Host) -> Answer {
    let connector: Arc<Connector> = shared.connector();
    let listed =
        connector.allowed().iter().filter(|rule| rule.names(&host)).flat_map(HostRule::ports);
    let ports: HashSet<u16> =
        listed.chain(WEB_PORTS.iter().filter(|_| shared.asks)).copied().collect();
    let refusal = |port: &u16| connector.check(&Endpoint { host: host.clone(), port: *port }).err();
    let is_final = |refusal: &Refusal| !shared.asks || !matches!(refusal, Refusal::Unlisted(_));
    let refusals: Vec<_> = ports.iter().filter_map(refusal).filter(is_final).collect();
    if refusals.len() == ports.len() {
        shared.refuse(&refusals.into_iter().next().unwrap_or(Refusal::UnlistedName(host)));
        return Answer::NoSuchName;
    }
    shared.doors().address_for(&*shared.network, &host, ports)
}
