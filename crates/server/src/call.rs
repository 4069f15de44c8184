//! What the server keeps, and what a handler is given.

use std::ops::Deref;
use std::str::FromStr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hyper::{HeaderMap, StatusCode};
use sentinel_guard::Places;
use sentinel_harness::{Carrier, Face, HarnessError, Name, Observer, Settings, Store};
use sentinel_host::HostError;
use sentinel_host::tokens::{self, Owner, Role, Token};
use sentinel_policy::mask::Masker;

use crate::fault::{Fault, Result};
use crate::gateway::Rates;
use crate::pulse::{Pulse, Relay};
use crate::routes::Routes;
use crate::site::Site;
use crate::{api, console, gateway, openapi};

/// Each holds a page cache, so few are kept.
const IDLE_STORES: usize = 4;

pub struct App {
    pub site: Site,
    pub routes: Routes,
    pub carrier: Carrier,
    pub pulse: Arc<Pulse>,
    pub rates: Rates,
    /// Responses by the first digit of their status.
    pub responses: [AtomicU64; 6],
    owner: Option<Owner>,
    /// The last that were valid, so that a broken file can be seen and repaired from here.
    settings: Mutex<Settings>,
    stores: Mutex<Vec<Store>>,
}

/// A connection to the database, which goes back to the pool when it is dropped.
pub struct Lease(Arc<App>, Vec<Store>);

pub struct Call {
    pub app: Arc<App>,
    /// Their actor is the token's name, which is how the trail comes to say who did what.
    pub settings: Settings,
    /// Why the configuration file was not used.
    pub trouble: Option<String>,
    pub store: Lease,
    /// Absent only on routes that are open to all.
    pub token: Option<Token>,
    pub secret: String,
    pub headers: HeaderMap,
    pub parameters: Vec<(String, String)>,
    pub query: String,
}

impl App {
    pub fn start(
        settings: Settings,
        site: Site,
        journal: impl Observer,
    ) -> std::result::Result<Arc<Self>, HostError> {
        let (owner, pulse, mut routes) =
            (Owner::find()?, Pulse::start(&settings)?, Routes::default());
        match site.face {
            Face::Web => {
                [api::register, console::register].iter().for_each(|register| register(&mut routes))
            }
            Face::Api => gateway::register(&mut routes),
        }
        openapi::register(&mut routes, site.face);
        Ok(Arc::new(Self {
            carrier: Carrier::start(&settings, Arc::new(Relay(pulse.clone(), journal)))?,
            settings: settings.into(),
            rates: Rates::default(),
            responses: Default::default(),
            stores: Mutex::default(),
            site,
            routes,
            pulse,
            owner,
        }))
    }

    pub fn settings(&self) -> (Settings, Option<String>) {
        let (loaded, mut kept) = (Settings::load(), lock(&self.settings));
        let trouble = match loaded {
            Ok(now) if now.places.state == kept.places.state => {
                *kept = now;
                None
            }
            Ok(_) => Some("`data_root` has changed\n help: restart the service".to_owned()),
            Err(error) => Some(error.to_string()),
        };
        (kept.clone(), trouble)
    }

    pub fn identify(&self, settings: &Settings, secret: &str) -> Result<Option<Token>> {
        // Whoever asks is not known yet, and so is told no path.
        tokens::identify(settings, self.owner.as_ref(), secret).map_err(|_| {
            Fault::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the stored tokens cannot be read",
                "`sentinel token list` says why",
            )
        })
    }

    pub fn lease(self: &Arc<Self>, places: &Places) -> std::result::Result<Lease, HarnessError> {
        let idle = lock(&self.stores).pop();
        Ok(Lease(self.clone(), vec![idle.map_or_else(|| Store::open(&places.state), Ok)?]))
    }
}

impl Call {
    pub fn places(&self) -> &Places {
        &self.settings.places
    }

    pub fn may(&self, role: Role) -> bool {
        self.token.as_ref().is_some_and(|it| it.role >= role)
    }

    /// Text from a definition, in which only an admin sees credentials.
    pub fn masked(&self, text: &str) -> String {
        if self.may(Role::Admin) {
            text.to_owned()
        } else {
            Masker::default().text(text).into_owned()
        }
    }

    pub fn text(&self, parameter: &str) -> &str {
        self.parameters.iter().find(|it| it.0 == parameter).map_or("", |it| &it.1)
    }

    /// What cannot be parsed names nothing that exists.
    pub fn parsed<T: FromStr<Err: std::fmt::Display>>(&self, parameter: &str) -> Result<T> {
        self.text(parameter).parse().map_err(|cause| Fault::of(StatusCode::NOT_FOUND, cause))
    }

    pub fn name(&self) -> Result<Name> {
        self.parsed("name")
    }

    /// The whole id of the run that the path names.
    pub fn run(&self) -> Result<String> {
        Ok(self.store.find_run(self.text("id"))?)
    }

    /// Names the token on the trail, for a change whose own function does not.
    pub fn record(&self, what: impl Into<String>) -> Result<()> {
        Ok(self.settings.record_change(what.into())?)
    }
}

impl Deref for Lease {
    type Target = Store;

    #[expect(clippy::indexing_slicing, reason = "it holds one until it is dropped")]
    fn deref(&self) -> &Store {
        &self.1[0]
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut idle = lock(&self.0.stores);
        if idle.len() < IDLE_STORES && !std::thread::panicking() {
            idle.append(&mut self.1);
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
