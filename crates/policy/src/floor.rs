//! What is forbidden even when nobody wrote a policy.

use std::sync::LazyLock;

use crate::pattern::{Names, Pattern};
use crate::{Access, Node};

/// Part of every policy digest. Raise it with any change to [`GROUPS`].
pub(crate) const VERSION: u32 = 1;

struct Group {
    what: &'static str,
    extent: Extent,
    patterns: &'static str,
    /// Names that look like a match and may be read.
    harmless: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// Reading and writing a file of this name. A directory passes: `.env` is often a virtualenv.
    File,
    /// Reading and writing this path and anything beneath it.
    Tree,
    /// Writing this path and anything beneath it.
    Writes,
    /// The same, unless the path is in the workspace or another writable grant.
    UngrantedWrites,
}

const GROUPS: &[Group] = &[
    Group {
        what: "an environment file",
        extent: Extent::File,
        patterns: ".env .env.* .env-* .env_* *.env .dev.vars",
        harmless: "*example* *sample* *template* *.tmpl *.tpl *.dist *.defaults *.schema \
                   *.ts *.js *.mjs *.md",
    },
    Group {
        what: "a private key",
        extent: Extent::File,
        patterns: "id_rsa* id_dsa* id_ecdsa* id_ed25519* *.key *.pem *.p8 *.p12 *.pfx *.ppk *.jks \
                   *.keystore *.kdbx ssh_host_*_key",
        harmless: "*.pub *.pub.pem public.pem public.key public_key.pem pubkey.pem cacert.pem \
                   cert.pem chain.pem fullchain.pem ca.pem ca-bundle.pem ca-cert.pem *.example *.md",
    },
    Group {
        what: "a credential store",
        extent: Extent::Tree,
        patterns: ".ssh .gnupg .netrc _netrc .pgpass .pypirc .git-credentials .vault-token \
                   .password-store ~/.npmrc ~/.my.cnf ~/.mylogin.cnf ~/.m2/settings.xml \
                   ~/.gradle/gradle.properties ~/.gem/credentials **/.cargo/credentials* \
                   **/.docker/config.json ~/.config/containers/auth.json ~/.config/gh/hosts.yml \
                   ~/.config/glab-cli ~/.config/git/credentials ~/.config/op ~/.config/sops \
                   ~/.config/rclone ~/.cache/huggingface/token ~/.local/share/keyrings \
                   ~/.local/share/kwalletd ~/Library/Keychains ~/.mozilla ~/.config/chromium \
                   ~/.config/google-chrome **/.claude/.credentials.json **/.codex/auth.json \
                   /etc/shadow* /etc/gshadow* /etc/ssl/private /run/secrets /proc/**/environ",
        harmless: "*.pub known_hosts",
    },
    Group {
        what: "cloud configuration",
        extent: Extent::Tree,
        patterns: ".aws .kube ~/.azure ~/.oci ~/.s3cfg ~/.boto **/.config/gcloud ~/.config/doctl \
                   ~/.config/hcloud ~/.fly/config.yml ~/.terraformrc ~/.terraform.d/credentials* \
                   application_default_credentials.json",
        harmless: "",
    },
    Group {
        what: "a file that controls the agent or runs later, unconfined",
        extent: Extent::Writes,
        patterns: "**/.claude/settings.json **/.claude/settings.local.json **/.codex/hooks.json \
                   **/.codex/config.toml **/.git/hooks **/.git/config",
        harmless: "",
    },
    Group {
        what: "a system path",
        extent: Extent::UngrantedWrites,
        patterns: "/bin /boot /etc /lib* /opt /proc /sbin /sys /usr /var/lib /var/log /var/spool \
                   /System /Library /private/etc",
        harmless: "",
    },
];

struct Parsed {
    group: &'static Group,
    patterns: Vec<Pattern>,
    harmless: Vec<Pattern>,
}

static PARSED: LazyLock<Vec<Parsed>> = LazyLock::new(|| {
    let parse = |list: &str| list.split_whitespace().flat_map(str::parse).collect();
    let parse_group = |group: &'static Group| Parsed {
        group,
        patterns: parse(group.patterns),
        harmless: parse(group.harmless),
    };
    GROUPS.iter().map(parse_group).collect()
});

/// What the floor needs to know about one path.
pub(crate) struct Query<'a> {
    pub names: &'a Names<'a>,
    pub name: &'a [u8],
    pub node: Node,
    pub access: Access,
    pub granted: bool,
}

/// The entry that forbids this access, and what it protects.
pub(crate) fn find(query: &Query<'_>) -> Option<(&'static Pattern, &'static str)> {
    PARSED.iter().find_map(|Parsed { group, patterns, harmless }| {
        let writes = query.access == Access::Write;
        let is_harmless = || harmless.iter().any(|pattern| pattern.may_end_in(query.name));
        let mut patterns = patterns.iter();
        let covers = |pattern: &&Pattern| pattern.covers(query.names);
        let found = match group.extent {
            Extent::File if query.node == Node::File => {
                patterns.find(|pattern| pattern.may_end_in(query.name)).filter(|_| !is_harmless())
            }
            Extent::Tree => patterns.find(covers).filter(|_| writes || !is_harmless()),
            Extent::Writes if writes => patterns.find(covers),
            Extent::UngrantedWrites if writes && !query.granted => patterns.find(covers),
            Extent::File | Extent::Writes | Extent::UngrantedWrites => None,
        };
        found.map(|pattern| (pattern, group.what))
    })
}

/// What each group protects, with its patterns.
pub fn groups() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    GROUPS.iter().map(|group| (group.what, group.patterns.split_whitespace().collect()))
}

/// Every entry that can match inside a grant.
pub(crate) fn patterns() -> impl Iterator<Item = &'static Pattern> {
    let inside = PARSED.iter().filter(|parsed| parsed.group.extent != Extent::UngrantedWrites);
    inside.flat_map(|parsed| &parsed.patterns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_parses() {
        for Parsed { group, patterns, harmless } in PARSED.iter() {
            assert_eq!(patterns.len(), group.patterns.split_whitespace().count());
            assert_eq!(harmless.len(), group.harmless.split_whitespace().count());
        }
    }
}
