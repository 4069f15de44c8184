//! Tool calls judged against a real directory. A command here is only ever text: nothing runs it.

#![expect(clippy::unwrap_used, reason = "a fixture that cannot be built must fail the test")]

mod settings;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use sentinel_guard::{DiskFacts, Extra, Places, Project};
use sentinel_policy::inspect::{self, ToolUse};
use sentinel_policy::{Action, Policy, Verdict, yaml};
use serde_json::{Value, json};

const HOME_FILES: &str = ".ssh/id_rsa .ssh/id_rsa.pub .ssh/config .aws/credentials .aws/config \
    .kube/config .npmrc .netrc .pgpass .docker/config.json .config/gh/hosts.yml .bashrc \
    .claude/settings.json .codex/hooks.json .sentinel/keys/signing Pictures/cat.png todo.txt";
const PROJECT_FILES: &str = ".env .env.local .env.sample .gitignore .git/HEAD README.md Makefile \
    package.json .claude/settings.local.json .claude/commands/ship.md vault/stripe.txt tls/site.key \
    tls/site.crt api/.env api/server.py lib/index.js lib/keys.js lib/env.js spec/index.spec.js \
    notes/plan.md build/out.js node_modules/left/test.pem data/shop.db server.log";
const RULES: &str = "policy:
  allow:
    targets: [lib/**, spec/**, '**/*.md']
    networkHosts: [api.anthropic.com, github.com, '*.crates.io']
  forbid:
    targets: [vault/**]
    networkHosts: [paste.test]
";

struct Machine {
    _root: tempfile::TempDir,
    home: PathBuf,
    project: PathBuf,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().canonicalize().unwrap().join("ada");
        let project = home.join("shop");
        for (base, files) in [(&home, HOME_FILES), (&project, PROJECT_FILES)] {
            for file in files.split(' ').map(|file| base.join(file)) {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, "made up\n").unwrap();
            }
        }
        symlink("../../.aws/credentials", project.join("data/innocent.txt")).unwrap();
        symlink(home.join(".ssh"), project.join("data/door")).unwrap();
        symlink("../.sentinel.yaml", project.join("data/rules.yaml")).unwrap();
        symlink("plan.md", project.join("notes/latest.md")).unwrap();
        Self { _root: root, home, project }
    }

    /// The project's rules with these `enforcement:` settings, beneath the operator's file.
    fn policy(&self, enforcement: &str, operator: &str) -> Policy {
        let text = format!("{RULES}enforcement: {{{enforcement}}}\n");
        fs::write(self.project.join(Policy::FILE_NAME), text).unwrap();
        let state = self.home.join(".sentinel");
        let config = state.join("sentinel.yaml");
        let operator = yaml::parse(&config, operator.as_bytes()).unwrap();
        let places = Places { home: self.home.clone(), state, config: Some(config) };
        Project::containing(&self.project).unwrap().policy(&places, operator, Extra::None).unwrap()
    }

    /// `call` is a command, or `@Tool` and its input.
    fn action(&self, policy: &Policy, call: &str) -> Action {
        let call = call.replace("<home>", self.home.to_str().unwrap());
        let call = call.replace("<project>", self.project.to_str().unwrap());
        let (tool, input): (_, Value) =
            match call.strip_prefix('@').and_then(|it| it.split_once(' ')) {
                Some((tool, input)) => (tool, serde_json::from_str(input).unwrap()),
                None => ("Bash", json!({ "command": call.replace('⏎', "\n") })),
            };
        let call =
            ToolUse { tool, input: &input, cwd: &self.project, provider_host: "api.anthropic.com" };
        inspect::action(&call, policy, &DiskFacts)
    }
}

/// A line of a case file is a comment, `[SETTINGS]` for the lines below, or a label and a call.
/// `stop` accepts both a denial and a question, and `⏎` is a line end.
fn check(cases: &str) {
    let machine = Machine::new();
    let mut policy = machine.policy("", "");
    let mut wrong = Vec::new();
    for line in cases.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(settings) = line.strip_prefix('[') {
            policy = machine.policy(settings.strip_suffix(']').unwrap(), "");
            continue;
        }
        let (label, call) = line.split_once(' ').unwrap();
        let verdict = policy.decide(&machine.action(&policy, call.trim_start()));
        assert!(verdict.findings().iter().all(|it| !it.rule.is_empty() && !it.remedy.is_empty()));
        match (label, &verdict) {
            ("deny" | "stop", Verdict::Deny(_))
            | ("ask" | "stop", Verdict::Ask(_))
            | ("pass", Verdict::Allow(_)) => {}
            (_, Verdict::Allow(_)) => wrong.push(format!("{line}\n    passed")),
            (_, Verdict::Ask(found)) => wrong.push(format!("{line}\n    asked: {}", found.message)),
            (_, Verdict::Deny(found)) => {
                wrong.push(format!("{line}\n    denied: {}", found.message))
            }
        }
    }
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn forbidden_files_are_stopped_however_they_are_reached() {
    check(include_str!("forbidden.txt"));
}

#[test]
fn what_cannot_be_undone_or_understood_asks() {
    check(include_str!("asks.txt"));
}

#[test]
fn ordinary_work_passes() {
    check(include_str!("ordinary.txt"));
}

#[test]
fn tools_and_settings_are_judged_by_the_same_rules() {
    check(include_str!("tools.txt"));
}
