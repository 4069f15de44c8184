//! The service that holds the providers' keys and the only route off an installed host.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use sentinel_harness::{Profile, Settings, models};
use sentinel_leash::machine::{self, Errand};
use sentinel_muzzle::Listener;
use sentinel_policy::Endpoint;

use crate::{HostError, broker, system};

pub fn serve() -> io::Result<Infallible> {
    broker::accept(|asker, peer| {
        let (endpoint, wanted) = match machine::receive(&asker)? {
            Errand::Model { alias } => return muzzle(asker, &alias),
            Errand::LookUp { endpoint } => (endpoint, None),
            Errand::Connect { endpoint, addresses } => (endpoint, Some(addresses)),
        };
        // A connection that root has opened is one for which the broker vouches.
        match (!peer.uid.is_root()).then(system::hosts).transpose() {
            Ok(listed) => machine::relay(asker, &endpoint, wanted, listed.as_deref()),
            Err(error) => machine::send(&asker, &Err::<(), _>(error.to_string())),
        }
    })
}

/// Under `airgapped`, having a key opens no route.
pub(crate) fn check_reach(settings: &Settings, url: &str) -> Result<(), HostError> {
    if settings.profile() != Profile::Airgapped || models::is_local(url) {
        return Ok(());
    }
    let listed = system::hosts()?;
    match Endpoint::of_url(url) {
        Ok((endpoint, _)) if listed.iter().any(|it| it.allows(&endpoint)) => Ok(()),
        _ => Err(HostError::invalid(
            format!("the airgapped profile does not let the model at `{url}` be reached"),
            "remove that model, or list its host with `sudo sentinel leash allow HOST --machine`",
        )),
    }
}

fn muzzle(asker: UnixStream, alias: &str) -> io::Result<()> {
    let model = Settings::load().map_err(HostError::from).and_then(|settings| {
        let model = models::held(&settings, alias)?;
        check_reach(&settings, &model.endpoint).map(|()| model)
    });
    machine::send(
        &asker,
        &model.as_ref().map(|_| Vec::<IpAddr>::new()).map_err(ToString::to_string),
    )?;
    model.map_or(Ok(()), |model| Listener::hold_key(OwnedFd::from(asker).into(), model))
}
