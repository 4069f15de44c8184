//! `sentinel audit verify`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use clap::Args;
use sentinel_guard::audit::{Receipt, as_json, describe};
use sentinel_guard::install;
use sentinel_guard::record::{Decision, Entry, Event};
use sentinel_trail::{Checkpoint, Keyring, Proof, PublicKey, bundle};
use serde_json::{Value, json};

use super::listing::Listing;
use crate::{output, trails};

#[derive(Args, Default)]
pub struct Verify {
    /// A bundle from `audit export`, in place of this machine's trails
    bundle: Option<PathBuf>,
    /// Also list each of this agent's decisions
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Trust this public key, or those in this file, and not this machine's
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// The trails must still hold what the checkpoints in this file signed
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Check a receipt, or with --entry a proof from `audit prove`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["bundle", "checkpoint", "agent"])]
    proof: Option<PathBuf>,
    /// The entry that the proof is for
    #[arg(long, value_name = "FILE", requires = "proof")]
    entry: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Counts decisions, and lists entries where that was asked for.
struct Reader<'a> {
    verify: &'a Verify,
    listing: Listing,
    /// Allowed, asked and denied.
    counts: [u64; 3],
    entries: u64,
    decisions: Vec<Value>,
}

impl Verify {
    pub fn of_agent(agent: Option<String>, json: bool) -> Self {
        Self { agent, json, ..Self::default() }
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let keyring = self.keyring()?;
        if let Some(proof) = &self.proof {
            return self.check_proof(proof, &keyring);
        }
        let kept = self.kept_checkpoints(&keyring)?;
        let mut reader = Reader {
            verify: &self,
            listing: Listing::new(false),
            counts: [0; 3],
            entries: 0,
            decisions: Vec::new(),
        };
        let (mut verified, mut about, mut missing) = (Vec::new(), Value::Null, Vec::new());
        if let Some(path) = &self.bundle {
            let contents =
                bundle::verify(path, keyring, &kept, |trail, line| reader.take(trail, line))?;
            (verified, about) = (contents.trails, contents.about);
            about
                .as_object_mut()
                .map(|fields| fields.insert("sealed_by".to_owned(), contents.sealed_by.into()));
        } else {
            let places = trails::places()?;
            for trail in places.trails()? {
                let verification =
                    trail.verify(&keyring, &kept, |line| reader.take(trail.name(), line))?;
                verified.push((trail.path().display().to_string(), verification));
            }
            missing = install::guarded_without_trail(&places);
            if verified.is_empty() {
                output::note(format_args!("there are no trails in `{}`", places.state.display()));
            }
        }
        let Reader { listing, counts: [allowed, asked, denied], entries, decisions, .. } = reader;
        if let Some(agent) = self.agent.as_ref().filter(|_| entries == 0) {
            output::note(format_args!(
                "warning: no entry is about `{agent}`; a hook's agent is `claude-code` or `codex`"
            ));
        }
        listing.finish()?;

        let is_present = |it: &&Checkpoint| {
            verified.iter().any(|(_, found)| {
                found.checkpoint.as_ref().is_some_and(|own| own.origin == it.origin)
            })
        };
        missing.extend(kept.iter().filter(|it| !is_present(it)).map(|it| it.origin.clone()));
        let sound = missing.is_empty()
            && verified.iter().all(|(_, verification)| verification.flaw.is_none());
        if self.json {
            let trails: Vec<_> =
                verified.iter().map(|(name, verification)| as_json(name, verification)).collect();
            let counts = self
                .reads_entries()
                .then(|| json!({"allowed": allowed, "asked": asked, "denied": denied}));
            output::json(
                &json!({"ok": sound, "trails": trails, "missing": missing, "bundle": about, "counts": counts, "decisions": decisions}),
            )?;
        } else {
            verified.iter().try_for_each(|(name, verification)| {
                output::line(format_args!("{name}: {}", describe(verification)))
            })?;
            missing.iter().try_for_each(|origin| {
                output::line(format_args!("{origin}: FAILED: this trail is gone or was replaced"))
            })?;
            if self.reads_entries() {
                let who = self.agent.as_deref().unwrap_or("all agents");
                output::line(format_args!(
                    "{who}: {allowed} allowed, {asked} asked, {denied} denied"
                ))?;
            }
            let bound = |key, open| about.get(key).and_then(Value::as_str).unwrap_or(open);
            if let Some(created) = about.get("created").and_then(Value::as_str) {
                output::line(format_args!(
                    "the bundle was sealed by key {} at {created}, for the period from {} until {}",
                    bound("sealed_by", ""),
                    bound("since", "the start"),
                    bound("until", "then")
                ))?;
            }
        }
        Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn reads_entries(&self) -> bool {
        self.agent.is_some() || self.bundle.is_some()
    }

    fn keyring(&self) -> anyhow::Result<Keyring> {
        let parse = |text: &str| Keyring(text.lines().filter_map(PublicKey::parse).collect());
        let keyring = match &self.key {
            None => trails::places()?.keys().keyring()?,
            Some(key) if !parse(key).0.is_empty() => parse(key),
            Some(file) => parse(&read(Path::new(file))?),
        };
        if keyring.0.is_empty()
            && (self.key.is_some() || self.bundle.is_some() || self.proof.is_some())
        {
            bail!(
                "there is no public key to verify with\n help: pass `--key` what `sentinel audit key show` prints on the machine that signed"
            );
        }
        Ok(keyring)
    }

    /// A file may hold several notes, one after another.
    fn kept_checkpoints(&self, keyring: &Keyring) -> anyhow::Result<Vec<Checkpoint>> {
        let mut kept = Vec::new();
        for path in &self.checkpoint {
            let text = read(path)?;
            let lines: Vec<_> = text.trim().lines().collect();
            let notes =
                lines.chunk_by(|line, next| !line.starts_with('—') || next.starts_with('—'));
            let notes: Option<Vec<_>> =
                notes.map(|note| Checkpoint::open(&note.join("\n"), keyring)).collect();
            kept.extend(notes.filter(|notes| !notes.is_empty()).ok_or_else(|| {
                anyhow!("`{}` is not a checkpoint that a trusted key signed\n help: pass what `sentinel audit checkpoint` printed, unchanged", path.display())
            })?);
        }
        Ok(kept)
    }

    fn check_proof(&self, proof: &Path, keyring: &Keyring) -> anyhow::Result<ExitCode> {
        let (proof, entry) = match &self.entry {
            Some(entry) => (read(proof)?, read(entry)?),
            None => serde_json::from_str(&read(proof)?)
                .map(|it: Receipt| (it.proof, it.entry))
                .map_err(|_| {
                    anyhow!(
                        "`{}` is not a receipt\n help: a bare proof needs `--entry FILE`",
                        proof.display()
                    )
                })?,
        };
        let proof = Proof::open(&proof, keyring)
            .filter(|proof| proof.includes(entry.trim_end().as_bytes()));
        match (&proof, self.json) {
            (_, true) => output::json(
                &json!({"ok": proof.is_some(), "index": proof.as_ref().map(|it| it.index)}),
            )?,
            (Some(Proof { index, checkpoint, .. }), false) => {
                output::line(format_args!(
                    "ok: this is entry {index} of the {} in {}",
                    checkpoint.size, checkpoint.origin
                ))?;
            }
            (None, false) => output::line(
                "FAILED: the proof does not tie this entry to a checkpoint that a trusted key signed",
            )?,
        }
        Ok(if proof.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Reader<'_> {
    fn take(&mut self, trail: &str, line: &[u8]) {
        let Verify { agent, json, .. } = self.verify;
        let entry = self.verify.reads_entries().then(|| Entry::parse(line)).flatten();
        let Some(entry) =
            entry.filter(|it| agent.as_ref().is_none_or(|agent| *agent == it.record.agent))
        else {
            return;
        };
        self.entries += 1;
        if let Event::Decision(call) = &entry.record.event {
            let [allowed, asked, denied] = &mut self.counts;
            *match call.decision {
                Decision::Allowed => allowed,
                Decision::Asked => asked,
                Decision::Denied => denied,
            } += 1;
            self.decisions.extend(json.then(|| json!({"trail": trail, "seq": entry.seq, "decision": call.decision, "tool": call.tool, "subject": call.subject()})));
        }
        if !json {
            self.listing.entry(trail, &entry, line);
        }
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    fs::read_to_string(path).map_err(|cause| {
        anyhow!("cannot read `{}`: {cause}\n help: check the path", path.display())
    })
}
