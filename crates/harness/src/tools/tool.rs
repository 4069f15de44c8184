//! What a tool is: how a model sees it, how its arguments are understood, and how it is gated.

use sentinel_guard::Permit;
use sentinel_muzzle::ToolSpec;
use sentinel_policy::{Action, Effect, Finding};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Bench, Failure, invalid};
use crate::Task;
use crate::config::{Config, ToolSetting};
use crate::event::{Outcome, ToolResult};

pub(crate) struct Tool {
    pub spec: ToolSpec,
    pub nature: Nature,
    pub asks: Asks,
    /// It reads something that changes, so the same call again is no loop.
    pub is_repeatable: bool,
    /// Words, besides those of its name, for which `tool_routing` offers it. `*` is any.
    pub keywords: &'static str,
    parser: Box<Parser>,
}

/// Gives the call, and the arguments that it uses.
type Parser =
    dyn Fn(Map<String, Value>) -> serde_json::Result<(Box<dyn Call>, Value)> + Send + Sync;

/// A name that ends in `?` is optional. The types `strings` and `objects` are lists.
pub(crate) type Field<'a> = (&'a str, &'a str, &'a str);

/// One call of a tool, with its arguments understood.
pub(crate) trait Call: Send + Sync {
    /// What the call is about.
    fn subject(&self) -> &str;

    fn effects(&self, _: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(vec![Effect::Invoke])
    }

    /// An approval holds only while this stays the same.
    fn preview(&self, _: &Bench<'_>, action: &Action) -> Result<String, Failure> {
        Ok(format!("{:#}", action.arguments))
    }

    /// Why a person must see this call, whatever `tools:` and grants say.
    fn objection(&self, _: &Bench<'_>) -> Option<Finding> {
        None
    }

    /// What a lasting grant is bound to. Without it, the grant covers every call of the tool.
    fn grant_subject(&self, action: &Action) -> Option<String> {
        action.effects.iter().find_map(Effect::target).map(|it| it.resolved.display().to_string())
    }

    fn run(&self, bench: &Bench<'_>, permit: Permit) -> Result<Done, Failure>;
}

pub(crate) enum Done {
    Result(ToolResult),
    /// A person's answer will be the result.
    Question(String),
    /// A child run's end will be the result.
    Child(Box<Task>),
    /// An agent CLI carries the call out, and reports its result.
    Outside,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nature {
    /// Doing it twice changes nothing, so it is repeated unasked after a crash.
    Read,
    /// It changes nothing here, but a server may act on it.
    Fetch,
    Effect,
    Question,
    Delegation,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asks {
    /// It only describes Sentinel's own side of the run, so `tools:` does not apply.
    Never,
    IfConfigured,
    UnlessConfigured,
    /// `tools:` can only switch it off.
    Always,
}

impl Tool {
    /// A tool whose arguments are the fields of `T`.
    pub(crate) fn of<T: Call + Serialize + DeserializeOwned + 'static>(
        name: &str,
        nature: Nature,
        description: &str,
        fields: &[Field<'_>],
    ) -> Self {
        Self::making(name, nature, description, fields, |call: T| call)
    }

    /// The same, for a call that needs more than its arguments.
    pub(crate) fn making<T: Serialize + DeserializeOwned, C: Call + 'static>(
        name: &str,
        nature: Nature,
        description: &str,
        fields: &[Field<'_>],
        make: impl Fn(T) -> C + Send + Sync + 'static,
    ) -> Self {
        let property = |&(name, kind, about): &Field<'_>| {
            let mut schema = if let Some(item) = kind.strip_suffix('s') {
                json!({"type": "array", "items": {"type": item}})
            } else {
                json!({"type": kind})
            };
            schema
                .as_object_mut()
                .into_iter()
                .filter(|_| !about.is_empty())
                .for_each(|it| _ = it.insert("description".into(), about.into()));
            (name.trim_end_matches('?').to_owned(), schema)
        };
        let properties: Map<_, _> = fields.iter().map(property).collect();
        let required: Vec<_> =
            fields.iter().map(|field| field.0).filter(|name| !name.ends_with('?')).collect();
        let parameters = match required.is_empty() {
            true => json!({"type": "object", "properties": properties}),
            false => json!({"type": "object", "properties": properties, "required": required}),
        };
        Self::new(
            ToolSpec { name: name.to_owned(), description: description.to_owned(), parameters },
            nature,
            move |mut arguments| {
                arguments.retain(|_, value| !value.is_null());
                let call = T::deserialize(Value::Object(arguments))?;
                let mut used = serde_json::to_value(&call)?;
                used.as_object_mut()
                    .into_iter()
                    .for_each(|fields| fields.retain(|_, value| !value.is_null()));
                Ok((Box::new(make(call)), used))
            },
        )
    }

    pub(crate) fn new(
        spec: ToolSpec,
        nature: Nature,
        parser: impl Fn(Map<String, Value>) -> serde_json::Result<(Box<dyn Call>, Value)>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let asks =
            if nature == Nature::Effect { Asks::UnlessConfigured } else { Asks::IfConfigured };
        Self { spec, nature, asks, is_repeatable: false, keywords: "", parser: Box::new(parser) }
    }

    pub(crate) fn asking(self, asks: Asks) -> Self {
        Self { asks, ..self }
    }

    pub(crate) fn routed_by(self, keywords: &'static str) -> Self {
        Self { keywords, ..self }
    }

    pub(crate) fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

    pub(crate) fn setting(&self, config: &Config) -> ToolSetting {
        match (self.asks, config.tool_setting(&self.spec.name)) {
            (Asks::Never, _) | (Asks::IfConfigured, None) => ToolSetting::Auto,
            (_, Some(setting)) => setting,
            (Asks::UnlessConfigured | Asks::Always, None) => ToolSetting::NeedsApproval,
        }
    }

    pub(super) fn parse(&self, text: &str) -> Result<(Box<dyn Call>, Value), Finding> {
        let text = if text.trim().is_empty() { "{}" } else { text };
        serde_json::from_str(text).and_then(&self.parser).map_err(|cause| {
            // The cause may quote a value, and that may be a file's content.
            let cause = cause.to_string();
            let around = cause.split_once('"').zip(cause.rsplit_once('"'));
            let cause = around.map_or(cause.clone(), |((start, _), (_, end))| {
                format!("{}{end}", start.trim_end())
            });
            let ToolSpec { name, parameters, .. } = &self.spec;
            let field =
                mistyped(text, parameters).map(|it| format!("`{it}`: ")).unwrap_or_default();
            invalid(
                format!("invalid arguments for `{name}`: {field}{cause}"),
                format!("send one JSON object that fits {parameters}"),
            )
        })
    }
}

impl Nature {
    pub(crate) fn is_parallel(self) -> bool {
        matches!(self, Self::Read | Self::Fetch)
    }

    /// Its own event, stored before anything happens, stands in for `ToolStarted`.
    pub(crate) fn is_handover(self) -> bool {
        matches!(self, Self::Question | Self::Delegation)
    }
}

impl From<ToolResult> for Done {
    fn from(result: ToolResult) -> Self {
        Self::Result(result)
    }
}

impl From<String> for Done {
    fn from(output: String) -> Self {
        ToolResult::new(Outcome::Ok, output).into()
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
            Some("array") => !value.is_array(),
            _ => false,
        }
    };
    serde_json::from_str::<Map<_, _>>(arguments).ok()?.into_iter().find(is_mistyped).map(|it| it.0)
}
