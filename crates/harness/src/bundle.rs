//! The files of a skill or of a tool, held in memory, so that what was checked is what is used.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use encoding_rs::UTF_8;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, renameat_with};
use sentinel_policy::Digest;

use crate::HarnessError;
use crate::store::make_private;

const MAX_FILES: usize = 1000;
const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 16;

#[derive(Clone, Default, PartialEq)]
pub struct Bundle {
    files: BTreeMap<String, Vec<u8>>,
    bytes: usize,
}

impl Bundle {
    /// A folder's files, or one file. Hidden names and Python's caches are left out.
    pub fn read(path: &Path) -> Result<Self, HarnessError> {
        let unreadable = |path: &Path, cause: io::Error| {
            HarnessError::invalid(
                format!("cannot read `{}`: {cause}", path.display()),
                "give a file, or a folder of plain files with no symlink among them",
            )
        };
        let real = path.canonicalize().map_err(|it| unreadable(path, it))?;
        let name = path.file_name().filter(|_| !real.is_dir()).unwrap_or_default();
        let (mut bundle, mut seen) = (Self::default(), 0);
        let mut waiting = vec![(real, name.to_string_lossy().into_owned())];
        while let Some((path, name)) = waiting.pop() {
            if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                bundle.insert(&name, content(&path).map_err(|it| unreadable(&path, it))?)?;
                continue;
            }
            for entry in fs::read_dir(&path).map_err(|it| unreadable(&path, it))?.flatten() {
                let last = entry.file_name().to_string_lossy().into_owned();
                seen += 1;
                if seen > 2 * MAX_FILES {
                    return Err(too_large());
                }
                if !last.starts_with('.') && last != "__pycache__" {
                    let inner = if name.is_empty() { last } else { format!("{name}/{last}") };
                    waiting.push((entry.path(), inner));
                }
            }
        }
        Ok(bundle)
    }

    /// `name` is a relative path, such as `scripts/check.py`.
    pub fn insert(&mut self, name: &str, content: Vec<u8>) -> Result<(), HarnessError> {
        let is_plain = |part: &str| {
            (1..=255).contains(&part.len())
                && !part.starts_with('.')
                && !part.contains(char::is_control)
        };
        if !name.split('/').all(is_plain) || name.split('/').count() > MAX_DEPTH {
            return Err(HarnessError::invalid(
                format!("`{}` cannot be the name of a file here", name.escape_debug()),
                "use a relative path of up to 16 names, none of which starts with a dot",
            ));
        }
        self.bytes += content.len();
        self.bytes -= self.files.insert(name.to_owned(), content).map_or(0, |it| it.len());
        if self.bytes > MAX_BYTES || self.files.len() > MAX_FILES {
            return Err(too_large());
        }
        Ok(())
    }

    pub fn files(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.files
    }

    /// Covers every name and every byte.
    pub fn digest(&self) -> Digest {
        let line = |(name, content)| format!("{}  {name}\n", Digest::of(content));
        Digest::of(self.files.iter().map(line).collect::<String>())
    }

    /// Every file under its name, for a person to review.
    pub fn shown(&self) -> String {
        let section = |(name, content): (&String, &Vec<u8>)| match str::from_utf8(content) {
            Ok(text) => format!("--- {name}\n{}\n", text.replace("\r\n", "\n").trim_end()),
            Err(_) if content.contains(&0) => {
                format!("--- {name}\n({} bytes that are not text)\n", content.len())
            }
            Err(_) => format!("--- {name}\n{}\n", decode(content)),
        };
        self.files.iter().map(section).collect()
    }

    /// Writes the files into an empty folder. Those that start with `#!` can be run.
    pub(crate) fn write_into(&self, folder: &Path) -> Result<(), HarnessError> {
        for (name, content) in &self.files {
            let (file, mode) =
                (folder.join(name), if content.starts_with(b"#!") { 0o700 } else { 0o600 });
            file.parent().map(make_private).transpose()?;
            fs::write(&file, content)
                .and_then(|()| fs::set_permissions(&file, fs::Permissions::from_mode(mode)))
                .map_err(HarnessError::at(&file))?;
        }
        Ok(())
    }

    /// Makes `folder` hold these files and no others, in one step.
    pub(crate) fn install(&self, folder: &Path) -> Result<(), HarnessError> {
        let staged = scratch_in(folder.parent().unwrap_or(folder))?;
        let new = staged.path().join("new");
        self.write_into(&new)?;
        swap(&new, folder)
    }
}

/// Text as editors save it: UTF-8 or UTF-16, with any byte-order mark and either line ending.
pub(crate) fn decode(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.replace("\r\n", "\n")
}

/// A hidden folder that is removed when it is dropped.
pub(crate) fn scratch_in(parent: &Path) -> Result<tempfile::TempDir, HarnessError> {
    make_private(parent)?;
    tempfile::tempdir_in(parent).map_err(HarnessError::at(parent))
}

/// Moves `new` to `place`, and leaves at `new` whatever was there.
pub(crate) fn swap(new: &Path, place: &Path) -> Result<(), HarnessError> {
    let is_taken = crate::definition::exists(place);
    let flags = if is_taken { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
    renameat_with(CWD, new, CWD, place, flags).map_err(|it| HarnessError::at(place)(it.into()))
}

/// Never waits, and reads one byte past the limit at most.
fn content(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let (file, mut bytes) = (File::from(rustix::fs::open(path, flags, Mode::empty())?), Vec::new());
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn too_large() -> HarnessError {
    HarnessError::invalid(
        "a skill or a tool may have 1,000 files and 16 MiB at most",
        "leave out what it does not need",
    )
}
