//! `sentinel exec`.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use sentinel_harness::exec::{self, Exit, Finished};

use crate::output;
use crate::scope::ScopeFlags;

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    scope: ScopeFlags,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let warn = |warning: &str| output::note(format_args!("sentinel: {warning}"));
        let Finished { exit, refused } = exec::run(&self.scope.scope()?, &self.command, warn)?;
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
