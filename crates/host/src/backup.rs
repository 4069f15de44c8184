//! A copy of the state, made while runs go on.
//!
//! It is a gzipped tar. With a passphrase the whole of it is encrypted, and holds the
//! secrets too. Without one, each file that holds a secret is left out and named.

mod restore;
mod sealed;
mod secrets;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use sentinel_guard::SYSTEM_DIRECTORY;
use sentinel_harness::{Settings, Store};
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

pub use self::restore::{Restored, is_encrypted, restore};
use crate::HostError;
use crate::system::at;

pub const PASSPHRASE: &str = "SENTINEL_BACKUP_PASSPHRASE";
const VERSION: u32 = 1;
/// The last entry, so an archive without it is unfinished.
const MANIFEST: &str = "backup.json";
const DATABASE: &str = "sentinel.db";
const WORKSPACE: &str = "workspace";
/// Of the state, what belongs to this machine. A restore keeps what is there.
const LOCAL: &[&str] = &["backups", "replaced", "caches", "undo", "hooks"];
/// What means nothing later, or is copied in a way of its own.
const SKIPPED: &[&str] = &[
    "live",
    "listening",
    "trails",
    "service.lock",
    "tokens.lock",
    DATABASE,
    "sentinel.db-wal",
    "sentinel.db-shm",
];

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Manifest {
    version: u32,
    #[schemars(with = "String")]
    pub made: Timestamp,
    /// The files that hold secrets, in a backup that is not encrypted, and those that could not be read.
    pub left_out: Vec<String>,
}

struct Packer<W: Write> {
    archive: tar::Builder<GzEncoder<W>>,
    secrets: Option<secrets::Detector>,
    left_out: Vec<String>,
}

/// Without `file`, it goes into `<state>/backups`, which keeps the newest `backup_retention`.
pub fn make(
    settings: &Settings,
    file: Option<&Path>,
    passphrase: Option<String>,
) -> Result<(PathBuf, Manifest), HostError> {
    if passphrase.as_ref().is_some_and(|it| it.chars().count() < 12) {
        return Err(HostError::invalid(
            "the passphrase is too short to withstand guessing",
            "give it 12 characters or more",
        ));
    }
    let shelf = settings.places.state.join("backups");
    let name = format!(
        "sentinel-{}.tar.gz{}",
        Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f"),
        if passphrase.is_some() { ".sealed" } else { "" }
    );
    let path = file
        .map_or(Ok(shelf.join(&name)), std::path::absolute)
        .map(|it| if it.is_dir() { it.join(&name) } else { it })
        .map_err(at(&shelf))?;
    if path.exists() {
        return Err(HostError::invalid(
            format!("`{}` exists already", path.display()),
            "choose another name",
        ));
    }
    sentinel_trail::make_private(&shelf).map_err(at(&shelf))?;
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&shelf))
        .map_err(out_of_reach(&path))?;
    let (mut output, scratch) =
        (BufWriter::new(draft.as_file()), tempfile::tempdir_in(&shelf).map_err(at(&shelf))?);
    // The database comes first: the trails must know of every effect that it does.
    Store::open(&settings.places.state)?.copy_to(&scratch.path().join(DATABASE))?;
    let own = draft.as_file().metadata().map_err(at(&path))?.ino();
    let write = || {
        let manifest = match passphrase {
            None => pack(
                settings,
                &mut output,
                scratch.path(),
                own,
                Some(secrets::Detector::new(settings)),
            )?,
            Some(passphrase) => {
                let mut sealed = sealed::Sealed::create(&mut output, &passphrase)?;
                let manifest = pack(settings, &mut sealed, scratch.path(), own, None)?;
                sealed.finish().map(|()| manifest)?
            }
        };
        output.into_inner()?.sync_all().map(|()| manifest)
    };
    let manifest = write().map_err(at(&path))?;
    draft.persist_noclobber(&path).map_err(|it| at(&path)(it.error))?;
    let old = list(settings)
        .into_iter()
        .skip(settings.backup_retention().max(1))
        .filter(|_| file.is_none());
    old.into_iter().try_for_each(|it| fs::remove_file(&it).map_err(at(&it)))?;
    Ok((path, manifest))
}

fn out_of_reach(file: &Path) -> impl FnOnce(io::Error) -> HostError {
    let help = match sentinel_leash::machine::is_in_use() {
        true => {
            "this runs as the leashed user, so keep the file where that user can use it, as in the state's `backups`"
        }
        false => "check the path and its permissions",
    };
    move |cause| {
        HostError::invalid(format!("cannot use `{}`: {}", file.display(), cause.kind()), help)
    }
}

/// Those in `<state>/backups`, newest first.
pub fn list(settings: &Settings) -> Vec<PathBuf> {
    let entries =
        fs::read_dir(settings.places.state.join("backups")).into_iter().flatten().flatten();
    let mut found = Vec::from_iter(
        entries
            .filter(|it| it.file_name().as_encoded_bytes().starts_with(b"sentinel-2"))
            .map(|it| it.path()),
    );
    found.sort_by(|a, b| b.cmp(a));
    found
}

/// `own` is the inode of the backup itself, which may lie within what is copied.
fn pack(
    settings: &Settings,
    output: impl Write,
    scratch: &Path,
    own: u64,
    secrets: Option<secrets::Detector>,
) -> io::Result<Manifest> {
    let (places, archive) =
        (&settings.places, tar::Builder::new(GzEncoder::new(output, Compression::fast())));
    let mut packer = Packer { archive, secrets, left_out: Vec::new() };
    packer.tree(scratch, Path::new(""), own, &[])?;
    for trail in places.trails().map_err(io::Error::other)? {
        let name = Path::new("trails").join(trail.name()).display().to_string();
        match trail.freeze() {
            Ok((head, entries, length)) => {
                packer.add(
                    format!("{name}.head").as_ref(),
                    0o600,
                    head.len() as u64,
                    head.as_slice(),
                )?;
                packer.add(format!("{name}.jsonl").as_ref(), 0o600, length, entries)?;
            }
            Err(_) => packer.left_out.push(name),
        }
    }
    let (made, elsewhere) = (Timestamp::now(), head_workspace(settings));
    packer.tree(
        &places.state,
        Path::new(""),
        own,
        &[LOCAL, SKIPPED, elsewhere.as_ref().map_or(&[], |_| &[WORKSPACE])].concat(),
    )?;
    elsewhere
        .filter(|it| it.is_dir())
        .map(|it| packer.tree(&it, Path::new(WORKSPACE), own, &[]))
        .transpose()?;
    if let Some(config) = places.config.as_ref().filter(|it| !it.starts_with(&places.state)) {
        packer.file(Path::new("configuration-at-backup.yaml"), File::open(config)?)?;
    }
    if settings.is_of_host() {
        packer.left_out.push(format!(
            "{SYSTEM_DIRECTORY} (root's keys, token, hosts and add-ons' settings: copy it yourself)"
        ));
    }
    let manifest =
        Manifest { version: VERSION, made, left_out: std::mem::take(&mut packer.left_out) };
    let json = serde_json::to_vec(&manifest)?;
    packer.add(Path::new(MANIFEST), 0o600, json.len() as u64, json.as_slice())?;
    packer.archive.into_inner()?.finish().map(|_| manifest)
}

/// Where it is not within the state.
fn head_workspace(settings: &Settings) -> Option<PathBuf> {
    settings
        .data_root()
        .map(|it| it.join(WORKSPACE))
        .filter(|it| !it.starts_with(&settings.places.state))
}

impl<W: Write> Packer<W> {
    fn tree(&mut self, root: &Path, prefix: &Path, own: u64, skipped: &[&str]) -> io::Result<()> {
        let is_wanted = |it: &walkdir::DirEntry| {
            it.depth() != 1
                || !skipped
                    .iter()
                    .chain(&["configuration-at-backup.yaml"])
                    .any(|name| it.file_name() == *name)
        };
        let anchor = File::open(root)?;
        for entry in walkdir::WalkDir::new(root)
            .min_depth(1)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_wanted)
        {
            let within = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
            let entry = match entry {
                Ok(entry) => entry,
                Err(cause) => {
                    self.left_out.extend(
                        cause
                            .path()
                            .filter(|it| it.exists())
                            .map(|it| prefix.join(within(it)).display().to_string()),
                    );
                    continue;
                }
            };
            let (path, kind) = (within(entry.path()), entry.file_type());
            let name = prefix.join(&path);
            if kind.is_dir() {
                self.archive.append_data(
                    &mut header(EntryType::Directory, 0o700, 0),
                    name,
                    io::empty(),
                )?;
            } else if let Some(target) =
                kind.is_symlink().then(|| fs::read_link(entry.path()).ok()).flatten()
            {
                self.archive.append_link(
                    &mut header(EntryType::Symlink, 0o777, 0),
                    name,
                    target,
                )?;
            } else if kind.is_file() && !is_derived(&name) {
                // An agent may swap any part of the path for a link, to have a secret copied into its workspace.
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                match rustix::fs::openat2(
                    &anchor,
                    &path,
                    flags,
                    Mode::empty(),
                    ResolveFlags::NO_SYMLINKS,
                )
                .map(File::from)
                {
                    Ok(file) if file.metadata().is_ok_and(|it| it.is_file() && it.ino() != own) => {
                        self.file(&name, file)?
                    }
                    Ok(_) | Err(rustix::io::Errno::NOENT) => {}
                    Err(_) => self.left_out.push(name.display().to_string()),
                }
            }
        }
        Ok(())
    }

    fn file(&mut self, name: &Path, file: File) -> io::Result<()> {
        if self.secrets.as_ref().is_some_and(|it| it.finds(name, &file)) {
            self.left_out.push(name.display().to_string());
            return Ok(());
        }
        let data = file.metadata()?;
        let mut header = header(EntryType::Regular, data.mode(), data.len());
        header.set_mtime(data.mtime().unsigned_abs());
        // A file that shrinks meanwhile must still fill the size that its header gives.
        self.archive.append_data(&mut header, name, file.chain(io::repeat(0)).take(data.len()))
    }

    fn add(&mut self, name: &Path, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
        self.archive.append_data(
            &mut header(EntryType::Regular, mode, size),
            name,
            content.take(size),
        )
    }
}

/// Locks, and a bank's index, which is made again from its notes.
fn is_derived(name: &Path) -> bool {
    match *Vec::from_iter(name.iter().map(|it| it.to_str().unwrap_or_default())) {
        ["runs", file] => file.ends_with(".lock"),
        ["memory", _, file] => file.starts_with("index.db"),
        _ => false,
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_size(size);
    header.set_mtime(Timestamp::now().as_second().unsigned_abs());
    header
}
