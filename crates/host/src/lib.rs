//! What a person does with the machine as a whole, for the command line and the API alike:
//! configuration, models, tokens, hosts, trails and health.

#![forbid(unsafe_code)]

pub mod activity;
pub mod aliases;
pub mod audit;
mod config_file;
pub mod doctor;
mod endpoint;
mod error;
pub mod hosts;
pub mod keys;
pub mod moving;
pub mod rules;
pub mod setup;
pub mod status;
pub mod tokens;
pub mod user_service;

pub use config_file::ConfigFile;
pub use endpoint::Endpoint;
pub use error::HostError;
