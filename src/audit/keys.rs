//! `sentinel audit key`.

use anyhow::bail;
use clap::Subcommand;
use sentinel_guard::record::Event;
use sentinel_guard::{Identity, Recorder};
use sentinel_trail::PublicKey;
use serde_json::json;

use crate::{output, trails};

#[derive(Subcommand)]
pub enum Key {
    /// Print the public key, and then the same key as other tools take it for each trail
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Replace the signing key, with a handover that both keys sign
    Rotate,
}

impl Key {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Show { json } => show(json),
            Self::Rotate => rotate(),
        }
    }
}

fn show(json: bool) -> anyhow::Result<()> {
    let places = trails::places()?;
    let (key, keyring) = (places.keys().current()?, places.keys().keyring()?);
    let mut verifier_keys = serde_json::Map::new();
    for trail in places.trails()? {
        verifier_keys.extend(
            trail
                .checkpoint(&keyring)?
                .map(|it| (trail.name().to_owned(), it.verifier_key().into())),
        );
    }
    if json {
        return Ok(output::json(
            &json!({"id": key.id(), "key": key, "verifier_keys": verifier_keys}),
        )?);
    }
    output::line(key)?;
    Ok(verifier_keys.values().filter_map(|it| it.as_str()).try_for_each(output::line)?)
}

fn rotate() -> anyhow::Result<()> {
    let places = trails::places()?;
    let (old, new) = places.keys().rotate()?;
    output::line(format_args!("key {} has handed over to key {}:\n{new}", old.id(), new.id()))?;
    let [from, to] = [old, new].each_ref().map(PublicKey::id).map(str::to_owned);
    let mut failed = 0;
    for trail in trails::live(&places)? {
        let event = Event::KeyRotation { from: from.clone(), to: to.clone() };
        if let Err(error) = Recorder::open(&places, trail.name(), Identity::of("sentinel"))
            .and_then(|it| it.record(event))
        {
            output::note(format_args!("error: {error}"));
            failed += 1;
        }
    }
    if failed > 0 {
        bail!(
            "the key was replaced, but {failed} trails have not recorded it\n help: each does with its next entry"
        );
    }
    Ok(())
}
