//! What thinks for a run: a model in Sentinel's own loop, or an agent CLI with a loop of its own.

use sentinel_guard::Client;

use crate::cast::Cast;
use crate::config::Profile;
use crate::exec::Preset;
use crate::{HarnessError, Settings, State, models};

#[expect(clippy::large_enum_variant, reason = "a run has one")]
pub(super) enum Engine {
    Model(models::Choice),
    Client(Preset),
}

impl Engine {
    pub(super) fn of(
        settings: &Settings,
        cast: &Cast,
        state: &State,
    ) -> Result<Self, HarnessError> {
        // A turn keeps the model that it began with. The next one follows the profile again.
        let kept =
            state.model.as_deref().filter(|_| !state.is_fresh || cast.model(settings).is_none());
        let wanted = kept.or(cast.model(settings));
        let Some(client) = wanted.and_then(Client::named) else {
            return models::choose(settings, wanted).map(Self::Model);
        };
        if cast.led().is_some() {
            return Err(HarnessError::invalid(
                format!("{client} cannot lead a team, because it cannot delegate"),
                "choose an ordinary model for the leader",
            ));
        }
        if settings.config.profile != Profile::Development
            && settings.config.allow_cli_runtime != Some(true)
        {
            return Err(HarnessError::invalid(
                format!("a strict profile does not run {client} unasked"),
                "set `allow_cli_runtime: true` in `sentinel.yaml`",
            ));
        }
        Preset::for_run(client, settings, &cast.agent.name).map(Self::Client)
    }

    pub(super) fn preset(&self) -> Option<&Preset> {
        match self {
            Self::Model(_) => None,
            Self::Client(preset) => Some(preset),
        }
    }

    pub(super) fn is_inspected(&self, settings: &Settings) -> bool {
        match self {
            Self::Model(choice) => {
                choice.fallbacks.iter().chain([&choice.model]).all(|it| it.rules.inspects())
            }
            Self::Client(preset) => preset.is_inspected(settings),
        }
    }
}
