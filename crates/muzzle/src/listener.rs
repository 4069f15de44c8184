//! Serves the providers' own APIs to other programs, through the same gateway as the loop.

mod http;
mod memory;
mod reply;
mod route;

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use sentinel_policy::{Digest, text};
use serde_json::{Value, json};

use self::http::Head;
use self::memory::Memory;
use self::reply::{Refusal, Responder};
use self::route::Route;
use crate::api::Api;
use crate::format::{at, string};
use crate::gateway::Call;
use crate::upstream::Upstream;
use crate::{Charge, Finding, Gateway, Key, Ledger, Model, MuzzleError, Provider, Witness};

const MAX_CONNECTIONS: usize = 128;
/// For a client that neither sends nor reads.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// How long calls in flight get to settle their accounts when the listener stops.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// Whose calls the listener takes.
pub enum Admission {
    /// Those with this key, which is replaced by the upstream's.
    Issued(Key),
    /// Any that bring a login of their own, which goes on to the provider. For a subscription,
    /// on a socket that only its owner's sandbox can reach.
    Passthrough,
}

/// Serves until it is dropped.
pub struct Listener(Arc<Shared>, Arc<TcpListener>);

/// For the gateway. The Muzzle that calls it has inspected the call, booked it and kept the record.
struct Unrecorded;

struct Shared {
    gateway: Gateway,
    upstreams: Vec<Upstream>,
    admission: Admission,
    connections: Mutex<HashMap<u64, Arc<TcpStream>>>,
    closed: Condvar,
    memory: Memory,
    is_stopping: AtomicBool,
}

impl Listener {
    /// A call goes to the model that it names, or else to the first whose provider has its API.
    pub fn start(
        socket: TcpListener,
        gateway: Gateway,
        models: Vec<Model>,
        admission: Admission,
    ) -> Result<Self, MuzzleError> {
        socket.set_nonblocking(false).map_err(MuzzleError::Listen)?;
        let listener = Self(Shared::new(gateway, models, admission)?.into(), socket.into());
        let (shared, socket) = (listener.0.clone(), listener.1.clone());
        thread::Builder::new()
            .spawn(move || shared.accept(&socket))
            .map_err(MuzzleError::Listen)?;
        Ok(listener)
    }

    /// Serves one connection of another Muzzle. It adds the key, and passes only known endpoints
    /// and granted hosted tools.
    pub fn hold_key(stream: TcpStream, model: Model) -> io::Result<()> {
        let model = Model {
            name: model.id.clone(),
            rules: model.rules.clone().dangerous_without_inspection(),
            ..model
        };
        let gateway = Gateway::new(Default::default(), Unrecorded, Unrecorded);
        Shared::new(gateway, vec![model], Admission::Issued(Key::new(Key::HELD)))
            .map_err(io::Error::other)?
            .serve(&stream)
    }
}

impl Ledger for Unrecorded {
    fn reserve(&self, _: Charge) -> Result<Option<i64>, MuzzleError> {
        Ok(None)
    }

    fn settle(&self, _: Option<i64>, _: &str, _: Charge) -> Result<(), MuzzleError> {
        Ok(())
    }
}

impl Witness for Unrecorded {
    fn found(&self, _: &str, _: &[Finding]) -> Result<(), MuzzleError> {
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.is_stopping.store(true, Ordering::SeqCst);
        let _ = rustix::net::shutdown(&self.1, rustix::net::Shutdown::Both);
        let connections = self.0.connections();
        connections.values().for_each(|it| _ = it.shutdown(Shutdown::Both));
        drop(self.0.closed.wait_timeout_while(connections, SETTLING_TIME, |it| !it.is_empty()));
    }
}

impl Shared {
    fn new(
        mut gateway: Gateway,
        models: Vec<Model>,
        admission: Admission,
    ) -> Result<Self, MuzzleError> {
        models.iter().for_each(|model| gateway.learn_key(model));
        let upstreams = models.into_iter().map(Upstream::new).collect::<Result<_, _>>()?;
        let (connections, closed, memory, is_stopping) = Default::default();
        Ok(Self { gateway, upstreams, admission, connections, closed, memory, is_stopping })
    }

    fn accept(self: Arc<Self>, socket: &TcpListener) {
        for number in 0.. {
            let accepted = socket.accept();
            let mut connections = self.connections();
            if self.is_stopping.load(Ordering::SeqCst) {
                return;
            }
            let Ok(stream) = accepted.map(|it| Arc::new(it.0)) else {
                // Out of descriptors, most likely: wait for a connection to give one back.
                drop(self.closed.wait_timeout(connections, SETTLING_TIME));
                continue;
            };
            if connections.len() >= MAX_CONNECTIONS {
                let refusal = Refusal::new(
                    503,
                    "Muzzle has 128 connections open\n help: close some, then try again",
                );
                let _ = Responder::new(&stream, Api::Chat).refuse(&refusal);
                continue;
            }
            let _ = stream.set_nodelay(true);
            connections.insert(number, stream.clone());
            let shared = self.clone();
            let serve = move || {
                let _ = shared.serve(&stream);
                shared.connections().remove(&number);
                shared.closed.notify_all();
            };
            if thread::Builder::new().spawn(serve).is_err() {
                connections.remove(&number);
            }
        }
    }

    fn serve(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(IDLE_TIME))?;
        stream.set_write_timeout(Some(IDLE_TIME))?;
        let mut reader = BufReader::new(stream);
        while let Some(head) = Head::read(&mut reader).transpose() {
            let route = head.as_ref().ok().and_then(|head| Route::of(&head.method, &head.target));
            let mut responder =
                Responder::new(stream, route.as_ref().map_or(Api::Chat, |it| it.api));
            match head.and_then(|head| {
                self.answer(&head, route, &mut reader, &mut responder).map(|()| head)
            }) {
                Ok(head) if responder.is_reusable() && !head.closes() => {}
                Ok(_) => break,
                Err(refusal) => {
                    responder.refuse(&refusal)?;
                    return http::hang_up(reader);
                }
            }
        }
        Ok(())
    }

    fn answer(
        &self,
        head: &Head,
        route: Option<Route>,
        reader: &mut BufReader<&TcpStream>,
        responder: &mut Responder<'_>,
    ) -> Result<(), Refusal> {
        let headers = self.admit(head)?;
        let mut route = route.ok_or_else(|| uninspectable(head))?;
        let mut share = self.memory.share();
        let mut body =
            (head.method == "POST").then(|| head.json_body(reader, &mut share)).transpose()?;
        let named =
            route.model.clone().or_else(|| Some(string(at(body.as_ref()?, "/model")).to_owned()));
        let mut model = named.unwrap_or_default();
        let upstream = self.upstream(route.api, &model)?;
        if !model.is_empty() && model == upstream.model.name {
            model.clone_from(&upstream.model.id);
            route.rename(&model);
            body.iter_mut().filter_map(|it| it.get_mut("model")).for_each(|it| *it = json!(model));
        }
        let streams = body.as_ref().is_some_and(|body| route.streams(body));
        if streams && route.api == Api::Chat {
            responder.hides_usage = body.as_mut().is_some_and(ask_for_usage);
        }
        let (api, is_billed) = (route.api, route.is_billed);
        let call = Call {
            api,
            route: &route.target(),
            headers: &headers,
            model: &model,
            body,
            streams,
            is_billed,
        };
        let result = self.gateway.call(upstream, call, responder);
        responder.finish(result.map(drop));
        Ok(())
    }

    /// Gives the headers that go on to the provider.
    fn admit(&self, head: &Head) -> Result<Vec<(String, String)>, Refusal> {
        let mut forwarded = head.forwarded();
        match &self.admission {
            Admission::Passthrough => forwarded.extend(head.credential_headers().cloned()),
            // Comparing digests shows a timer nothing about the key.
            Admission::Issued(key)
                if head.credentials().any(|it| Digest::of(it) == Digest::of(key.reveal())) => {}
            Admission::Issued(_) => {
                return Err(Refusal::new(
                    401,
                    "Muzzle did not issue this key\n help: use the key that Sentinel gave this program; `sentinel muzzle key` prints the one for `sentinel muzzle serve`",
                ));
            }
        }
        Ok(forwarded)
    }

    fn upstream(&self, api: Api, model: &str) -> Result<&Upstream, Refusal> {
        let native = || self.upstreams.iter().filter(|it| it.model.provider == api.provider());
        // Ollama also speaks OpenAI's and Anthropic's APIs.
        let ollama = || {
            self.upstreams
                .iter()
                .filter(|it| it.model.provider == Provider::Ollama && api != Api::Gemini)
        };
        let by = |name: fn(&Upstream) -> &str| {
            native().chain(ollama()).find(|it| !model.is_empty() && name(it) == model)
        };
        by(|it| &it.model.name).or_else(|| by(|it| &it.model.id)).or_else(|| native().chain(ollama()).next()).ok_or_else(|| {
            let provider = text::word(&api.provider());
            Refusal::new(404, format!("Muzzle has no `{provider}` upstream here\n help: add one with `sentinel setup --provider {provider}`"))
        })
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<u64, Arc<TcpStream>>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn uninspectable(head: &Head) -> Refusal {
    let path = text::shorten(head.target.split('?').next().unwrap_or_default(), 100);
    // This status makes a client that prefers WebSockets fall back to plain requests.
    let status = if head.header("upgrade").is_some() { 426 } else { 403 };
    Refusal::new(
        status,
        format!(
            "Muzzle cannot inspect `{} {path}`, so it is refused\n help: use the provider's chat, messages, responses or generateContent endpoint",
            head.method
        ),
    )
}

/// Budgets need the usage, which a chat stream has only on request. True if the client had not asked.
fn ask_for_usage(body: &mut Value) -> bool {
    let had_asked = at(body, "/stream_options/include_usage") == true;
    let mut options = at(body, "/stream_options").as_object().cloned().unwrap_or_default();
    options.insert("include_usage".to_owned(), true.into());
    body.as_object_mut().map(|fields| fields.insert("stream_options".to_owned(), options.into()));
    !had_asked
}
