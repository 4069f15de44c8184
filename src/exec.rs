//! `sentinel exec`.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use sentinel_harness::exec::{self, Exit, Finished, Request};

use crate::output;
use crate::perimeter::PerimeterFlags;

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    perimeter: PerimeterFlags,
    /// For claude and codex: ask nobody, and deny what would ask
    #[arg(long)]
    unattended: bool,
    /// Record the changes for `sentinel diff` and `sentinel undo`, as is done for agent CLIs
    #[arg(long)]
    undo: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let warn = |warning: &str| output::note(format_args!("sentinel: {warning}"));
        let request = Request {
            perimeter: self.perimeter.perimeter()?,
            command: &self.command,
            unattended: self.unattended,
            undo: self.undo,
        };
        let Finished { exit, refused } = exec::run(request, warn)?;
        if let (Exit::NotStarted(cause), Some(program), None) =
            (&exit, self.command.first(), &refused)
        {
            warn(&format!("cannot run `{}`: {cause}", program.display()));
        }
        if let Some(refused) = refused {
            warn(&format!("refused: {refused}"));
        }
        Ok(exit.imitate().into())
    }
}
