mod decide;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::document::{Document, Grants};
use crate::pattern::Names;
use crate::{Digest, Effect, Endpoint, Finding, HostRule, Pattern, Reason, Target};
use crate::{floor, path, text};

/// The built-in floor and every file that applies, as one set of rules.
#[derive(Clone, Debug)]
pub struct Policy {
    lent: Vec<PathBuf>,
    entrusted: Vec<PathBuf>,
    /// Directories with rules of their own, or with unreadable ones.
    respected: Vec<(PathBuf, Option<Vec<Layer>>)>,
    layers: Vec<Layer>,
    withheld: Vec<PathBuf>,
    locations: Locations,
    digest: Digest,
}

/// One file's share of a policy.
#[derive(Clone, Debug)]
pub struct Layer {
    pub file: PathBuf,
    /// Where the file's relative paths start.
    pub base: PathBuf,
    pub trust: Trust,
    pub document: Document,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// The operator's file, or one that a person has accepted.
    Accepted,
    /// It came with the project, so its `sandbox:` and `forbid.except` grant nothing.
    Unaccepted,
}

/// The places that rules refer to. All are absolute and free of symlinks.
#[derive(Clone, Debug, Default)]
pub struct Locations {
    pub home: PathBuf,
    pub project: PathBuf,
    /// The workspace and other writable grants.
    pub writable: Vec<PathBuf>,
    /// Sentinel's state and configuration.
    pub private: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// Anything that is not known to be a directory.
    File,
    Directory,
}

impl Policy {
    pub const FILE_NAME: &str = ".sentinel.yaml";

    pub fn new(mut layers: Vec<Layer>, locations: Locations) -> Self {
        let mut withheld = Vec::new();
        for layer in layers.iter_mut().filter(|layer| layer.trust == Trust::Unaccepted) {
            withheld.extend(layer.document.withhold_grants().then(|| layer.file.clone()));
        }
        withheld.sort();
        withheld.dedup();
        let mut policy = Self {
            lent: Vec::new(),
            entrusted: Vec::new(),
            respected: Vec::new(),
            layers,
            withheld,
            locations,
            digest: Digest::of(""),
        };
        policy.revise(|_| {});
        policy
    }

    /// Changes the layers. One that is added is taken as accepted.
    pub fn revise(&mut self, change: impl FnOnce(&mut Vec<Layer>)) {
        change(&mut self.layers);
        let documents: Vec<_> = self.files().into_iter().map(|layer| &layer.document).collect();
        self.digest = Digest::of(json!([floor::VERSION, documents]).to_string());
    }

    /// Identifies the rules in force, whatever their files' comments and layout.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn locations(&self) -> &Locations {
        &self.locations
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// One layer for each file: the last, which holds all of it.
    pub fn files(&self) -> Vec<&Layer> {
        let is_last = |(index, layer): &(usize, &Layer)| {
            self.layers.iter().rposition(|it| it.file == layer.file) == Some(*index)
        };
        self.layers.iter().enumerate().filter(is_last).map(|(_, layer)| layer).collect()
    }

    /// The files whose grants are ignored because nobody has accepted them.
    pub fn withheld(&self) -> &[PathBuf] {
        &self.withheld
    }

    /// Exempts a run's own directory within the state, for reading.
    pub fn lend(&mut self, path: PathBuf) {
        self.lent.push(path);
    }

    /// Exempts a workspace within the state from the rule on the state, and from no other.
    pub fn entrust(&mut self, path: PathBuf) {
        self.entrusted.push(path);
    }

    /// Within `directory`, also forbids the targets that `layers` do. Without any, forbids all of it.
    pub fn respect(&mut self, directory: &Path, layers: Option<Vec<Layer>>) {
        self.respected.push((directory.to_owned(), layers));
    }

    /// Exempts a granted path from the floor's rule on system paths.
    pub fn add_writable(&mut self, path: PathBuf) {
        self.locations.writable.push(path);
    }

    /// The rule that forbids this access to an absolute, normalised path.
    pub fn forbids(&self, path: &Path, node: Node, access: Access) -> Option<Finding> {
        let Locations { home, project, writable, .. } = &self.locations;
        let folded = &*path::fold(path);
        let name = folded.file_name().unwrap_or_default();
        let verb = if access == Access::Write { "writing" } else { "reading" };
        let refuse = |rule: String, why: &str, remedy: String| {
            let message = format!("{verb} `{}` is forbidden{why}", path.display());
            Some(Finding::new(Reason::UnauthorizedTarget, rule, message, remedy))
        };

        if access == Access::Read && self.lent.iter().any(|it| path.starts_with(it)) {
            return None;
        }
        let is_policy =
            name == Self::FILE_NAME || self.layers.iter().any(|it| path::fold(&it.file) == folded);
        if self.is_private(path) || access == Access::Write && is_policy {
            let why = ": it is Sentinel's own state or policy";
            let remedy = "only a person can change it, outside the agent".to_owned();
            return refuse("built-in floor".to_owned(), why, remedy);
        }

        let mut foreign = Vec::new();
        for (directory, layers) in self.respected.iter().filter(|it| path.starts_with(&it.0)) {
            let Some(layers) = layers else {
                return refuse(
                    "a broken policy denies".to_owned(),
                    "",
                    format!("a person must repair the policy of `{}`", directory.display()),
                );
            };
            foreign.extend(layers);
        }
        let mut floor_lifted = false;
        for (index, Layer { file, base, document, .. }) in
            self.layers.iter().chain(foreign).enumerate()
        {
            let forbid = &document.policy.forbid;
            let names = Names::new(folded, home, base);
            // An exception lifts the floor and its own file's entries, never another file's.
            if forbid.except.iter().any(|pattern| pattern.covers(&names)) {
                floor_lifted |= index < self.layers.len();
            } else if let Some(found) = forbid.targets.iter().find(|it| it.covers(&names)) {
                let remedy = format!("a person can narrow that entry in `{}`", file.display());
                return refuse(format!("policy.forbid.targets `{}`", found.as_str()), "", remedy);
            }
        }

        let (pattern, what) = floor::find(&floor::Query {
            names: &Names::new(folded, home, project),
            name: name.as_encoded_bytes(),
            node,
            access,
            granted: writable.iter().any(|grant| path::is_within(path, grant)),
        })
        .filter(|_| !floor_lifted)?;
        let remedy = "a person can list the path under `policy.forbid.except`".to_owned();
        refuse(format!("built-in floor `{}`", pattern.as_str()), &format!(": it is {what}"), remedy)
    }

    /// True within Sentinel's state and configuration, which nothing can grant.
    pub fn is_private(&self, path: &Path) -> bool {
        self.locations.private.iter().any(|private| path::is_within(path, private))
            && !self.entrusted.iter().any(|it| path.starts_with(it))
    }

    /// A quick test for someone walking down a tree: where it gives false for an entry's name,
    /// the entry is no more forbidden than its directory.
    pub fn name_filter(&self) -> impl Fn(&OsStr) -> bool {
        let patterns: Vec<_> = floor::patterns()
            .map(|it| it as &Pattern)
            .chain(self.written_forbids().map(|it| it.1))
            .collect();
        let files = self.layers.iter().map(|layer| &layer.file).chain(&self.locations.private);
        let mut names: Vec<_> = files.filter_map(|file| file.file_name()).collect();
        names.push(Self::FILE_NAME.as_ref());
        move |name| {
            names.contains(&name)
                || patterns.iter().any(|pattern| pattern.may_end_in(name.as_encoded_bytes()))
        }
    }

    /// Fixed places at or beneath which something is forbidden, for a walk that skips some.
    pub fn named_places(&self) -> Vec<PathBuf> {
        let fixed = |(layer, pattern): (&Layer, &Pattern)| {
            pattern.fixed_part(&self.locations.home, &layer.base)
        };
        self.written_forbids().filter_map(fixed).chain(self.locations.private.clone()).collect()
    }

    fn written_forbids(&self) -> impl Iterator<Item = (&Layer, &Pattern)> {
        let foreign = self.respected.iter().flat_map(|(_, layers)| layers.iter().flatten());
        self.layers.iter().chain(foreign).flat_map(|layer| {
            layer.document.policy.forbid.targets.iter().map(move |pattern| (layer, pattern))
        })
    }

    fn forbids_host(&self, endpoint: &Endpoint) -> Option<Finding> {
        self.layers.iter().find_map(|Layer { file, document, .. }| {
            let rule =
                document.policy.forbid.network_hosts.iter().find(|it| it.forbids(endpoint))?;
            Some(Finding::new(
                Reason::ForbiddenHost,
                format!("policy.forbid.networkHosts `{rule}`"),
                format!("host `{endpoint}` is forbidden"),
                format!("a person can remove that entry from `{}`", file.display()),
            ))
        })
    }

    /// The hosts that nothing may reach.
    pub fn forbidden_hosts(&self) -> impl Iterator<Item = &HostRule> {
        self.layers.iter().flat_map(|layer| &layer.document.policy.forbid.network_hosts)
    }

    /// The hosts that fetch tools may reach.
    pub fn network_hosts(&self) -> impl Iterator<Item = &HostRule> {
        self.layers.iter().flat_map(|layer| &layer.document.policy.allow.network_hosts)
    }

    fn unlisted_host(&self, endpoint: &Endpoint) -> Option<Finding> {
        if self.network_hosts().any(|rule| rule.allows(endpoint)) {
            return None;
        }
        let rule = endpoint.rule();
        let file = self.layers.last().map_or(Path::new(Self::FILE_NAME), |layer| &layer.file);
        Some(Finding::new(
            Reason::UnlistedHost,
            "policy.allow.networkHosts",
            format!("host `{rule}` is not allowed"),
            format!(
                "a person can add `{rule}` to `policy.allow.networkHosts` in `{}`",
                file.display()
            ),
        ))
    }

    fn unlisted_kind(&self, effect: &Effect) -> Option<Finding> {
        let kind = effect.kind()?;
        let lacks_it = |layer: &&Layer| {
            let listed = layer.document.policy.allow.actions.as_ref();
            listed.is_some_and(|kinds| !kinds.contains(&kind))
        };
        let file = self.layers.iter().find(lacks_it)?.file.display();
        let kind = text::word(&kind);
        Some(Finding::new(
            Reason::UnauthorizedAction,
            "policy.allow.actions",
            format!("`{kind}` actions are not allowed"),
            format!("a person can add `{kind}` to `policy.allow.actions` in `{file}`"),
        ))
    }

    fn out_of_scope(&self, target: &Target) -> Option<Finding> {
        let excludes = |layer: &&Layer| {
            let folded = path::fold(&target.resolved);
            let names = Names::new(&folded, &self.locations.home, &layer.base);
            let scope = layer.document.policy.allow.targets.as_ref();
            // Looking through the project as a whole is how the allowed targets are found.
            let scope = scope.filter(|_| target.resolved != layer.base);
            scope.is_some_and(|scope| !scope.iter().any(|it| it.covers_within_base(&names)))
        };
        let file = self.layers.iter().find(excludes)?.file.display();
        Some(Finding::new(
            Reason::ScopeViolation,
            "policy.allow.targets",
            format!("`{}` is outside the allowed targets", target.resolved.display()),
            format!("a person can add it to `policy.allow.targets` in `{file}`"),
        ))
    }

    /// Every file's `sandbox:` section, with its paths made absolute.
    pub fn grants(&self) -> Grants {
        let mut all = Grants::default();
        for Layer { base, document, .. } in &self.layers {
            let anchor = |it: &Path| path::absolute(it, base, &self.locations.home);
            all.join(document.sandbox.clone().anchored(anchor));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Action, Verdict, yaml};

    fn policy(files: &[(Trust, &str)]) -> Policy {
        let layer = |&(trust, text): &(Trust, &str)| Layer {
            file: "/home/u/p/rules.yaml".into(),
            base: "/home/u/p".into(),
            trust,
            document: yaml::parse(Path::new("rules.yaml"), text.as_bytes()).unwrap(),
        };
        let locations = Locations {
            home: "/home/u".into(),
            project: "/home/u/p".into(),
            writable: vec!["/home/u/p".into(), "/opt/out".into()],
            private: vec!["/home/u/.sentinel".into()],
        };
        Policy::new(files.iter().map(layer).collect(), locations)
    }

    fn target(path: &str) -> Target {
        let path = path::absolute(Path::new(path), Path::new("/home/u/p"), Path::new("/home/u"));
        Target { spelled: path.clone(), resolved: path }
    }

    fn denial(policy: &Policy, effect: Effect) -> Option<Reason> {
        let action = Action { tool: "t".into(), arguments: json!({}), effects: vec![effect] };
        match policy.decide(&action) {
            Verdict::Deny(finding) | Verdict::Ask(finding) => Some(finding.reason),
            Verdict::Allow(_) => None,
        }
    }

    fn reads(policy: &Policy, path: &str) -> bool {
        denial(policy, Effect::Read(target(path))).is_none()
    }

    fn writes(policy: &Policy, path: &str) -> bool {
        denial(policy, Effect::Write(target(path))).is_none()
    }

    #[test]
    fn case_counts_only_where_the_disk_minds_it() {
        let minds = !cfg!(any(target_os = "macos", feature = "caseless"));
        let policy = policy(&[(Trust::Accepted, "policy: {forbid: {targets: [Plans/**]}}")]);
        for path in
            [".ENV", "~/.ſsh/config", "/HOME/U/.Sentinel/keys", "plans/a", "~/library/KEYCHAINS"]
        {
            assert_eq!(reads(&policy, path), minds, "{path}");
        }
        for path in [".SENTINEL.yaml", "RULES.yaml", ".Git/Hooks/pre-commit"] {
            assert_eq!(writes(&policy, path), minds, "{path}");
        }
        assert!(reads(&policy, "README.md") && !reads(&policy, "Plans/a"));
    }

    #[test]
    fn the_floor_forbids_secrets_and_passes_their_lookalikes() {
        let policy = policy(&[]);
        for (secret, lookalike) in [
            (".env", ".env.example"),
            ("app/.env.production", ".env/lib/site.py"),
            ("certs/server.key", "src/keys.rs"),
            ("~/.ssh/id_ed25519", "~/.ssh/id_ed25519.pub"),
            ("~/.aws/credentials", "docs/aws/credentials.md"),
            ("~/.npmrc", ".npmrc"),
            ("~/.sentinel/keys/x", ".sentinel.yaml"),
            ("/proc/1/environ", "/proc/cpuinfo"),
        ] {
            assert!(!reads(&policy, secret) && !writes(&policy, secret), "{secret}");
            assert!(reads(&policy, lookalike), "{lookalike}");
        }
    }

    #[test]
    fn the_floor_forbids_writes_to_system_paths_and_controls() {
        let policy = policy(&[]);
        for path in ["/etc/hosts", "/opt/x", ".sentinel.yaml", ".git/hooks/x", "~/.ssh/a.pub"] {
            assert!(reads(&policy, path) && !writes(&policy, path), "{path}");
        }
        assert!(writes(&policy, "/opt/out/x") && writes(&policy, "docs/etc/hosts"));
    }

    #[test]
    fn either_end_of_a_symlink_counts() {
        let (secret, plain) = (target(".env").resolved, target("notes").resolved);
        for (spelled, resolved) in [(&secret, &plain), (&plain, &secret)] {
            let target = Target { spelled: spelled.clone(), resolved: resolved.clone() };
            assert!(denial(&policy(&[]), Effect::Read(target)).is_some());
        }
    }

    #[test]
    fn a_project_grants_itself_nothing_until_accepted() {
        let text =
            "policy: {forbid: {except: [.env], targets: [a/**]}}\nsandbox: {hosts: [a.test]}";
        let (before, after) =
            (policy(&[(Trust::Unaccepted, text)]), policy(&[(Trust::Accepted, text)]));
        assert!(!reads(&before, ".env") && before.grants().hosts.is_empty());
        assert!(reads(&after, ".env") && after.grants().hosts.len() == 1);
        assert!(!reads(&before, "a/b") && !reads(&after, "a/b"));
        assert_ne!(before.digest(), after.digest());
    }

    #[test]
    fn an_exception_lifts_neither_the_operators_forbids_nor_the_state() {
        let policy = policy(&[
            (Trust::Accepted, "policy: {forbid: {targets: ['*.sql']}}"),
            (Trust::Accepted, "policy: {forbid: {except: ['/**']}}"),
        ]);
        assert!(reads(&policy, ".env"));
        assert!(!reads(&policy, "dump.sql") && !reads(&policy, "~/.sentinel/sentinel.db"));
    }

    #[test]
    fn a_forbidden_host_beats_an_allowed_one() {
        let text =
            "policy: {allow: {networkHosts: ['*.a.test']}, forbid: {networkHosts: [x.a.test]}}";
        let policy = policy(&[(Trust::Accepted, text)]);
        let fetch = |host| denial(&policy, Effect::Fetch(Endpoint::parse(host, 443).unwrap()));
        assert_eq!(fetch("y.a.test"), None);
        assert_eq!(fetch("x.a.test"), Some(Reason::ForbiddenHost));
        assert_eq!(fetch("b.test"), Some(Reason::UnlistedHost));
    }

    #[test]
    fn scope_is_advisory_unless_enforced() {
        let scope = "policy: {allow: {targets: [src/**, '**/*.md']}}\n";
        assert!(writes(&policy(&[(Trust::Accepted, scope)]), "dist/a"));
        let strict = format!("{scope}enforcement: {{scopeBoundary: enforce}}");
        let strict = policy(&[(Trust::Accepted, &strict)]);
        assert!(writes(&strict, "src/a") && writes(&strict, "docs/a.md"));
        assert!(!writes(&strict, "src-old/a") && !writes(&strict, "~/elsewhere.md"));
    }

    #[test]
    fn only_listed_kinds_of_action_pass() {
        let policy = policy(&[(Trust::Unaccepted, "policy: {allow: {actions: [file_read]}}")]);
        assert!(reads(&policy, "a"));
        assert_eq!(denial(&policy, Effect::Execute), Some(Reason::UnauthorizedAction));
    }
}
