//! What a client sends. Both use one shape, and fields that we do not need are skipped unread.

use std::path::PathBuf;

use sentinel_policy::Digest;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::PROBE_EVENT;
use crate::GuardError;

pub const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub(super) struct Payload {
    pub kind: Kind,
    pub session: String,
    pub call: String,
    pub cwd: PathBuf,
    pub input: Value,
}

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    /// With the tool's name.
    Before(String),
    After {
        tool: String,
        status: &'static str,
        output: Option<Digest>,
    },
    Session(String),
    Settings(Option<PathBuf>),
    Probe,
    Other,
}

#[derive(Deserialize)]
struct Wire<'a> {
    hook_event_name: String,
    session_id: Option<String>,
    cwd: Option<PathBuf>,
    tool_name: Option<String>,
    tool_input: Option<Value>,
    tool_use_id: Option<String>,
    #[serde(borrow, alias = "error")]
    tool_response: Option<&'a RawValue>,
    source: Option<String>,
    file_path: Option<PathBuf>,
}

impl Payload {
    pub(super) fn parse(message: &[u8]) -> Result<Self, GuardError> {
        let unreadable = |cause: &str| GuardError::Payload(cause.to_owned());
        if message.len() as u64 > MAX_BYTES {
            return Err(unreadable("it is larger than 64 MiB"));
        }
        let wire: Wire<'_> =
            serde_json::from_slice(message).map_err(|cause| unreadable(&cause.to_string()))?;
        let tool = || wire.tool_name.clone().ok_or_else(|| unreadable("it names no tool"));
        let output = wire.tool_response.map(|raw| Digest::of(raw.get()));
        let kind = match wire.hook_event_name.as_str() {
            "PreToolUse" if wire.tool_input.is_none() => {
                return Err(unreadable("it has no `tool_input`"));
            }
            "PreToolUse" => Kind::Before(tool()?),
            "PostToolUse" => Kind::After { tool: tool()?, status: "ok", output },
            "PostToolUseFailure" => Kind::After { tool: tool()?, status: "error", output },
            "SessionStart" => Kind::Session(wire.source.unwrap_or_default()),
            "ConfigChange" => Kind::Settings(wire.file_path),
            PROBE_EVENT => Kind::Probe,
            _ => Kind::Other,
        };
        let cwd = std::path::absolute(wire.cwd.unwrap_or(".".into()))
            .map_err(|_| unreadable("its `cwd` is not a path"))?;
        let (session, call) =
            (wire.session_id.unwrap_or_default(), wire.tool_use_id.unwrap_or_default());
        Ok(Self { kind, session, call, cwd, input: wire.tool_input.unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SOUND: &str = r#"{"session_id":"s","cwd":"/p","hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"command":"ls"},"tool_use_id":"t","tool_response":[1]}"#;

    #[test]
    fn nesting_without_end_is_refused_or_skipped_and_never_overflows() {
        let deep = format!("{}{}", "[".repeat(1_000_000), "]".repeat(1_000_000));
        assert!(Payload::parse(SOUND.replace(r#""ls""#, &deep).as_bytes()).is_err());
        assert!(Payload::parse(SOUND.replace("[1]", &deep).as_bytes()).is_ok());
    }

    proptest! {
        #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_damaged_call_is_refused_or_still_judged(
            edits in prop::collection::vec((0..SOUND.len(), 0..12usize, prop::sample::select(&["", "\"", "{", "}", "[", ",", "\\", "\\ud800", "null", "1e999", "\0", "é"][..])), 1..4)
        ) {
            let mut message = SOUND.as_bytes().to_vec();
            for (at, length, text) in edits {
                message.splice(at.min(message.len())..(at + length).min(message.len()), text.bytes());
            }
            let names_a_call = serde_json::from_slice::<Value>(&message).is_ok_and(|it| it["hook_event_name"] == "PreToolUse");
            if let Ok(payload) = Payload::parse(&message) {
                prop_assert!(!names_a_call || matches!(payload.kind, Kind::Before(_)) && !payload.input.is_null());
            }
        }
    }
}
