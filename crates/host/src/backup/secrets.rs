//! Which files of the state hold a secret.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sentinel_harness::{Settings, models};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Access, Locations, Node, Policy};
use serde_json::Value;

const MAX_READ_BYTES: usize = 1 << 20;

pub(super) struct Detector {
    floor: Policy,
    masker: Masker,
}

impl Detector {
    pub(super) fn new(settings: &Settings) -> Self {
        let home = settings.places.home.clone();
        let locations = Locations { project: home.clone(), home, ..Locations::default() };
        Self { floor: Policy::new(Vec::new(), locations), masker: models::full_masker(settings) }
    }

    /// `name` starts at the state.
    pub(super) fn finds(&self, name: &Path, file: &File) -> bool {
        let text = || {
            let mut bytes = vec![0; MAX_READ_BYTES];
            let length = file.read_at(&mut bytes, 0).unwrap_or_default();
            sentinel_harness::memory::decode(bytes.get(..length).unwrap_or_default())
        };
        let has_any = |keys: &[&str]| {
            let is_filled = |it: &Value| {
                it.as_array().is_some_and(|it| !it.is_empty())
                    || it.as_object().is_some_and(|it| !it.is_empty())
            };
            sentinel_harness::yaml_file::parse(name, &text())
                .map_or(true, |value| keys.iter().any(|key| value.get(key).is_some_and(is_filled)))
        };
        match *Vec::from_iter(name.iter().map(|it| it.to_str().unwrap_or_default())) {
            ["provider-keys" | "clients" | "tls" | "addons", ..]
            | ["datasources", _, "password"]
            | ["agents", _, "claude-code" | "codex", ..] => true,
            ["grants", _] | ["tools", ".trust", _] => has_any(&["secrets"]),
            ["mcp", _, "server.yaml"] if has_any(&["env", "headers"]) => true,
            [_] | [_, _] | ["mcp" | "teams", _, _]
                if name.extension().is_some_and(|it| it == "yaml")
                    && !name.starts_with("workspace") =>
            {
                !self.masker.find(&text()).is_empty()
            }
            _ => self
                .floor
                .forbids(&Path::new("/state").join(name), Node::File, Access::Read)
                .is_some(),
        }
    }
}
