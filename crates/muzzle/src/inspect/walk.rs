//! Inspects every string of a JSON value, so that fields which Muzzle does not know are covered.

use std::borrow::Cow;

use sentinel_policy::mask::Masker;
use serde_json::{Map, Value, json};

use super::{Action, Category, Direction, MASK_START, Match, Origin, Pass, REFUSED_CALL};
use crate::MuzzleError;

pub(super) const WRITES_MASK: &str = "it holds a mask";
const WHY_REFUSED: &str = "This call did not run: it held a redaction mask, which would have replaced the real value. The file still has that value. Edit only the text around it.";
const ARGUMENT_EVENTS: [&str; 2] =
    ["response.function_call_arguments.done", "response.custom_tool_call_input.done"];
/// What an image or a file counts as when tokens are estimated.
const BLOB_SIZE: usize = 6000;

impl Pass<'_> {
    pub(crate) fn value(&mut self, value: &mut Value) -> Result<(), MuzzleError> {
        self.walk("", value, Origin::Ordinary, false)
    }

    /// In `data`, which a tool or a model made up, no field means anything to the provider.
    fn walk(
        &mut self,
        key: &str,
        value: &mut Value,
        origin: Origin,
        data: bool,
    ) -> Result<(), MuzzleError> {
        self.size += key.len() + 2;
        match value {
            Value::String(text) if is_blob(key, text) => self.size += BLOB_SIZE,
            Value::String(text) => {
                // The mask may be from an earlier process, in a history that the client kept.
                self.has_masked |=
                    self.direction == Direction::Request && text.contains(MASK_START);
                let mut matches = self.matches(text, origin);
                let (category, action) =
                    (Category::Secrets, self.action(Category::Secrets, origin));
                if data && action != Action::Allow && Masker::is_secret_field(key, text) {
                    matches.insert(
                        0,
                        Match { range: 0..text.len(), category, kind: "assigned secret", action },
                    );
                }
                if let Cow::Owned(changed) = self.apply(text, 0..text.len(), &matches)? {
                    *text = changed;
                }
            }
            Value::Array(items) => {
                items.iter_mut().try_for_each(|it| self.walk(key, it, origin, data))?
            }
            Value::Object(fields) => self.object(fields, origin, data)?,
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
        Ok(())
    }

    fn object(
        &mut self,
        fields: &mut Map<String, Value>,
        mut origin: Origin,
        data: bool,
    ) -> Result<(), MuzzleError> {
        if !data && origin == Origin::Ordinary {
            origin = origin_of(fields);
        }
        let is_reply = self.direction == Direction::Reply && !data;
        let arguments = is_reply.then(|| arguments_key(fields)).flatten();
        if let Some(key) = arguments {
            let mut name = fields.get("name").or(fields.get("type")).cloned().unwrap_or_default();
            let mut arguments = fields.get_mut(key).map(Value::take).unwrap_or_default();
            self.call(&mut name, &mut arguments, origin)?;
            fields.insert(key.to_owned(), arguments);
            match fields.get_mut("name") {
                Some(field) => *field = name,
                // A built-in tool of the client's has no name to take away.
                None if name == REFUSED_CALL && !matches!(key, "arguments" | "input") => {
                    self.report(Category::ToolCalls, WRITES_MASK, Action::Block, &[])?;
                }
                None => {}
            }
        }
        for (key, value) in fields.iter_mut().filter(|(key, _)| Some(key.as_str()) != arguments) {
            let is_data = data
                || matches!(key.as_str(), "args" | "arguments")
                || key == "input" && value.is_object()
                || key == "response" && origin == Origin::ToolResult;
            match key.as_str() {
                "signature" | "thoughtSignature" | "thought_signature" | "encrypted_content"
                    if !data => {}
                // These spell the text out again, token by token.
                "logprobs" | "logprobsResult" if is_reply && self.may_alter(origin) => {
                    *value = if value.is_array() { json!([]) } else { Value::Null };
                }
                _ => self.walk(key, value, origin, is_data)?,
            }
        }
        Ok(())
    }

    /// Judges one whole tool call of a reply. Its arguments are an object, JSON text or plain text.
    pub(super) fn call(
        &mut self,
        name: &mut Value,
        arguments: &mut Value,
        origin: Origin,
    ) -> Result<(), MuzzleError> {
        let (action, written) = (self.action(Category::ToolCalls, origin), arguments.to_string());
        // The responses API repeats the arguments in an event of their own, without the name.
        let is_repeat = name.as_str().is_some_and(|it| ARGUMENT_EVENTS.contains(&it));
        if action != Action::Allow && !is_repeat {
            self.report(
                Category::ToolCalls,
                name.as_str().unwrap_or_default(),
                action,
                written.as_bytes(),
            )?;
        }
        let parsed = arguments.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let original = parsed.as_ref().unwrap_or(arguments);
        let mut inspected = original.clone();
        self.walk("", &mut inspected, origin, true)?;
        // A mask that this pass has just put in would do the same harm as one that was copied.
        let is_changed = inspected != *original;
        if (self.has_masked || is_changed) && inspected.to_string().contains(MASK_START) {
            self.report(Category::ToolCalls, WRITES_MASK, Action::Transform, written.as_bytes())?;
            (*name, inspected) = (REFUSED_CALL.into(), json!({ "reason": WHY_REFUSED }));
        } else if !is_changed {
            return Ok(());
        }
        *arguments = if arguments.is_string() && !inspected.is_string() {
            inspected.to_string().into()
        } else {
            inspected
        };
        Ok(())
    }
}

fn origin_of(fields: &Map<String, Value>) -> Origin {
    let word = |key| fields.get(key).and_then(Value::as_str).unwrap_or_default();
    let has =
        |keys: &[&str]| keys.iter().any(|key| fields.get(*key).is_some_and(|it| !it.is_null()));
    match word("type") {
        "thinking" | "redacted_thinking" => Origin::Signed,
        kind if kind.ends_with("tool_result") || kind.ends_with("_call_output") => {
            Origin::ToolResult
        }
        _ if matches!(word("role"), "tool" | "function")
            || has(&["functionResponse", "function_response"]) =>
        {
            Origin::ToolResult
        }
        _ if has(&["thoughtSignature", "thought_signature", "encrypted_content"]) => Origin::Signed,
        _ => Origin::Ordinary,
    }
}

/// Where the arguments are, if this object is a tool call in any provider's shape.
fn arguments_key(fields: &Map<String, Value>) -> Option<&'static str> {
    let kind = fields.get("type").and_then(Value::as_str).unwrap_or_default();
    let keys: &[_] = match kind {
        _ if ARGUMENT_EVENTS.contains(&kind) => &["arguments", "input"],
        _ if fields.get("name").is_some_and(Value::is_string) => &["arguments", "input", "args"],
        _ if kind.ends_with("_call") => &["action", "operation"],
        _ => &[],
    };
    keys.iter().copied().find(|key| fields.contains_key(*key))
}

/// Encoded images and files, which cannot be read here and must not be damaged.
fn is_blob(key: &str, text: &str) -> bool {
    let keys = ["data", "images", "file_data", "url", "image_url", "result"];
    if text.len() < 256 || !keys.contains(&key) {
        return false;
    }
    let encoded = text.strip_prefix("data:").and_then(|it| it.split_once(";base64,"));
    encoded
        .map_or(text, |it| it.1)
        .bytes()
        .all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(&it))
}
