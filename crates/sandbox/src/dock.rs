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
    Inside(Arc<Mutex<Channel>>),
    /// There is no such network. Sockets are on the host's loopback, and connections are redirected.
    Mediated(Arc<Mediator>),
}

impl Dock {
    pub(crate) fn new(mode: Mode, descriptor: OwnedFd) -> io::Result<Self> {
        if mode == Mode::Reduced {
            return Mediator::start(descriptor).map(|mediator| Self(Kind::Mediated(mediator)));
        }
        let socket = UnixStream::from(descriptor);
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(Kind::Inside(Arc::new(Mutex::new(Channel(socket))))))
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
            Kind::Inside(channel) => make(channel, &Socket::Listen(address)).map(Into::into),
            Kind::Mediated(mediator) => mediator.stand_in_for(address),
        }
    }

    /// Nothing in the reduced mode, where programs have no UDP.
    pub fn udp(&self, address: SocketAddr) -> io::Result<Option<UdpSocket>> {
        match &self.0 {
            Kind::Inside(channel) => {
                make(channel, &Socket::Datagrams(address)).map(|it| Some(it.into()))
            }
            Kind::Mediated(_) => Ok(None),
        }
    }

    /// A connection to a server on the sandbox's loopback.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        match &self.0 {
            Kind::Inside(channel) => make(channel, &Socket::Connect(port)).map(Into::into),
            Kind::Mediated(_) => TcpStream::connect((Ipv4Addr::LOCALHOST, port)),
        }
    }
}

fn make(channel: &Mutex<Channel>, socket: &Socket) -> io::Result<OwnedFd> {
    let channel = channel.lock().unwrap_or_else(PoisonError::into_inner);
    let ((), mut descriptors) = ask(&channel, socket, &[]).map_err(io::Error::other)?;
    descriptors.pop().ok_or_else(|| io::Error::other("a reply lacks its socket"))
}
