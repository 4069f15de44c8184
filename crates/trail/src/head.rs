//! The file beside a trail that holds its checkpoint and lets an append skip reading the entries.
//!
//! It has two slots, overwritten in turn and never synced. A slot is written only after the
//! entries that it covers are on disk, so it may lag behind them but never leads.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::entry::Chain;
use crate::key::Signer;
use crate::{Checkpoint, Keyring, checkpoint};

/// Two pages each: a torn write of one slot cannot touch the other.
const SLOT_BYTES: usize = 8192;
const VERSION: u32 = 1;

/// One line of JSON, followed by a line with its tag and padding.
#[derive(Serialize, Deserialize)]
pub(crate) struct Slot<Summary> {
    v: u32,
    checkpoint: String,
    /// The id of the key that wrote this slot.
    key: String,
    pub chain: Chain,
    pub summary: Summary,
}

pub(crate) struct Head(Vec<u8>);

impl<Summary: Serialize> Slot<Summary> {
    pub(crate) fn new(origin: &str, chain: Chain, summary: Summary, signer: &Signer) -> Self {
        let checkpoint = checkpoint::sign(origin, chain.tree.size(), chain.tree.root(), signer);
        Self { v: VERSION, checkpoint, key: signer.public().id().to_owned(), chain, summary }
    }

    pub(crate) fn origin(&self) -> &str {
        self.checkpoint.lines().next().unwrap_or_default()
    }

    pub(crate) fn to_bytes(&self, signer: &Signer) -> io::Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec(self)?;
        let tag = hex::encode(signer.tag(&bytes).0);
        bytes.extend([b"\n", tag.as_bytes(), b"\n"].concat());
        if bytes.len() >= SLOT_BYTES {
            return Err(io::Error::other("the checkpoint does not fit its slot"));
        }
        bytes.resize(SLOT_BYTES - 1, b' ');
        bytes.push(b'\n');
        Ok(bytes)
    }

    pub(crate) fn store(&self, file: &File, place: usize, signer: &Signer) -> io::Result<()> {
        file.write_all_at(&self.to_bytes(signer)?, (place * SLOT_BYTES) as u64)
    }
}

impl Head {
    pub(crate) fn read(file: &File) -> io::Result<Self> {
        let mut bytes = vec![0; 2 * SLOT_BYTES];
        let length = file.read_at(&mut bytes, 0)?;
        bytes.truncate(length);
        Ok(Self(bytes))
    }

    /// The newest slot that `signer` wrote, and its place. Without the tag, whoever cut a trail
    /// short could forge a slot to match, and the next append would sign the result.
    pub(crate) fn newest<Summary: DeserializeOwned>(
        &self,
        signer: &Signer,
    ) -> Option<(usize, Slot<Summary>)> {
        let genuine = self
            .slots()
            .filter(|(_, json, tag)| hex::encode(signer.tag(json).0).as_bytes() == *tag);
        let parsed = genuine.filter_map(|(place, json, _)| Some((place, parse::<Summary>(json)?)));
        parsed.max_by_key(|(_, slot)| slot.chain.tree.size())
    }

    /// Every checkpoint here that a key of `keyring` signed, with its place.
    pub(crate) fn checkpoints(&self, keyring: &Keyring) -> Vec<(usize, Checkpoint)> {
        let open = |(place, json, _)| {
            Some((place, Checkpoint::open(&parse::<IgnoredAny>(json)?.checkpoint, keyring)?))
        };
        self.slots().filter_map(open).collect()
    }

    /// The keys that the slots claim to be from.
    pub(crate) fn claimed_keys(&self) -> Vec<String> {
        self.slots().filter_map(|(_, json, _)| Some(parse::<IgnoredAny>(json)?.key)).collect()
    }

    fn slots(&self) -> impl Iterator<Item = (usize, &[u8], &[u8])> {
        self.0.chunks(SLOT_BYTES).enumerate().map(|(place, slot)| {
            let mut lines = slot.split(|byte| *byte == b'\n');
            (place, lines.next().unwrap_or_default(), lines.next().unwrap_or_default())
        })
    }
}

fn parse<Summary: DeserializeOwned>(json: &[u8]) -> Option<Slot<Summary>> {
    serde_json::from_slice(json).ok().filter(|slot: &Slot<Summary>| slot.v == VERSION)
}
