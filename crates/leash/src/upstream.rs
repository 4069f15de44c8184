//! The proxy through which this machine itself must go, as `HTTPS_PROXY` names it.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;
use std::{env, fmt};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use sentinel_policy::{Endpoint, Host};

const PATIENCE: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 16 << 10;

pub(crate) struct Upstream {
    url: String,
    target: Endpoint,
}

impl Upstream {
    /// Port 80 goes direct, because proxies open no tunnels to it.
    pub(crate) fn of(target: &Endpoint) -> Option<Self> {
        let variable = |names: [&str; 2]| {
            names.into_iter().find_map(|it| env::var(it).ok().filter(|it| !it.is_empty()))
        };
        let url = variable(["https_proxy", "HTTPS_PROXY"]).filter(|_| target.port != 80)?;
        let is_direct =
            is_exempt(&target.host, &variable(["no_proxy", "NO_PROXY"]).unwrap_or_default());
        let url = if url.contains("://") { url } else { format!("http://{url}") };
        (!is_direct).then(|| Self { url, target: target.clone() })
    }

    pub(crate) fn connect(&self) -> io::Result<TcpStream> {
        let failed = |cause: &dyn fmt::Display| {
            io::Error::other(format!("the proxy in `HTTPS_PROXY` {cause}"))
        };
        let parsed = Endpoint::of_url(&self.url).ok().filter(|(_, url)| url.scheme() == "http");
        let (_, url) = parsed.ok_or_else(|| failed(&"is not an http:// address"))?;
        let addresses =
            (url.host_str().unwrap_or_default().trim_matches(['[', ']']), url.port().unwrap_or(80))
                .to_socket_addrs();
        let stream = addresses
            .ok()
            .and_then(|mut all| all.find_map(|it| TcpStream::connect_timeout(&it, PATIENCE).ok()));
        let mut stream = stream.ok_or_else(|| failed(&"cannot be reached"))?;

        let mut request = format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n", self.target);
        if !url.username().is_empty() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
            request += &format!("Proxy-Authorization: Basic {login}\r\n");
        }
        stream.write_all((request + "\r\n").as_bytes())?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // Byte by byte, because what follows the reply is the server's.
        let (mut reply, mut byte) = (Vec::new(), [0]);
        while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY_BYTES {
            stream
                .read_exact(&mut byte)
                .map_err(|cause| failed(&format!("gave no answer: {cause}")))?;
            reply.extend(byte);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        match response.parse(&reply).ok().and(response.code) {
            Some(200..300) => stream
                .set_read_timeout(None)
                .and_then(|()| stream.set_nodelay(true))
                .map(|()| stream),
            code => Err(failed(&format!("refused with status {}", code.unwrap_or_default()))),
        }
    }
}

fn is_exempt(host: &Host, list: &str) -> bool {
    let name = host.to_string();
    let covers = |entry: &str| {
        let entry = entry.trim_start_matches(['*', '.']).to_lowercase();
        name.strip_suffix(&entry)
            .is_some_and(|rest| entry.is_empty() || rest.is_empty() || rest.ends_with('.'))
    };
    host.is_localhost() || list.split([',', ' ']).filter(|entry| !entry.is_empty()).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exemptions_match_on_label_boundaries() {
        let exempt = |host: &str, list| is_exempt(&host.parse().unwrap(), list);
        assert!(
            exempt("a.corp.test", "x, .corp.test")
                && exempt("corp.test", "CORP.test")
                && exempt("a.test", "*")
        );
        assert!(!exempt("acorp.test", "corp.test") && !exempt("a.test", ""));
    }
}
