//! The way out of an installed host, whose firewall gives the leashed user no other.
//!
//! The gateway, under a user of its own, looks names up and relays connections. It serves the
//! hosts that root has listed, and whatever the broker vouches for on behalf of a service.
//! Bytes are relayed and no socket is handed over, since its holder could connect it elsewhere.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use sentinel_policy::{Endpoint, HostRule};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::connector::{Route, look_up};
use crate::{address, relay};

pub const GATEWAY: &str = "/run/sentinel/gateway.sock";
pub const BROKER: &str = "/run/sentinel/broker.sock";
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 2 << 20;

/// What the gateway is asked, once on each connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    LookUp {
        endpoint: String,
    },
    /// To addresses that the asker has judged.
    Connect {
        endpoint: String,
        addresses: Vec<SocketAddr>,
    },
    /// Muzzle, with the key of this alias.
    Model {
        alias: String,
    },
}

/// All that the broker can be asked.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Favour {
    /// Permit one look-up or one connection. The reply carries the gateway's connection for it.
    LeashAllow(Errand),
    /// Put the firewall's rule back, if it is gone.
    Firewall,
    Configure {
        text: String,
    },
    /// Without a key, forget the stored one.
    Key {
        alias: String,
        stored: Option<String>,
    },
    InstallAddon {
        slug: String,
    },
}

/// Whether this process is the leashed user's on an installed host.
pub fn is_in_use() -> bool {
    static IS_OURS: LazyLock<bool> = LazyLock::new(|| {
        std::fs::metadata(GATEWAY)
            .is_ok_and(|it| it.uid() != 0 && it.uid() == rustix::process::geteuid().as_raw())
    });
    *IS_OURS
}

/// Gives the descriptor that came with the reply, if one did.
pub fn ask_broker(favour: &Favour) -> io::Result<Option<OwnedFd>> {
    let broker = reach(BROKER)?;
    send(&broker, favour)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        net::recvmsg(
            &broker,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let given = control.drain().find_map(|it| {
        if let RecvAncillaryMessage::ScmRights(mut all) = it { all.next() } else { None }
    });
    receive::<Result<(), String>>(&broker)?.map(|()| given).map_err(io::Error::other)
}

/// The broker's side of [`ask_broker`].
pub fn grant(asker: &UnixStream, outcome: Result<Option<OwnedFd>, String>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let given: Vec<BorrowedFd<'_>> = outcome.iter().flatten().map(AsFd::as_fd).collect();
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&given));
    net::sendmsg(asker, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    send(asker, &outcome.as_ref().map(drop))
}

/// A connection to the gateway on which `errand` has been asked.
pub fn open(errand: &Errand) -> io::Result<UnixStream> {
    let gateway = reach(GATEWAY)?;
    send(&gateway, errand).map(|()| gateway)
}

/// Gives the addresses that the gateway has found, and the connection, which may go on.
pub fn run(errand: Errand) -> io::Result<(Vec<IpAddr>, TcpStream)> {
    // Only a service is vouched for, and only outside the airgapped profile.
    let may_be_vouched =
        std::env::var_os("INVOCATION_ID").is_some() && !matches!(errand, Errand::Model { .. });
    let vouched = may_be_vouched
        .then(|| ask_broker(&Favour::LeashAllow(errand.clone())).ok())
        .flatten()
        .flatten();
    let gateway = vouched.map_or_else(|| open(&errand), |it| Ok(it.into()))?;
    gateway.set_read_timeout(Some(PATIENCE))?;
    let addresses = receive::<Result<_, String>>(&gateway)?.map_err(io::Error::other)?;
    gateway.set_read_timeout(None)?;
    // Nothing that is done with a connection depends on its kind.
    Ok((addresses, OwnedFd::from(gateway).into()))
}

/// The gateway's side of a look-up or a connection. `listed` is absent if the broker has vouched.
pub fn relay(
    asker: UnixStream,
    endpoint: &str,
    wanted: Option<Vec<SocketAddr>>,
    listed: Option<&[HostRule]>,
) -> io::Result<()> {
    let fetch = || {
        let endpoint = Endpoint::parse(endpoint, 0).map_err(io::Error::other)?;
        if listed.is_some_and(|rules| !rules.iter().any(|it| it.allows(&endpoint))) {
            let rule = endpoint.rule();
            return Err(io::Error::other(format!(
                "this machine does not let `{rule}` be reached; root can allow it with `sentinel leash allow {rule} --machine`"
            )));
        }
        let addresses = match wanted {
            None => return Ok((look_up(&endpoint, true)?, None)),
            Some(judged) if listed.is_none() => judged,
            // Whoever may name a listed host must not get to choose its address.
            Some(judged) => {
                let found = look_up(&endpoint, true)?
                    .into_iter()
                    .map(|it| SocketAddr::new(it, endpoint.port));
                found.filter(|it| judged.contains(it) || address::is_public(it.ip())).collect()
            }
        };
        Ok((Vec::new(), Some(Route::direct(&endpoint, addresses).connect()?)))
    };
    let fetched = fetch();
    send(&asker, &fetched.as_ref().map(|it| &it.0).map_err(io::Error::to_string))?;
    asker.set_read_timeout(None)?;
    fetched
        .ok()
        .and_then(|it| it.1)
        .map_or(Ok(()), |server| relay::both_ways(OwnedFd::from(asker).into(), server))
}

/// A length and then JSON, so that what follows a message is left unread.
pub fn send(mut to: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    to.write_all(&[&(json.len() as u32).to_be_bytes(), json.as_slice()].concat())
}

pub fn receive<T: DeserializeOwned>(mut from: &UnixStream) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = Some(u32::from_be_bytes(length) as usize).filter(|it| *it <= MAX_MESSAGE_BYTES);
    let mut json = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)?];
    from.read_exact(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

fn reach(socket: &str) -> io::Result<UnixStream> {
    UnixStream::connect(socket).map_err(|cause| {
        io::Error::other(format!(
            "`{socket}` does not answer: {cause}; `systemctl start sentinel.target` starts it"
        ))
    })
}
