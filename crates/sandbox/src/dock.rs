//! The supervisor's way into a sandbox's network, which is also that network's only way out.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Mode;
use crate::channel::Channel;
use crate::launch::PATIENCE;
use crate::mediator::Mediator;
use crate::protocol::Socket;
use crate::sandbox::ask;

#[derive(Clone)]
pub struct Dock(Kind);

#[derive(Clone)]
enum Kind {
    /// The executor makes sockets in its own network.
    Inside(Arc<Mutex<Maker>>),
    /// There is no such network. Sockets are on the host's loopback, and connections are redirected.
    Mediated(Arc<Mediator>),
}

struct Maker {
    channel: Channel,
    ready: Vec<(Socket, OwnedFd)>,
}

impl Dock {
    pub(crate) fn new(
        mode: Mode,
        descriptor: OwnedFd,
        ready: Vec<(Socket, OwnedFd)>,
    ) -> io::Result<Self> {
        if mode == Mode::Reduced {
            return Mediator::start(descriptor).map(|mediator| Self(Kind::Mediated(mediator)));
        }
        let socket = UnixStream::from(descriptor);
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(Kind::Inside(Arc::new(Mutex::new(Maker { channel: Channel(socket), ready })))))
    }

    pub(crate) fn mediator(&self) -> Option<Arc<Mediator>> {
        match &self.0 {
            Kind::Inside(_) => None,
            Kind::Mediated(mediator) => Some(mediator.clone()),
        }
    }

    /// A listener that programs in the sandbox reach at `address`.
    pub fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        match &self.0 {
            Kind::Inside(maker) => make(maker, &Socket::Listen(address)).map(Into::into),
            Kind::Mediated(mediator) => mediator.stand_in_for(address),
        }
    }

    /// Nothing in the reduced mode, where programs have no UDP.
    pub fn udp(&self, address: SocketAddr) -> io::Result<Option<UdpSocket>> {
        match &self.0 {
            Kind::Inside(maker) => {
                make(maker, &Socket::Datagrams(address)).map(|it| Some(it.into()))
            }
            Kind::Mediated(_) => Ok(None),
        }
    }

    /// A connection to a server on the sandbox's loopback.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        match &self.0 {
            Kind::Inside(maker) => make(maker, &Socket::Connect(port)).map(Into::into),
            Kind::Mediated(_) => TcpStream::connect((Ipv4Addr::LOCALHOST, port)),
        }
    }
}

fn make(maker: &Mutex<Maker>, socket: &Socket) -> io::Result<OwnedFd> {
    let Maker { channel, ready } = &mut *maker.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, made)) = ready.extract_if(.., |it| it.0 == *socket).next() {
        return Ok(made);
    }
    let ((), mut descriptors) = ask(channel, socket, &[]).map_err(io::Error::other)?;
    descriptors.pop().ok_or_else(|| io::Error::other("a reply lacks its socket"))
}
