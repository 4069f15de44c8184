//! The model gateway: the one place where model traffic passes and provider keys live.
//!
//! Sentinel's own loop ([`Muzzle`]) and other programs ([`Listener`]) both call through a
//! [`Gateway`], which inspects the request, reserves its budget, and inspects the reply.

#![forbid(unsafe_code)]

mod api;
mod budget;
mod client;
mod conversation;
mod error;
mod format;
mod gateway;
mod hosted;
mod inspect;
mod listener;
mod model;
pub mod ollama;
mod stream;
mod upstream;

pub use budget::{Charge, Ledger, Price};
pub use client::{Muzzle, Progress};
pub use conversation::{Message, Prompt, Reply, Stop, ToolCall, ToolSpec, Usage};
pub use error::MuzzleError;
pub use gateway::{Gateway, Witness};
pub use inspect::{
    Action, Category, Direction, Finding, Origin, Overrides, REFUSED_CALL, Rules, Simulation,
    simulate,
};
pub use listener::{Admission, Listener};
pub use model::{Dialect, Key, Model, Provider};
