//! The directory that holds the signing key, every public key so far, and their handovers.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::disk::{if_present, lock_directory, publish};
use crate::error::AtPath;
use crate::key::{Handover, Signer};
use crate::{Keyring, PublicKey, TrailError};

const SECRET_FILE: &str = "signing.key";

#[derive(Clone, Debug)]
pub struct Keystore(PathBuf);

impl Keystore {
    pub fn new(directory: &Path) -> Self {
        Self(directory.to_owned())
    }

    /// The public half of the signing key, which is made on first use.
    pub fn current(&self) -> Result<PublicKey, TrailError> {
        Ok(self.signer()?.public().clone())
    }

    /// Every `.pub` file here. This needs no secret.
    pub fn keyring(&self) -> Result<Keyring, TrailError> {
        let mut keys = Vec::new();
        for entry in if_present(fs::read_dir(&self.0)).at(&self.0)?.into_iter().flatten() {
            let path = entry.at(&self.0)?.path();
            if path.extension().is_some_and(|extension| extension == "pub") {
                let key = PublicKey::parse(&fs::read_to_string(&path).at(&path)?);
                keys.push(key.ok_or(TrailError::BadKey(path))?);
            }
        }
        Ok(Keyring(keys))
    }

    /// Replaces the signing key, and returns the old and the new public key. Each trail takes the
    /// handover in with its next entry.
    pub fn rotate(&self) -> Result<(PublicKey, PublicKey), TrailError> {
        let _lock = lock_directory(&self.0).at(&self.0)?;
        let old = self.load()?.ok_or_else(|| TrailError::NoKey(self.0.join(SECRET_FILE)))?;
        let replace = || {
            let new = Signer::generate()?;
            let handover = Handover::new(&old, &new);
            publish(&self.handover_path(new.public()), &serde_json::to_vec(&handover)?, 0o600)?;
            self.install(&new).map(|()| (handover.from, handover.to))
        };
        replace().at(&self.0)
    }

    pub(crate) fn signer(&self) -> Result<Signer, TrailError> {
        if let Some(signer) = self.load()? {
            return Ok(signer);
        }
        let _lock = lock_directory(&self.0).at(&self.0)?;
        match self.load()? {
            Some(signer) => Ok(signer),
            None => Signer::generate().and_then(|new| self.install(&new).map(|()| new)).at(&self.0),
        }
    }

    /// The handovers that led to `key`, oldest first.
    pub(crate) fn lineage(&self, key: &PublicKey) -> Result<Vec<Handover>, TrailError> {
        let mut lineage: Vec<Handover> = Vec::new();
        loop {
            let path = self.handover_path(lineage.first().map_or(key, |earliest| &earliest.from));
            let Some(bytes) = if_present(fs::read(&path)).at(&path)? else { return Ok(lineage) };
            match serde_json::from_slice::<Handover>(&bytes) {
                Ok(handover) if lineage.iter().all(|later| later.from != handover.from) => {
                    lineage.insert(0, handover)
                }
                _ => return Err(TrailError::BadKey(path)),
            }
        }
    }

    fn load(&self) -> Result<Option<Signer>, TrailError> {
        let path = self.0.join(SECRET_FILE);
        let text = if_present(fs::read_to_string(&path)).at(&path)?;
        text.map(|text| Signer::parse(&text).ok_or(TrailError::BadKey(path))).transpose()
    }

    /// The secret goes last: no crash may leave a signer that verifiers do not know.
    fn install(&self, signer: &Signer) -> io::Result<()> {
        let public = signer.public();
        publish(
            &self.0.join(format!("{}.pub", public.id())),
            format!("{public}\n").as_bytes(),
            0o600,
        )?;
        publish(&self.0.join(SECRET_FILE), signer.reveal().as_bytes(), 0o600)
    }

    fn handover_path(&self, to: &PublicKey) -> PathBuf {
        self.0.join(format!("{}.handover", to.id()))
    }
}
