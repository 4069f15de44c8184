//! `sentinel.yaml`. Every key is optional, and so is the file.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use sentinel_guard::{GuardError, Places, read_yaml};
use sentinel_muzzle::{Dialect, Overrides, Price, Provider};
use sentinel_policy::document::{Document, Enforcement, Grants, Rules};
use sentinel_policy::yaml::{self, or_default};
use sentinel_policy::{Endpoint, HostError};
use sentinel_sandbox::Quota;
use serde::{Deserialize, Serialize};

use crate::budget::Budgets;
use crate::{HarnessError, tools};

/// Enough for a parallel build with its threads, and far from what stops a machine.
pub(crate) const DEFAULT_TASKS: u64 = 4096;

/// Tools that a configuration may name although this release does not have them.
const LATER_TOOLS: &[&str] =
    &["web_search", "remember", "recall", "edit_soul", "update_user", "request_review"];

/// The configuration, and the places that follow from it.
pub struct Settings {
    pub places: Places,
    pub(crate) config: Config,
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
    pub default_agent: Option<String>,
    pub default_leader_model: Option<String>,
    pub reasoning_default: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub tools: BTreeMap<ToolName, ToolSetting>,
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

    // This release does not provide it. Asking for it is reported.
    leashed_user: Option<String>,

    // Checked, and without effect in this release.
    run_mirror: Option<bool>,
    phone_home: Option<PhoneHome>,
    default_soul: Option<String>,
    default_worker_model: Option<String>,
    subagent_disposition: Option<Disposition>,
    tool_routing: Option<Routing>,
    max_parallel_members: Option<NonZeroU32>,
    max_delegations_per_round: Option<NonZeroU32>,
    auto_resume: Option<bool>,
    backup_retention: Option<u32>,
    allow_cli_runtime: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Profile {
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

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolSetting {
    Auto,
    NeedsApproval,
    Deny,
    /// Asks a person who is present, and is denied when nobody is.
    InteractiveOnly,
}

/// A key of `tools:`. A misspelt one would leave the real tool at its default without a word.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ToolName(String);

/// In bytes.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Size(u64);

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Url(pub String);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PhoneHome {
    Automatic,
    OnDemand,
    Disabled,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Disposition {
    Discard,
    Save,
    Ask,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Routing {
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
        Ok(Self { places, config })
    }

    /// The protections that the configuration asks for, or switches off, and that a run will lack.
    /// A strict profile runs nothing without them.
    pub(crate) fn gaps(&self) -> Result<Vec<&'static str>, HarnessError> {
        let config = &self.config;
        let is_other_user = |user: &String| *user != sentinel_guard::Recorder::user();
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

    pub(crate) fn tool_setting(&self, tool: &str) -> ToolSetting {
        let default = match tool {
            "write_file" | "edit_file" | "run_command" => ToolSetting::NeedsApproval,
            _ => ToolSetting::Auto,
        };
        self.tools.get(&ToolName(tool.to_owned())).copied().unwrap_or(default)
    }
}

impl TryFrom<String> for ToolName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_extension = name.starts_with("mcp__") || name.starts_with("ds__");
        if is_extension
            || tools::NAMES.contains(&name.as_str())
            || LATER_TOOLS.contains(&name.as_str())
        {
            return Ok(Self(name));
        }
        Err(yaml::unknown("tool", &name, tools::NAMES))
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
