//! The one service that runs as root. It does five things, for peers that it has identified.

use std::collections::HashSet;
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

use rustix::net::UCred;
use sentinel_harness::yaml_file::parse;
use sentinel_harness::{HarnessError, Profile, Settings};
use sentinel_leash::machine::{self, Errand, Favour};
use sentinel_policy::text;

use crate::system::{self, SUPERVISORS};
use crate::{ConfigFile, HostError, addon, keys};

/// What the console may change. The rest, which includes whom updates come from, is root's.
const DELEGATED: &[&str] =
    &["models", "default_leader_model", "default_worker_model", "tools", "phone_home"];
const MAX_ASKERS: usize = 4096;

/// The main processes of the services so far, each by its id and the time of its start.
static SERVICES: Mutex<Option<HashSet<(i32, String)>>> = Mutex::new(None);

pub fn serve() -> io::Result<Infallible> {
    accept(|asker, peer| {
        let outcome = machine::receive(&asker)
            .map_err(|it| it.to_string())
            .and_then(|favour| answer(favour, peer).map_err(|it| it.to_string()));
        outcome
            .as_ref()
            .inspect_err(|cause| {
                eprintln!(
                    "refused process {}: {}",
                    peer.pid.as_raw_nonzero(),
                    text::one_line(cause)
                )
            })
            .ok();
        machine::grant(&asker, outcome)
    })
}

/// Serves the socket that systemd has made standard input. Only its owner and root can reach it.
pub(crate) fn accept(serve: fn(UnixStream, UCred) -> io::Result<()>) -> io::Result<Infallible> {
    static ASKERS: AtomicUsize = AtomicUsize::new(0);
    let socket = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().map_err(|_| {
        io::Error::other("this is started by systemd, after `sentinel init --leash USER`")
    })?;
    socket.set_nonblocking(false)?;
    loop {
        let Some((asker, _)) =
            socket.accept().ok().filter(|_| ASKERS.load(Ordering::Relaxed) < MAX_ASKERS)
        else {
            thread::sleep(Duration::from_millis(10));
            continue;
        };
        let _ = thread::Builder::new().spawn(move || {
            ASKERS.fetch_add(1, Ordering::Relaxed);
            let peer = asker
                .set_read_timeout(Some(Duration::from_secs(10)))
                .and_then(|()| Ok(rustix::net::sockopt::socket_peercred(&asker)?));
            let _ = peer.and_then(|peer| serve(asker, peer));
            ASKERS.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

fn answer(favour: Favour, peer: UCred) -> Result<Option<OwnedFd>, HostError> {
    let refusal = |problem: &str| Err(HostError::invalid(problem, "do this as root"));
    let settings = Settings::load();
    match favour {
        // It can only take away, so any process of the leashed user may ask.
        Favour::Firewall => system::raise_firewall()?,
        _ if !is_service(peer.pid.as_raw_nonzero().get())? => {
            return refusal("only Sentinel's own services may ask the broker for this");
        }
        _ if settings.as_ref().is_ok_and(|it| it.profile() == Profile::Airgapped) => {
            return refusal("under the airgapped profile, the services may change nothing");
        }
        Favour::LeashAllow(errand) => {
            settings?;
            if let Errand::Connect { endpoint, .. } = &errand {
                println!("leash_allow {}", text::one_line(endpoint));
            }
            return Ok(Some(machine::open(&errand).map_err(system::at(machine::GATEWAY))?.into()));
        }
        Favour::Configure { text } => configure(&text)?,
        Favour::Key { alias, stored } => keys::keep(&settings?, &alias, stored)?,
        Favour::InstallAddon { slug } => {
            _ = addon::fetch(&settings?, &slug.parse().map_err(HarnessError::from)?)?
        }
    }
    Ok(None)
}

/// A program that has left its sandbox has the leashed user's id, and may be in a service's cgroup.
/// It is never the process that systemd started.
fn is_service(process: i32) -> Result<bool, HostError> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let Some(started) = stat.rsplit(')').next().and_then(|it| it.split_whitespace().nth(19)) else {
        return Ok(false);
    };
    let (identity, mut known) =
        ((process, started.to_owned()), SERVICES.lock().unwrap_or_else(|it| it.into_inner()));
    let known = known.get_or_insert_default();
    if !known.contains(&identity) {
        let mains = system::run(
            "systemctl",
            ["show", "--property=MainPID", "--value"].iter().chain(&SUPERVISORS),
        )?;
        known.extend(mains.lines().any(|it| it.parse() == Ok(process)).then(|| identity.clone()));
    }
    Ok(known.contains(&identity))
}

fn configure(text: &str) -> Result<(), HostError> {
    let mut file = ConfigFile::at(system::CONFIG.into())?;
    let reserved = |text| {
        let mut keys =
            parse(system::CONFIG.as_ref(), text)?.as_object().cloned().unwrap_or_default();
        keys.retain(|key, _| !DELEGATED.contains(&key.as_str()));
        Ok::<_, HostError>(keys)
    };
    if reserved(text)? != reserved(file.text())? {
        let problem = format!("on this host the console changes only `{}`", DELEGATED.join("`, `"));
        return Err(HostError::invalid(
            problem,
            format!("as root, use `sentinel config set` or edit `{}`", system::CONFIG),
        ));
    }
    file.replace(text);
    file.save()
}

/// For a process of the leashed user.
pub(crate) fn ask(favour: &Favour) -> Result<(), HostError> {
    machine::ask_broker(favour).map(drop).map_err(|cause| {
        let cause = cause.to_string();
        let (problem, help) = cause
            .split_once("\n help: ")
            .unwrap_or((&cause, "`sentinel status` lists the services"));
        HostError::invalid(problem, help)
    })
}
