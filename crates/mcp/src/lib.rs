//! A blocking client for one MCP server. It starts no program and opens no connection of its own.
//! Each client has an async runtime that runs only while its caller waits, on the caller's thread.

#![forbid(unsafe_code)]

mod client;
mod http;
mod message;

pub use client::{Client, McpError};
pub use message::{Reply, ToolDefinition};

/// The most that is read of one message, or of one stream of events.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
