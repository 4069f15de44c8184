//! One line of a trail, and the chain that lines form.

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::Signature;
use serde::{Deserialize, Serialize};

use crate::tree::Frontier;
use crate::{Flaw, Hash, Keyring, PublicKey, Signer, TrailError};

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
}

/// A line taken apart. Its signature is not checked yet.
pub(crate) struct Entry<'a> {
    pub seq: u64,
    pub prev: Hash,
    pub leaf: Hash,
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
        let leaf = Hash::leaf(line);
        Ok(Self { seq: envelope.seq, prev: envelope.prev, leaf, key, message, signature })
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.key.signed(self.message, &self.signature)
    }
}

fn split_signature(line: &[u8]) -> Option<(&[u8], Signature)> {
    let (message, field) = line.split_last_chunk::<SIGNATURE_BYTES>()?;
    let text =
        field.strip_prefix(SIGNATURE_START.as_bytes())?.strip_suffix(SIGNATURE_END.as_bytes())?;
    Some((message, Signature::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok()?))
}

/// Where a trail stands after some number of entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The length of those entries in the file.
    pub bytes: u64,
    /// What the next entry names as `prev`.
    last: Hash,
    pub tree: Frontier,
}

impl Chain {
    /// The first entry follows from the log's name, so no entry fits into another log.
    pub(crate) fn start(origin: &str) -> Self {
        Self { bytes: 0, last: Hash::of(&[origin.as_bytes()]), tree: Frontier::default() }
    }

    /// Signs `body`, an object, as the next entry and adds its line to `lines`.
    pub(crate) fn write(
        &mut self,
        body: &impl Serialize,
        signer: &Signer,
        lines: &mut Vec<u8>,
    ) -> Result<(), TrailError> {
        #[derive(Serialize)]
        struct Unsigned<'a, Body> {
            #[serde(flatten)]
            envelope: Envelope<'a>,
            #[serde(flatten)]
            body: Body,
        }
        let key = signer.public().id();
        let envelope = Envelope { v: VERSION, seq: self.tree.size(), prev: self.last, key };
        let mut line = serde_json::to_string(&Unsigned { envelope, body })
            .map_err(|error| TrailError::Unwritable(error.to_string()))?;
        line.pop();
        let signature = BASE64_STANDARD.encode(signer.sign(line.as_bytes()).to_bytes());
        line.extend([SIGNATURE_START, &signature, SIGNATURE_END]);
        if line.len() >= MAX_BYTES {
            return Err(TrailError::Unwritable("it is larger than 4 MiB".to_owned()));
        }
        self.advance(Hash::leaf(line.as_bytes()), line.len());
        lines.extend_from_slice(line.as_bytes());
        lines.push(b'\n');
        Ok(())
    }

    /// Moves past an entry that was read, if it belongs here.
    pub(crate) fn follow(&mut self, entry: &Entry<'_>) -> Result<(), Flaw> {
        let index = self.tree.size();
        if entry.seq != index {
            return Err(Flaw::Misplaced { index, found: entry.seq });
        }
        if entry.prev != self.last {
            return Err(Flaw::BrokenChain(index));
        }
        self.advance(entry.leaf, entry.message.len() + SIGNATURE_BYTES);
        Ok(())
    }

    fn advance(&mut self, leaf: Hash, length: usize) {
        self.bytes += length as u64 + 1;
        self.last = leaf;
        self.tree.push(leaf);
    }
}
