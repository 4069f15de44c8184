use sentinel_policy::{Endpoint, Finding, Host, HostRule, Reason};

/// Why Leash turned a look-up or a connection away.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// A look-up, which names no port.
    UnlistedName(Host),
    Unlisted(Endpoint),
    Forbidden(Endpoint, HostRule),
    /// The first is allowed, but leads only to the second.
    Internal(Endpoint, Endpoint),
    Console(Endpoint),
    /// The connection is to this endpoint, and what it carries is not.
    Mismatch(Endpoint, String),
}

impl Refusal {
    pub fn destination(&self) -> String {
        match self {
            Self::UnlistedName(host) => host.to_string(),
            Self::Unlisted(endpoint)
            | Self::Forbidden(endpoint, _)
            | Self::Internal(endpoint, _)
            | Self::Console(endpoint)
            | Self::Mismatch(endpoint, _) => endpoint.to_string(),
        }
    }

    /// The entry that would let it through, if any would.
    pub fn missing_grant(&self) -> Option<String> {
        match self {
            Self::UnlistedName(host) => Some(host.to_string()),
            Self::Unlisted(endpoint) | Self::Internal(_, endpoint) => {
                Some(endpoint.rule().to_string())
            }
            Self::Forbidden(..) | Self::Console(_) | Self::Mismatch(..) => None,
        }
    }

    /// `key` is the setting that lists the hosts of whoever was refused.
    pub fn finding(&self, key: &str) -> Finding {
        let destination = self.destination();
        let grant =
            format!("a person can add `{}` to `{key}`", self.missing_grant().unwrap_or_default());
        match self {
            Self::UnlistedName(_) | Self::Unlisted(_) => Finding::new(
                Reason::UnlistedHost,
                key,
                format!("host `{destination}` is not allowed"),
                grant,
            ),
            Self::Forbidden(_, rule) => Finding::new(
                Reason::ForbiddenHost,
                format!("policy.forbid.networkHosts `{rule}`"),
                format!("host `{destination}` is forbidden"),
                "a person can remove that entry from `policy.forbid.networkHosts`",
            ),
            Self::Internal(_, address) => Finding::new(
                Reason::InternalAddress,
                key,
                format!("`{destination}` leads to the internal address `{}`", address.host),
                grant,
            ),
            Self::Console(_) => Finding::new(
                Reason::InternalAddress,
                "built-in floor",
                format!("`{destination}` is the port of Sentinel's console or API"),
                "it is never granted; move your server to another port",
            ),
            Self::Mismatch(_, carried) => Finding::new(
                Reason::HostMismatch,
                key,
                format!("a connection to `{destination}` carried {carried}"),
                "connect to each host by its own name",
            ),
        }
    }
}
