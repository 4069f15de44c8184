//! The model gateway: the one place where model traffic passes and provider keys live.

#![forbid(unsafe_code)]

mod conversation;
mod error;
mod format;
mod gateway;
mod model;
mod stream;

pub use conversation::{Message, Prompt, Reply, Stop, ToolCall, ToolSpec, Usage};
pub use error::MuzzleError;
pub use gateway::{Muzzle, Progress, local_models};
pub use model::{Key, Model, Provider};
