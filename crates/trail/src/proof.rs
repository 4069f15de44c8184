//! Inclusion proofs, in C2SP's `tlog-proof` format.

use std::fmt;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::disk::read_line;
use crate::error::AtPath;
use crate::tree::Frontier;
use crate::{Checkpoint, Flaw, Hash, Keyring, Trail, TrailError};

const HEADER: &str = "c2sp.org/tlog-proof@v1";

/// Shows that one entry is in the tree that a checkpoint signed, and discloses no other.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    pub index: u64,
    /// From the leaf upwards.
    siblings: Vec<Hash>,
    pub checkpoint: Checkpoint,
}

impl Trail {
    /// The proof for an entry, and the entry.
    pub fn prove(&self, index: u64, keyring: &Keyring) -> Result<(Proof, Vec<u8>), TrailError> {
        let mut snapshot = self.snapshot(keyring)?;
        let checkpoint =
            snapshot.newest().cloned().ok_or_else(|| self.unsound(Flaw::NoCheckpoint))?;
        let size = checkpoint.size;
        if index >= size {
            return Err(TrailError::NoSuchEntry { index, size });
        }
        let mut siblings: Vec<_> =
            sibling_ranges(index, size).map(|it| (it, Frontier::default())).collect();
        let mut entry = Vec::new();
        for at in 0..size {
            let line = read_line(&mut snapshot.entries).at(&self.path())?;
            let line =
                line.ok_or_else(|| self.unsound(Flaw::Truncated { found: at, signed: size }))?;
            match siblings.iter_mut().find(|(range, _)| range.contains(&at)) {
                Some((_, subtree)) => subtree.push(Hash::leaf(&line)),
                None => entry = line,
            }
        }
        let proof = Proof {
            index,
            siblings: siblings.iter().rev().map(|it| it.1.root()).collect(),
            checkpoint,
        };
        if proof.includes(&entry) {
            Ok((proof, entry))
        } else {
            Err(self.unsound(Flaw::WrongRoot(size)))
        }
    }
}

impl Proof {
    /// Reads a proof whose checkpoint a key of `keyring` signed.
    pub fn open(text: &str, keyring: &Keyring) -> Option<Self> {
        let mut lines = text.trim_start_matches('\u{feff}').lines();
        lines.next().filter(|header| *header == HEADER)?;
        let index = lines.next()?.strip_prefix("index ")?.parse().ok()?;
        let hash = |line| Some(Hash(BASE64_STANDARD.decode(line).ok()?.try_into().ok()?));
        let siblings =
            lines.by_ref().take_while(|line| !line.is_empty()).map(hash).collect::<Option<_>>()?;
        let checkpoint = Checkpoint::open(&lines.collect::<Vec<_>>().join("\n"), keyring)?;
        Some(Self { index, siblings, checkpoint })
    }

    /// `entry` is the line without its line feed.
    pub fn includes(&self, entry: &[u8]) -> bool {
        let ranges: Vec<_> = sibling_ranges(self.index, self.checkpoint.size).collect();
        let climb = |hash, (range, sibling): (&Range<u64>, &Hash)| {
            if range.start > self.index {
                Hash::node(hash, *sibling)
            } else {
                Hash::node(*sibling, hash)
            }
        };
        self.index < self.checkpoint.size
            && ranges.len() == self.siblings.len()
            && ranges.iter().rev().zip(&self.siblings).fold(Hash::leaf(entry), climb)
                == self.checkpoint.root
    }
}

/// The leaves under each sibling of the path to `index`, from the root downwards.
fn sibling_ranges(index: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    let mut tree = 0..size;
    std::iter::from_fn(move || {
        let middle = tree.start + (1 << (tree.end - tree.start).checked_sub(1)?.checked_ilog2()?);
        let (left, right) = (tree.start..middle, middle..tree.end);
        let sibling;
        (tree, sibling) = if index < middle { (left, right) } else { (right, left) };
        Some(sibling)
    })
}

impl fmt::Display for Proof {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{HEADER}\nindex {}", self.index)?;
        self.siblings
            .iter()
            .try_for_each(|hash| writeln!(formatter, "{}", BASE64_STANDARD.encode(hash.0)))?;
        write!(formatter, "\n{}", self.checkpoint.note)
    }
}
