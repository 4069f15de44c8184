//! The signed log: a hash chain of Ed25519-signed JSON lines that are also the leaves of an
//! RFC 6962 tree, anchored by a signed checkpoint. `docs/trail.md` gives the format.

#![forbid(unsafe_code)]

mod browse;
pub mod bundle;
mod checker;
mod checkpoint;
mod copy;
mod disk;
mod entry;
mod error;
mod head;
mod key;
mod keystore;
mod proof;
mod trail;
mod tree;
mod writer;

pub use checker::Verification;
pub use checkpoint::Checkpoint;
pub use disk::{make_private, publish};
pub use error::{Flaw, TrailError};
pub use key::{Keyring, PublicKey};
pub use keystore::Keystore;
pub use proof::Proof;
pub use trail::Trail;
pub use tree::Hash;
pub use writer::{Summary, Writer};
