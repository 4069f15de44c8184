//! The variables that programs in a sandbox see.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::Path;

use sentinel_policy::Access;

use crate::{Plan, Reach, SandboxError};

/// Passed in as they are, together with `LC_*`. None holds a credential or names a host socket.
const INHERITED: &[&str] = &[
    "CI",
    "CLICOLOR",
    "COLORTERM",
    "COLUMNS",
    "EDITOR",
    "FORCE_COLOR",
    "LANG",
    "LANGUAGE",
    "LINES",
    "NO_COLOR",
    "PAGER",
    "PATH",
    "SHELL",
    "TERM",
    "TZ",
    "VISUAL",
];

/// Passed in when the certificates that they name can be read inside.
const CERTIFICATES: &[&str] = &[
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Environment {
    pub(crate) user: String,
    pub(crate) variables: BTreeMap<OsString, OsString>,
}

impl Environment {
    pub fn new(plan: &Plan, user: &str) -> Self {
        let passes = |(name, value): &(OsString, OsString)| {
            let name = name.to_str().unwrap_or_default();
            INHERITED.contains(&name)
                || name.starts_with("LC_")
                || CERTIFICATES.contains(&name)
                    && plan.reach(Path::new(value), Access::Read) == Reach::Shared
        };
        let user = user.replace(|it: char| !it.is_alphanumeric() && !"._-".contains(it), "");
        let mut variables = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
        variables.extend(env::vars_os().filter(passes));
        let mut environment = Self { user: user.clone(), variables };
        plan.variables.iter().for_each(|(name, value)| environment.set(name, value));
        environment.set("HOME", plan.home());
        environment.set("PWD", plan.workspace());
        environment.set("USER", &user);
        environment.set("LOGNAME", &user);
        environment
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// Applies `NAME` or `NAME=VALUE`, and returns the name and the value that it then has.
    pub fn grant<'a>(
        &mut self,
        grant: &'a str,
    ) -> Result<Option<(&'a str, OsString)>, SandboxError> {
        let (name, value) =
            grant.split_once('=').map_or((grant, None), |(name, value)| (name, Some(value)));
        if name.is_empty() || name.contains(char::is_whitespace) || grant.contains('\0') {
            return Err(SandboxError::Variable(name.to_owned()));
        }
        let Some(value) = value.map(OsString::from).or_else(|| env::var_os(name)) else {
            return Ok(None);
        };
        self.set(name, &value);
        Ok(Some((name, value)))
    }
}
