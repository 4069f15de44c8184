//! Keeps snapshots, outputs and caches within their limits of age and size.
//!
//! Trails, conversations, workspaces and branches are never touched, nor is anything of a run that
//! has not ended or a sandbox that is running.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::config::Size;
use crate::{HarnessError, Settings, Store, live, undo};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retention {
    snapshots: Limit,
    outputs: Limit,
    caches: Limit,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Limit {
    days: Option<u32>,
    size: Option<Size>,
}

/// What was removed of one kind, or would be.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Swept {
    pub kind: &'static str,
    pub removed: usize,
    pub bytes: u64,
}

/// Takes the things of one kind from the newest to the oldest, and says of each whether it stays.
pub(crate) struct Allowance {
    age: Duration,
    bytes: u64,
}

impl Allowance {
    fn of(limit: &Limit, gibibytes: u64) -> Self {
        Self {
            age: DAY * limit.days.unwrap_or(30),
            bytes: limit.size.as_ref().map_or(gibibytes << 30, |it| it.0),
        }
    }

    pub(crate) fn keeps(&mut self, used: SystemTime, bytes: u64, is_needed: bool) -> bool {
        let keeps =
            is_needed || bytes <= self.bytes && used.elapsed().unwrap_or_default() < self.age;
        self.bytes = self.bytes.saturating_sub(if keeps { bytes } else { 0 });
        keeps
    }
}

pub fn collect(settings: &Settings, is_dry: bool) -> Result<[Swept; 3], HarnessError> {
    let (places, Retention { snapshots, outputs, caches }) =
        (&settings.places, &settings.config.retention);
    let (store, running) =
        (Store::open(&places.state)?, HashSet::<String>::from_iter(live::runs(places)));
    let is_needed = |run: &str| match store.run(run) {
        Err(HarnessError::NotFound { .. }) => running.contains(run),
        run => !run.is_ok_and(|it| it.status.has_ended() && !running.contains(&it.id)),
    };
    let projects = HashSet::<String>::from_iter(live::all(places).into_iter().map(|it| it.project));
    Ok([
        undo::prune(places, Allowance::of(snapshots, 5), is_needed, is_dry)
            .map_err(HarnessError::at(&places.state.join("undo")))?,
        folders(
            "outputs",
            &places.state.join("runs"),
            Allowance::of(outputs, 2),
            is_needed,
            is_dry,
        )?,
        folders(
            "caches",
            &places.state.join("caches"),
            Allowance::of(caches, 10),
            |it| projects.contains(it) || !it.starts_with("project-"),
            is_dry,
        )?,
    ])
}

/// True for one caller a day. The first day starts with the first call.
pub fn is_due(settings: &Settings) -> bool {
    let stamp = settings.places.state.join("gc.stamp");
    let age =
        fs::metadata(&stamp).and_then(|it| it.modified()).map(|it| it.elapsed().unwrap_or(DAY));
    let renew = || File::create(&stamp).and_then(|it| it.set_modified(SystemTime::now())).is_ok();
    match age {
        Ok(age) => age >= DAY && renew(),
        Err(_) => {
            renew();
            false
        }
    }
}

fn folders(
    kind: &'static str,
    parent: &Path,
    mut allowance: Allowance,
    is_needed: impl Fn(&str) -> bool,
    is_dry: bool,
) -> Result<Swept, HarnessError> {
    let entries = fs::read_dir(parent)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    let mut found = Vec::from_iter(entries.map(|it| (measure(&it.path()), it)));
    found.sort_by_key(|((used, _), _)| std::cmp::Reverse(*used));
    let mut swept = Swept { kind, removed: 0, bytes: 0 };
    for ((used, bytes), entry) in found {
        // What is this fresh may belong to a run that is just starting.
        let is_fresh = used.elapsed().unwrap_or_default() < Duration::from_secs(60);
        if !allowance.keeps(
            used,
            bytes,
            is_fresh || is_needed(&entry.file_name().to_string_lossy()),
        ) {
            (swept.removed, swept.bytes) = (swept.removed + 1, swept.bytes + bytes);
            if !is_dry {
                remove(&entry.path())?;
            }
        }
    }
    Ok(swept)
}

/// When anything in it last changed, and the space that it takes.
fn measure(folder: &Path) -> (SystemTime, u64) {
    let all = walkdir::WalkDir::new(folder).into_iter().flatten().flat_map(|it| it.metadata());
    all.fold((SystemTime::UNIX_EPOCH, 0), |(used, bytes), it| {
        (used.max(it.modified().unwrap_or(used)), bytes + it.blocks() * 512)
    })
}

/// Go leaves its cache's folders read-only.
fn remove(folder: &Path) -> Result<(), HarnessError> {
    let folders =
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_dir());
    folders.for_each(|it| _ = fs::set_permissions(it.path(), fs::Permissions::from_mode(0o700)));
    fs::remove_dir_all(folder).map_err(HarnessError::at(folder))
}
