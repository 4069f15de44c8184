//! Checkpoints as C2SP signed notes.

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::Signature;

use crate::key::Signer;
use crate::{Hash, Keyring, PublicKey};

/// The note format's number for Ed25519.
const ALGORITHM: u8 = 1;

/// A signed statement that the log `origin` has `size` entries with this tree root.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
    pub signer: PublicKey,
    /// The note itself.
    pub note: String,
}

pub(crate) fn sign(origin: &str, size: u64, root: Hash, signer: &Signer) -> String {
    let text = format!("{origin}\n{size}\n{}\n", BASE64_STANDARD.encode(root.0));
    let id = note_id(origin, signer.public());
    let signature = [&id[..], &signer.sign(text.as_bytes()).to_bytes()].concat();
    format!("{text}\n— {origin} {}\n", BASE64_STANDARD.encode(signature))
}

impl Checkpoint {
    /// Reads a note, provided that a key of `keyring` signed it under the log's name.
    /// Mail and editors change line ends, so those are put back first.
    pub fn open(note: &str, keyring: &Keyring) -> Option<Self> {
        let lines = note.trim_start_matches('\u{feff}').trim().lines();
        let note: String = lines.flat_map(|line| [line.trim_end(), "\n"]).collect();
        let origin = note.lines().next()?.to_owned();
        let (text, signer) = signed_text(&note, &origin, keyring)?;
        let mut lines = text.lines().skip(1);
        let size = lines.next()?.parse().ok()?;
        let root = Hash(BASE64_STANDARD.decode(lines.next()?).ok()?.try_into().ok()?);
        Some(Self { origin, size, root, signer: signer.clone(), note })
    }

    /// The key that signed this, as other verifiers of notes take it.
    pub fn verifier_key(&self) -> String {
        verifier_key(&self.origin, &self.signer)
    }
}

fn verifier_key(name: &str, key: &PublicKey) -> String {
    let encoded = BASE64_STANDARD.encode([&[ALGORITHM][..], key.key.as_bytes()].concat());
    format!("{name}+{}+{encoded}", hex::encode(note_id(name, key)))
}

/// Unknown signatures are ignored. One known signature must hold, and none may fail.
fn signed_text<'a, 'k>(
    note: &'a str,
    name: &str,
    keyring: &'k Keyring,
) -> Option<(&'a str, &'k PublicKey)> {
    let (text, signatures) = note.split_at(note.rfind("\n\n")? + 1);
    let mut signer = None;
    for line in signatures.lines().skip(1) {
        let (named, signature) = line.strip_prefix("— ")?.split_once(' ')?;
        let signature = BASE64_STANDARD.decode(signature).ok()?;
        let (id, signature) = signature.split_first_chunk()?;
        for key in keyring.0.iter().filter(|key| named == name && note_id(name, key) == *id) {
            if !key.signed(text.as_bytes(), &Signature::from_slice(signature).ok()?) {
                return None;
            }
            signer = Some(key);
        }
    }
    Some((text, signer?))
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
        let published = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k";
        let key = PublicKey::parse(published).unwrap();
        assert_eq!(verifier_key("example.com/foo", &key), published);

        let note = "This is an example message.\n\n— example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n";
        let keyring = Keyring(vec![key]);
        assert_eq!(
            signed_text(note, "example.com/foo", &keyring).unwrap().0,
            "This is an example message.\n"
        );
        assert_eq!(signed_text(&note.replace("This", "That"), "example.com/foo", &keyring), None);
    }
}
