//! Reads a streamed reply, as server-sent events or as JSON lines, within limits.

use std::io::{BufRead, Read};
use std::time::{Duration, Instant};

use sentinel_policy::text;
use serde_json::Value;

use crate::format::{self, Draft, Format};
use crate::{MuzzleError, Reply};

const MAX_REPLY_BYTES: usize = 2 << 20;
const MAX_LINE_BYTES: u64 = 8 << 20;
/// Each token comes in an envelope many times its size.
const MAX_STREAM_BYTES: u64 = 128 << 20;
const MAX_TIME: Duration = Duration::from_secs(3600);

/// Gives a reply only if it arrived whole, so that half a tool call is never run.
pub(crate) fn read(
    body: impl BufRead,
    format: &dyn Format,
    mut on_text: impl FnMut(&str),
) -> Result<Reply, MuzzleError> {
    let started = Instant::now();
    let (mut body, mut line, mut draft) =
        (body.take(MAX_STREAM_BYTES), Vec::new(), Draft::default());
    loop {
        line.clear();
        match body.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => break,
            Ok(_) => {}
            Err(_) if draft.complete => break,
            Err(cause) => return Err(MuzzleError::Interrupted(cause.to_string())),
        }
        if body.limit() == 0 || line.len() as u64 == MAX_LINE_BYTES {
            return Err(MuzzleError::Endless("the limit on its size"));
        }
        if started.elapsed() > MAX_TIME {
            return Err(MuzzleError::Endless("an hour"));
        }
        let Some(event) = event(&line)? else { continue };
        if let Some(message) = format::error_message(&event) {
            return Err(MuzzleError::Interrupted(message));
        }
        let shown = draft.reply.content.len();
        format.absorb(&event, &mut draft);
        if draft.is_runaway(MAX_REPLY_BYTES) {
            return Err(MuzzleError::Endless("2 MiB and 128 tool calls"));
        }
        draft.reply.content.get(shown..).filter(|it| !it.is_empty()).map(&mut on_text);
    }
    if !draft.complete {
        return Err(MuzzleError::Interrupted("the stream ended early".to_owned()));
    }
    // Each result is matched to its call by id, and not every server gives one.
    for call in draft.reply.calls.iter_mut().filter(|call| call.id.is_empty()) {
        call.id = format!("call_{:016x}", getrandom::u64().unwrap_or_default());
    }
    Ok(draft.reply)
}

fn event(line: &[u8]) -> Result<Option<Value>, MuzzleError> {
    let data = line.strip_prefix(b"data:").unwrap_or(line).trim_ascii();
    let fields: [&[u8]; 5] = [b":", b"event:", b"id:", b"retry:", b"[DONE]"];
    if data.is_empty() || fields.iter().any(|field| data.starts_with(field)) {
        return Ok(None);
    }
    serde_json::from_slice(data).map(Some).map_err(|cause| {
        if cause.is_eof() && !line.ends_with(b"\n") {
            return MuzzleError::Interrupted("the stream ended inside an event".to_owned());
        }
        MuzzleError::Malformed(format!(
            "`{}` is not JSON",
            text::shorten(&String::from_utf8_lossy(data), 80)
        ))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Provider, Stop, ToolCall, Usage};

    fn reply(provider: Provider, events: &[Value]) -> Result<Reply, MuzzleError> {
        let body: String =
            events.iter().map(|event| format!("event: x\r\ndata: {event}\r\n\r\n")).collect();
        read(body.as_bytes(), format::of(provider).unwrap(), |_| {})
    }

    fn call(id: &str, name: &str, arguments: &str) -> ToolCall {
        ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }
    }

    #[test]
    fn interleaved_openai_calls_are_kept_apart() {
        let delta = |call: Value| json!({"choices": [{"delta": {"tool_calls": [call]}}]});
        let events = [
            delta(json!({"index": 0, "id": "a", "function": {"name": "one", "arguments": "{"}})),
            delta(json!({"index": 1, "id": "b", "function": {"name": "two", "arguments": "["}})),
            delta(json!({"index": 0, "function": {"arguments": "}"}})),
            delta(json!({"index": 0, "id": "c", "function": {"name": "three", "arguments": "1"}})),
            json!({"choices": [{"delta": {}, "finish_reason": "length"}]}),
            json!({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 7}}),
        ];
        let expected = Reply {
            calls: vec![call("a", "one", "{}"), call("b", "two", "["), call("c", "three", "1")],
            stop: Stop::Length,
            usage: Usage { input_tokens: 5, output_tokens: 7 },
            ..Reply::default()
        };
        assert_eq!(reply(Provider::OpenAi, &events).unwrap(), expected);
        assert!(matches!(reply(Provider::OpenAi, &events[..4]), Err(MuzzleError::Interrupted(_))));
    }

    #[test]
    fn signed_thinking_is_kept_whole_and_out_of_the_answer() {
        let delta =
            |delta: Value| json!({"type": "content_block_delta", "index": 0, "delta": delta});
        let events = [
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}),
            delta(json!({"type": "thinking_delta", "thinking": "hm"})),
            delta(json!({"type": "signature_delta", "signature": "s"})),
            delta(json!({"type": "text_delta", "text": "yes"})),
            json!({"type": "message_stop"}),
        ];
        let reply = reply(Provider::Anthropic, &events).unwrap();
        assert_eq!(reply.content, "yes");
        assert_eq!(reply.sealed, [json!({"type": "thinking", "thinking": "hm", "signature": "s"})]);
    }

    #[test]
    fn an_error_inside_the_stream_is_reported() {
        let error = reply(
            Provider::Anthropic,
            &[json!({"type": "error", "error": {"message": "Overloaded"}})],
        );
        assert!(error.unwrap_err().to_string().contains("Overloaded"));
    }
}
