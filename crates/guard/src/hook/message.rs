//! A hook's message, for a supervisor that runs the client as an agent and decides by itself.

use std::path::PathBuf;

use serde_json::Value;

use super::payload::{Kind, Payload};
use crate::GuardError;

pub enum Message {
    Before {
        id: String,
        tool: String,
        input: Value,
        cwd: PathBuf,
    },
    /// `event` is the client's name for this message, which a reply must repeat.
    After {
        id: String,
        event: String,
        is_ok: bool,
        output: String,
    },
    Other,
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, GuardError> {
        let Payload { kind, call: id, cwd, input, .. } = Payload::parse(bytes)?;
        Ok(match kind {
            Kind::Before(tool) => Self::Before { id, tool, input, cwd },
            Kind::After { status, .. } => {
                let whole: Value = serde_json::from_slice(bytes).unwrap_or_default();
                let text =
                    |pointer| whole.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
                let streams = text("/tool_response/stdout")
                    .map(|it| it + &text("/tool_response/stderr").unwrap_or_default());
                let output = streams
                    .or(text("/tool_response"))
                    .or(text("/error"))
                    .or(whole.get("tool_response").map(Value::to_string));
                Self::After {
                    id,
                    event: text("/hook_event_name").unwrap_or_default(),
                    is_ok: status == "ok",
                    output: output.unwrap_or_default(),
                }
            }
            Kind::Session(_) | Kind::Settings(_) | Kind::Probe | Kind::Other => Self::Other,
        })
    }
}
