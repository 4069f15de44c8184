//! Joins Leash to a sandbox's network on one side and to the trail on the other.

use std::collections::HashSet;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Mutex, MutexGuard, PoisonError};

use sentinel_guard::Recorder;
use sentinel_guard::record::{Decision, Event};
use sentinel_leash::{Network, Refusal, Sink};
use sentinel_policy::{Endpoint, text};
use sentinel_sandbox::Dock;

/// A program must not be able to fill the disk by asking for made-up names.
const MAX_RECORDED_REFUSALS: usize = 256;
const MAX_DESTINATIONS: usize = 10_000;

pub(crate) const HOSTS_KEY: &str = "sandbox.hosts";

pub(crate) struct SandboxNetwork(pub Dock);

/// Records the first decision about each destination, and keeps refusals until they are reported.
pub(crate) struct EgressLog {
    recorder: Recorder,
    run: String,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    allowed: HashSet<Endpoint>,
    refused: Vec<Refusal>,
    unreported: Vec<Refusal>,
}

impl Network for SandboxNetwork {
    fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.0.tcp(address)
    }

    fn udp(&self, address: SocketAddr) -> io::Result<Option<UdpSocket>> {
        self.0.udp(address)
    }

    fn connect(&self, port: u16) -> io::Result<TcpStream> {
        self.0.connect(port)
    }
}

impl EgressLog {
    pub(crate) fn new(recorder: Recorder, run: &str) -> Self {
        Self { recorder, run: run.to_owned(), seen: Mutex::default() }
    }

    /// The refusals since the last call.
    pub(crate) fn take_refusals(&self) -> Vec<Refusal> {
        std::mem::take(&mut self.seen().unreported)
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for EgressLog {
    fn allowed(&self, endpoint: &Endpoint) -> io::Result<()> {
        // The lock is held across the sync, so that a parallel connection cannot overtake the entry.
        let mut seen = self.seen();
        if seen.allowed.contains(endpoint) {
            return Ok(());
        }
        if seen.allowed.len() >= MAX_DESTINATIONS {
            return Err(io::Error::other(format!(
                "a run may reach only {MAX_DESTINATIONS} destinations"
            )));
        }
        let event = Event::Egress {
            destination: endpoint.to_string(),
            decision: Decision::Allowed,
            findings: Vec::new(),
        };
        self.recorder.record(event).map_err(io::Error::other)?;
        seen.allowed.insert(endpoint.clone());
        Ok(())
    }

    fn waiting(&self, endpoint: &Endpoint) {
        let (host, run) = (endpoint.rule().to_string(), &self.run);
        // The program may have put the terminal into raw mode.
        let _ = write!(
            io::stderr(),
            "sentinel: a connection to `{endpoint}` is waiting; `sentinel leash allow {} --run {run}` lets it through\r\n",
            text::shell_word(&host)
        );
    }

    fn refused(&self, refusal: &Refusal) {
        let mut seen = self.seen();
        if seen.unreported.len() < MAX_RECORDED_REFUSALS && !seen.unreported.contains(refusal) {
            seen.unreported.push(refusal.clone());
        }
        if seen.refused.len() < MAX_RECORDED_REFUSALS && !seen.refused.contains(refusal) {
            seen.refused.push(refusal.clone());
            // The refusal stands either way, and an entry that fails stays queued for the next sync.
            let _ = self.recorder.record(denial(refusal, HOSTS_KEY));
        }
    }
}

pub(crate) fn denial(refusal: &Refusal, key: &str) -> Event {
    Event::Egress {
        destination: refusal.destination(),
        decision: Decision::Denied,
        findings: vec![refusal.finding(key)],
    }
}
