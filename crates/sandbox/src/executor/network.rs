//! The sandbox's network: a loopback interface, and sockets on it that the supervisor serves.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use rustix::net::{AddressFamily, SocketType};

use crate::channel::Channel;
use crate::protocol::{Reply, Socket};
use crate::sys::{self, Interface};

pub(super) fn create() -> io::Result<()> {
    sys::enter_new_network()?;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    sys::configure_interface(socket.as_fd(), "lo", Interface::Up)
}

pub(super) fn add_addresses(networks: &[(Ipv4Addr, u8)]) -> io::Result<()> {
    for (index, &(address, prefix)) in networks.iter().enumerate() {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
        let alias = format!("lo:{index}");
        let mask = Ipv4Addr::from_bits(!u32::MAX.unbounded_shr(prefix.into()));
        sys::configure_interface(socket.as_fd(), &alias, Interface::Address(address))?;
        sys::configure_interface(socket.as_fd(), &alias, Interface::Netmask(mask))?;
    }
    Ok(())
}

pub(super) fn make(socket: &Socket) -> io::Result<OwnedFd> {
    match *socket {
        Socket::Listen(address) => TcpListener::bind(address).map(OwnedFd::from),
        Socket::Datagrams(address) => UdpSocket::bind(address).map(OwnedFd::from),
        Socket::Connect(port) => {
            // A server with a full queue must not hold the executor up.
            let connect = |address: IpAddr| {
                TcpStream::connect_timeout(&(address, port).into(), Duration::from_secs(1))
            };
            connect(Ipv4Addr::LOCALHOST.into())
                .or_else(|_| connect(Ipv6Addr::LOCALHOST.into()))
                .map(OwnedFd::from)
        }
    }
}

pub(super) fn answer(dock: &Channel) -> io::Result<()> {
    match make(&dock.receive()?.0) {
        Ok(socket) => dock.send(&Reply::Ok(()), &[socket.as_fd()]),
        Err(error) => dock.send(&Reply::<()>::Err(error.to_string()), &[]),
    }
}

/// The kernel's own count of packets without a route and of connections that nobody accepted.
pub(super) fn dead_ends() -> io::Result<u64> {
    let table = fs::read_to_string("/proc/net/snmp")?;
    let rows = table.lines().step_by(2).zip(table.lines().skip(1).step_by(2));
    let counters = rows.flat_map(|(names, values)| names.split(' ').zip(values.split(' ')));
    let failures = counters.filter(|(name, _)| matches!(*name, "OutNoRoutes" | "AttemptFails"));
    Ok(failures.filter_map(|(_, value)| value.parse::<u64>().ok()).sum())
}
