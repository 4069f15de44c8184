//! Default-deny egress. Every outbound connection, the supervisor's own included, is made by a
//! [`Connector`]. A [`Leash`] serves one sandbox through a proxy, a DNS stub and port forwards.

#![forbid(unsafe_code)]

mod address;
pub mod client;
mod connector;
mod credentials;
mod dns;
mod doors;
mod intercept;
mod leash;
pub mod machine;
mod refusal;
mod relay;
mod request;
mod session;
mod upstream;
mod workers;

pub use connector::{CONSOLE_PORTS, ConnectError, Connector, Route};
pub use credentials::{Credential, Credentials};
pub use leash::{Extras, Handle, Leash, Network, Sink};
pub use refusal::Refusal;
