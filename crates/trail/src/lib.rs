//! The signed log: a hash chain of Ed25519-signed JSON lines that are also the leaves of an
//! RFC 6962 tree, anchored by a signed checkpoint. `docs/trail.md` gives the format.

#![forbid(unsafe_code)]

mod checkpoint;
mod entry;
mod error;
mod head;
mod key;
mod trail;
mod tree;
mod verify;

pub use checkpoint::Checkpoint;
pub use error::{Flaw, TrailError};
pub use key::{Keyring, PublicKey, Signer};
pub use trail::{Trail, Writer};
pub use tree::Hash;
pub use verify::Verification;
