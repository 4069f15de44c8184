//! Forgetting old journals, and the content that only they referred to.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sentinel_guard::Places;

use super::snapshot::{Node, Snapshot};
use super::{Journal, load};
use crate::gc::{Allowance, Swept};

pub(crate) fn prune(
    places: &Places,
    mut allowance: Allowance,
    is_needed: impl Fn(&str) -> bool,
    is_dry: bool,
) -> io::Result<Swept> {
    let (store, mut swept) =
        (places.state.join("undo"), Swept { kind: "snapshots", removed: 0, bytes: 0 });
    if !store.exists() {
        return Ok(swept);
    }
    // A snapshot relies on content that is here already, before anything refers to it.
    let lock = File::open(&store)?;
    lock.lock()?;
    let sizes: HashMap<_, _> =
        files(&store.join("objects")).map(|(path, size, _)| (name(&path), size)).collect();
    let mut holders =
        Vec::from_iter(files(&store.join("runs")).chain(files(&store.join("latest"))));
    holders.sort_by_key(|it| std::cmp::Reverse(it.2));
    let (mut kept, mut gone) = (HashSet::new(), Vec::new());
    for (path, size, used) in holders {
        let (run, is_of_run) =
            (name(&path.with_extension("")), path.starts_with(store.join("runs")));
        let nodes = match is_of_run && path.extension().is_none() {
            true => load::<Journal>(&path)
                .map(|it| it.changes.into_values().flatten().flatten().collect()),
            false => load::<Snapshot>(&path).map(Snapshot::into_nodes),
        };
        let content = |node| {
            if let Node::File { content, .. } = node { Some(content.to_string()) } else { None }
        };
        let own = HashSet::<String>::from_iter(
            nodes
                .unwrap_or_default()
                .into_iter()
                .filter_map(content)
                .filter(|it| !kept.contains(it)),
        );
        if allowance.keeps(
            used,
            size + own.iter().filter_map(|it| sizes.get(it)).sum::<u64>(),
            is_of_run && is_needed(&run),
        ) {
            kept.extend(own);
        } else {
            swept.removed += 1;
            gone.push((path, size));
        }
    }
    // Content goes last, so that a crash leaves nothing that refers to what is gone.
    gone.extend(
        sizes
            .into_iter()
            .filter(|it| !kept.contains(&it.0))
            .map(|(name, size)| (store.join("objects").join(name), size)),
    );
    swept.bytes = gone.iter().map(|it| it.1).sum();
    gone.iter().filter(|_| !is_dry).try_for_each(|it| fs::remove_file(&it.0)).map(|()| swept)
}

fn files(folder: &Path) -> impl Iterator<Item = (PathBuf, u64, SystemTime)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|it| {
        it.metadata().ok().and_then(|data| Some((it.path(), data.len(), data.modified().ok()?)))
    })
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
