//! Reads the head of an HTTP/1 request: whom it is for, and where it ends.
//!
//! Anything that two servers could read differently is rejected, because a request hidden in
//! another's body would escape the check on its host.

use sentinel_policy::Endpoint;

pub(crate) const MAX_HEADERS: usize = 256;
/// The most that is held while a request's head or a TLS greeting is incomplete.
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(crate) struct Head {
    /// How many of the client's bytes it takes up.
    pub length: usize,
    pub kind: Kind,
    /// What the target names, unless it is a plain path.
    pub destination: Option<Endpoint>,
    pub host_header: Option<Endpoint>,
    pub body: Body,
    pub upgrade: bool,
    /// The client wants no further request on this connection.
    pub closes: bool,
    /// The head as a server takes it: with a plain path and no headers meant for a proxy.
    pub forwarded: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    Connect,
    /// The target is a whole URL, as sent to a proxy.
    Absolute,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Body {
    Length(u64),
    Chunked,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    NotHttp,
    Ambiguous(&'static str),
}

/// `None` until `bytes` hold a whole head.
pub(crate) fn parse(bytes: &[u8]) -> Result<Option<Head>, Unreadable> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let length = match request.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(_) if request.version.is_some() => {
            return Err(Unreadable::Ambiguous("a malformed header"));
        }
        Err(_) => return Err(Unreadable::NotHttp),
    };
    let (Some(method), Some(target), Some(version)) =
        (request.method, request.path, request.version)
    else {
        return Err(Unreadable::NotHttp);
    };
    let header = |name: &str| {
        let mut found =
            request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        match (found.next().map(|header| str::from_utf8(header.value)), found.next()) {
            (None, _) => Ok(None),
            (Some(Ok(value)), None) => Ok(Some(value.trim_matches([' ', '\t']))),
            _ => Err(Unreadable::Ambiguous("a repeated or unreadable header")),
        }
    };
    let endpoint = |authority| {
        Endpoint::parse(authority, 80).map_err(|_| Unreadable::Ambiguous("a malformed host"))
    };

    let (kind, destination, path) = match target.split_at_checked(7) {
        _ if method == "CONNECT" => (Kind::Connect, Some(endpoint(target)?), ""),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http://") => {
            let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            (Kind::Absolute, Some(endpoint(authority)?), path)
        }
        _ if target.starts_with('/') || target == "*" => (Kind::Plain, None, target),
        _ => return Err(Unreadable::Ambiguous("a target that is no path or http URL")),
    };
    let host_header =
        header("host")?.filter(|_| kind != Kind::Connect).map(endpoint).transpose()?;

    let body = match (header("transfer-encoding")?, header("content-length")?) {
        (None, None) => Some(Body::Length(0)),
        (None, Some(length)) if !length.starts_with('+') => length.parse().ok().map(Body::Length),
        (Some(coding), None) if version == 1 && coding.eq_ignore_ascii_case("chunked") => {
            Some(Body::Chunked)
        }
        _ => None,
    };
    let body = body.ok_or(Unreadable::Ambiguous("a body of unclear length"))?;

    let slash = if path.starts_with(['/', '*']) { "" } else { "/" };
    let mut forwarded = format!("{method} {slash}{path} HTTP/1.{version}\r\n").into_bytes();
    let is_for_proxy =
        |name: &str| name.get(..6).is_some_and(|it| it.eq_ignore_ascii_case("proxy-"));
    for header in request.headers.iter().filter(|header| !is_for_proxy(header.name)) {
        forwarded.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    forwarded.extend(b"\r\n");
    let upgrade = header("upgrade")?.is_some();
    let closes = version == 0
        || header("connection")
            .is_ok_and(|it| it.is_some_and(|it| it.eq_ignore_ascii_case("close")));
    Ok(Some(Head { length, kind, destination, host_header, body, upgrade, closes, forwarded }))
}

/// A whole reply that gives the reason why a request went nowhere.
pub(crate) fn failure(status: &str, reason: &str) -> String {
    let body = format!("sentinel: {reason}\n");
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// The size on a chunk's first line. Extensions are refused: servers disagree on where they end.
pub(crate) fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits =
        line.strip_suffix(b"\r\n").filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_request_is_forwarded_as_a_plain_one() {
        let text = "POST http://A.test:81?q HTTP/1.1\r\nHost: a.test:81\r\nProxy-Connection: x\r\nContent-Length: 2\r\n\r\nhi";
        let head = parse(text.as_bytes()).unwrap().unwrap();
        assert_eq!(head.destination.unwrap().to_string(), "a.test:81");
        assert_eq!((head.length, head.body), (text.len() - 2, Body::Length(2)));
        assert_eq!(
            head.forwarded,
            b"POST /?q HTTP/1.1\r\nHost: a.test:81\r\nContent-Length: 2\r\n\r\n"
        );
    }

    #[test]
    fn requests_that_could_be_read_two_ways_are_rejected() {
        for (target, headers) in [
            ("/", "Host: a.test\r\nHost: b.test"),
            ("http://a.test@b.test/", "Accept: x"),
            ("https://b.test/", "Host: a.test"),
            ("/", "Host : b.test"),
            ("/", "Content-Length: 1\r\nTransfer-Encoding: chunked"),
            ("/", "Content-Length: 1\r\nContent-Length: 2"),
            ("/", "Content-Length: +1"),
            ("/", "Transfer-Encoding: gzip, chunked"),
        ] {
            let text = format!("POST {target} HTTP/1.1\r\n{headers}\r\n\r\n");
            assert!(matches!(parse(text.as_bytes()), Err(Unreadable::Ambiguous(_))), "{text}");
        }
    }
}
