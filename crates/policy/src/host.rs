//! Host names, parsed once into the one spelling that rules are compared with.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a rule without a port allows.
pub const WEB_PORTS: [u16; 2] = [80, 443];

/// A lowercase ASCII name without a final dot, or an address in its plain form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

/// `HOST`, `*.DOMAIN`, or either with `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum HostError {
    #[error(
        "`{}` is not a host\n help: write `example.com`, `example.com:8443` or `*.example.com`, with no scheme or path",
        .0.escape_debug()
    )]
    Host(String),
    #[error("`{}` is not a port\n help: write a number from 1 to 65535", .0.escape_debug())]
    Port(String),
    #[error("`{}` is not an http or https URL\n help: write it like `https://example.com/page`", .0.escape_debug())]
    Url(String),
}

impl Host {
    /// True for `localhost`, `127.0.0.1` and `::1`, which rules treat as one host.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(IpAddr::V4(address)) => address.octets() == [127, 0, 0, 1],
            Self::Address(IpAddr::V6(address)) => address.is_loopback(),
        }
    }

    pub(crate) fn is_link_local(&self) -> bool {
        match self {
            Self::Name(_) => false,
            Self::Address(IpAddr::V4(address)) => address.is_link_local(),
            Self::Address(IpAddr::V6(address)) => address.is_unicast_link_local(),
        }
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let invalid = || HostError::Host(text.to_owned());
        let name = match url::Host::parse(text).map_err(|_| invalid())? {
            url::Host::Ipv4(address) => return Ok(Self::Address(address.into())),
            url::Host::Ipv6(address) => return Ok(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => name,
        };
        let name = name.strip_suffix('.').unwrap_or(&name);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err(invalid());
        }
        Ok(Self::Name(name.to_owned()))
    }
}

impl Endpoint {
    /// Reads `HOST[:PORT]`, as in a `Host` header.
    pub fn parse(authority: &str, default_port: u16) -> Result<Self, HostError> {
        let (host, port) = split_port(authority)?;
        Ok(Self { host: host.parse()?, port: port.unwrap_or(default_port) })
    }

    /// Reads a URL as a browser would, and returns it in the spelling that was judged.
    pub fn of_url(text: &str) -> Result<(Self, url::Url), HostError> {
        let invalid = || HostError::Url(text.to_owned());
        let url = url::Url::parse(text).map_err(|_| invalid())?;
        match (url.scheme(), url.host_str(), url.port_or_known_default()) {
            ("http" | "https", Some(host), Some(port)) => {
                Ok((Self { host: host.parse()?, port }, url))
            }
            _ => Err(invalid()),
        }
    }

    pub fn has_web_port(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }

    /// The shortest rule that allows this endpoint.
    pub fn rule(&self) -> HostRule {
        let implied = self.has_web_port() && !self.host.is_localhost();
        let port = (!implied).then_some(self.port);
        HostRule { host: self.host.clone(), subdomains: false, port }
    }
}

impl HostRule {
    pub fn allows(&self, endpoint: &Endpoint) -> bool {
        self.names(&endpoint.host) && self.ports().contains(&endpoint.port)
    }

    /// Like [`Self::allows`], except that a rule without a port covers every port.
    pub fn forbids(&self, endpoint: &Endpoint) -> bool {
        self.names(&endpoint.host) && self.port.is_none_or(|port| port == endpoint.port)
    }

    /// True if revoking this rule takes `granted` away. Without a port it takes every port.
    pub fn withdraws(&self, granted: &Self) -> bool {
        let is_named = self.host == granted.host && self.subdomains == granted.subdomains
            || granted.host().is_some_and(|host| self.names(host));
        is_named && self.port.is_none_or(|port| granted.ports().contains(&port))
    }

    pub fn names(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(domain), Host::Name(name)) if self.subdomains => {
                name.strip_suffix(domain.as_str()).is_some_and(|labels| labels.ends_with('.'))
            }
            _ if self.subdomains => false,
            (ours, theirs) => ours == theirs || ours.is_localhost() && theirs.is_localhost(),
        }
    }

    pub fn ports(&self) -> &[u16] {
        self.port.as_ref().map_or(&WEB_PORTS, std::slice::from_ref)
    }

    /// The one host that this rule names, unless it is a wildcard.
    pub fn host(&self) -> Option<&Host> {
        (!self.subdomains).then_some(&self.host)
    }
}

impl FromStr for HostRule {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let invalid = || HostError::Host(text.to_owned());
        if text.contains('/') {
            return Err(invalid());
        }
        let (host, port) = split_port(text.trim())?;
        let domain = host.strip_prefix("*.");
        match domain.unwrap_or(host).parse().map_err(|_| invalid())? {
            Host::Address(_) if domain.is_some() => Err(invalid()),
            host => Ok(Self { host, subdomains: domain.is_some(), port }),
        }
    }
}

fn split_port(authority: &str) -> Result<(&str, Option<u16>), HostError> {
    let Some((host, port)) = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'))
    else {
        return Ok((authority, None));
    };
    match port.parse() {
        Ok(number @ 1..) if !port.starts_with('+') => Ok((host, Some(number))),
        _ => Err(HostError::Port(port.to_owned())),
    }
}

impl TryFrom<String> for HostRule {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => formatter.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(formatter, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", if self.subdomains { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows(rule: &str, authority: &str) -> bool {
        rule.parse::<HostRule>().unwrap().allows(&Endpoint::parse(authority, 443).unwrap())
    }

    #[test]
    fn odd_spellings_are_normalised() {
        for (text, normal) in [
            ("Example.COM.", "example.com"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("0x7f.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("0177.0.0.1", "127.0.0.1"),
            ("[::ffff:10.0.0.1]", "10.0.0.1"),
        ] {
            assert_eq!(text.parse::<Host>().unwrap().to_string(), normal);
        }
    }

    #[test]
    fn malformed_hosts_are_rejected() {
        for text in ["", "a\0.example", "a\r\nb", "user@a.example", "a..example", "a b", "a/b", "*"]
        {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
        for text in ["*", "*.", "a.*.example", "*.10.0.0.1", "a.example:0", "https://a.example"] {
            assert!(text.parse::<HostRule>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn wildcards_match_on_label_boundaries() {
        assert!(allows("*.example.com", "a.b.example.com"));
        assert!(!allows("*.example.com", "example.com"));
        assert!(!allows("*.example.com", "badexample.com"));
        assert!(!allows("example.com", "www.example.com"));
        assert!(!allows("example.com", "example.com.evil.test"));
    }

    #[test]
    fn ports_count() {
        assert!(allows("example.com", "example.com:80"));
        assert!(!allows("example.com", "example.com:22"));
        assert!(allows("example.com:22", "example.com:22"));
        assert!(!allows("example.com:22", "example.com:443"));
        assert!(allows("localhost:5432", "127.0.0.1:5432"));
        assert!(!allows("localhost:5432", "127.0.0.2:5432"));
    }

    #[test]
    fn userinfo_does_not_pass_for_the_host() {
        let (endpoint, _) = Endpoint::of_url("https://github.com@example.com/x").unwrap();
        assert_eq!(endpoint.to_string(), "example.com:443");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn rules_agree_with_comparing_labels(
            domain in prop::collection::vec("a|b|ab", 1..3),
            wildcard: bool,
            rule_port in prop::option::of(prop::sample::select(&[22_u16, 443])),
            name in prop::collection::vec("a|b|ab", 1..4),
            port in prop::sample::select(&[22_u16, 80, 443]),
            decoy in r"|a\.b@|a:b@",
            ending in r"\.?",
            tail in r"|/a\.b|\?@a\.b|#@a\.b",
        ) {
            let suffix = rule_port.map(|port| format!(":{port}")).unwrap_or_default();
            let rule = format!("{}{}{suffix}", if wildcard { "*." } else { "" }, domain.join("."));
            let rule: HostRule = rule.parse().unwrap();
            let url = format!("https://{decoy}{}{ending}:{port}{tail}", name.join(".").to_uppercase());
            let (endpoint, _) = Endpoint::of_url(&url).unwrap();
            let named = name.ends_with(&domain) && (name.len() > domain.len()) == wildcard;
            prop_assert_eq!(rule.allows(&endpoint), named && rule_port.map_or(port != 22, |it| it == port));
            prop_assert_eq!(rule.forbids(&endpoint), named && rule_port.is_none_or(|it| it == port));
        }
    }
}
