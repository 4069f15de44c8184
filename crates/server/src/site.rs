//! The names under which this server may be addressed, and the pages that may call it.
//!
//! Checking `Host` keeps out a page whose name has been pointed at this machine. Checking `Origin`
//! keeps out every other page. There is no CORS, and no cookie.

use std::net::{IpAddr, SocketAddr};

use hyper::header::{HOST, ORIGIN};
use hyper::{HeaderMap, StatusCode};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use sentinel_harness::Face;
use url::{Host, Url};

use crate::fault::Fault;

pub struct Site {
    pub face: Face,
    pub address: SocketAddr,
    pub certificate: Option<CertificateDer<'static>>,
}

impl Site {
    pub fn url(&self) -> String {
        match self.address.ip().is_unspecified() {
            true if self.certificate.is_some() => {
                format!("https://{}:{}", machine_name(), self.address.port())
            }
            true => format!("http://localhost:{}", self.address.port()),
            false => format!("{}://{}", self.scheme(), self.address),
        }
    }

    /// `local` is the address at which the connection arrived.
    pub fn admit(
        &self,
        headers: &HeaderMap,
        local: IpAddr,
        public_url: Option<&str>,
    ) -> Result<(), Fault> {
        let header = |name| headers.get(name).map(|it| it.to_str().unwrap_or_default());
        let (host, public) =
            (header(HOST).unwrap_or_default(), public_url.and_then(|it| Url::parse(it).ok()));
        let parse = |scheme| {
            Url::parse(&format!("{scheme}://{host}"))
                .ok()
                .filter(|_| !host.contains(['/', '@', '?', '#', '\\']))
        };
        let own = parse(self.scheme()).filter(|it| self.is_own(it, local));
        // Endpoints may sit behind the console's proxy, on a port of their own.
        let is_public = public.as_ref().is_some_and(|public| {
            parse(public.scheme()).is_some_and(|it| {
                it.origin() == public.origin()
                    || self.face == Face::Api && it.host() == public.host()
            })
        });
        if own.is_none() && !is_public {
            return Err(Fault::new(
                StatusCode::MISDIRECTED_REQUEST,
                "this server does not answer to that host name",
                "behind a proxy or a tunnel, set `public_url` to the address that you type",
            ));
        }
        let is_ours = |origin| {
            own.iter().chain(&public).any(|it| it.origin().ascii_serialization() == origin)
        };
        if header(ORIGIN).is_some_and(|it| self.face == Face::Api || !is_ours(it)) {
            return Err(Fault::new(
                StatusCode::FORBIDDEN,
                "another site's page may not call this server",
                "call it from a program; behind a proxy, set `public_url`",
            ));
        }
        Ok(())
    }

    fn is_own(&self, url: &Url, local: IpAddr) -> bool {
        let is_here = |address: IpAddr| address.is_loopback() || address == local;
        url.port_or_known_default() == Some(self.address.port())
            && match url.host() {
                Some(Host::Ipv4(address)) => is_here(address.into()),
                Some(Host::Ipv6(address)) => is_here(address.into()),
                Some(Host::Domain(name)) => {
                    name == "localhost" || self.is_certified(name).is_some()
                }
                None => false,
            }
    }

    fn is_certified(&self, name: &str) -> Option<()> {
        let certificate = ParsedCertificate::try_from(self.certificate.as_ref()?).ok()?;
        verify_server_name(&certificate, &ServerName::try_from(name).ok()?).ok()
    }

    fn scheme(&self) -> &'static str {
        if self.certificate.is_some() { "https" } else { "http" }
    }
}

pub fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}
