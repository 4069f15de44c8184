//! The file beside a trail that holds its checkpoint and lets an append skip reading the entries.
//!
//! It has two slots, overwritten in turn and never synced. A slot is written only after the
//! entries that it covers are on disk, so it may lag behind them but never leads.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::entry::Chain;
use crate::{Checkpoint, Keyring, Signer};

/// Two pages each: a torn write of one slot cannot touch the other.
const SLOT_BYTES: usize = 8192;
const VERSION: u32 = 1;

/// One line of JSON, followed by a line with its tag and padding.
#[derive(Serialize, Deserialize)]
pub(crate) struct Slot {
    v: u32,
    pub checkpoint: String,
    pub chain: Chain,
}

pub(crate) struct Head(Vec<u8>);

impl Slot {
    pub(crate) fn new(origin: &str, chain: Chain, signer: &Signer) -> Self {
        let (size, root) = (chain.tree.size(), chain.tree.root());
        let checkpoint = Checkpoint { origin: origin.to_owned(), size, root }.sign(signer);
        Self { v: VERSION, checkpoint, chain }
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
    pub(crate) fn newest(&self, signer: &Signer) -> Option<(usize, Slot)> {
        let genuine = |(place, (json, tag)): (usize, (&[u8], &[u8]))| {
            (hex::encode(signer.tag(json).0).as_bytes() == tag)
                .then(|| Some((place, parse(json)?)))?
        };
        self.slots().enumerate().filter_map(genuine).max_by_key(|(_, slot)| slot.chain.tree.size())
    }

    /// Every checkpoint here that a key of `keyring` signed.
    pub(crate) fn checkpoints(&self, keyring: &Keyring) -> Vec<Checkpoint> {
        let slots = self.slots().filter_map(|(json, _)| parse(json));
        slots.filter_map(|slot| Checkpoint::open(&slot.checkpoint, keyring)).collect()
    }

    fn slots(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.chunks(SLOT_BYTES).map(|slot| {
            let mut lines = slot.split(|byte| *byte == b'\n');
            (lines.next().unwrap_or_default(), lines.next().unwrap_or_default())
        })
    }
}

fn parse(json: &[u8]) -> Option<Slot> {
    serde_json::from_slice(json).ok().filter(|slot: &Slot| slot.v == VERSION)
}
