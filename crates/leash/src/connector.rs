//! The one place where an outbound connection is judged and made.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use sentinel_policy::{Endpoint, Host, HostRule};

use crate::machine::{self, Errand};
use crate::upstream::Upstream;
use crate::{Refusal, address};

/// Sentinel's console and API. Reaching either would let an agent approve itself.
pub const CONSOLE_PORTS: [u16; 2] = [8700, 8701];
const CONNECT_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Connector {
    allowed: Vec<HostRule>,
    forbidden: Vec<HostRule>,
    /// The operator chose the destination, so it may be anywhere.
    trusted: bool,
    /// Any public address may be reached on a web port.
    public: bool,
}

/// Addresses that have been judged. Connecting looks nothing up again, unless the machine's own
/// proxy must be used: that one is given the name.
#[must_use]
pub struct Route(Vec<SocketAddr>, Way);

enum Way {
    Direct,
    Proxy(Upstream),
    Gateway(Endpoint),
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("`{}` was refused", .0.destination())]
    Refused(Box<Refusal>),
    #[error(transparent)]
    Unreachable(#[from] io::Error),
}

impl Connector {
    /// For destinations that an agent chooses.
    pub fn new(allowed: Vec<HostRule>, forbidden: Vec<HostRule>) -> Self {
        Self { allowed, forbidden, trusted: false, public: false }
    }

    /// For one destination that the operator has configured, such as a model's endpoint.
    pub fn configured(endpoint: &Endpoint) -> Self {
        Self { allowed: vec![endpoint.rule()], forbidden: Vec::new(), trusted: true, public: false }
    }

    /// For the web ports of any public address. A name that has no address here is not passed to
    /// the machine's proxy, which might know it for an internal one.
    pub fn public_web(forbidden: Vec<HostRule>) -> Self {
        Self { allowed: Vec::new(), forbidden, trusted: false, public: true }
    }

    pub fn allowed(&self) -> &[HostRule] {
        &self.allowed
    }

    pub(crate) fn with(&self, rule: &HostRule) -> Self {
        let mut wider = self.clone();
        wider.allowed.extend((!self.allowed.contains(rule)).then(|| rule.clone()));
        wider
    }

    pub(crate) fn without(&self, rule: &HostRule) -> Self {
        let mut narrower = self.clone();
        narrower.allowed.retain(|granted| !rule.withdraws(granted));
        narrower
    }

    /// Judges the name alone, with no look-up.
    pub fn check(&self, endpoint: &Endpoint) -> Result<(), Refusal> {
        if let Some(rule) = self.forbidden.iter().find(|rule| rule.forbids(endpoint)) {
            return Err(Refusal::Forbidden(endpoint.clone(), rule.clone()));
        }
        let is_local = match endpoint.host {
            Host::Address(address) => address.is_loopback() || address.is_unspecified(),
            Host::Name(_) => endpoint.host.is_localhost(),
        };
        if is_local && CONSOLE_PORTS.contains(&endpoint.port) && !self.trusted {
            return Err(Refusal::Console(endpoint.clone()));
        }
        if self.allowed.iter().any(|rule| rule.allows(endpoint)) {
            return Ok(());
        }
        Err(Refusal::Unlisted(endpoint.clone()))
    }

    /// Judges the name, looks it up once, and keeps the addresses that may be reached.
    pub fn route(&self, endpoint: &Endpoint) -> Result<Route, ConnectError> {
        let refused = |refusal| ConnectError::Refused(Box::new(refusal));
        match self.check(endpoint) {
            Err(Refusal::Unlisted(_)) if self.public && endpoint.has_web_port() => {}
            checked => checked.map_err(refused)?,
        }
        let addresses = match endpoint.host {
            Host::Name(_) if machine::is_in_use() && !endpoint.host.is_localhost() => {
                machine::run(Errand::LookUp { endpoint: endpoint.to_string() })?.0
            }
            _ => look_up(endpoint, !self.public)?,
        };
        if addresses.is_empty() && self.public {
            return Err(io::Error::other("the name has no address").into());
        }
        let kept = self.keep_reachable(endpoint, addresses).map_err(refused)?;
        let stays_here = !kept.is_empty() && kept.iter().all(|it| it.ip().is_loopback());
        Ok(match machine::is_in_use() && !stays_here {
            true => Route(kept, Way::Gateway(endpoint.clone())),
            false => Route::direct(endpoint, kept),
        })
    }

    fn keep_reachable(
        &self,
        endpoint: &Endpoint,
        addresses: Vec<IpAddr>,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let (mut kept, mut refusal) = (Vec::new(), None);
        for address in addresses {
            let literal =
                Endpoint { host: Host::Address(address.to_canonical()), port: endpoint.port };
            match self.check(&literal) {
                Err(Refusal::Unlisted(_)) if !self.trusted && !address::is_public(address) => {
                    refusal.get_or_insert(Refusal::Internal(endpoint.clone(), literal));
                }
                Ok(()) | Err(Refusal::Unlisted(_)) => kept.push((address, endpoint.port).into()),
                Err(other) => refusal = Some(other),
            }
        }
        refusal.filter(|_| kept.is_empty()).map_or(Ok(kept), Err)
    }
}

/// Behind a proxy, outside names often have no address here. `may_defer` then gives none.
pub(crate) fn look_up(endpoint: &Endpoint, may_defer: bool) -> io::Result<Vec<IpAddr>> {
    Ok(match &endpoint.host {
        host if host.is_localhost() => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        Host::Address(address) => vec![*address],
        Host::Name(name) => match (name.as_str(), 0).to_socket_addrs() {
            Err(_) if may_defer && Upstream::of(endpoint).is_some() => Vec::new(),
            found => found?.map(|it| it.ip()).collect(),
        },
    })
}

impl Route {
    /// From this process itself, or through the machine's proxy.
    pub(crate) fn direct(endpoint: &Endpoint, addresses: Vec<SocketAddr>) -> Self {
        let is_outside = addresses.iter().all(|it| address::is_public(it.ip()));
        Self(
            addresses,
            Upstream::of(endpoint).filter(|_| is_outside).map_or(Way::Direct, Way::Proxy),
        )
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.0
    }

    pub fn connect(self) -> io::Result<TcpStream> {
        match self.1 {
            Way::Proxy(upstream) => return upstream.connect(),
            Way::Gateway(to) => {
                return Ok(machine::run(Errand::Connect {
                    endpoint: to.to_string(),
                    addresses: self.0,
                })?
                .1);
            }
            Way::Direct => {}
        }
        let share = CONNECT_TIME / self.0.len().clamp(1, 5) as u32;
        let mut failure = None;
        for address in &self.0 {
            match TcpStream::connect_timeout(address, share) {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("the name has no address")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(list: &str) -> Vec<HostRule> {
        list.split_whitespace().map(|rule| rule.parse().unwrap()).collect()
    }

    fn reachable(connector: &Connector, addresses: &[&str]) -> Result<Vec<String>, Refusal> {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let route =
            connector.keep_reachable(&Endpoint::parse("a.test", 443).unwrap(), addresses)?;
        Ok(route.iter().map(|address| address.ip().to_string()).collect())
    }

    #[test]
    fn an_allowed_name_reaches_an_internal_address_only_if_that_is_granted_too() {
        let plain = Connector::new(rules("a.test"), Vec::new());
        assert!(matches!(reachable(&plain, &["10.0.0.5"]), Err(Refusal::Internal(..))));
        assert_eq!(reachable(&plain, &["10.0.0.5", "203.0.113.7"]).unwrap(), ["203.0.113.7"]);
        let granted = Connector::new(rules("a.test 10.0.0.5"), Vec::new());
        assert_eq!(reachable(&granted, &["10.0.0.5"]).unwrap(), ["10.0.0.5"]);
    }

    #[test]
    fn a_forbidden_address_is_not_reached_through_an_allowed_name() {
        let connector = Connector::new(rules("a.test"), rules("203.0.113.7"));
        assert!(matches!(reachable(&connector, &["203.0.113.7"]), Err(Refusal::Forbidden(..))));
    }

    #[test]
    fn the_public_web_has_no_internal_or_forbidden_address_and_no_other_port() {
        let connector = Connector::public_web(rules("203.0.113.8"));
        let route = |authority| connector.route(&Endpoint::parse(authority, 80).unwrap());
        assert!(route("203.0.113.7").is_ok());
        for refused in ["203.0.113.7:22", "203.0.113.8", "10.0.0.5", "localhost", "[::ffff:7f00:1]"]
        {
            assert!(matches!(route(refused), Err(ConnectError::Refused(_))), "{refused}");
        }
    }

    #[test]
    fn the_console_cannot_be_granted() {
        let connector =
            Connector::new(rules("localhost:8700 0.0.0.0:8701 localhost:8702"), Vec::new());
        let check = |authority| connector.check(&Endpoint::parse(authority, 80).unwrap());
        assert!(matches!(check("127.0.0.1:8700"), Err(Refusal::Console(_))));
        assert!(matches!(check("0.0.0.0:8701"), Err(Refusal::Console(_))));
        assert_eq!(check("127.0.0.1:8702"), Ok(()));
    }
}
