//! What people take from the trails: verdicts, receipts, bundles and keys.

use std::io::Write;

use crate::install::USER_TRAIL;
use crate::record::{Entry, Event};
use crate::{GuardError, Identity, Places, Recorder};
use jiff::Timestamp;
use schemars::JsonSchema;
use sentinel_trail::{Checkpoint, PublicKey, Trail, TrailError, Verification, bundle};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// One entry, and the proof that it is in a signed trail.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub proof: String,
    pub entry: String,
    pub verifier_key: String,
}

#[derive(Clone, Copy, Default)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    pub fn contains(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }
}

/// The name is looked up among those that exist, so it cannot lead to another file.
pub fn named(places: &Places, name: &str) -> Result<Trail, GuardError> {
    let found = places.trails()?.into_iter().find(|it| it.name() == name);
    found.ok_or_else(|| GuardError::NoSuchTrail(name.to_owned()))
}

/// The trails that can still be written to.
pub fn live(places: &Places) -> Result<Vec<Trail>, TrailError> {
    Ok(places.trails()?.into_iter().filter(|trail| trail.name() == trail.family()).collect())
}

/// Verifies the whole trail, handing each entry to `visit`. A flaw is an error.
pub fn replay(
    places: &Places,
    trail: &Trail,
    mut visit: impl FnMut(Entry),
) -> Result<Verification, TrailError> {
    let keyring = places.keys().keyring()?;
    match trail.verify(&keyring, &[], |line| Entry::parse(line).into_iter().for_each(&mut visit))? {
        Verification { flaw: Some(flaw), .. } => {
            Err(TrailError::Unsound { path: trail.path(), flaw })
        }
        sound => Ok(sound),
    }
}

pub fn receipt(places: &Places, trail: &Trail, index: u64) -> Result<Receipt, TrailError> {
    let (proof, entry) = trail.prove(index, &places.keys().keyring()?)?;
    Ok(Receipt {
        entry: String::from_utf8_lossy(&entry).into_owned(),
        verifier_key: proof.checkpoint.verifier_key(),
        proof: proof.to_string(),
    })
}

/// Gives the number of entries in the bundle.
pub fn export(
    places: &Places,
    mut trails: Vec<Trail>,
    period: Period,
    output: impl Write,
) -> Result<u64, TrailError> {
    // Guarding every project is switched on and off there, and a reviewer must see that.
    let (user, Period { since, until }) = (places.trail(USER_TRAIL), period);
    if user.path().exists() && trails.iter().all(|trail| trail.name() != USER_TRAIL) {
        trails.push(user);
    }
    let keep = |line: &[u8]| {
        let Some(Entry { record, .. }) = since.or(until).and_then(|_| Entry::parse(line)) else {
            return true;
        };
        let sets_the_scene = matches!(
            record.event,
            Event::Init { .. }
                | Event::Disable { .. }
                | Event::Policy { .. }
                | Event::Accept { .. }
                | Event::KeyRotation { .. }
        );
        period.contains(record.time)
            || sets_the_scene && until.is_none_or(|until| record.time < until)
    };
    let about = json!({"created": Timestamp::now(), "since": since, "until": until});
    bundle::export(&trails, &places.keys(), about, keep, output)
}

/// The public key, and the same key as other tools take it for each trail.
pub fn verifier_keys(places: &Places) -> Result<(PublicKey, Map<String, Value>), TrailError> {
    let (key, keyring, mut spellings) =
        (places.keys().current()?, places.keys().keyring()?, Map::new());
    for trail in places.trails()? {
        let checkpoint = trail.checkpoint(&keyring)?;
        spellings.extend(checkpoint.map(|it| (trail.name().to_owned(), it.verifier_key().into())));
    }
    Ok((key, spellings))
}

/// Gives the old key and the new, and the errors of the trails that have yet to record it.
pub fn rotate_key(places: &Places) -> Result<([PublicKey; 2], Vec<TrailError>), TrailError> {
    let keys: [PublicKey; 2] = places.keys().rotate()?.into();
    let [from, to] = keys.each_ref().map(PublicKey::id).map(str::to_owned);
    let record = |trail: &Trail| {
        let event = Event::KeyRotation { from: from.clone(), to: to.clone() };
        Recorder::open(places, trail.name(), Identity::of("sentinel"))
            .and_then(|it| it.record(event))
            .err()
    };
    Ok((keys, live(places)?.iter().filter_map(record).collect()))
}

pub fn as_json(
    name: &str,
    Verification { entries, checkpoint, torn_bytes, flaw }: &Verification,
) -> Value {
    json!({
        "trail": name,
        "ok": flaw.is_none(),
        "entries": entries,
        "checkpoint": checkpoint.as_ref().map(|it| it.size),
        "lost_key": checkpoint.as_ref().and_then(Checkpoint::lost_key),
        "torn_bytes": torn_bytes,
        "flaw": flaw.as_ref().map(ToString::to_string),
    })
}

pub fn describe(Verification { entries, checkpoint, torn_bytes, flaw }: &Verification) -> String {
    if let Some(flaw) = flaw {
        let line = flaw.entry().map(|index| format!(" (line {})", index + 1)).unwrap_or_default();
        return format!("FAILED: {flaw}{line}");
    }
    let mut text = format!("ok, {entries} entries, every signature valid");
    if let Some(beyond @ 1..) = checkpoint.as_ref().and_then(|it| entries.checked_sub(it.size)) {
        text += &format!("; the last {beyond} are signed but not yet under the checkpoint");
    }
    if *torn_bytes > 0 {
        text += &format!("; {torn_bytes} bytes of an unfinished write follow, unsigned");
    }
    if let Some(lost) = checkpoint.as_ref().and_then(Checkpoint::lost_key) {
        text += &format!("; this trail was started anew because key {lost} was lost");
    }
    text
}
