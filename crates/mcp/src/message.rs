//! What Sentinel keeps of a server's messages.

use rmcp::model::{CallToolResult, Tool};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// All that a model is told of a tool, and so all that a person approves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

pub struct Reply {
    /// Images, sound and other bytes are named and left out.
    pub text: String,
    pub is_error: bool,
}

impl From<Tool> for ToolDefinition {
    fn from(tool: Tool) -> Self {
        let mut parameters = (*tool.input_schema).clone();
        // Providers refuse a schema that is not plainly an object's.
        parameters.shift_remove("$schema");
        parameters.insert("type".to_owned(), "object".into());
        parameters.entry("properties").or_insert(Value::Object(Default::default()));
        Self {
            name: tool.name.into_owned(),
            description: tool.description.unwrap_or_default().into_owned(),
            parameters: parameters.into(),
        }
    }
}

impl From<CallToolResult> for Reply {
    fn from(result: CallToolResult) -> Self {
        let blocks = result.content.iter().flat_map(serde_json::to_value);
        let mut parts: Vec<_> = blocks.map(|block| describe(&block)).collect();
        if parts.is_empty() {
            parts.extend(result.structured_content.map(|it| it.to_string()));
        }
        Self { text: parts.join("\n"), is_error: result.is_error == Some(true) }
    }
}

fn describe(block: &Value) -> String {
    let field = |name| block.get("resource").unwrap_or(block).get(name)?.as_str();
    match (field("text"), field("uri")) {
        (Some(text), _) => text.to_owned(),
        (None, Some(uri)) => format!("[resource {uri}]"),
        (None, None) => format!("[{} content, not shown]", field("mimeType").unwrap_or("other")),
    }
}
