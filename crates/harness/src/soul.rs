//! Who an agent is, and what the head has learned about the operator.

use std::path::{Path, PathBuf};

use sentinel_guard::{Places, read_written};
use sentinel_policy::text::with_line_feeds;

use crate::{Agent, Definition, HarnessError, Name, Settings};

/// The soul that `default_soul` names unless it is set. It adds nothing to the usual instructions.
const PLAIN: &str = "assistant";

/// The operator's words: the profile's `soul`, else `default_soul`. Either may be the name of a
/// file in `<state>/souls`.
pub fn given(settings: &Settings, agent: &Agent) -> Result<String, HarnessError> {
    let default = settings.config.default_soul.as_deref().unwrap_or(PLAIN);
    let soul = Some(agent.soul.trim()).filter(|it| !it.is_empty()).unwrap_or(default);
    let file = |name: Name| settings.places.state.join("souls").join(name).with_extension("md");
    let named = soul.parse().ok().map(|name| read(&file(name))).transpose()?;
    Ok(named
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| if soul == PLAIN { "" } else { soul }.to_owned()))
}

/// What the agent has written about itself.
pub fn own_file(places: &Places, agent: &Name) -> PathBuf {
    Agent::file(places, agent).with_extension("soul.md")
}

pub fn operator_file(places: &Places) -> PathBuf {
    places.state.join("operator.md")
}

/// Empty when there is no such file.
pub fn read(file: &Path) -> Result<String, HarnessError> {
    Ok(with_line_feeds(read_written(file)?.unwrap_or_default().trim()))
}
