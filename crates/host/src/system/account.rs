//! The machine's users.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use sentinel_harness::Settings;

use crate::HostError;

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

impl Account {
    pub fn named(name: &str) -> Option<Self> {
        let line = super::run("getent", ["passwd", "--", name]).ok()?;
        match *line.trim_end().split(':').collect::<Vec<_>>() {
            [found, _, uid, gid, _, home, _] if found == name => {
                Some(Self { uid: uid.parse().ok()?, gid: gid.parse().ok()?, home: home.into() })
            }
            _ => None,
        }
    }

    /// The user as whom root does whatever touches the state, if the machine has one.
    ///
    /// Root must never work in a directory that the leashed user can fill with symlinks.
    pub fn standing_in_for_root() -> Result<Option<Self>, HostError> {
        if !super::is_administrator() || !std::path::Path::new(super::CONFIG).exists() {
            return Ok(None);
        }
        Ok(Settings::load()?.leashed_user().and_then(Self::named).filter(|it| it.uid != 0))
    }

    pub fn assume<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.uid(self.uid).gid(self.gid).env("HOME", &self.home)
    }
}
