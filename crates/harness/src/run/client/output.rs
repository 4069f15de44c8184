//! What Claude Code and Codex print as they work. Their calls come from the hook instead.

use sentinel_guard::Client;
use serde_json::Value;

pub(super) enum Report {
    Session(String),
    Reasoning(String),
    Text(String),
    /// With the answer, if this event holds it, or else with the error.
    End(Result<String, String>),
}

pub(super) fn reports(client: Client, event: &Value) -> Vec<Report> {
    let at = |pointer: &str| text(event, pointer);
    // It becomes an argument of the client's next start.
    let session = |id: String| {
        let is_plain = id.len() <= 64
            && id.starts_with(char::is_alphanumeric)
            && id.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
        Vec::from_iter(is_plain.then_some(Report::Session(id)))
    };
    match (client, at("/type").as_str()) {
        (Client::ClaudeCode, "system") if at("/subtype") == "init" => session(at("/session_id")),
        (Client::ClaudeCode, "assistant") if at("/parent_tool_use_id").is_empty() => {
            let blocks =
                event.pointer("/message/content").and_then(Value::as_array).into_iter().flatten();
            blocks
                .filter_map(|block| {
                    prose(&text(block, "/type"), text(block, "/text") + &text(block, "/thinking"))
                })
                .collect()
        }
        (Client::ClaudeCode, "result") if event.get("is_error") == Some(&Value::Bool(true)) => {
            vec![Report::End(Err(at("/result") + &at("/errors/0")))]
        }
        (Client::ClaudeCode, "result") => vec![Report::End(Ok(at("/result")))],
        (Client::Codex, "thread.started") => session(at("/thread_id")),
        (Client::Codex, "item.completed") => {
            Vec::from_iter(prose(&at("/item/type"), at("/item/text")))
        }
        (Client::Codex, "turn.completed") => vec![Report::End(Ok(String::new()))],
        (Client::Codex, "turn.failed") => vec![Report::End(Err(at("/error/message")))],
        _ => Vec::new(),
    }
}

fn prose(kind: &str, text: String) -> Option<Report> {
    match kind {
        _ if text.trim().is_empty() => None,
        "text" | "agent_message" => Some(Report::Text(text)),
        "thinking" | "reasoning" => Some(Report::Reasoning(text)),
        _ => None,
    }
}

fn text(value: &Value, pointer: &str) -> String {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
}
