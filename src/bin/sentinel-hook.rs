//! The hook that Claude Code and Codex run. It reads one message and answers it, with no daemon.
//!
//! Both clients run the tool when a hook fails in any way but one, so every failure ends in that
//! one: status 2, with the reason on standard error.

#![forbid(unsafe_code)]

use std::error::Error;
use std::io::{self, IsTerminal, Read, Write};
use std::process::{self, ExitCode};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{env, panic, thread};

use sentinel_guard::hook::{self, Hook, MAX_BYTES, Reply};
use sentinel_guard::install::{self, Coverage};
use sentinel_policy::text;

const BLOCK: u8 = 2;
/// Less than the clients are told to wait, so that the reason is ours.
const TIME_LIMIT: Duration = Duration::from_secs(20);

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let result = match arguments
        .iter()
        .map(|it| it.to_str().unwrap_or_default())
        .collect::<Vec<_>>()[..]
    {
        [] if !io::stdin().is_terminal() => answer().or_else(|error| block(&error.to_string())),
        ["relay"] => hook::relay().map(|()| ExitCode::SUCCESS).map_err(Into::into),
        ["disable"] => disable(false),
        ["disable", "--user"] => disable(true),
        _ => Err(
            "a client runs this program\n help: `sentinel-hook disable [--user]` switches it off"
                .into(),
        ),
    };
    result.unwrap_or_else(|error| {
        say(&format!("error: {error}"));
        BLOCK.into()
    })
}

fn answer() -> Result<ExitCode, Box<dyn Error>> {
    panic::set_hook(Box::new(|panic| block(&format!("it crashed: {panic}"))));
    // A limit on file sizes must be an error that can be reported, and not a silent death.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
    let supervised = env::var_os(hook::SUPERVISED);
    if supervised.as_ref().is_none_or(|it| it != hook::PATIENTLY) {
        thread::Builder::new().stack_size(64 << 10).spawn(|| {
            thread::sleep(TIME_LIMIT);
            block::<()>("it took more than 20 seconds");
        })?;
    }

    let mut message = Vec::with_capacity(16 << 10);
    io::stdin().take(MAX_BYTES + 1).read_to_end(&mut message)?;
    let reply = match supervised {
        Some(_) => hook::ask_supervisor(&message)?,
        None => Hook::at(&env::current_exe()?)?.answer(&message)?,
    };
    match reply {
        Reply::Silence => {}
        Reply::Json(json) => io::stdout().write_all(format!("{json}\n").as_bytes())?,
        Reply::Block(reason) => {
            say(&reason);
            return Ok(BLOCK.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn block<T>(cause: &str) -> T {
    let program = env::current_exe().unwrap_or_default().display().to_string();
    say(&format!(
        "Sentinel could not check or record this, so it is blocked: {cause}\n help: from a terminal in this project, a person can run `sentinel doctor`, or switch the hook off with `{} disable`, adding `--user` if it guards every project",
        text::shell_word(&program)
    ));
    process::exit(BLOCK.into())
}

/// The same as `sentinel disable`, for when `sentinel` itself is gone.
fn disable(user: bool) -> Result<ExitCode, Box<dyn Error>> {
    let Hook { client, places, .. } = Hook::at(&env::current_exe()?)?;
    say(&install::disable(&places, client, &Coverage::here(user)?)?.to_string());
    Ok(ExitCode::SUCCESS)
}

fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", text::printable(line));
}
