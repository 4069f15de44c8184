//! `sentinel.yaml`. Every key is optional, and so is the file.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sentinel_guard::{GuardError, Identity, Places, Recorder, SYSTEM_DIRECTORY, read_yaml, record};
use sentinel_leash::machine;
use sentinel_muzzle::{Dialect, Overrides, Price, Provider};
use sentinel_policy::document::{Document, Enforcement, Grants, Rules};
use sentinel_policy::yaml::{self, or_default};
use sentinel_policy::{Endpoint, HostError};
use sentinel_sandbox::Quota;
use serde::{Deserialize, Serialize};

use crate::budget::Budgets;
use crate::definition::Blank;
use crate::notify::Channel;
use crate::run::TRAIL;
use crate::search::WebSearch;
use crate::{HarnessError, Name, agent, tools};

/// Enough for a parallel build with its threads, and far from what stops a machine.
pub(crate) const DEFAULT_TASKS: u64 = 4096;

/// The configuration, and the places that follow from it.
#[derive(Clone)]
pub struct Settings {
    pub places: Places,
    /// Who is acting, when that is not simply this process's account: a token's name.
    pub actor: Option<String>,
    pub(crate) config: Arc<Config>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub data_root: Option<PathBuf>,
    pub profile: Profile,
    pub muzzle_enabled: Option<bool>,
    pub muzzle_endpoint: Option<Url>,
    #[serde(deserialize_with = "or_default")]
    pub models: Vec<Alias>,
    #[serde(deserialize_with = "or_default")]
    pub muzzle: Overrides,
    #[serde(deserialize_with = "or_default")]
    pub budgets: Budgets,
    pub web_search: Option<WebSearch>,
    default_agent: Blank<Name>,
    pub default_soul: Option<String>,
    pub default_worker_model: Blank<String>,
    #[serde(deserialize_with = "or_default")]
    pub subagent_disposition: Disposition,
    #[serde(deserialize_with = "or_default")]
    pub tool_routing: Routing,
    pub max_parallel_members: Option<NonZeroU32>,
    pub max_delegations_per_round: Option<NonZeroU32>,
    auto_resume: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub repeatable: Vec<ToolName>,
    pub default_leader_model: Option<String>,
    pub reasoning_default: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub tools: BTreeMap<ToolName, ToolSetting>,
    pub allow_cli_runtime: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub notifications: Vec<Channel>,
    public_url: Option<Url>,
    pub max_steps: Option<NonZeroU32>,
    pub fs_sandbox: Option<bool>,
    pub undo: Option<bool>,
    run_memory_max: Option<Size>,
    run_tasks_max: Option<NonZeroU32>,
    #[serde(deserialize_with = "or_default")]
    policy: Rules,
    #[serde(deserialize_with = "or_default")]
    enforcement: Enforcement,
    #[serde(deserialize_with = "or_default")]
    sandbox: Grants,

    leashed_user: Option<String>,
    phone_home: Option<PhoneHome>,
    release_url: Option<Url>,
    release_key: Option<String>,
    backup_retention: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    pub retention: crate::gc::Retention,
    /// Accepted, and needless: the database is the only record.
    run_mirror: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Development,
    Production,
    Airgapped,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Alias {
    pub name: String,
    pub provider: Provider,
    pub model: String,
    pub endpoint: Option<Url>,
    pub api_key_env: Option<String>,
    pub context_tokens: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub api: Option<Dialect>,
    pub reasoning: Option<bool>,
    /// Seconds for which the server may send nothing.
    pub timeout: Option<NonZeroU32>,
    pub price: Option<Price>,
    pub fallbacks: Option<Vec<String>>,
    pub muzzle: Option<Overrides>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolSetting {
    Auto,
    NeedsApproval,
    Deny,
    /// Asks a person who is present, and is denied when nobody is.
    InteractiveOnly,
}

/// A tool's name, or the start of some and then `*`. A misspelt one would leave the real tool at
/// its default without a word.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ToolName(String);

/// In bytes.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Size(pub u64);

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Url(pub String);

/// Whether the release server is contacted unasked, when asked, or never.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PhoneHome {
    Automatic,
    OnDemand,
    Disabled,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Disposition {
    #[default]
    Discard,
    Save,
    Ask,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Routing {
    #[default]
    #[serde(alias = "false")]
    Off,
    Keyword,
}

impl Settings {
    pub fn load() -> Result<Self, HarnessError> {
        let places = Places::discover()?;
        let config = places.config.as_deref().map(read_yaml).transpose()?.unwrap_or_default();
        Self::new(places, config)
    }

    /// The settings that `text` would give if it were saved as the configuration, `file`.
    pub fn of_text(file: &Path, text: &str) -> Result<Self, HarnessError> {
        let config = yaml::parse(file, text.as_bytes()).map_err(GuardError::from)?;
        Self::new(Places { config: Some(file.to_owned()), ..Places::discover()? }, config)
    }

    fn new(mut places: Places, config: Config) -> Result<Self, HarnessError> {
        if let Some(data_root) = &config.data_root {
            places.relocate(data_root)?;
        }
        Ok(Self { places, actor: None, config: config.into() })
    }

    /// The head agent's name.
    pub fn head(&self) -> Name {
        self.config.default_agent.0.clone().or_else(|| "main".parse().ok()).unwrap_or_default()
    }

    /// Whether a run that has lost its process goes on unasked.
    pub fn auto_resumes(&self) -> bool {
        self.config.auto_resume != Some(false)
    }

    /// Where people reach the console, without a final slash.
    pub fn public_url(&self) -> Option<&str> {
        self.config.public_url.as_ref().map(|url| url.0.trim_end_matches('/'))
    }

    pub fn profile(&self) -> Profile {
        self.config.profile
    }

    pub fn leashed_user(&self) -> Option<&str> {
        self.config.leashed_user.as_deref()
    }

    /// Whether these are the settings of an installed host.
    pub fn is_of_host(&self) -> bool {
        self.leashed_user().is_some()
            && self.places.config.as_deref().and_then(Path::parent)
                == Some(Path::new(SYSTEM_DIRECTORY))
    }

    /// Where the records and add-ons' settings are, which on an installed host are root's.
    pub fn own_directory(&self) -> &Path {
        if self.is_of_host() { Path::new(SYSTEM_DIRECTORY) } else { &self.places.state }
    }

    pub fn addon_config(&self, slug: &Name) -> PathBuf {
        self.own_directory().join("addons").join(slug).with_extension("yaml")
    }

    pub fn phone_home(&self) -> PhoneHome {
        if self.profile() == Profile::Airgapped {
            PhoneHome::Disabled
        } else {
            self.config.phone_home.unwrap_or(PhoneHome::Automatic)
        }
    }

    pub fn release_url(&self) -> Option<&str> {
        self.config.release_url.as_ref().map(|it| it.0.as_str())
    }

    pub fn release_key(&self) -> Option<&str> {
        self.config.release_key.as_deref()
    }

    pub fn backup_retention(&self) -> usize {
        self.config.backup_retention.unwrap_or(7) as usize
    }

    pub fn has_run_mirror(&self) -> bool {
        self.config.run_mirror.is_some()
    }

    pub fn real_name(&self, name: &Name) -> Name {
        if &**name == agent::HEAD { self.head() } else { name.clone() }
    }

    /// The operator's own policy and grants.
    pub fn document(&self) -> Document {
        self.config.document()
    }

    /// The tools that people usually rule on, and any others under `tools:`, each with its setting.
    pub fn tool_settings(&self) -> BTreeMap<String, String> {
        let named = self.config.tools.iter().map(|(name, setting)| (name.0.clone(), *setting));
        let usual =
            tools::usual().into_iter().map(|it| (it.spec.name.clone(), it.setting(&self.config)));
        usual
            .chain(named)
            .map(|(name, setting)| (name, sentinel_policy::text::word(&setting)))
            .collect()
    }

    /// What `tools:` says of one tool, by its name or by a pattern.
    pub fn configured_setting(&self, tool: &str) -> Option<String> {
        self.config.tool_setting(tool).map(|it| sentinel_policy::text::word(&it))
    }

    pub fn data_root(&self) -> Option<PathBuf> {
        let Places { config, home, .. } = &self.places;
        let base = config.as_deref().and_then(Path::parent).unwrap_or(home);
        self.config.data_root.as_ref().map(|it| sentinel_policy::path::absolute(it, base, home))
    }

    /// Who answers, steers and changes things in this process or request.
    pub fn person(&self) -> String {
        self.actor.clone().unwrap_or_else(|| Recorder::user().to_owned())
    }

    pub(crate) fn identity(&self, agent: &str) -> Identity {
        Identity { by: self.actor.clone(), ..Identity::of(agent) }
    }

    /// Puts on the trail what the person is about to change.
    pub fn record_change(&self, what: String) -> Result<(), HarnessError> {
        let recorder = Recorder::open(&self.places, TRAIL, self.identity("operator"))?;
        Ok(recorder.record(record::Event::Change { what })?)
    }

    /// The protections that the configuration asks for, or switches off, and that a run will lack.
    /// A strict profile runs nothing without them.
    pub fn gaps(&self) -> Result<Vec<&'static str>, HarnessError> {
        let config = &self.config;
        let is_other_user = |user: &String| *user != Recorder::user();
        let gaps = [
            (config.fs_sandbox == Some(false), "`fs_sandbox: false` switches Landlock off"),
            (
                config.muzzle_enabled == Some(false),
                "`muzzle_enabled: false` asks for no inspection of model traffic",
            ),
            (
                config.leashed_user.as_ref().is_some_and(is_other_user),
                "`leashed_user` is not the user who is running this",
            ),
        ];
        let gaps: Vec<_> =
            gaps.into_iter().filter_map(|(found, gap)| found.then_some(gap)).collect();
        match gaps.first() {
            Some(gap) if config.profile != Profile::Development => Err(HarnessError::Config {
                file: self.places.config.clone().unwrap_or_default(),
                problem: format!("{gap}, and a strict profile refuses that"),
                help: "remove the key, or set `profile: development`".to_owned(),
            }),
            _ => Ok(gaps),
        }
    }

    /// A strict profile starts a sandbox only with the gateway and the firewall behind it.
    pub(crate) fn require_depth(&self) -> Result<(), HarnessError> {
        let cause = match machine::is_in_use() {
            _ if self.config.profile == Profile::Development => return Ok(()),
            true => machine::ask_broker(&machine::Favour::Firewall)
                .err()
                .map(|it| format!("the firewall's rule cannot be confirmed ({it})")),
            false => Some("this is not the leashed user of a running host".to_owned()),
        };
        cause.map_or(Ok(()), |cause| Err(HarnessError::Config {
            file: self.places.config.clone().unwrap_or_default(),
            problem: format!("{cause}, and a strict profile refuses that"),
            help: "`sudo sentinel init --leash USER` installs and starts one; or set `profile: development`".to_owned(),
        }))
    }

    /// The gap that the lack of user namespaces is.
    pub(crate) fn reduced_mode(&self, obstacle: &str) -> Result<String, HarnessError> {
        if self.config.profile != Profile::Development {
            return Err(HarnessError::Config {
                file: self.places.config.clone().unwrap_or_default(),
                problem: format!(
                    "user namespaces are withheld ({obstacle}), and a strict profile refuses the reduced mode"
                ),
                help: "`sentinel doctor` says how to get the full mode".to_owned(),
            });
        }
        Ok("user namespaces are withheld, so this is the reduced mode: programs see the names of files and processes outside, and have no /tmp; `sentinel doctor` says how to get the full mode".to_owned())
    }
}

impl Config {
    pub(crate) fn document(&self) -> Document {
        Document {
            policy: self.policy.clone(),
            enforcement: self.enforcement.clone(),
            sandbox: self.sandbox.clone(),
        }
    }

    pub(crate) fn quota(&self) -> Quota {
        Quota {
            memory_bytes: self.run_memory_max.as_ref().map(|size| size.0),
            tasks: Some(self.run_tasks_max.map_or(DEFAULT_TASKS, |it| it.get().into())),
        }
    }

    /// The setting under the tool's own name, or else under the longest pattern that covers it.
    pub(crate) fn tool_setting(&self, tool: &str) -> Option<ToolSetting> {
        let covering = self.tools.iter().filter(|(name, _)| name.covers(tool));
        covering.max_by_key(|(name, _)| (name.0 == tool, name.0.len())).map(|(_, setting)| *setting)
    }
}

impl ToolName {
    pub(crate) fn every() -> Self {
        Self("*".to_owned())
    }

    pub(crate) fn covers(&self, tool: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == tool, |start| tool.starts_with(start))
    }
}

impl std::fmt::Display for ToolName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl TryFrom<String> for ToolName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let name = Self(name);
        let is_extension = ["mcp__", "ds__", "tool__"].iter().any(|it| name.0.starts_with(it));
        if is_extension || tools::NAMES.iter().any(|it| name.covers(it)) {
            return Ok(name);
        }
        Err(yaml::unknown("tool", &name.0, tools::NAMES))
    }
}

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.to_uppercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power =
            ["", "K", "M", "G", "T"].iter().position(|it| *it == unit.trim_end_matches(['I', 'B']));
        let bytes = number
            .trim()
            .parse::<f64>()
            .ok()
            .zip(power)
            .map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64);
        bytes
            .filter(|bytes| *bytes >= 16 << 20)
            .map(Self)
            .ok_or("write a size of at least 16M, like `512M` or `2G`")
    }
}

impl TryFrom<String> for Url {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        Endpoint::of_url(&text).map(|_| Self(text))
    }
}
