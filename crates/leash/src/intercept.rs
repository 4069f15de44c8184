//! A connection to a host that has a credential. Leash makes each request itself, with the real
//! value in it, and masks that value in the reply.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustls::{ServerConnection, StreamOwned};
use sentinel_policy::Endpoint;
use ureq::http::{Request, Response};
use ureq::{Agent, SendBody};

use crate::credentials::Masks;
use crate::leash::Shared;
use crate::request::{self, Body, Head, Kind, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::{Credentials, Refusal, client};

const SILENCE: Duration = Duration::from_secs(300);
/// These describe one hop. A reply must also come uncompressed, or it could not be masked.
const DROPPED: &[&str] = &[
    "accept-encoding",
    "connection",
    "expect",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];

struct Interceptor<'a> {
    shared: &'a Shared,
    credentials: &'a Credentials,
    endpoint: &'a Endpoint,
    origin: String,
    agent: Agent,
}

/// `upstream` is used for the first request, so that a grant for one connection is enough.
pub(crate) fn serve(
    shared: &Arc<Shared>,
    endpoint: &Endpoint,
    client: &TcpStream,
    upstream: Arc<TcpStream>,
    is_tls: bool,
) -> io::Result<()> {
    let Some(credentials) = &shared.credentials else { return Ok(()) };
    // The connection in use is held here, so that a revocation finds it.
    let (current, owner, to) = (Mutex::new((upstream, true)), shared.clone(), endpoint.clone());
    let agent = client::build(SILENCE, move |_| {
        let (upstream, is_fresh) = &mut *current.lock().unwrap_or_else(PoisonError::into_inner);
        if !std::mem::take(is_fresh) {
            *upstream = owner.connect(&to).map_err(io::Error::other)?;
        }
        upstream.try_clone()
    });
    let origin = format!("{}://{endpoint}", if is_tls { "https" } else { "http" });
    let interceptor = Interceptor { shared, credentials, endpoint, origin, agent };
    if !is_tls {
        return interceptor.serve(&mut BufReader::new(client));
    }
    let connection =
        ServerConnection::new(credentials.server(&endpoint.host)?).map_err(io::Error::other)?;
    let mut client = BufReader::new(StreamOwned::new(connection, client));
    let served = interceptor.serve(&mut client);
    client.get_mut().conn.send_close_notify();
    client.get_mut().flush().and(served)
}

impl Interceptor<'_> {
    fn serve(&self, client: &mut BufReader<impl Read + Write>) -> io::Result<()> {
        while !client.fill_buf()?.is_empty() {
            let mut masks = Masks::default();
            self.credentials
                .bound_to(self.endpoint)
                .for_each(|it| masks.add(&it.value, &it.placeholder));
            match self
                .read_head(client)
                .and_then(|head| Ok((self.send(&head, client, &mut masks)?, head)))
            {
                Ok((response, head)) => {
                    if !reply(response, &head, &masks, client.get_mut())? {
                        break;
                    }
                }
                Err(cause) => {
                    let text = masks.release(&mut cause.to_string().into(), true);
                    return client.get_mut().write_all(
                        request::failure("502 Bad Gateway", &String::from_utf8_lossy(&text))
                            .as_bytes(),
                    );
                }
            }
        }
        Ok(())
    }

    fn read_head(&self, client: &mut impl BufRead) -> io::Result<Head> {
        let (mut bytes, mut limited) = (Vec::new(), client.take(MAX_HEAD_BYTES as u64));
        while limited.read_until(b'\n', &mut bytes)? > 2 {}
        let head = request::parse(&bytes).ok().flatten().filter(|head| head.kind == Kind::Plain);
        let what = match head {
            Some(head) => match &head.host_header {
                Some(named) if named.host != self.endpoint.host => {
                    format!("a request for `{}`", named.host)
                }
                _ => return Ok(head),
            },
            None => "something other than a plain HTTP/1 request".to_owned(),
        };
        let refusal = Refusal::Mismatch(self.endpoint.clone(), what);
        self.shared.refuse(&refusal);
        Err(io::Error::other(refusal.finding("sandbox.hosts").to_string()))
    }

    fn send(
        &self,
        head: &Head,
        client: &mut BufReader<impl Read + Write>,
        masks: &mut Masks,
    ) -> io::Result<Response<ureq::Body>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head.forwarded).map_err(io::Error::other)?;
        let (method, path) = (
            parsed.method.unwrap_or_default(),
            parsed.path.filter(|it| it.starts_with('/')).unwrap_or("/"),
        );
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.origin))
            .header("accept-encoding", "identity");
        for header in parsed.headers.iter() {
            let name = header.name.to_lowercase();
            if name == "expect" {
                client.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            }
            let mut value = header.value.to_vec();
            for credential in self
                .credentials
                .bound_to(self.endpoint)
                .filter(|it| it.header.eq_ignore_ascii_case(&name))
            {
                value = credential.put_into(&String::from_utf8_lossy(&value), masks).into();
            }
            if !DROPPED.contains(&name.as_str()) {
                request = request.header(name, value);
            }
        }
        let run = |body: SendBody<'_>| {
            let request = self.agent.configure_request(request.body(body)?);
            self.agent.run(request.allow_non_standard_methods(true).build())
        };
        let response = match head.body {
            Body::Length(0) => run(SendBody::none()),
            Body::Length(length) => run(SendBody::from_reader(&mut client.take(length))),
            Body::Chunked => run(SendBody::from_reader(&mut Chunks { client, left: Some(0) })),
        };
        let response = response.map_err(io::Error::other)?;
        match response.headers().get("content-encoding").filter(|it| *it != "identity") {
            Some(_) => Err(io::Error::other(
                "the reply is compressed, so the credential could not be masked in it",
            )),
            None => Ok(response),
        }
    }
}

/// False if the connection must now close.
fn reply(
    response: Response<ureq::Body>,
    request: &Head,
    masks: &Masks,
    client: &mut impl Write,
) -> io::Result<bool> {
    let (head, body) = response.into_parts();
    let has_body =
        !request.forwarded.starts_with(b"HEAD ") && !matches!(head.status.as_u16(), 204 | 304);
    let is_chunked = has_body && !request.closes;
    let mut held = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
    for (name, value) in head.headers.iter().filter(|(name, _)| {
        !(DROPPED.contains(&name.as_str()) || has_body && *name == "content-length")
    }) {
        held.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    held.extend(if request.closes { &b"connection: close\r\n"[..] } else { b"" });
    held.extend(if is_chunked { &b"transfer-encoding: chunked\r\n\r\n"[..] } else { b"\r\n" });
    client.write_all(&masks.release(&mut held, true))?;

    let (mut body, mut buffer, mut is_last) = (body.into_reader(), vec![0; 64 << 10], !has_body);
    while !is_last {
        let count = body.read(&mut buffer)?;
        held.extend(buffer.split_at(count).0);
        is_last = count == 0;
        let piece = masks.release(&mut held, is_last);
        match (is_chunked, piece.is_empty()) {
            (true, false) => client.write_all(
                &[format!("{:x}\r\n", piece.len()).as_bytes(), &piece, b"\r\n"].concat(),
            )?,
            _ => client.write_all(&piece)?,
        }
    }
    client.write_all(if is_chunked { b"0\r\n\r\n" } else { b"" })?;
    client.flush().map(|()| !request.closes)
}

/// A chunked body's content.
struct Chunks<'a, R> {
    client: &'a mut R,
    /// Of the present chunk. Nothing after the last.
    left: Option<u64>,
}

impl<R: BufRead> Chunks<'_, R> {
    fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        self.client.take(64).read_until(b'\n', &mut line).map(|_| line)
    }
}

impl<R: BufRead> Read for Chunks<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let unclear = || io::Error::other("a body of unclear length");
        let size = match self.left {
            None => return Ok(0),
            Some(0) => request::chunk_size(&self.line()?).ok_or_else(unclear)?,
            Some(left) => left,
        };
        let count = self.client.take(size).read(buffer)?;
        self.left = (size > 0).then(|| size - count as u64);
        let is_cut = size > 0 && count == 0 && !buffer.is_empty();
        if is_cut || self.left.unwrap_or(0) == 0 && self.line()? != b"\r\n" {
            return Err(unclear());
        }
        Ok(count)
    }
}
