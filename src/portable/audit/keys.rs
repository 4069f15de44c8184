//! `sentinel audit key`.

use anyhow::bail;
use clap::Subcommand;
use sentinel_guard::audit;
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
    let (key, verifier_keys) = audit::verifier_keys(&trails::places()?)?;
    if json {
        return Ok(output::json(
            &json!({"id": key.id(), "key": key, "verifier_keys": verifier_keys}),
        )?);
    }
    output::line(key)?;
    Ok(verifier_keys.values().filter_map(|it| it.as_str()).try_for_each(output::line)?)
}

fn rotate() -> anyhow::Result<()> {
    let ([old, new], errors) = audit::rotate_key(&trails::places()?)?;
    output::line(format_args!("key {} has handed over to key {}:\n{new}", old.id(), new.id()))?;
    errors.iter().for_each(|error| output::note(format_args!("error: {error}")));
    let failed = errors.len();
    if failed > 0 {
        bail!(
            "the key was replaced, but {failed} trails have not recorded it\n help: each does with its next entry"
        );
    }
    Ok(())
}
