//! What a person does with the machine as a whole, for the command line and the API alike:
//! configuration, models, tokens, hosts, trails and health.

#![forbid(unsafe_code)]

pub mod activity;
pub mod addon;
pub mod aliases;
mod archive;
pub mod backup;
pub mod broker;
mod config_file;
pub mod doctor;
mod endpoint;
mod error;
pub mod gateway;
pub mod hosts;
pub mod keys;
pub mod moving;
pub mod preflight;
pub mod release;
pub mod setup;
pub mod status;
pub mod system;
pub mod tokens;
pub mod update;
pub mod user_service;

pub use config_file::ConfigFile;
pub use endpoint::Endpoint;
pub use error::HostError;
