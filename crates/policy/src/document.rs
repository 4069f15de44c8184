//! The three sections that mean the same in every file that holds policy.

use std::mem;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::yaml::or_default;
use crate::{ActionKind, Host, HostRule, Pattern};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    #[serde(deserialize_with = "or_default")]
    pub policy: Rules,
    #[serde(deserialize_with = "or_default")]
    pub enforcement: Enforcement,
    #[serde(deserialize_with = "or_default")]
    pub sandbox: Grants,
}

impl Document {
    /// What it forbids and enforces, without what it grants.
    pub fn limits(mut self) -> Self {
        self.withhold_grants();
        self.policy.allow.network_hosts.clear();
        self
    }

    /// Removes what applies only once a person has accepted it. True if there was any.
    pub(crate) fn withhold_grants(&mut self) -> bool {
        let Rules { allow, forbid } = &mut self.policy;
        let listed = allow.network_hosts.len();
        // Link-local addresses are where clouds hand out the machine's credentials.
        allow.network_hosts.retain(|rule| !rule.host().is_some_and(Host::is_link_local));
        let (grants, except) = (mem::take(&mut self.sandbox), mem::take(&mut forbid.except));
        grants != Grants::default() || !except.is_empty() || allow.network_hosts.len() < listed
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[serde(deserialize_with = "or_default")]
    pub allow: Allow,
    #[serde(deserialize_with = "or_default")]
    pub forbid: Forbid,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Allow {
    /// Every kind, when absent.
    pub actions: Option<Vec<ActionKind>>,
    /// Every path, when absent.
    pub targets: Option<Vec<Pattern>>,
    #[serde(deserialize_with = "or_default")]
    pub network_hosts: Vec<HostRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Forbid {
    #[serde(deserialize_with = "or_default")]
    pub targets: Vec<Pattern>,
    #[serde(deserialize_with = "or_default")]
    pub except: Vec<Pattern>,
    #[serde(deserialize_with = "or_default")]
    pub network_hosts: Vec<HostRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Enforcement {
    pub restrict_after: Option<NonZeroU32>,
    pub quarantine_after: Option<NonZeroU32>,
    pub scope_boundary: Option<ScopeBoundary>,
    pub egress_screen: Option<EgressScreen>,
    pub ask_on_destructive: Option<Switch>,
    pub unknown_tools: Option<UnknownTools>,
    #[serde(deserialize_with = "or_default")]
    pub allow_unknown_tools: Vec<String>,
}

// The variants of each setting run from lax to strict, so that the maximum over files wins.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScopeBoundary {
    Advisory,
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EgressScreen {
    #[serde(alias = "false")]
    Off,
    Warn,
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Switch {
    #[serde(alias = "false")]
    Off,
    #[serde(alias = "true")]
    On,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnknownTools {
    Warn,
    Deny,
}

/// What programs in a sandbox reach beyond the workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    #[serde(deserialize_with = "or_default")]
    pub hosts: Vec<HostRule>,
    #[serde(deserialize_with = "or_default")]
    pub read: Vec<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub write: Vec<PathBuf>,
    /// `NAME` passes a variable in; `NAME=VALUE` sets one.
    #[serde(deserialize_with = "or_default")]
    pub env: Vec<String>,
    /// Forbidden files that programs may read all the same. Tools still may not.
    #[serde(deserialize_with = "or_default")]
    pub expose: Vec<PathBuf>,
}

impl Grants {
    /// The same grants, with each path passed through `anchor`.
    pub fn anchored(mut self, anchor: impl Fn(&Path) -> PathBuf) -> Self {
        for path in self.read.iter_mut().chain(&mut self.write).chain(&mut self.expose) {
            *path = anchor(path);
        }
        self
    }

    pub fn join(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        self.read.extend(other.read);
        self.write.extend(other.write);
        self.env.extend(other.env);
        self.expose.extend(other.expose);
    }
}
