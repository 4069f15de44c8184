//! One line of a trail, and the chain that lines form.

use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use crate::key::{Handover, Signer, decode_signature};
use crate::tree::{Frontier, Subtree};
use crate::{Flaw, Hash, Keyring, PublicKey, TrailError};

const VERSION: u32 = 1;

/// The longest line, with its line feed.
pub(crate) const MAX_BYTES: usize = 4 << 20;

/// A line ends with `,"sig":"…"}`, and the signature covers every byte before that.
const SIGNATURE_START: &str = ",\"sig\":\"";
const SIGNATURE_END: &str = "\"}";
const SIGNATURE_BYTES: usize = SIGNATURE_START.len() + 88 + SIGNATURE_END.len();

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    v: u32,
    seq: u64,
    prev: Hash,
    key: &'a str,
    /// On the first entry that a new key signs: how it came to replace the one before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    handover: Vec<Handover>,
}

/// A line taken apart. Its signature is not checked yet.
pub(crate) struct Entry<'a> {
    envelope: Envelope<'a>,
    leaf: Hash,
    pub key: &'a PublicKey,
    pub message: &'a [u8],
    pub signature: Signature,
}

impl<'a> Entry<'a> {
    /// Reads the line at position `index`, without its line feed.
    pub(crate) fn parse(line: &'a [u8], index: u64, keyring: &'a Keyring) -> Result<Self, Flaw> {
        let envelope: Envelope<'_> =
            serde_json::from_slice(line).map_err(|_| Flaw::Malformed(index))?;
        if envelope.v != VERSION {
            return Err(Flaw::Newer { index, version: envelope.v });
        }
        let (message, signature) = split_signature(line).ok_or(Flaw::Malformed(index))?;
        let key = keyring.find(envelope.key).ok_or(Flaw::UnknownKey(index))?;
        Ok(Self { envelope, leaf: Hash::leaf(line), key, message, signature })
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.key.signed(self.message, &self.signature)
    }
}

fn split_signature(line: &[u8]) -> Option<(&[u8], Signature)> {
    let (message, field) = line.split_last_chunk::<SIGNATURE_BYTES>()?;
    let text =
        field.strip_prefix(SIGNATURE_START.as_bytes())?.strip_suffix(SIGNATURE_END.as_bytes())?;
    Some((message, decode_signature(text)?))
}

/// Where a trail stands after some number of entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The length of those entries in the file.
    pub bytes: u64,
    /// What the next entry names as `prev`. Unknown after entries that were left out.
    last: Option<Hash>,
    /// The key that signs until a handover.
    pub key: Option<String>,
    pub tree: Frontier,
}

impl Chain {
    /// The first entry follows from the log's name, so no entry fits into another log.
    pub(crate) fn start(origin: &str) -> Self {
        Self {
            bytes: 0,
            last: Some(Hash::of(&[origin.as_bytes()])),
            key: None,
            tree: Frontier::default(),
        }
    }

    /// Signs `body`, an object, as the next entry. `lineage` is the handovers that led to `signer`.
    pub(crate) fn write(
        &mut self,
        body: &impl Serialize,
        signer: &Signer,
        lineage: &[Handover],
    ) -> Result<String, TrailError> {
        #[derive(Serialize)]
        struct Unsigned<'a, Body> {
            #[serde(flatten)]
            envelope: Envelope<'a>,
            #[serde(flatten)]
            body: Body,
        }
        let key = signer.public().id();
        let handover = lineage
            .iter()
            .skip_while(|it| Some(it.from.id()) != self.key.as_deref())
            .cloned()
            .collect();
        let prev = self
            .last
            .ok_or_else(|| TrailError::Unwritable("entries before it are missing".to_owned()))?;
        let envelope = Envelope { v: VERSION, seq: self.tree.size(), prev, key, handover };
        let mut line = serde_json::to_string(&Unsigned { envelope, body })
            .map_err(|error| TrailError::Unwritable(error.to_string()))?;
        line.pop();
        line.extend([SIGNATURE_START, &signer.sign_as_text(&line), SIGNATURE_END]);
        if line.len() >= MAX_BYTES {
            return Err(TrailError::Unwritable("it is larger than 4 MiB".to_owned()));
        }
        self.advance(Hash::leaf(line.as_bytes()), line.len(), key);
        Ok(line)
    }

    /// Moves past an entry that was read, if it belongs here.
    pub(crate) fn follow(&mut self, entry: &Entry<'_>) -> Result<(), Flaw> {
        let (index, Envelope { seq, prev, key, handover, .. }) =
            (self.tree.size(), &entry.envelope);
        if *seq != index {
            return Err(Flaw::Misplaced { index, found: *seq });
        }
        if self.last.is_some_and(|last| last != *prev) {
            return Err(Flaw::BrokenChain(index));
        }
        if self
            .key
            .as_ref()
            .is_some_and(|current| current != key && !Handover::leads(handover, current, key))
        {
            return Err(Flaw::NoHandover(index));
        }
        self.advance(entry.leaf, entry.message.len() + SIGNATURE_BYTES, key);
        Ok(())
    }

    /// Moves past entries of which only the hash is known.
    pub(crate) fn skip(&mut self, subtree: Subtree) -> Option<()> {
        (self.last, self.key) = (None, None);
        self.tree.push_subtree(subtree)
    }

    fn advance(&mut self, leaf: Hash, length: usize, key: &str) {
        self.bytes += length as u64 + 1;
        self.last = Some(leaf);
        if self.key.as_deref() != Some(key) {
            self.key = Some(key.to_owned());
        }
        self.tree.push(leaf);
    }
}
