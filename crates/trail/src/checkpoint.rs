//! Checkpoints as C2SP signed notes.

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::Signature;

use crate::{Hash, Keyring, PublicKey, Signer};

/// The note format's number for Ed25519.
const ALGORITHM: u8 = 1;

/// A statement that the log `origin` has `size` entries with this tree root.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl Checkpoint {
    pub(crate) fn sign(&self, signer: &Signer) -> String {
        let Self { origin, size, root } = self;
        let text = format!("{origin}\n{size}\n{}\n", BASE64_STANDARD.encode(root.0));
        let id = note_id(origin, signer.public());
        let signature = [&id[..], &signer.sign(text.as_bytes()).to_bytes()].concat();
        format!("{text}\n— {origin} {}\n", BASE64_STANDARD.encode(signature))
    }

    /// Reads a note, provided that a key of `keyring` signed it under the log's name.
    pub fn open(note: &str, keyring: &Keyring) -> Option<Self> {
        let origin = note.lines().next()?;
        let mut lines = signed_text(note, origin, keyring)?.lines().skip(1);
        let size = lines.next()?.parse().ok()?;
        let root = Hash(BASE64_STANDARD.decode(lines.next()?).ok()?.try_into().ok()?);
        Some(Self { origin: origin.to_owned(), size, root })
    }
}

impl PublicKey {
    /// This key as note verifiers take it, for the log `origin`.
    pub fn verifier_key(&self, origin: &str) -> String {
        let key = BASE64_STANDARD.encode([&[ALGORITHM][..], self.key.as_bytes()].concat());
        format!("{origin}+{}+{key}", hex::encode(note_id(origin, self)))
    }
}

/// Unknown signatures are ignored. One known signature must hold, and none may fail.
fn signed_text<'a>(note: &'a str, name: &str, keyring: &Keyring) -> Option<&'a str> {
    let (text, signatures) = note.split_at(note.rfind("\n\n")? + 1);
    let mut signed = false;
    for line in signatures.lines().skip(1) {
        let (signer, signature) = line.strip_prefix("— ")?.split_once(' ')?;
        let signature = BASE64_STANDARD.decode(signature).ok()?;
        let (id, signature) = signature.split_first_chunk()?;
        for key in keyring.keys().iter().filter(|key| signer == name && note_id(name, key) == *id) {
            if !key.signed(text.as_bytes(), &Signature::from_slice(signature).ok()?) {
                return None;
            }
            signed = true;
        }
    }
    signed.then_some(text)
}

fn note_id(name: &str, key: &PublicKey) -> [u8; 4] {
    let [a, b, c, d, ..] = Hash::of(&[name.as_bytes(), &[b'\n', ALGORITHM], key.key.as_bytes()]).0;
    [a, b, c, d]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_note_opens_and_an_edited_one_does_not() {
        let encoded = "AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k";
        let bytes = BASE64_STANDARD.decode(encoded).unwrap();
        let key = PublicKey::from_bytes(bytes[1..].try_into().unwrap()).unwrap();
        assert_eq!(
            key.verifier_key("example.com/foo"),
            format!("example.com/foo+530d903a+{encoded}")
        );

        let note = "This is an example message.\n\n— example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n";
        let keyring = key.into();
        assert_eq!(
            signed_text(note, "example.com/foo", &keyring),
            Some("This is an example message.\n")
        );
        assert_eq!(signed_text(&note.replace("This", "That"), "example.com/foo", &keyring), None);
    }
}
