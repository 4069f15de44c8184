//! The Merkle tree of RFC 6962.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "hex")] pub [u8; 32]);

impl Hash {
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(
            parts
                .iter()
                .fold(Sha256::new(), |hash, part| hash.chain_update(part))
                .finalize()
                .into(),
        )
    }

    pub fn leaf(entry: &[u8]) -> Self {
        Self::of(&[&[0], entry])
    }

    pub fn node(left: Self, right: Self) -> Self {
        Self::of(&[&[1], &left.0, &right.0])
    }
}

/// A complete subtree, of `2 ^ height` leaves.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Subtree {
    pub height: u32,
    pub root: Hash,
}

/// The roots of the tree's complete subtrees, largest first: all that an append needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frontier {
    size: u64,
    subtrees: Vec<Hash>,
}

impl Frontier {
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn push(&mut self, leaf: Hash) {
        self.push_subtree(Subtree { height: 0, root: leaf });
    }

    /// Fails unless the tree has a place for a subtree of this height at its end.
    pub(crate) fn push_subtree(&mut self, Subtree { height, root }: Subtree) -> Option<()> {
        let leaves = 1u64.checked_shl(height).filter(|leaves| self.size.is_multiple_of(*leaves))?;
        let completed = (self.size >> height).trailing_ones() as usize;
        self.size = self.size.checked_add(leaves)?;
        let siblings = self.subtrees.drain(self.subtrees.len().saturating_sub(completed)..);
        let subtree = siblings.rfold(root, |right, left| Hash::node(left, right));
        self.subtrees.push(subtree);
        Some(())
    }

    pub(crate) fn root(&self) -> Hash {
        let subtrees = self.subtrees.iter().rev().copied();
        subtrees.reduce(|right, left| Hash::node(left, right)).unwrap_or_else(|| Hash::of(&[]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roots_match_the_published_vectors() {
        let leaves = "|00|10|2021|3031|40414243|5051525354555657|606162636465666768696a6b6c6d6e6f";
        for (size, root) in [
            (0, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"),
            (1, "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d"),
            (3, "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77"),
            (7, "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c"),
            (8, "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"),
        ] {
            let mut frontier = Frontier::default();
            for leaf in leaves.split('|').take(size) {
                frontier.push(Hash::leaf(&hex::decode(leaf).unwrap()));
            }
            assert_eq!(hex::encode(frontier.root().0), root);
        }
    }
}
