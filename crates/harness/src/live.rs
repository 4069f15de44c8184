//! The sandboxes that are running: how a person reaches one, and what is owed when one has died.
//!
//! Each has a socket and a locked note in `<state>/live`. A note that is not locked is a crash.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sentinel_guard::record::Event;
use sentinel_guard::{Identity, Places, Recorder};
use sentinel_leash::Handle;
use sentinel_policy::{Endpoint, HostRule};
use sentinel_sandbox::Watch;
use serde::{Deserialize, Serialize};

use crate::HarnessError;
use crate::service::Service;

const NOTE: &str = "watch";
const SOCKET: &str = "socket";

#[derive(Serialize, Deserialize)]
pub enum Order {
    Describe,
    Allow {
        host: HostRule,
        once: bool,
    },
    Revoke(HostRule),
    /// Ends every program of the sandbox.
    Stop,
}

/// A running sandbox's answer to any [`Order`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Running {
    pub run: String,
    pub project: String,
    pub workspace: String,
    pub hosts: Vec<HostRule>,
    pub waiting: Vec<String>,
    pub connected: Vec<String>,
    /// The order had an effect.
    pub changed: bool,
}

pub(crate) struct Live {
    note: PathBuf,
    watch: Watch,
    served: Arc<OnceLock<Served>>,
    _service: Service,
    _lock: File,
}

struct Served {
    about: Running,
    leash: Handle,
    recorder: Recorder,
    kill: Box<dyn Fn() + Send + Sync>,
}

impl Live {
    pub(crate) fn begin(
        places: &Places,
        run: &str,
        trail: &str,
        watch: Watch,
    ) -> Result<Self, HarnessError> {
        let note = directory(places).join(run).with_extension(NOTE);
        let served = Arc::new(OnceLock::new());
        let known = served.clone();
        let answer = move |order: &[u8]| {
            let known = known.get().ok_or_else(|| "it is still starting".to_owned());
            serde_json::to_vec(&known.and_then(|served| obey(order, served))).unwrap_or_default()
        };
        let begin = || {
            sentinel_trail::make_private(&directory(places))?;
            // It gets its name only once it is locked and whole.
            let mut lock = File::create(note.with_extension("new"))?;
            lock.lock()?;
            lock.write_all(&[trail.as_bytes(), b"\n", &watch.to_bytes()].concat())?;
            fs::rename(note.with_extension("new"), &note)?;
            Ok((lock, Service::start(at_socket(places, run, UnixListener::bind)?, 4096, answer)?))
        };
        let (lock, service) = begin().map_err(HarnessError::at(&note))?;
        Ok(Self { note, watch, served, _service: service, _lock: lock })
    }

    /// Orders are refused until this is called.
    pub(crate) fn serve(
        &self,
        about: Running,
        leash: Handle,
        recorder: Recorder,
        kill: impl Fn() + Send + Sync + 'static,
    ) {
        let _ = self.served.set(Served { about, leash, recorder, kill: Box::new(kill) });
    }

    /// Call it once no program is left. Returns what was set aside.
    pub(crate) fn end(self, run: &str, recorder: &Recorder) -> Vec<String> {
        settle(&self.watch, run, Some(recorder))
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            forget(&self.note);
        }
    }
}

/// Does for each sandbox whose supervisor died what that would have done at its end.
pub(crate) fn recover(places: &Places) -> Vec<String> {
    let recover = |run: String| {
        let (note, mut bytes) = (directory(places).join(&run).with_extension(NOTE), Vec::new());
        let mut lock =
            File::open(&note).ok().filter(|it| it.try_lock().is_ok() && note.exists())?;
        lock.read_to_end(&mut bytes).ok()?;
        let (trail, watch) =
            bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        let identity = Identity { run: run.clone(), ..Identity::of("exec") };
        let trail = str::from_utf8(trail).ok().map(str::trim_end).filter(|it| !it.is_empty());
        let recorder = trail.and_then(|trail| Recorder::open(places, trail, identity).ok());
        let report = settle(&Watch::from_bytes(watch).unwrap_or_default(), &run, recorder.as_ref());
        forget(&note);
        Some(report)
    };
    runs(places)
        .filter_map(recover)
        .flatten()
        .map(|line| format!("after a run that did not end cleanly: {line}"))
        .collect()
}

/// Every sandbox that answers.
pub fn all(places: &Places) -> Vec<Running> {
    runs(places).filter_map(|run| order(places, &run, &Order::Describe).ok()).collect()
}

pub fn order(places: &Places, run: &str, order: &Order) -> Result<Running, HarnessError> {
    let exchange = || {
        let mut stream = at_socket(places, run, UnixStream::connect)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        stream.write_all(&serde_json::to_vec(order)?)?;
        stream.shutdown(Shutdown::Write)?;
        serde_json::from_reader::<_, Result<Running, String>>(io::BufReader::new(stream))?
            .map_err(io::Error::other)
    };
    exchange().map_err(|cause| HarnessError::NotRunning { run: run.to_owned(), cause })
}

fn obey(order: &[u8], Served { about, leash, recorder, kill }: &Served) -> Result<Running, String> {
    let record = |what| recorder.record(Event::Change { what }).map_err(|it| it.to_string());
    let changed = match serde_json::from_slice(order).map_err(|it| it.to_string())? {
        Order::Describe => false,
        Order::Stop => {
            kill();
            true
        }
        Order::Allow { host, once } => {
            record(format!("allow {host} {}", if once { "once" } else { "for this run" }))?;
            leash.allow(&host, once);
            true
        }
        // Taking away must not wait for the disk.
        Order::Revoke(host) => {
            leash.revoke(&host) && record(format!("revoke {host}")).map(|()| true)?
        }
    };
    let [waiting, connected] = leash.activity().map(|list| {
        let mut list: Vec<_> = list.iter().map(Endpoint::to_string).collect();
        list.sort();
        list.dedup();
        list
    });
    Ok(Running {
        hosts: leash.connector().allowed().to_vec(),
        waiting,
        connected,
        changed,
        ..about.clone()
    })
}

fn settle(watch: &Watch, run: &str, recorder: Option<&Recorder>) -> Vec<String> {
    let report = watch.settle(run);
    if let Some(recorder) = recorder.filter(|_| !report.is_empty()) {
        // The person is told either way.
        let _ = recorder.transact(|_| {
            (report.iter().cloned().map(|what| Event::SetAside { what }).collect(), ())
        });
    }
    report
}

fn forget(note: &Path) {
    let _ = (fs::remove_file(note.with_extension(SOCKET)), fs::remove_file(note));
}

/// The ids of the sandboxes that have begun and not been cleared away.
pub fn runs(places: &Places) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(directory(places)).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Some(entry.file_name().to_str()?.strip_suffix(NOTE)?.strip_suffix('.')?.to_owned())
    })
}

/// A socket's path is limited to 107 bytes, so it is named from its open directory.
fn at_socket<T>(
    places: &Places,
    run: &str,
    reach: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(directory(places))?;
    reach(format!("/proc/self/fd/{}/{run}.{SOCKET}", directory.as_raw_fd()))
}

fn directory(places: &Places) -> PathBuf {
    places.state.join("live")
}
