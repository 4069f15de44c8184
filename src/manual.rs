//! `sentinel completions` and `sentinel man`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::output;

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(Args)]
pub struct Man {
    directory: PathBuf,
}

impl Completions {
    pub fn run(self, mut whole: Command) -> anyhow::Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut whole, "sentinel", &mut script);
        output::done(String::from_utf8_lossy(&script).trim_end())
    }
}

impl Man {
    pub fn run(self, whole: Command) -> anyhow::Result<ExitCode> {
        clap_mangen::generate_to(whole, &self.directory).map(|()| ExitCode::SUCCESS).map_err(
            |cause| {
                anyhow!(
                    "cannot write into `{}`: {cause}\n help: name a directory that exists",
                    self.directory.display()
                )
            },
        )
    }
}
