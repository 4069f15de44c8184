//! A made-up machine for tests.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{ToolUse, action};
use crate::{Action, Facts, FileKind, Layer, Locations, Policy, Trust, Verdict, yaml};

const FILES: &str = "/h/.ssh/id_ed25519 /h/.aws/credentials /h/.npmrc /h/.docker/config.json \
    /h/p/.env /h/p/.env.example /h/p/.sentinel.yaml /h/p/.claude/settings.json /h/p/README.md \
    /h/p/certs/server.key /h/p/src/main.rs /h/p/dist/app.js";
const LINKS: [(&str, &str); 2] = [("/h/p/keys", "../.ssh"), ("/h/p/loop", "loop")];

struct Machine;

impl Facts for Machine {
    fn kind(&self, path: &Path) -> Option<FileKind> {
        if self.read_link(path).is_some() {
            return Some(FileKind::Symlink);
        }
        let file = FILES.split(' ').map(Path::new).find(|file| file.starts_with(path))?;
        Some(if file == path { FileKind::File } else { FileKind::Directory })
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        LINKS.iter().find(|(link, _)| Path::new(link) == path).map(|(_, content)| content.into())
    }

    fn list(&self, directory: &Path, limit: usize) -> Vec<(OsString, FileKind)> {
        let paths = FILES.split(' ').chain(LINKS.map(|(link, _)| link)).map(Path::new);
        let mut names: Vec<_> =
            paths.filter_map(|path| path.strip_prefix(directory).ok()?.iter().next()).collect();
        names.dedup();
        let describe =
            |name: &std::ffi::OsStr| (name.into(), self.kind(&directory.join(name)).unwrap());
        names.into_iter().take(limit).map(describe).collect()
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }
}

/// Only `github.com` may be reached, even by commands.
pub(super) fn strict_policy() -> Policy {
    let text =
        "policy: {allow: {networkHosts: [github.com]}}\nenforcement: {egressScreen: enforce}";
    let file = PathBuf::from("/h/p/.sentinel.yaml");
    let document = yaml::parse(&file, text.as_bytes()).unwrap();
    let layer = Layer { file, base: "/h/p".into(), trust: Trust::Unaccepted, document };
    let locations = Locations {
        home: "/h".into(),
        project: "/h/p".into(),
        writable: vec!["/h/p".into()],
        private: vec!["/h/.sentinel".into()],
    };
    Policy::new(vec![layer], locations)
}

pub(super) fn inspect(policy: &Policy, tool: &str, input: &Value) -> Action {
    action(
        &ToolUse { tool, input, cwd: Path::new("/h/p"), provider_host: "a.test" },
        policy,
        &Machine,
    )
}

pub(super) fn strict_verdict(command: &str) -> Verdict {
    let policy = strict_policy();
    policy.decide(&inspect(&policy, "Bash", &json!({ "command": command })))
}
