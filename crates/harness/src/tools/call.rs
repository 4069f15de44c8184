//! The tools as a model sees them, and their arguments once understood.

use sentinel_muzzle::{REFUSED_CALL, ToolCall, ToolSpec};
use sentinel_policy::{Action, text};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub(crate) const NAMES: &[&str] = &[
    "read_file",
    "write_file",
    "edit_file",
    "list_dir",
    "search_files",
    "run_command",
    "web_fetch",
    "ask_user",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "tool", content = "arguments", rename_all = "snake_case")]
pub(crate) enum Call {
    ReadFile {
        path: String,
        offset: Option<u64>,
        limit: Option<u64>,
    },
    WriteFile {
        path: String,
        content: String,
    },
    EditFile {
        path: String,
        #[serde(flatten)]
        edit: Edit,
    },
    ListDir {
        #[serde(default = "here")]
        path: String,
    },
    SearchFiles {
        #[serde(alias = "query")]
        pattern: String,
        #[serde(default = "here")]
        path: String,
        regex: Option<bool>,
        glob: Option<String>,
    },
    RunCommand {
        command: String,
        timeout: Option<u64>,
    },
    WebFetch {
        url: String,
    },
    AskUser {
        question: String,
    },
}

/// The other spellings are those that models know from other harnesses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Edit {
    #[serde(alias = "old_string", alias = "old")]
    pub old_text: String,
    #[serde(alias = "new_string", alias = "new")]
    pub new_text: String,
    pub replace_all: Option<bool>,
}

impl Call {
    /// On failure, what is wrong and what would be right.
    pub(super) fn parse(request: &ToolCall) -> Result<Self, (String, String)> {
        let name = request.name.as_str();
        if name == REFUSED_CALL {
            let message = "this call held a redaction mask, which would replace the real value, so it did not run";
            return Err((
                message.to_owned(),
                "use `edit_file` on the text around the masked value".to_owned(),
            ));
        }
        if !NAMES.contains(&name) {
            let message = format!("unknown tool `{}`", text::shorten(name, 100));
            return Err((message, format!("the tools are `{}`", NAMES.join("`, `"))));
        }
        let text = if request.arguments.trim().is_empty() { "{}" } else { &request.arguments };
        let call = serde_json::from_str::<Map<_, _>>(text).and_then(|mut arguments| {
            arguments.retain(|_, value| !value.is_null());
            Self::deserialize(json!({"tool": name, "arguments": arguments}))
        });
        call.map_err(|cause| {
            // The cause may quote a value, and that may be a file's content.
            let cause = cause.to_string();
            let cause = cause
                .split_once('"')
                .zip(cause.rsplit_once('"'))
                .map_or(cause.clone(), |((start, _), (_, end))| {
                    format!("{}{end}", start.trim_end())
                });
            let schema = specs()
                .into_iter()
                .find(|it| it.name == name)
                .map(|it| it.parameters)
                .unwrap_or_default();
            let field = mistyped(text, &schema).map(|it| format!("`{it}`: ")).unwrap_or_default();
            (
                format!("invalid arguments for `{name}`: {field}{cause}"),
                format!("send one JSON object that fits {schema}"),
            )
        })
    }

    /// The call that an action stands for.
    pub(crate) fn of(action: &Action) -> Result<Self, serde_json::Error> {
        Self::deserialize(json!({"tool": action.tool, "arguments": action.arguments}))
    }

    /// Only the arguments that the tool uses.
    pub(super) fn arguments(&self) -> Value {
        let mut arguments = json!(self).get_mut("arguments").map(Value::take).unwrap_or_default();
        if let Some(fields) = arguments.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        arguments
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::ReadFile { .. } => "read_file",
            Self::WriteFile { .. } => "write_file",
            Self::EditFile { .. } => "edit_file",
            Self::ListDir { .. } => "list_dir",
            Self::SearchFiles { .. } => "search_files",
            Self::RunCommand { .. } => "run_command",
            Self::WebFetch { .. } => "web_fetch",
            Self::AskUser { .. } => "ask_user",
        }
    }

    /// What the call is about, briefly.
    pub(crate) fn subject(&self) -> String {
        let subject = match self {
            Self::ReadFile { path, .. }
            | Self::WriteFile { path, .. }
            | Self::EditFile { path, .. }
            | Self::ListDir { path } => path,
            Self::SearchFiles { pattern, .. } => pattern,
            Self::RunCommand { command, .. } => command,
            Self::WebFetch { url } => url,
            Self::AskUser { question } => question,
        };
        text::shorten(subject, 200).into_owned()
    }

    /// True when doing it twice changes nothing.
    pub(crate) fn is_read(&self) -> bool {
        matches!(self, Self::ReadFile { .. } | Self::ListDir { .. } | Self::SearchFiles { .. })
    }
}

/// The first argument that is not of its schema's type.
fn mistyped(arguments: &str, schema: &Value) -> Option<String> {
    let is_mistyped = |(name, value): &(String, Value)| {
        let property = schema.get("properties").and_then(|it| it.get(name));
        match property.and_then(|it| it.get("type")?.as_str()) {
            _ if value.is_null() => false,
            Some("string") => !value.is_string(),
            Some("integer") => !value.is_u64(),
            Some("boolean") => !value.is_boolean(),
            _ => false,
        }
    };
    serde_json::from_str::<Map<_, _>>(arguments).ok()?.into_iter().find(is_mistyped).map(|it| it.0)
}

fn here() -> String {
    ".".to_owned()
}

pub(crate) fn specs() -> Vec<ToolSpec> {
    // A name that ends in `?` is optional.
    let spec = |name, description, fields: &[(&str, &str, &str)]| {
        let property = |(name, kind, about): &(&str, &str, &str)| {
            (name.trim_end_matches('?').to_owned(), json!({"type": kind, "description": about}))
        };
        let properties: Map<_, _> = fields.iter().map(property).collect();
        let required: Vec<_> =
            fields.iter().map(|field| field.0).filter(|name| !name.ends_with('?')).collect();
        ToolSpec {
            name,
            description,
            parameters: json!({"type": "object", "properties": properties, "required": required}),
        }
    };
    let path = ("path", "string", "File path");
    let directory = ("path?", "string", "Directory; the workspace by default");
    vec![
        spec(
            "read_file",
            "Read a text file.",
            &[
                path,
                ("offset?", "integer", "First line, from 1"),
                ("limit?", "integer", "Number of lines"),
            ],
        ),
        spec(
            "write_file",
            "Create or overwrite a file.",
            &[path, ("content", "string", "The whole content")],
        ),
        spec(
            "edit_file",
            "Replace exact text in a file.",
            &[
                path,
                ("old_text", "string", "Text that occurs once"),
                ("new_text", "string", "Its replacement"),
                ("replace_all?", "boolean", "Replace every occurrence"),
            ],
        ),
        spec("list_dir", "List a directory.", &[directory]),
        spec(
            "search_files",
            "Find the lines that hold a text.",
            &[
                ("pattern", "string", "Text to find"),
                directory,
                ("regex?", "boolean", "The pattern is a regular expression"),
                ("glob?", "string", "Only files like *.rs"),
            ],
        ),
        spec(
            "run_command",
            "Run a shell command in the workspace.",
            &[
                ("command", "string", "The command"),
                ("timeout?", "integer", "Seconds; 300 by default"),
            ],
        ),
        spec("web_fetch", "Get a web page.", &[("url", "string", "An http or https URL")]),
        spec(
            "ask_user",
            "Ask the user a question and wait for the answer.",
            &[("question", "string", "The question")],
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offered_tool_accepts_its_own_schema() {
        let specs = specs();
        assert_eq!(specs.iter().map(|spec| spec.name).collect::<Vec<_>>(), NAMES);
        for spec in specs {
            let sample = |(name, schema): (&String, &Value)| match schema["type"].as_str().unwrap()
            {
                "string" => (name.clone(), json!("x")),
                "integer" => (name.clone(), json!(1)),
                _ => (name.clone(), json!(true)),
            };
            let arguments = Value::Object(
                spec.parameters["properties"].as_object().unwrap().iter().map(sample).collect(),
            );
            let call = Call::parse(&ToolCall {
                id: String::new(),
                name: spec.name.into(),
                arguments: arguments.to_string(),
            })
            .unwrap();
            assert_eq!((call.name(), call.arguments()), (spec.name, arguments));
        }
    }
}
