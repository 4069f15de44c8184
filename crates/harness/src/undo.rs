//! What a run changed in the directories that it could write, and taking that back.
//!
//! `<state>/undo` holds `objects`, the `latest` snapshot of each tree, and a journal in `runs` for
//! each run. While a run is under way, the snapshot from its start lies beside its journal.

mod prune;
mod restore;
mod snapshot;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sentinel_guard::record::Event;
use sentinel_guard::{Identity, Places, Recorder};
use sentinel_policy::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::prune::prune;
use self::snapshot::{Area, Node, Objects, Snapshot};
use crate::HarnessError;
use crate::confined::new_id;
use crate::run::TRAIL;
use crate::store::make_private;

const DIFF_TIME: Duration = Duration::from_secs(1);
const VERSION: u8 = 1;

#[derive(Default, Serialize, Deserialize)]
struct Journal {
    area: Area,
    /// Each path, before and after.
    changes: BTreeMap<OsString, [Option<Node>; 2]>,
}

/// A run under way.
pub(crate) struct Recording {
    store: PathBuf,
    run: String,
    journal: Journal,
    start: Snapshot,
}

/// The changes of one run.
pub struct Changes {
    pub run: String,
    /// The run has not ended cleanly, so whatever anyone has changed since its start is included.
    pub is_open: bool,
    journal: Journal,
    store: PathBuf,
    /// Something of which there is no copy has gone, so what is new may be that, moved.
    spares_additions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Added,
    Modified,
    Deleted,
}

/// What undoing one change does or did.
#[derive(Serialize)]
pub struct Step {
    pub path: String,
    pub change: Kind,
    /// Why the path is left as it is.
    pub kept: Option<String>,
}

impl Recording {
    pub(crate) fn begin(
        places: &Places,
        run: &str,
        roots: Vec<PathBuf>,
        secret: Vec<PathBuf>,
    ) -> Result<Self, HarnessError> {
        let area = Area {
            roots: roots.into_iter().map(Into::into).collect(),
            secret: secret.into_iter().map(Into::into).collect(),
            home: places.home.clone().into(),
        };
        Self::of(places.state.join("undo"), run, area)
    }

    fn of(store: PathBuf, run: &str, area: Area) -> Result<Self, HarnessError> {
        ["objects", "latest", "runs"]
            .iter()
            .try_for_each(|name| make_private(&store.join(name)))?;
        let (file, latest) = (store.join("runs").join(run), latest(&store, &area));
        let journal = Journal { area, changes: load::<Journal>(&file).unwrap_or_default().changes };
        let _turn = share(&store).map_err(HarnessError::Undo)?;
        let begin = || {
            let start = present(&store, &journal.area)?;
            // A run that is resumed after a crash still has the snapshot from before it.
            match load(&file.with_extension("start")) {
                Ok(earlier) => Ok(earlier),
                Err(_) => fs::hard_link(&latest, file.with_extension("start")).map(|()| start),
            }
        };
        let start = begin().map_err(HarnessError::Undo)?;

        store_as(&file, &journal).map_err(HarnessError::Undo)?;
        Ok(Self { store, run: run.to_owned(), journal, start })
    }

    /// Returns how many paths the run has changed.
    pub(crate) fn end(self) -> Result<usize, HarnessError> {
        let Self { store, run, mut journal, start } = self;
        let file = store.join("runs").join(run);
        let _turn = share(&store).map_err(HarnessError::Undo)?;
        let end = advance(&store, &journal.area, &start).map_err(HarnessError::Undo)?;
        if let Some(end) = end {
            journal.add(&start, &end);
            store_as(&file, &journal).map_err(HarnessError::Undo)?;
        }
        fs::remove_file(file.with_extension("start")).map_err(HarnessError::Undo)?;
        Ok(journal.changes.len())
    }
}

impl Journal {
    fn add(&mut self, start: &Snapshot, end: &Snapshot) {
        for (path, [old, new]) in start.differences(end) {
            // If a person edited it while the run was parked, that edit is as far back as we go.
            let old = self
                .changes
                .remove(path)
                .filter(|[_, left]| *left == old)
                .map_or(old, |[first, _]| first);
            self.changes.extend((old != new).then(|| (path.clone(), [old, new])));
        }
    }
}

impl Changes {
    /// `run` may be the start of an id. With `paths`, only what lies at or beneath one of them.
    pub fn of(places: &Places, run: &str, paths: &[PathBuf]) -> Result<Self, HarnessError> {
        let store = places.state.join("undo");
        let names = fs::read_dir(store.join("runs"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok());
        let run = match Vec::from_iter(names.filter(|it| it.starts_with(run) && !it.contains('.')))
            .as_slice()
        {
            [only] => only.clone(),
            [] => return Err(HarnessError::NoChanges(run.to_owned())),
            _ => return Err(HarnessError::Ambiguous(run.to_owned())),
        };
        let file = store.join("runs").join(&run);
        let mut journal: Journal = load(&file).map_err(HarnessError::at(&file))?;
        let start = load::<Snapshot>(&file.with_extension("start")).ok();
        if let Some(start) = &start {
            journal.add(start, &present(&store, &journal.area).map_err(HarnessError::Undo)?);
        }
        journal.changes.retain(|path, _| {
            paths.is_empty() || paths.iter().any(|it| Path::new(path).starts_with(it))
        });
        let spares_additions = paths.is_empty()
            && journal.changes.values().any(|[old, _]| *old == Some(Node::Skipped));
        Ok(Self { run, is_open: start.is_some(), journal, store, spares_additions })
    }

    /// Each path with its kind of change and, one at a time, its text before and after.
    /// What is not text is described in a line.
    pub fn each(&self) -> impl Iterator<Item = (&Path, Kind, [String; 2])> {
        let objects = Objects(self.store.join("objects"));
        self.journal.changes.iter().map(move |(path, nodes)| {
            let modes = nodes.each_ref().map(|node| node.as_ref().and_then(Node::mode));
            let shows_mode = matches!(modes, [Some(old), Some(new)] if old != new);
            let text = |node: &Node| {
                let mode = node
                    .mode()
                    .filter(|_| shows_mode)
                    .map(|mode| format!("(mode {mode:o})\n"))
                    .unwrap_or_default();
                mode + &match node {
                    Node::File { content, .. } => match objects.get(content).map(String::from_utf8)
                    {
                        Ok(Ok(text)) if !text.contains('\0') => text,
                        _ => format!("(binary content {})\n", content.short()),
                    },
                    Node::Link(target) => format!("(a link to {})\n", target.display()),
                    Node::Directory { .. } => "(a directory)\n".to_owned(),
                    Node::Skipped => "(not recorded)\n".to_owned(),
                    Node::Unkept { size, .. } => {
                        format!("({size} bytes, of which no copy was kept)\n")
                    }
                }
            };
            (
                Path::new(path),
                Kind::of(nodes),
                nodes.each_ref().map(|node| node.as_ref().map(text).unwrap_or_default()),
            )
        })
    }

    /// Without paths, it refuses to undo a run whose changes cannot be told from later ones.
    pub fn to_undo(places: &Places, run: &str, paths: &[PathBuf]) -> Result<Self, HarnessError> {
        match Self::of(places, run, paths)? {
            Self { is_open: true, run, .. } if paths.is_empty() => Err(HarnessError::invalid(
                "this run has not ended cleanly, so its changes cannot be told from later ones",
                format!("look at `sentinel diff {run}`, and name the paths to restore"),
            )),
            changes => Ok(changes),
        }
    }

    /// What [`Self::undo`] would do now.
    pub fn preview(&self) -> Result<Vec<Step>, HarnessError> {
        let now = present(&self.store, &self.journal.area);
        Ok(self.steps(&now.map_err(HarnessError::Undo)?).into_iter().map(|it| it.0).collect())
    }

    /// Returns the steps, and the id under which this undo can itself be undone.
    pub fn undo(&self, places: &Places) -> Result<(Vec<Step>, String), HarnessError> {
        let (id, objects) = (new_id()?, Objects(self.store.join("objects")));
        let recording = Recording::of(self.store.clone(), &id, self.journal.area.clone())?;

        let what = format!("undo {} paths of run {}", self.journal.changes.len(), self.run);
        Recorder::open(places, TRAIL, Identity { run: id.clone(), ..Identity::of("exec") })?
            .record(Event::Change { what })?;

        let mut steps = self.steps(&recording.start);
        let is_directory = |node: &Node| matches!(node, Node::Directory { .. });
        let is_in_the_way = |old: &Option<Node>, new: &Node| {
            old.as_ref().is_none_or(|old| is_directory(old) != is_directory(new))
        };
        // A directory's own mode must not be in the way, so it is set last.
        let opened = |node: &Node| match node {
            Node::Directory { mode } => Node::Directory { mode: mode | 0o700 },
            other => other.clone(),
        };
        let mut directories = Vec::new();
        for (_, path, [_, new]) in steps.iter().filter(|it| it.0.kept.is_none()) {
            directories.extend(
                new.iter()
                    .filter(|it| {
                        is_directory(it) && restore::put(path, &opened(it), false, &objects).is_ok()
                    })
                    .map(|it| (*path, it)),
            );
        }
        // What is inside a directory goes before it, and comes back after it.
        for (step, path, [old, new]) in steps.iter_mut().rev().filter(|it| it.0.kept.is_none()) {
            let removed = new
                .iter()
                .filter(|new| is_in_the_way(old, new))
                .try_for_each(|new| restore::remove(path, new));
            step.kept = removed.err().map(|cause| cause.to_string());
        }
        for (step, path, [old, new]) in steps.iter_mut().filter(|it| it.0.kept.is_none()) {
            let replaces = new.as_ref().is_some_and(|new| !is_in_the_way(old, new));
            step.kept = old
                .iter()
                .try_for_each(|old| restore::put(path, &opened(old), replaces, &objects))
                .err()
                .map(|cause| cause.to_string());
        }
        let restored =
            steps.iter().filter(|it| it.0.kept.is_none()).filter_map(|(_, path, [old, _])| {
                Some((*path, old.as_ref().filter(|it| is_directory(it))?))
            });
        for (path, node) in BTreeMap::from_iter(directories.into_iter().chain(restored))
            .into_iter()
            .rev()
            .filter(|(path, _)| path.is_dir())
        {
            let _ = restore::put(path, node, false, &objects);
        }
        recording.end()?;
        Ok((steps.into_iter().map(|it| it.0).collect(), id))
    }

    fn steps(&self, now: &Snapshot) -> Vec<(Step, &Path, &[Option<Node>; 2])> {
        let changes = self.journal.changes.iter().map(|(path, nodes)| (Path::new(path), nodes));
        let steps = changes.filter(|(path, [old, _])| now.get(path) != old.as_ref()).map(
            |(path, nodes)| {
                let kept = match nodes {
                    [_, new] if now.get(path) != new.as_ref() => {
                        Some("it has changed since the run")
                    }
                    // Removing such a file could not be undone in turn.
                    [Some(Node::Unkept { .. }), _] | [_, Some(Node::Unkept { .. })] => {
                        Some("it is too large or special for a copy")
                    }
                    [Some(Node::Skipped), _] => Some("the run removed it, and no copy was kept"),
                    [_, Some(Node::Skipped)] => Some("it is not recorded"),
                    [None, _] if self.spares_additions => {
                        Some("it may be what the run removed, moved; name it to remove it")
                    }
                    _ => None,
                };
                (
                    Step {
                        path: path.display().to_string(),
                        change: Kind::of(nodes),
                        kept: kept.map(str::to_owned),
                    },
                    path,
                    nodes,
                )
            },
        );
        steps.collect()
    }
}

impl Kind {
    fn of(nodes: &[Option<Node>; 2]) -> Self {
        match nodes {
            [None, _] => Self::Added,
            [_, None] => Self::Deleted,
            _ => Self::Modified,
        }
    }
}

impl Node {
    fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } | Self::Directory { mode } => Some(*mode),
            Self::Link(_) | Self::Unkept { .. } | Self::Skipped => None,
        }
    }
}

/// A unified diff. It may be longer than it need be, so that no input takes long.
pub fn patch(name: &str, old: &str, new: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
    format!("--- {name}\n+++ {name}\n{}", diff.unified_diff())
}

/// The area as it stands. That becomes its latest snapshot.
fn present(store: &Path, area: &Area) -> io::Result<Snapshot> {
    let _turn = share(store)?;
    let earlier = load(&latest(store, area)).unwrap_or_default();
    Ok(advance(store, area, &earlier)?.unwrap_or(earlier))
}

/// Like [`present`], with nothing if the area stands as in `earlier`.
fn advance(store: &Path, area: &Area, earlier: &Snapshot) -> io::Result<Option<Snapshot>> {
    let now = Snapshot::take(area, earlier, &Objects(store.join("objects")))?;
    now.iter().try_for_each(|now| store_as(&latest(store, area), now)).map(|()| now)
}

/// Keeps pruning away for as long as the result lives.
fn share(store: &Path) -> io::Result<fs::File> {
    fs::File::open(store).and_then(|it| it.lock_shared().map(|()| it))
}

fn latest(store: &Path, area: &Area) -> PathBuf {
    store
        .join("latest")
        .join(Digest::of(area.roots.join("\0".as_ref()).as_encoded_bytes()).to_string())
}

fn load<T: DeserializeOwned>(file: &Path) -> io::Result<T> {
    let stored =
        postcard::from_bytes::<(u8, T)>(&fs::read(file)?).ok().filter(|it| it.0 == VERSION);
    stored.map(|it| it.1).ok_or_else(|| io::Error::other("it is damaged, or from a later release"))
}

fn store_as(file: &Path, value: &impl Serialize) -> io::Result<()> {
    save(file, &postcard::to_stdvec(&(VERSION, value)).map_err(io::Error::other)?)
}

/// In one step, and without a sync: content is checked against its digest when it is read.
fn save(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    draft.write_all(bytes)?;
    Ok(draft.persist(file).map(drop)?)
}
