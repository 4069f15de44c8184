//! What a request asks its provider to run or fetch. Each is a way out that Leash cannot see.

use serde_json::Value;

use crate::api::Api;
use crate::format::{at, string};

/// Tools that the client runs. Any other kind, known or not, counts as hosted.
const CLIENT_TOOLS: &[&str] = &[
    "",
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "computer_use",
    "computer_use_preview",
    "computer_toolset",
    "bash",
    "text_editor",
    "memory",
    "function_declarations",
    // These search only the request's own list of tools.
    "tool_search",
    "tool_search_tool_regex",
    "tool_search_tool_bm25",
];

/// Fields of a request that bring hosted tools with them, and the grant that each needs.
const FIELDS: &[(&str, &str)] = &[
    ("mcp_servers", "mcp"),
    ("container", "code_execution"),
    ("web_search_options", "web_search"),
    ("plugins", "plugins"),
    ("cachedContent", "stored_prompt"),
    ("cached_content", "stored_prompt"),
];

/// The names under which they can be granted.
pub(crate) fn requested(api: Api, model: &str, request: &Value) -> Vec<String> {
    let is_given = |it: &Value| !it.is_null() && it.as_array().is_none_or(|it| !it.is_empty());
    let fields = FIELDS.iter().filter(|(field, _)| request.get(field).is_some_and(is_given));
    let mut names: Vec<_> = fields.map(|(_, name)| (*name).to_owned()).collect();
    if api == Api::Responses && at(request, "/prompt").is_object() {
        names.push("stored_prompt".to_owned());
    }
    if api == Api::Chat && (model.contains("-search-") || model.ends_with(":online")) {
        names.push("web_search".to_owned());
    }
    collect(api, request, &mut names);
    names.retain(|name| !CLIENT_TOOLS.contains(&name.as_str()));
    names
}

/// Tools and links may stand anywhere in a conversation.
fn collect(api: Api, value: &Value, names: &mut Vec<String>) {
    let Some(fields) = value.as_object() else {
        return value.as_array().into_iter().flatten().for_each(|it| collect(api, it, names));
    };
    let is_link = |it: &Value| it.as_str().is_some_and(|it| !it.starts_with("data:"));
    for (key, value) in fields {
        let fetches = match key.as_str() {
            "tools" => {
                let tools = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                tools.iter().for_each(|tool| names.extend(kinds(api, tool)));
                tools
                    .iter()
                    .filter(|it| it.get("tools").is_some())
                    .for_each(|it| collect(api, it, names));
                continue;
            }
            // Schemas, arguments and results are data, whatever their fields are called.
            "parameters" | "schema" | "properties" | "args" | "arguments" | "response"
            | "metadata" => continue,
            "input" if api == Api::Anthropic => continue,
            "source" => at(value, "/type") == "url",
            "image_url" | "file_url" | "video_url" | "fileUri" | "file_uri" => {
                is_link(value) || is_link(at(value, "/url"))
            }
            _ => false,
        };
        if fetches {
            names.push("url_fetch".to_owned());
        }
        collect(api, value, names);
    }
}

fn kinds(api: Api, tool: &Value) -> Vec<String> {
    if api == Api::Gemini {
        let snake =
            |it: char| it.is_uppercase().then_some('_').into_iter().chain(it.to_lowercase());
        let keys = tool.as_object().into_iter().flat_map(|fields| fields.keys());
        return keys.map(|key| key.chars().flat_map(snake).collect()).collect();
    }
    let kind = string(at(tool, "/type"));
    // A version is a date at the end.
    let kind = kind.split_once("_20").map_or(kind, |it| it.0);
    match kind {
        "shell" if matches!(string(at(tool, "/environment/type")), "" | "local") => Vec::new(),
        // This answers from the provider's own index, and contacts nobody else.
        "web_search" if at(tool, "/external_web_access") == false => Vec::new(),
        "web_search_preview" => vec!["web_search".to_owned()],
        "mcp_toolset" => vec!["mcp".to_owned()],
        kind => vec![kind.to_owned()],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hosted_tools_and_links_are_told_from_the_clients_own() {
        let image = |url| json!({"messages": [{"content": [{"type": "image_url", "image_url": {"url": url}}]}]});
        for (api, request, expected) in [
            (Api::Anthropic, json!({"tools": [{"name": "a"}, {"type": "bash_20250124"}]}), ""),
            (Api::Anthropic, json!({"tools": [{"type": "web_fetch_20250910"}]}), "web_fetch"),
            (Api::Anthropic, json!({"mcp_servers": [{}]}), "mcp"),
            (
                Api::Anthropic,
                json!({"messages": [{"content": [{"source": {"type": "url"}}]}]}),
                "url_fetch",
            ),
            (
                Api::Anthropic,
                json!({"messages": [{"content": [{"input": {"image_url": "x", "tools": [{"type": "y"}]}}]}]}),
                "",
            ),
            (Api::Chat, image("https://a.test/?leak"), "url_fetch"),
            (Api::Chat, image("data:image/png;base64,AA"), ""),
            (
                Api::Responses,
                json!({"tools": [{"type": "namespace", "tools": [{"type": "novel"}]}]}),
                "novel",
            ),
            (
                Api::Responses,
                json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
                "shell",
            ),
            (
                Api::Gemini,
                json!({"tools": [{"functionDeclarations": [], "urlContext": {}}]}),
                "url_context",
            ),
        ] {
            assert_eq!(requested(api, "m", &request).join(" "), expected, "{request}");
        }
    }
}
