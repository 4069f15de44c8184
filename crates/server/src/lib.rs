//! `sentinel web` and `sentinel api`. Every route is a thin call into the crates below.
//!
//! A request passes `site`, which checks where it came from, and `dispatch`, which checks who sent
//! it, before any handler runs. Handlers block, each on a thread of its own.

#![forbid(unsafe_code)]

mod api;
mod call;
mod console;
mod dispatch;
mod fault;
mod gateway;
mod input;
pub mod link;
mod listen;
mod openapi;
mod output;
mod pulse;
mod routes;
mod site;
mod stream;

pub use listen::{Listen, Server};
