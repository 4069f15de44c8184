//! An add-on: a signed archive that holds one MCP server, with a configuration that no agent can write.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};
use sentinel_guard::read_yaml;
use sentinel_harness::mcp::Server;
use sentinel_harness::{Definition, Draft, HarnessError, Name, Settings};
use sentinel_leash::machine::{self, Favour};
use sentinel_policy::HostRule;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::release::{self, Manifest};
use crate::system::{self, at};
use crate::{HostError, broker};

pub(crate) const SYSTEM_SHELF: &str = "/opt/sentinel/addons";

/// `addon.yaml`, at the top of the archive.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Description {
    /// A word that starts with `./` is a file of the archive.
    command: Vec<String>,
    hosts: Vec<HostRule>,
    /// What its configuration starts as.
    config: String,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Listed {
    pub slug: Name,
    pub description: String,
    /// The version on offer.
    pub version: Option<String>,
    pub installed: bool,
    pub outdated: bool,
}

/// Those that are installed, and those that `offer` has.
pub fn list(settings: &Settings, offer: Option<&Manifest>) -> Vec<Listed> {
    let present = fs::read_dir(shelf(settings))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| it.file_name().to_str()?.parse().ok());
    let slugs = std::collections::BTreeSet::<Name>::from_iter(
        present.chain(offer.iter().flat_map(|it| it.addons.keys().cloned())),
    );
    let listed = |slug: Name| {
        let (offered, record) = (
            offer.and_then(|it| it.addons.get(&slug)),
            release::installed(&record(settings, &slug)),
        );
        Listed {
            description: offered.map(|it| it.description.clone()).unwrap_or_default(),
            version: offered.map(|it| it.version.to_string()),
            installed: record.is_some(),
            outdated: record.zip(offered).is_some_and(|(record, offered)| record != offered.sha256),
            slug,
        }
    };
    slugs.into_iter().map(listed).collect()
}

/// Puts its files in place, in one step. An existing configuration stays.
pub fn fetch(settings: &Settings, slug: &Name) -> Result<PathBuf, HostError> {
    let (shelf, config) = (shelf(settings), settings.addon_config(slug));
    if machine::is_in_use() {
        return broker::ask(&Favour::InstallAddon { slug: slug.to_string() }).map(|()| config);
    }
    let manifest = Manifest::fetch(settings)?;
    let artifact = manifest
        .addons
        .get(slug)
        .ok_or_else(|| HarnessError::NotFound { what: "addon", id: slug.to_string() })?;
    fs::create_dir_all(&shelf).map_err(at(&shelf))?;
    let (staging, place) = (artifact.unpack_in(settings, &shelf)?, shelf.join(slug));
    let description: Description = read_yaml(&staging.path().join("addon.yaml"))?;
    if description.command.is_empty() {
        return Err(HostError::invalid(
            "the add-on names no `command`",
            "nothing was installed; ask whoever publishes it",
        ));
    }
    if !config.exists() {
        sentinel_trail::publish(&config, description.config.as_bytes(), 0o640)
            .map_err(at(&config))?;
    }
    let how = if place.exists() { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
    rustix::fs::renameat_with(CWD, staging.path(), CWD, &place, how)
        .map_err(|it| at(&place)(it.into()))?;
    sentinel_trail::publish(
        &record(settings, slug),
        format!("{}\n", artifact.sha256).as_bytes(),
        0o644,
    )
    .map(|()| config)
    .map_err(at(&place))
}

/// Makes an MCP server of what [`fetch`] has put in place. Its tools still need approving.
pub fn register(settings: &Settings, slug: &Name) -> Result<Server, HostError> {
    let place = shelf(settings).join(slug);
    let Description { command, hosts, .. } = read_yaml(&place.join("addon.yaml"))?;
    let command = command.iter().map(|word| {
        word.strip_prefix("./").map_or(word.clone(), |file| place.join(file).display().to_string())
    });
    let fields = json!({"addon": true, "command": Vec::from_iter(command), "sandbox": {"read": [place], "hosts": hosts}});
    let draft = match Server::load(settings, slug) {
        Ok(known) if known.addon => Draft::change(settings, slug, fields)?,
        _ => Draft::create(settings, slug, fields)?,
    };
    Ok(Server::save(settings, draft)?)
}

/// Its configuration stays.
pub fn discard(settings: &Settings, slug: &Name) -> Result<(), HostError> {
    let place = shelf(settings).join(slug);
    if !place.exists() {
        return Err(HarnessError::NotFound { what: "addon", id: slug.to_string() }.into());
    }
    fs::remove_dir_all(&place).map_err(at(&place))?;
    system::remove(&record(settings, slug))
}

/// No sandbox can be shown anything within the state, so the code is kept elsewhere.
fn shelf(settings: &Settings) -> PathBuf {
    if settings.is_of_host() {
        Path::new(SYSTEM_SHELF).to_owned()
    } else {
        settings.places.home.join(".local/share/sentinel/addons")
    }
}

fn record(settings: &Settings, slug: &Name) -> PathBuf {
    settings.addon_config(slug).with_extension("artifact-sha256")
}
