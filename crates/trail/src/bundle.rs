//! Chosen entries of some trails in one file, which a stranger can check with a public key.
//!
//! It is JSON Lines: a header; for each trail its checkpoint and then its entries, with hashes in
//! place of those left out; and a seal over all of that. The hashes tie the entries to the
//! checkpoint. The seal shows that nobody has left out more since.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::Path;
use std::slice;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::checker::Checker;
use crate::disk::read_line;
use crate::entry::Chain;
use crate::error::AtPath;
use crate::key::Handover;
use crate::tree::Subtree;
use crate::{
    Checkpoint, Flaw, Hash, Keyring, Keystore, PublicKey, Trail, TrailError, Verification,
};

const VERSION: u32 = 1;
/// Only entries start like this.
const ENTRY_START: &[u8] = b"{\"v\":";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Bundle { version: u32, about: Value, keys: Vec<PublicKey>, handovers: Vec<Handover> },
    Trail { name: String, checkpoint: String },
    Omitted(Vec<Subtree>),
    Seal { key: String, sig: String },
}

/// What a sound bundle holds.
pub struct Contents {
    /// What its maker says of it, such as the period that it covers.
    pub about: Value,
    /// The id of the key that sealed it.
    pub sealed_by: String,
    pub trails: Vec<(String, Verification)>,
}

/// Writes the entries that `keep` chooses, and returns how many. A trail with a flaw is an error.
pub fn export(
    trails: &[Trail],
    keys: &Keystore,
    about: Value,
    mut keep: impl FnMut(&[u8]) -> bool,
    output: impl Write,
) -> Result<u64, TrailError> {
    let (signer, keyring) = (keys.signer()?, keys.keyring()?);
    let mut output =
        Output { writer: output, hash: Sha256::new(), result: Ok(()), gap: Vec::new() };
    let handovers = keys.lineage(signer.public())?;
    output.line(&Line::Bundle { version: VERSION, about, keys: keyring.0.clone(), handovers });
    let mut kept = 0;
    for trail in trails {
        let snapshot = trail.snapshot(&keyring)?;
        let Checkpoint { note, size, .. } =
            snapshot.newest().cloned().ok_or_else(|| trail.unsound(Flaw::NoCheckpoint))?;
        output.line(&Line::Trail { name: trail.name().to_owned(), checkpoint: note });
        let mut index = 0;
        let mut copy = |entry: &[u8]| {
            if keep(entry) {
                output.end_gap();
                output.bytes(entry);
                kept += 1;
            } else {
                output.omit(index, entry);
            }
            index += 1;
            if index == size {
                output.end_gap();
            }
        };
        let verification = snapshot.verify(&keyring, &[], &mut copy).at(&trail.path())?;
        verification.flaw.map_or(Ok(()), |flaw| Err(trail.unsound(flaw)))?;
        output.end_gap();
    }
    let sig = signer.sign_as_text(&sealed_text(output.hash.clone()));
    output.line(&Line::Seal { key: signer.public().id().to_owned(), sig });
    output.result.and_then(|()| output.writer.flush()).map(|()| kept).at(Path::new("the bundle"))
}

/// Checks a bundle that one of `trusted`, or a key to which one has handed over, has sealed.
/// `visit` is given each good entry, with its trail. The `kept` checkpoints that belong to its trails must hold.
pub fn verify(
    path: &Path,
    trusted: Keyring,
    kept: &[Checkpoint],
    mut visit: impl FnMut(&str, &[u8]),
) -> Result<Contents, TrailError> {
    let mut reader = BufReader::new(File::open(path).at(path)?);
    let (about, sealed_by, keyring) = check_seal(&mut reader, path, trusted)?;
    reader.rewind().at(path)?;
    let mut next = || {
        read_bundle_line(&mut reader)
            .at(path)?
            .ok_or(TrailError::BadBundle("it changed while it was read"))
    };
    let mut trails = Vec::new();
    let mut line = next().and_then(|_header| next())?;
    while let Ok(Line::Trail { name, checkpoint }) = serde_json::from_slice(&line) {
        let checkpoint = Checkpoint::open(&checkpoint, &keyring)
            .ok_or(TrailError::BadBundle("a checkpoint is not signed"))?;
        let kept = kept.iter().filter(|it| it.origin == checkpoint.origin);
        let checkpoints: Vec<_> = kept.chain(slice::from_ref(&checkpoint)).cloned().collect();
        let mut entries = 0;
        let mut count = |entry: &[u8]| {
            entries += 1;
            visit(&name, entry);
        };
        let mut checker =
            Checker::new(Chain::start(&checkpoint.origin), &keyring, &checkpoints, &mut count);
        line = loop {
            let line = next()?;
            if line.starts_with(ENTRY_START) {
                checker.push(line);
            } else if let Ok(Line::Omitted(subtrees)) = serde_json::from_slice(&line) {
                subtrees.into_iter().for_each(|subtree| checker.skip(subtree));
            } else {
                break line;
            }
        };
        let flaw = checker.finish();
        trails.push((
            name,
            Verification { entries, checkpoint: Some(checkpoint), torn_bytes: 0, flaw },
        ));
    }
    match (serde_json::from_slice(&line), next()) {
        (Ok(Line::Seal { .. }), Err(_)) => Ok(Contents { about, sealed_by, trails }),
        _ => Err(TrailError::BadBundle("it holds a line that does not belong")),
    }
}

/// The header's description, the sealing key's id, and the keys that the seal vouches for.
fn check_seal(
    reader: &mut impl BufRead,
    path: &Path,
    trusted: Keyring,
) -> Result<(Value, String, Keyring), TrailError> {
    let mut last = read_bundle_line(reader).at(path)?.unwrap_or_default();
    let Ok(Line::Bundle { version: VERSION, about, keys, handovers }) =
        serde_json::from_slice(&last)
    else {
        return Err(TrailError::BadBundle("it is not a bundle that this release can read"));
    };
    let mut hash = Sha256::new();
    while let Some(line) = read_bundle_line(reader).at(path)? {
        hash = hash.chain_update(std::mem::replace(&mut last, line)).chain_update(b"\n");
    }
    let Ok(Line::Seal { key, sig }) = serde_json::from_slice(&last) else {
        return Err(TrailError::BadBundle("it is cut short, and its seal is missing"));
    };
    // A key that has been replaced may be in other hands, so trust never passes backwards.
    let trusted = trusted.with_successors(&handovers);
    let key = trusted
        .find(&key)
        .ok_or(TrailError::BadBundle("it was sealed by a key that is not the one given"))?;
    match key.signed_as_text(&sealed_text(hash), &sig) {
        true => Ok((about, key.id().to_owned(), Keyring(keys))),
        false => Err(TrailError::BadBundle("it has been changed since it was sealed")),
    }
}

/// A bundle may have travelled as text, with its line ends changed or the last one dropped.
fn read_bundle_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let line = read_line(&mut io::Read::chain(reader, &b"\n"[..]))?.unwrap_or_default();
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii_end();
    Ok((!line.is_empty()).then(|| line.to_vec()))
}

fn sealed_text(hash: Sha256) -> String {
    format!("sentinel bundle v1\n{}\n", hex::encode(hash.finalize()))
}

struct Output<W> {
    writer: W,
    hash: Sha256,
    /// The first failure to write.
    result: io::Result<()>,
    /// The entries left out since the last line, as few subtrees as possible.
    gap: Vec<Subtree>,
}

impl<W: Write> Output<W> {
    fn omit(&mut self, index: u64, entry: &[u8]) {
        let mut subtree = Subtree { height: 0, root: Hash::leaf(entry) };
        // A subtree joins the one before it when it is a right child and that is its sibling.
        while let Some(left) =
            self.gap.pop_if(|left| left.height == subtree.height && index >> left.height & 1 == 1)
        {
            subtree =
                Subtree { height: left.height + 1, root: Hash::node(left.root, subtree.root) };
        }
        self.gap.push(subtree);
    }

    fn end_gap(&mut self) {
        if !self.gap.is_empty() {
            let gap = std::mem::take(&mut self.gap);
            self.line(&Line::Omitted(gap));
        }
    }

    fn line(&mut self, line: &Line) {
        match serde_json::to_vec(line) {
            Ok(bytes) => self.bytes(&bytes),
            Err(cause) => self.result = Err(cause.into()),
        }
    }

    fn bytes(&mut self, line: &[u8]) {
        for part in [line, b"\n"] {
            self.hash.update(part);
            if self.result.is_ok() {
                self.result = self.writer.write_all(part);
            }
        }
    }
}
