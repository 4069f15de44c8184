//! The configuration, the services and today's use, in a few figures.

use sentinel_harness::{Carrier, Face, Grouping, Listening, Settings, Store, models};
use serde_json::{Value, json};

use crate::{ConfigFile, HostError};

/// With why no model is available, if none is.
pub fn of(settings: &Settings, store: &Store) -> Result<(Value, Option<String>), HostError> {
    let (today, choice) = (store.usage(Grouping::Day, 1)?.pop(), models::choose(settings, None));
    let listening = Listening::all(&settings.places);
    let url = |face| listening.iter().find(|it| it.face == face).map(|it| &it.url);
    let status = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "configuration": settings.places.config,
        "state": settings.places.state,
        "profile": ConfigFile::open()?.get("profile")?,
        "agent": settings.head(),
        "model": choice.as_ref().ok().map(|it| &it.model.name),
        "inspection": choice.as_ref().map_or(models::rules(settings, None)?.inspects(), |it| it.model.rules.inspects()),
        "service": Carrier::is_running(&settings.places),
        "units": settings.is_of_host().then(|| Vec::from_iter(crate::system::services().iter().map(|(name, state)| format!("{name} {state}"))).join(", ")),
        "console": url(Face::Web),
        "api": url(Face::Api),
        "waiting_approvals": store.count_needs()?,
        "tokens_today": today.as_ref().map_or(0, |it| it.usage.input_tokens + it.usage.output_tokens),
        "cost_today": today.map_or(0.0, |it| it.cost),
    });
    Ok((status, choice.err().map(|it| it.to_string())))
}
