//! `sentinel audit`.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use sentinel_harness::Settings;
use sentinel_trail::Verification;
use serde_json::json;

use crate::output;

#[derive(Subcommand)]
pub enum Audit {
    /// Check every entry and signature of every trail
    Verify(Verify),
}

#[derive(Args)]
pub struct Verify {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Audit {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Verify(command) => command.run(),
        }
    }
}

impl Verify {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let places = Settings::load()?.places;
        let trails = places.trails()?;
        if trails.is_empty() {
            output::note(format_args!("there are no trails in `{}`", places.state.display()));
        }
        let (mut reports, mut sound) = (Vec::new(), true);
        for trail in trails {
            let verification = trail.verify(&places.keyring()?)?;
            sound &= verification.flaw.is_none();
            if !self.json {
                output::line(format_args!(
                    "{}: {}",
                    trail.path().display(),
                    describe(&verification)
                ))?;
            }
            let Verification { entries, checkpoint, torn_bytes, flaw } = verification;
            reports.push(json!({
                "trail": trail.name(),
                "ok": flaw.is_none(),
                "entries": entries,
                "checkpoint": checkpoint.map(|it| it.size),
                "torn_bytes": torn_bytes,
                "flaw": flaw.map(|it| it.to_string()),
            }));
        }
        if self.json {
            output::json(&json!({"ok": sound, "trails": reports}))?;
        }
        Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn describe(Verification { entries, checkpoint, torn_bytes, flaw }: &Verification) -> String {
    if let Some(flaw) = flaw {
        let line = flaw.entry().map(|index| format!(" (line {})", index + 1)).unwrap_or_default();
        return format!("FAILED: {flaw}{line}");
    }
    let mut text = format!("ok, {entries} entries, every signature valid");
    if let Some(beyond @ 1..) = checkpoint.as_ref().map(|it| entries - it.size) {
        text += &format!("; the last {beyond} are signed but not yet under the checkpoint");
    }
    if *torn_bytes > 0 {
        text += &format!("; {torn_bytes} bytes of an unfinished write follow, unsigned");
    }
    text
}
