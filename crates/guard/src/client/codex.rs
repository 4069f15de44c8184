//! Whether Codex trusts our hook. It skips one that it does not, and says nothing.

use sentinel_policy::Digest;
use serde_json::{Map, Value, json};

use super::Settings;
use crate::files::{read_text, real};
use crate::{Client, GuardError, Places};

/// Codex keeps, under a handler's position, the digest of the definition that a person reviewed.
pub(crate) fn is_trusted(settings: &Settings, places: &Places) -> Result<bool, GuardError> {
    let Some((group, index)) = settings.position("PreToolUse", Client::Codex, places) else {
        return Ok(false);
    };
    let path = Client::Codex.home(places).join("config.toml");
    let config: Value = toml::from_str(&read_text(&path)?.unwrap_or_default())
        .map_err(|cause| GuardError::BadSettings { path, cause: cause.message().to_owned() })?;

    let mut handler: Map<_, _> =
        serde_json::from_value(Client::Codex.handler(places)).unwrap_or_default();
    handler.insert("async".to_owned(), false.into());
    handler.sort_keys();
    let digest = Digest::of(json!({"event_name": "pre_tool_use", "hooks": [handler]}).to_string());
    let is_accepted = |file: &std::path::Path| {
        let state = config
            .pointer("/hooks/state")?
            .get(format!("{}:pre_tool_use:{group}:{index}", file.display()))?;
        Some(
            *state.get("trusted_hash")? == format!("sha256:{digest}")
                && state.get("enabled").is_none_or(|it| it == true),
        )
    };
    let is_on = config.pointer("/features/hooks").is_none_or(|it| it == true);
    Ok(is_on && is_accepted(&settings.path).or(is_accepted(&real(&settings.path)?)) == Some(true))
}
