//! Keys, and the handovers that link each to its successor.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::Hash;

const SECRET_LABEL: &str = "sentinel-ed25519-secret-v1:";
const PUBLIC_LABEL: &str = "sentinel-ed25519-public-v1:";

pub(crate) struct Signer {
    secret: SigningKey,
    public: PublicKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey {
    pub(crate) key: VerifyingKey,
    id: String,
}

/// The keys that a verifier trusts.
#[derive(Clone, Debug, Default)]
pub struct Keyring(pub Vec<PublicKey>);

/// A statement, signed by both, that one key has replaced another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub from: PublicKey,
    pub to: PublicKey,
    from_sig: String,
    to_sig: String,
}

impl Signer {
    pub(crate) fn generate() -> std::io::Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        Ok(Self::from_seed(&seed))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let seed = BASE64_STANDARD.decode(text.trim().strip_prefix(SECRET_LABEL)?).ok()?;
        Some(Self::from_seed(&seed.try_into().ok()?))
    }

    fn from_seed(seed: &[u8; 32]) -> Self {
        let secret = SigningKey::from_bytes(seed);
        Self { public: PublicKey::new(secret.verifying_key()), secret }
    }

    pub(crate) fn reveal(&self) -> String {
        format!("{SECRET_LABEL}{}\n", BASE64_STANDARD.encode(self.secret.as_bytes()))
    }

    pub(crate) fn public(&self) -> &PublicKey {
        &self.public
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.secret.sign(message)
    }

    pub(crate) fn sign_as_text(&self, message: &str) -> String {
        BASE64_STANDARD.encode(self.sign(message.as_bytes()).to_bytes())
    }

    /// A tag that only this key's holder can make, and can check far faster than a signature.
    pub(crate) fn tag(&self, message: &[u8]) -> Hash {
        let mut key = [0; 64];
        key[..32].copy_from_slice(&Hash::of(&[b"sentinel head tag", self.secret.as_bytes()]).0);
        Hash(Hmac::<Sha256>::new(&key.into()).chain_update(message).finalize().into_bytes().into())
    }
}

impl PublicKey {
    fn new(key: VerifyingKey) -> Self {
        Self { id: hex::encode(&Hash::of(&[key.as_bytes()]).0[..8]), key }
    }

    /// Reads a key as it is displayed, or as a note's verifier key.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        let encoded = text.strip_prefix(PUBLIC_LABEL).or_else(|| text.splitn(3, '+').nth(2))?;
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        let ([] | [1], bytes) = bytes.split_last_chunk()? else { return None };
        // Weak keys are refused here because verifying in batches would let them pass.
        VerifyingKey::from_bytes(bytes).ok().filter(|key| !key.is_weak()).map(Self::new)
    }

    /// How entries name this key.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        self.key.verify_strict(message, signature).is_ok()
    }

    pub(crate) fn signed_as_text(&self, message: &str, signature: &str) -> bool {
        decode_signature(signature.as_bytes())
            .is_some_and(|it| self.signed(message.as_bytes(), &it))
    }
}

pub(crate) fn decode_signature(text: &[u8]) -> Option<Signature> {
    Signature::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok()
}

impl Keyring {
    pub(crate) fn find(&self, id: &str) -> Option<&PublicKey> {
        self.0.iter().find(|key| key.id == id)
    }

    /// Adds each key to which one of these has handed over. `handovers` come oldest first.
    pub(crate) fn with_successors(mut self, handovers: &[Handover]) -> Self {
        for handover in handovers {
            if self.0.contains(&handover.from) && handover.is_genuine() {
                self.0.push(handover.to.clone());
            }
        }
        self
    }
}

impl Handover {
    pub(crate) fn new(old: &Signer, new: &Signer) -> Self {
        let text = Self::text(&old.public, &new.public);
        let (from, to) = (old.public.clone(), new.public.clone());
        Self { from, to, from_sig: old.sign_as_text(&text), to_sig: new.sign_as_text(&text) }
    }

    pub(crate) fn is_genuine(&self) -> bool {
        let text = Self::text(&self.from, &self.to);
        self.from.signed_as_text(&text, &self.from_sig)
            && self.to.signed_as_text(&text, &self.to_sig)
    }

    fn text(from: &PublicKey, to: &PublicKey) -> String {
        format!("sentinel key handover v1\n{from}\n{to}\n")
    }

    /// True when `handovers`, in order, lead from the key `from` to the key `to`.
    pub(crate) fn leads(handovers: &[Self], from: &str, to: &str) -> bool {
        let step = |at, next: &'_ Self| {
            (next.from.id == at && next.is_genuine()).then(|| next.to.id.clone())
        };
        handovers.iter().try_fold(from.to_owned(), step).is_some_and(|end| end == to)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{PUBLIC_LABEL}{}", BASE64_STANDARD.encode(self.key.as_bytes()))
    }
}

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a public key")
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trust_passes_only_forwards_and_only_when_both_keys_have_signed() {
        let [old, new, stranger] = [1, 2, 3].map(|seed| Signer::from_seed(&[seed; 32]));
        let trusted = |key: &Signer, handover| {
            Keyring(vec![key.public.clone()]).with_successors(&[handover]).0.len()
        };
        assert_eq!(trusted(&old, Handover::new(&old, &new)), 2);
        assert_eq!(trusted(&new, Handover::new(&old, &new)), 1);
        assert_eq!(
            trusted(&old, Handover { from: old.public.clone(), ..Handover::new(&stranger, &new) }),
            1
        );
    }
}
