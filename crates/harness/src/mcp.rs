//! MCP servers: `<state>/mcp/NAME/server.yaml`, and the definitions that a person has approved.

mod connection;
mod program;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use sentinel_guard::Places;
pub use sentinel_mcp::{Reply, ToolDefinition};
use sentinel_policy::document::Grants;
use sentinel_policy::mask::Masker;
use sentinel_policy::yaml::or_default;
use sentinel_policy::{Digest, Endpoint};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use ureq::http::{HeaderName, HeaderValue};

pub use self::connection::Connection;
use crate::authored::{MAX_NAME_BYTES, MAX_SECONDS};
use crate::{Definition, Draft, Flaw, HarnessError, Name, Settings, kept, models, undo};

const DEFAULT_SECONDS: u64 = 60;
const MAX_SERVER_NAME_BYTES: usize = 32;

/// When it is serialised, whatever may be a credential is left out.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub name: Name,
    pub enabled: bool,
    /// Its tools are offered to runs that nobody follows, too.
    pub unattended: bool,
    #[serde(deserialize_with = "or_default", serialize_with = "masked")]
    pub command: Vec<String>,
    #[serde(deserialize_with = "or_default", serialize_with = "names")]
    pub env: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default", serialize_with = "masked")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub sandbox: Grants,
    #[serde(serialize_with = "origin")]
    pub url: Option<String>,
    #[serde(deserialize_with = "or_default", serialize_with = "names")]
    pub headers: BTreeMap<String, String>,
    /// Seconds for its start, and for each call.
    pub timeout: u64,
    /// It came as an add-on, and gets the text of that add-on's configuration.
    pub addon: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Approved {
    tools: Vec<ToolDefinition>,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            name: Name::default(),
            enabled: true,
            addon: false,
            unattended: false,
            command: Vec::new(),
            env: BTreeMap::new(),
            sandbox: Grants::default(),
            url: None,
            headers: BTreeMap::new(),
            timeout: DEFAULT_SECONDS,
        }
    }
}

impl Definition for Server {
    const WHAT: &str = "MCP server";
    const FOLDER: &str = "mcp";
    const FILE: Option<&str> = Some("server.yaml");

    fn name_mut(&mut self) -> &mut Name {
        &mut self.name
    }

    fn check(&self, _: &Settings) -> Result<(), Flaw> {
        let (name, is_remote) = (&*self.name, self.url.is_some());
        let is_header = |(name, value): (&String, &String)| {
            HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
        };
        let is_variable = |name: &String| !name.is_empty() && !name.contains(['=', ' ']);
        let rules = [
            (
                "name",
                name.len() <= MAX_SERVER_NAME_BYTES
                    && !format!("{name}_").contains("__")
                    && name != "sentinel-uploads",
                "use up to 32 characters, with no `__`, no `_` at the end, and not `sentinel-uploads`",
            ),
            (
                "command",
                self.command.is_empty() == is_remote,
                "give either `command: [program, argument]` or `url`",
            ),
            (
                "url",
                self.url.iter().all(|it| Endpoint::of_url(it).is_ok()),
                "write it like `https://mcp.example.org/mcp`",
            ),
            (
                "headers",
                self.headers.iter().all(|it| is_remote && is_header(it)),
                "they go with `url`, each as a name and one line of text",
            ),
            (
                "env",
                self.env.keys().all(|it| !is_remote && is_variable(it)),
                "it goes with `command`, like `env: {NAME: value}`",
            ),
            ("sandbox", !is_remote || self.sandbox == Grants::default(), "it goes with `command`"),
            ("timeout", (1..=MAX_SECONDS).contains(&self.timeout), "write 1 to 3600 seconds"),
        ];
        rules.iter().find(|rule| !rule.1).map_or(Ok(()), |(key, _, help)| {
            Err(Flaw::new(*key, format!("`{key}` is missing or unusable"), *help))
        })
    }

    /// Its approvals and its workspace go too.
    fn remove(settings: &Settings, name: &Name) -> Result<(), HarnessError> {
        if !Self::names(&settings.places).contains(name) {
            return Err(HarnessError::NotFound { what: Self::WHAT, id: name.to_string() });
        }
        settings.record_change(format!("remove the {} {name}", Self::WHAT))?;
        kept::discard(&folder(&settings.places, name))
    }
}

impl Server {
    /// Saves a server without starting it. No tool of it is approved yet.
    pub fn save(settings: &Settings, draft: Draft<Self>) -> Result<Self, HarnessError> {
        // The folder is private, so nobody else can open the file before its mode is set.
        let server = draft.save(settings)?;
        let file = Self::file(&settings.places, &server.name);
        fs::set_permissions(&file, Permissions::from_mode(0o600))
            .map_err(HarnessError::at(&file))?;
        Ok(server)
    }

    /// The only definitions that a model is shown.
    pub fn approved(&self, places: &Places) -> Result<Vec<ToolDefinition>, HarnessError> {
        kept::read(&self.approvals(places)).map(|it: Approved| it.tools)
    }

    /// Approves these definitions, which a person has seen, and no others.
    pub fn trust(&self, settings: &Settings, tools: &[ToolDefinition]) -> Result<(), HarnessError> {
        self.approve(settings, tools, |_| false)
    }

    pub(crate) fn approve(
        &self,
        settings: &Settings,
        tools: &[ToolDefinition],
        stays: impl Fn(&ToolDefinition) -> bool,
    ) -> Result<(), HarnessError> {
        let digest = Digest::of(serde_json::to_vec(tools)?);
        let what =
            format!("approve {} tools of the MCP server {}: {digest}", tools.len(), self.name);
        kept::change(settings, &self.approvals(&settings.places), what, |it: &mut Approved| {
            it.tools.retain(stays);
            it.tools.extend_from_slice(tools);
        })
    }

    /// `mcp__SERVER__TOOL`. Where providers would refuse that, a digest keeps the names apart.
    pub fn tool_name(&self, tool: &str) -> String {
        let whole = format!("mcp__{}__{tool}", self.name);
        let mut plain = whole.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
        if plain != whole || plain.len() > MAX_NAME_BYTES {
            let digest = Digest::of(tool).short();
            plain.truncate(MAX_NAME_BYTES - 9);
            plain = format!("{plain}_{digest:.8}");
        }
        plain
    }

    /// How `now` differs from the approved definitions, as a patch. It is empty if none does.
    pub fn changes(&self, approved: &[ToolDefinition], now: &[ToolDefinition]) -> String {
        let text = |it: &ToolDefinition| format!("{}\n{:#}\n", it.description, it.parameters);
        let patch = |tool: &ToolDefinition| {
            let before = approved.iter().find(|it| it.name == tool.name).map(text);
            undo::patch(&self.tool_name(&tool.name), &before.unwrap_or_default(), &text(tool))
        };
        now.iter().filter(|it| !approved.contains(it)).map(patch).collect()
    }

    fn approvals(&self, places: &Places) -> PathBuf {
        folder(places, &self.name).join("approved.json")
    }

    fn time(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }
}

fn folder(places: &Places, name: &Name) -> PathBuf {
    places.state.join(Server::FOLDER).join(name)
}

fn names<S: Serializer>(map: &BTreeMap<String, String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(map.keys())
}

fn origin<S: Serializer>(url: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_deref().map(models::origin).serialize(serializer)
}

fn masked<S: Serializer>(field: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
    let mut value: Value = serde_json::to_value(field).unwrap_or_default();
    Masker::default().strings(&mut value);
    value.serialize(serializer)
}
