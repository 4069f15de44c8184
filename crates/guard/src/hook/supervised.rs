//! The hook inside a sandbox. It holds no key there, so it passes each message to the supervisor.
//!
//! Any program in the sandbox can send one, and that is why these entries are marked as reported.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpStream};

use sentinel_policy::Policy;

use super::payload::{Kind, Payload};
use super::{Reply, action, admit, event};
use crate::{Client, Gate, GuardError, Project, Recorder};

/// Set for a client that runs inside a sandbox.
pub const SUPERVISED: &str = "SENTINEL_SUPERVISED";
/// Its value when the supervisor may wait for a person.
pub const PATIENTLY: &str = "patiently";
pub const SUPERVISOR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 13130);

pub struct Supervised {
    pub client: Client,
    pub project: Project,
    pub policy: Policy,
    pub recorder: Recorder,
    /// What would ask is denied.
    pub unattended: bool,
}

/// The hook's side.
pub fn ask_supervisor(message: &[u8]) -> io::Result<Reply> {
    serde_json::from_reader::<_, Result<Reply, String>>(io::BufReader::new(send(message)?))?
        .map_err(io::Error::other)
}

/// Stands in for the supervisor as an MCP server on standard input and output.
pub fn relay() -> io::Result<()> {
    io::stdin()
        .lines()
        .try_for_each(|line| io::copy(&mut send(line?.as_bytes())?, &mut io::stdout()).map(drop))
}

fn send(message: &[u8]) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(SUPERVISOR)?;
    stream.write_all(message)?;
    stream.shutdown(Shutdown::Write).map(|()| stream)
}

impl Supervised {
    /// The bytes that [`ask_supervisor`] expects.
    pub fn answer(&self, message: &[u8]) -> Vec<u8> {
        serde_json::to_vec(&self.reply(message).map_err(|error| error.to_string()))
            .unwrap_or_default()
    }

    fn reply(&self, message: &[u8]) -> Result<Reply, GuardError> {
        let Self { client, project, policy, recorder, unattended } = self;
        let payload = Payload::parse(message)?;
        if let Kind::Before(tool) = &payload.kind {
            let gate = Gate::for_client(policy.clone(), recorder.clone(), *client, &payload.cwd)
                .unattended(*unattended);
            return admit(&gate, &payload, action(*client, tool, &payload, policy));
        }
        event(*client, &payload, project, Some(policy))
            .into_iter()
            .try_for_each(|event| recorder.record(event))?;
        Ok(Reply::Silence)
    }
}
