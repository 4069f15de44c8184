//! The signing key and the public keys that a verifier trusts.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::error::AtPath;
use crate::{Hash, TrailError};

const SECRET_FILE: &str = "signing.key";
const SECRET_LABEL: &str = "sentinel-ed25519-secret-v1 ";
const PUBLIC_LABEL: &str = "sentinel-ed25519-public-v1 ";

#[derive(Clone)]
pub struct Signer {
    secret: SigningKey,
    public: PublicKey,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey {
    pub(crate) key: VerifyingKey,
    id: String,
}

#[derive(Clone, Debug, Default)]
pub struct Keyring(Vec<PublicKey>);

impl Signer {
    /// Loads the key in `directory`, making one on first use.
    pub fn open(directory: &Path) -> Result<Self, TrailError> {
        let path = directory.join(SECRET_FILE);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Self::generate(directory).and_then(|()| fs::read_to_string(&path))
            }
            read => read,
        };
        let seed = decode(SECRET_LABEL, &text.at(&path)?).ok_or(TrailError::BadKey(path))?;
        Ok(Self::from_seed(&seed))
    }

    fn generate(directory: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let lock = File::open(directory)?;
        lock.lock()?;
        if directory.join(SECRET_FILE).exists() {
            return Ok(());
        }
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        // The public half goes first: no crash may leave a signer that verifiers do not know.
        let public = Self::from_seed(&seed).public;
        let public_text = encode(PUBLIC_LABEL, public.key.as_bytes());
        publish(directory, &format!("{}.pub", public.id), public_text.as_bytes())?;
        publish(directory, SECRET_FILE, encode(SECRET_LABEL, &seed).as_bytes())
    }

    fn from_seed(seed: &[u8; 32]) -> Self {
        let secret = SigningKey::from_bytes(seed);
        Self { public: PublicKey::new(secret.verifying_key()), secret }
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.secret.sign(message)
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

    /// Weak keys are refused here because verifying in batches would let them pass.
    pub fn from_bytes(bytes: &[u8; 32]) -> Option<Self> {
        VerifyingKey::from_bytes(bytes).ok().filter(|key| !key.is_weak()).map(Self::new)
    }

    /// How entries name this key.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        self.key.verify_strict(message, signature).is_ok()
    }
}

impl Keyring {
    /// Every `.pub` file in `directory`.
    pub fn open(directory: &Path) -> Result<Self, TrailError> {
        let mut keys = Vec::new();
        for entry in fs::read_dir(directory).at(directory)? {
            let path = entry.at(directory)?.path();
            if path.extension().is_some_and(|extension| extension == "pub") {
                let bytes = decode(PUBLIC_LABEL, &fs::read_to_string(&path).at(&path)?);
                let key = bytes.and_then(|bytes| PublicKey::from_bytes(&bytes));
                keys.push(key.ok_or(TrailError::BadKey(path))?);
            }
        }
        Ok(Self(keys))
    }

    pub fn keys(&self) -> &[PublicKey] {
        &self.0
    }

    pub(crate) fn find(&self, id: &str) -> Option<&PublicKey> {
        self.0.iter().find(|key| key.id == id)
    }
}

impl From<PublicKey> for Keyring {
    fn from(key: PublicKey) -> Self {
        Self(vec![key])
    }
}

fn encode(label: &str, bytes: &[u8; 32]) -> String {
    format!("{label}{}\n", BASE64_STANDARD.encode(bytes))
}

fn decode(label: &str, text: &str) -> Option<[u8; 32]> {
    BASE64_STANDARD.decode(text.trim().strip_prefix(label)?).ok()?.try_into().ok()
}

/// Creates a private file that, after any crash, is either whole or absent.
pub(crate) fn publish(directory: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(directory.join(name))?;
    File::open(directory)?.sync_all()
}
