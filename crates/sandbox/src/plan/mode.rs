//! The parts of a plan that depend on whether there are mounts to work with.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::Plan;
use crate::protocol::{Grant, RawPath};
use crate::{Mode, SandboxError, Watch, leftovers};

/// Where Sentinel's own files appear in the full mode.
const OWN_DIRECTORY: &str = "/run/sentinel";

impl Plan {
    /// Call it before the other methods here. The reduced mode can neither hide nor freeze.
    pub fn fit(&mut self, mode: Mode, name: &str) -> Result<(), SandboxError> {
        if mode == Mode::Full {
            return Ok(());
        }
        // The supervisor keeps programs from the host's sockets in this mode.
        let is_secret =
            |path: &&RawPath| path.is_file() || path.is_dir() && fs::read_dir(&***path).is_ok();
        let secrets: Vec<_> = self
            .layout
            .hidden
            .iter()
            .filter(is_secret)
            .map(|it| it.to_path_buf())
            .chain(self.logins.iter().map(|it| it.0.clone()))
            .collect();
        if !secrets.is_empty() {
            return Err(SandboxError::CannotHide(secrets));
        }
        let temporary = fs::canonicalize(env::temp_dir())?;
        leftovers::sweep(&temporary);
        let scratch = temporary.join(leftovers::name(name));
        for directory in
            [scratch.clone(), scratch.join("home"), scratch.join("tmp"), scratch.join("own")]
        {
            DirBuilder::new().mode(0o700).create(&directory).map_err(|cause| {
                SandboxError::Setup(format!("cannot make `{}`: {cause}", directory.display()))
            })?;
        }
        self.variables.push(("TMPDIR", scratch.join("tmp")));
        let layout = &mut self.layout;
        (layout.home, layout.scratch) = (scratch.join("home").into(), Some(scratch.into()));
        (layout.hidden, layout.frozen, layout.pinned) = Default::default();
        Ok(())
    }

    pub(crate) fn scratch(&self) -> Option<PathBuf> {
        self.layout.scratch.as_ref().map(|scratch| scratch.to_path_buf())
    }

    /// Shows a directory of Sentinel's own under `name`, and says where programs find it.
    pub fn lend(&mut self, host: &Path, name: &str, writable: bool) -> PathBuf {
        let inside =
            self.scratch().map_or_else(|| Path::new(OWN_DIRECTORY).join(name), |_| host.to_owned());
        self.layout.grants.push(Grant { host: host.into(), inside: (&inside).into(), writable });
        inside
    }

    /// Shows a host path, read-only and unscanned, at `inside`. Without mounts that is a symlink,
    /// unless the two are the same.
    pub fn show(&mut self, host: &Path, inside: &Path) {
        if self.layout.scratch.is_some() && host != inside {
            let _ = inside.parent().map(fs::create_dir_all);
            let _ = std::os::unix::fs::symlink(host, inside);
        }
        let inside = if self.layout.scratch.is_some() { host } else { inside };
        if self.grant_of(inside).is_none_or(|grant| *grant.host != *grant.inside) {
            self.layout.grants.push(Grant {
                host: host.into(),
                inside: inside.into(),
                writable: false,
            });
        }
    }

    /// Has `keep` store a copy of each git configuration without its logins, and shows that instead.
    /// Returns the files that were covered.
    pub fn cover_logins<E>(
        &mut self,
        keep: impl Fn(&str) -> Result<PathBuf, E>,
    ) -> Result<Vec<PathBuf>, E> {
        for (file, text) in &self.logins {
            self.layout.grants.push(Grant {
                host: keep(text)?.into(),
                inside: file.into(),
                writable: false,
            });
        }
        Ok(self.logins.iter().map(|it| it.0.clone()).collect())
    }

    /// Gives programs a file with this content, and says where they find it.
    pub fn provide(&mut self, name: &str, content: Vec<u8>) -> Result<PathBuf, SandboxError> {
        let Some(scratch) = self.scratch() else {
            let path = Path::new(OWN_DIRECTORY).join(name);
            self.layout.files.push(((&path).into(), content));
            return Ok(path);
        };
        let path = scratch.join("own").join(name);
        fs::write(&path, content)
            .map(|()| path)
            .map_err(|cause| SandboxError::Setup(format!("cannot write `{name}`: {cause}")))
    }

    /// Uses a directory that outlasts the sandbox as its home.
    pub fn keep_home_in(&mut self, host: &Path) {
        if self.layout.scratch.is_some() {
            self.layout.home = host.into();
        }
        self.layout.grants.insert(
            0,
            Grant { host: host.into(), inside: self.layout.home.clone(), writable: true },
        );
    }

    /// How the controls that no mount protects stand now.
    pub fn watch(&self) -> Watch {
        let protected = self.layout.hidden.iter().chain(&self.layout.frozen).cloned();
        let exempt = protected.chain(self.released.iter().map(RawPath::from)).collect();
        Watch::new(
            self.roots.iter().map(RawPath::from).collect(),
            exempt,
            self.hooks.iter().map(RawPath::from).collect(),
            &self.controls,
        )
    }
}
