//! `sentinel web` and `sentinel api`.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::anyhow;
use clap::{Args, Subcommand};
use sentinel_harness::{Name, Settings};
use sentinel_host::tokens::Role;
use sentinel_server::{Listen, link};

use crate::{output, token};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Web {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    _listen: Listen,
}

#[derive(Subcommand)]
enum Verb {
    /// Print a single-use link that logs a browser in to the running console, as an admin
    Login,
    /// Print a single-use QR code that logs a phone in
    Pair {
        /// What to call the login in `sentinel token list`
        #[arg(long, default_value = "phone")]
        name: Name,
        #[arg(long, default_value = "operator", value_parser = token::role())]
        role: Role,
    },
}

impl Web {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let link = match self.verb {
            None => return hand_over(),
            Some(Verb::Login) => link::login(&Settings::load()?, None)?,
            Some(Verb::Pair { name, role }) => {
                let link = link::pair(&Settings::load()?, &name, role)?;
                // A camera needs dark on light, whatever the terminal's own colours are.
                let [start, end] =
                    if io::stderr().is_terminal() { ["\x1b[30;107m", "\x1b[0m"] } else { [""; 2] };
                link::as_text(&link)
                    .iter()
                    .flat_map(|it| it.lines())
                    .try_for_each(|row| writeln!(io::stderr(), "{start}{row}{end}"))?;
                link
            }
        };
        output::note("This works once, within 15 minutes. `sentinel token revoke` ends the login.");
        output::done(link)
    }
}

/// Becomes `sentinel-server`. Its code is kept out of this program, which must start quickly.
pub fn hand_over() -> anyhow::Result<ExitCode> {
    let program = env::current_exe()?.with_file_name("sentinel-server");
    let cause = Command::new(&program).args(env::args_os().skip(1)).exec();
    Err(anyhow!(
        "cannot start `{}`: {cause}\n help: install Sentinel again, so that its programs are side by side",
        program.display()
    ))
}
