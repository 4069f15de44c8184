//! One connection from a sandbox. What the client sends is checked; replies pass untouched.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use rustls::server::Acceptor;
use sentinel_policy::{Endpoint, Host};

use crate::leash::Sender;
use crate::request::{self, Body, Head, Kind, MAX_HEAD_BYTES, Unreadable};
use crate::{ConnectError, Refusal, intercept, relay, workers};

const TLS_HANDSHAKE: u8 = 0x16;

struct Session {
    client: Arc<TcpStream>,
    /// Read from the client and not yet passed on.
    held: Vec<u8>,
    upstream: Option<Upstream>,
    sender: Sender,
}

struct Upstream {
    endpoint: Endpoint,
    stream: Arc<TcpStream>,
    /// Tells the thread that relays replies to leave the client open when this server is left.
    replaced: Arc<AtomicBool>,
    /// Disconnects when that thread has finished.
    replies: mpsc::Receiver<()>,
}

/// Why a session ends early.
enum Stop {
    Connect(ConnectError),
    /// What the client sent does not belong on this connection.
    Carried(String),
    Closed,
}

/// `to` is what the listener stands for, unless that is the proxy.
pub(crate) fn serve(client: TcpStream, to: Option<&Endpoint>, sender: Sender) {
    let mut session =
        Session { client: Arc::new(client), held: Vec::new(), upstream: None, sender };
    let result = match to {
        None => session.proxy(),
        Some(endpoint) => session.tunnel(endpoint, b""),
    };
    session.finish(result, to.is_some());
}

impl Session {
    fn proxy(&mut self) -> Result<(), Stop> {
        while let Some(head) = self.next_head()? {
            match (&head.kind, head.destination.clone()) {
                (Kind::Connect, Some(endpoint)) => {
                    self.held.drain(..head.length);
                    return self.tunnel(&endpoint, b"HTTP/1.1 200 Connection established\r\n\r\n");
                }
                (Kind::Absolute, Some(endpoint)) => {
                    if self.upstream.as_ref().is_none_or(|it| it.endpoint != endpoint) {
                        let stream = self.connect(&endpoint)?;
                        self.relay_replies(&endpoint, stream)?;
                    }
                    self.forward(&head, &endpoint.host)?;
                }
                _ => return Err(Stop::Carried("a request that names no URL".to_owned())),
            }
        }
        Ok(())
    }

    /// Connects, and tells the client so with `greeting`.
    fn tunnel(&mut self, endpoint: &Endpoint, greeting: &[u8]) -> Result<(), Stop> {
        let stream = self.connect(endpoint)?;
        (&*self.client).write_all(greeting)?;
        let shared = &self.sender.0;
        if self.held.is_empty()
            && shared.credentials.as_ref().is_some_and(|it| it.bound_to(endpoint).next().is_some())
        {
            let mut first = [0];
            let is_tls = self.client.peek(&mut first)? == 1 && first == [TLS_HANDSHAKE];
            // A credential never crosses a network in the clear.
            if is_tls || endpoint.host.is_localhost() {
                return Ok(intercept::serve(shared, endpoint, &self.client, stream, is_tls)?);
            }
        }
        self.relay_replies(endpoint, stream)?;
        self.carry(endpoint)
    }

    /// One address can serve many sites, so the name inside the connection must be the allowed one.
    fn carry(&mut self, endpoint: &Endpoint) -> Result<(), Stop> {
        let is_address = matches!(endpoint.host, Host::Address(_)) || endpoint.host.is_localhost();
        if is_address || !self.wait_for_bytes()? {
            return self.pass(u64::MAX);
        }
        if self.held.first() == Some(&TLS_HANDSHAKE) {
            if let Some(name) =
                self.server_name()?.filter(|it| it.parse().as_ref() != Ok(&endpoint.host))
            {
                return Err(Stop::Carried(format!("a TLS greeting for `{name}`")));
            }
            return self.pass(u64::MAX);
        }
        // A port that was granted by number may speak any protocol.
        if !endpoint.has_web_port() && self.read_head()? == Err(Unreadable::NotHttp) {
            return self.pass(u64::MAX);
        }
        while let Some(head) = self.next_head()? {
            if head.kind == Kind::Connect {
                return Err(Stop::Carried("a request for a further tunnel".to_owned()));
            }
            self.forward(&head, &endpoint.host)?;
        }
        Ok(())
    }

    fn connect(&mut self, endpoint: &Endpoint) -> Result<Arc<TcpStream>, Stop> {
        self.leave_upstream();
        self.sender.0.connect(endpoint).map_err(Stop::Connect)
    }

    fn relay_replies(&mut self, endpoint: &Endpoint, stream: Arc<TcpStream>) -> Result<(), Stop> {
        let replaced = Arc::new(AtomicBool::new(false));
        let (from, to, left) = (stream.clone(), self.client.clone(), replaced.clone());
        let (relaying, replies) = mpsc::channel();
        workers::spawn(move || {
            let _relaying = relaying;
            let relayed = relay::pump(&from, &to, u64::MAX);
            if !left.load(Ordering::Acquire) {
                let _ = to.shutdown(if relayed.is_ok() { Shutdown::Write } else { Shutdown::Both });
            }
        })?;
        self.upstream = Some(Upstream { endpoint: endpoint.clone(), stream, replaced, replies });
        Ok(())
    }

    fn leave_upstream(&mut self) -> Option<Endpoint> {
        let Upstream { endpoint, stream, replaced, replies } = self.upstream.take()?;
        replaced.store(true, Ordering::Release);
        let _ = stream.shutdown(Shutdown::Both);
        let _ = replies.recv();
        Some(endpoint)
    }

    /// Passes one request on, body and all, so that the next byte starts the next request.
    fn forward(&mut self, head: &Head, host: &Host) -> Result<(), Stop> {
        if let Some(other) =
            head.destination.iter().chain(&head.host_header).find(|it| it.host != *host)
        {
            return Err(Stop::Carried(format!("a request for `{}`", other.host)));
        }
        self.held.splice(..head.length, head.forwarded.iter().copied());
        let length = head.forwarded.len() as u64;
        match head.body {
            Body::Length(body) => self.pass(length.saturating_add(body))?,
            Body::Chunked => self.pass(length).and_then(|()| self.pass_chunks())?,
        }
        // No server reads a WebSocket frame's first byte as the start of another request.
        if head.upgrade
            && self.wait_for_bytes()?
            && matches!(self.held.first(), Some(1 | 2 | 0x81..))
        {
            return self.pass(u64::MAX);
        }
        Ok(())
    }

    fn pass_chunks(&mut self) -> Result<(), Stop> {
        let unclear = || Stop::Carried("a body of unclear length".to_owned());
        loop {
            let line = self.next_line()?;
            let (size, length) =
                (request::chunk_size(line).ok_or_else(unclear)?, line.len() as u64);
            self.pass(length.saturating_add(size))?;
            // This also refuses trailers, where a second `Host` could hide.
            if self.next_line()? != b"\r\n" {
                return Err(unclear());
            }
            self.pass(2)?;
            if size == 0 {
                return Ok(());
            }
        }
    }

    /// Sends the client's next `count` bytes upstream, or all that there are.
    fn pass(&mut self, count: u64) -> Result<(), Stop> {
        let mut upstream = &*self.upstream.as_ref().ok_or(Stop::Closed)?.stream;
        let at_hand = count.min(self.held.len() as u64);
        upstream.write_all(self.held.drain(..at_hand as usize).as_slice())?;
        Ok(relay::pump(&self.client, upstream, count - at_hand)?)
    }

    fn next_head(&mut self) -> Result<Option<Head>, Stop> {
        if !self.wait_for_bytes()? {
            return Ok(None);
        }
        match self.read_head()? {
            Ok(head) => Ok(Some(head)),
            Err(Unreadable::NotHttp) => {
                Err(Stop::Carried("something that is neither TLS nor HTTP/1".to_owned()))
            }
            Err(Unreadable::Ambiguous(what)) => {
                Err(Stop::Carried(format!("a request with {what}")))
            }
        }
    }

    fn read_head(&mut self) -> Result<Result<Head, Unreadable>, Stop> {
        self.read_until(|held| request::parse(held).transpose())
    }

    fn next_line(&mut self) -> Result<&[u8], Stop> {
        let end = self.read_until(|held| held.iter().position(|byte| *byte == b'\n'))?;
        Ok(self.held.split_at(end + 1).0)
    }

    fn server_name(&mut self) -> Result<Option<String>, Stop> {
        let (mut acceptor, mut fed) = (Acceptor::default(), 0);
        let greeting = self.read_until(|held| {
            while let Some(mut fresh) = held.get(fed..).filter(|fresh| !fresh.is_empty()) {
                let Ok(count) = acceptor.read_tls(&mut fresh) else { return Some(None) };
                fed += count;
                if let Some(accepted) = acceptor.accept().transpose() {
                    return Some(
                        accepted.ok().map(|it| it.client_hello().server_name().map(str::to_owned)),
                    );
                }
            }
            None
        })?;
        greeting.ok_or_else(|| Stop::Carried("a TLS greeting that cannot be read".to_owned()))
    }

    fn read_until<T>(&mut self, mut complete: impl FnMut(&[u8]) -> Option<T>) -> Result<T, Stop> {
        loop {
            if let Some(found) = complete(&self.held) {
                return Ok(found);
            }
            if self.held.len() >= MAX_HEAD_BYTES {
                return Err(Stop::Carried("more than 64 KiB of headers".to_owned()));
            }
            if !self.read_more()? {
                return Err(Stop::Closed);
            }
        }
    }

    /// False once the client has finished sending.
    fn wait_for_bytes(&mut self) -> io::Result<bool> {
        Ok(!self.held.is_empty() || self.read_more()?)
    }

    fn read_more(&mut self) -> io::Result<bool> {
        let mut buffer = [0; 8192];
        let count = (&*self.client).read(&mut buffer)?;
        self.held.extend_from_slice(buffer.split_at(count).0);
        Ok(count > 0)
    }

    fn finish(mut self, result: Result<(), Stop>, is_forward: bool) {
        let (status, text) = match result {
            // Replies flow on until the server ends them.
            Ok(()) | Err(Stop::Closed) => {
                self.upstream.iter().for_each(|it| _ = it.stream.shutdown(Shutdown::Write));
                return;
            }
            Err(Stop::Carried(what)) => match self.leave_upstream() {
                Some(endpoint) => {
                    let refusal = Refusal::Mismatch(endpoint, what);
                    self.sender.0.refuse(&refusal);
                    ("403 Forbidden", refusal.finding("sandbox.hosts").to_string())
                }
                None => ("400 Bad Request", format!("the proxy received {what}")),
            },
            // Whatever protocol a forwarded port speaks, a closed connection is understood.
            Err(Stop::Connect(_)) if is_forward => return,
            Err(Stop::Connect(ConnectError::Refused(refusal))) => {
                ("403 Forbidden", refusal.finding("sandbox.hosts").to_string())
            }
            Err(Stop::Connect(ConnectError::Unreachable(cause))) => {
                ("502 Bad Gateway", format!("the host is allowed, but cannot be reached: {cause}"))
            }
        };
        let _ = (&*self.client).write_all(request::failure(status, &text).as_bytes());
    }
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}
