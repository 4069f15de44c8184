//! The endpoints that Muzzle can inspect. There are no others.

use serde_json::Value;

use crate::api::Api;

/// Method, path, API, and whether a call uses tokens.
const ROUTES: &[(&str, &str, Api, bool)] = &[
    ("POST", "/v1/messages", Api::Anthropic, true),
    ("POST", "/v1/messages/count_tokens", Api::Anthropic, false),
    ("POST", "/v1/chat/completions", Api::Chat, true),
    ("POST", "/v1/embeddings", Api::Chat, true),
    ("GET", "/v1/models", Api::Chat, false),
    ("POST", "/v1/responses", Api::Responses, true),
    ("POST", "/v1/responses/compact", Api::Responses, true),
    ("POST", "/v1/responses/input_tokens", Api::Responses, false),
    ("GET", "/v1beta/models", Api::Gemini, false),
    ("POST", "/api/chat", Api::Ollama, true),
    ("POST", "/api/generate", Api::Ollama, true),
    ("POST", "/api/embed", Api::Ollama, true),
    ("POST", "/api/show", Api::Ollama, false),
    ("GET", "/api/tags", Api::Ollama, false),
    ("GET", "/api/version", Api::Ollama, false),
];

const GEMINI_STREAM: &str = "streamGenerateContent";
const GEMINI_METHODS: &[&str] = &["generateContent", GEMINI_STREAM, "countTokens"];

pub(super) struct Route {
    pub api: Api,
    pub is_billed: bool,
    /// Gemini names the model in the path.
    pub model: Option<String>,
    /// For Gemini, the part after the model.
    path: &'static str,
    query: String,
}

impl Route {
    pub(super) fn of(method: &str, target: &str) -> Option<Self> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        // Any other parameter could carry a key, or text that nothing has inspected.
        let is_known = |pair: &&str| match pair.split_once('=') {
            Some(("client_version", version)) => {
                version.bytes().all(|it| it.is_ascii_digit() || it == b'.')
            }
            _ => matches!(*pair, "beta=true" | "alt=sse"),
        };
        let query = query.split('&').filter(is_known).collect::<Vec<_>>().join("&");
        let matches = |known: &str| known == path || known.strip_prefix("/v1") == Some(path);
        if let Some(&(_, path, api, is_billed)) =
            ROUTES.iter().find(|it| it.0 == method && matches(it.1))
        {
            return Some(Self { api, is_billed, model: None, path, query });
        }
        let rest = path.strip_prefix("/v1beta/models/").or(path.strip_prefix("/v1/models/"))?;
        let (model, called) = rest.split_once(':').filter(|_| method == "POST")?;
        let path = *GEMINI_METHODS.iter().find(|it| **it == called)?;
        let is_plain = model.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
        (is_plain && (path != GEMINI_STREAM || query.contains("alt=sse"))).then(|| Self {
            api: Api::Gemini,
            is_billed: path != "countTokens",
            model: Some(model.to_owned()),
            path,
            query,
        })
    }

    pub(super) fn rename(&mut self, model: &str) {
        self.model.iter_mut().for_each(|it| model.clone_into(it));
    }

    /// Built from the table, so that nothing of the client's spelling reaches the provider.
    pub(super) fn target(&self) -> String {
        let model =
            self.model.as_ref().map(|it| format!("/v1beta/models/{it}:")).unwrap_or_default();
        let mark = if self.query.is_empty() { "" } else { "?" };
        [&model, self.path, mark, &self.query].concat()
    }

    pub(super) fn streams(&self, body: &Value) -> bool {
        let asked = body.get("stream").and_then(Value::as_bool);
        match self.path {
            GEMINI_STREAM => true,
            "/api/chat" | "/api/generate" => asked.unwrap_or(true),
            _ => self.is_billed && asked == Some(true),
        }
    }
}
