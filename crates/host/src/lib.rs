//! The machine: editing its configuration, adding models and their keys, and checking its health.

#![forbid(unsafe_code)]

mod config_file;
pub mod doctor;
mod error;
pub mod keys;
pub mod setup;
pub mod user_service;

pub use config_file::ConfigFile;
pub use error::HostError;
