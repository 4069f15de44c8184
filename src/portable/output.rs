//! Everything printed passes through here, so that untrusted text never controls the terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions};
use sentinel_policy::text;
use serde::Serialize;

/// A line of the result, on standard output.
pub fn line(line: impl Display) -> io::Result<()> {
    write(&(text::printable(&line.to_string()) + "\n"))
}

/// A line of progress or an error, on standard error.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all((text::printable(&line.to_string()) + "\n").as_bytes());
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    write(&(text::inert_json(&serde_json::to_string(value)?) + "\n"))
}

/// Rows under a heading, in columns. Each cell stays on its line.
pub fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> io::Result<()> {
    let rows = rows.map(|row| row.map(|cell| text::one_line(&cell).into_owned()));
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let mut widths = [0; COLUMNS];
    for row in &rows {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let pad = |row: &[String; COLUMNS]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    write(&rows.iter().map(pad).collect::<String>())
}

/// `items` as JSON, or else as a table, or else the hint for when there are none.
pub fn listing<T: Serialize, const COLUMNS: usize>(
    as_json: bool,
    items: &[T],
    empty: &str,
    heading: [&str; COLUMNS],
    row: impl Fn(&T) -> [String; COLUMNS],
) -> anyhow::Result<ExitCode> {
    match items {
        _ if as_json => json(&items)?,
        [] => note(empty),
        _ => table(heading, items.iter().map(row))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Never replaces a file, and leaves none that is cut short.
pub fn new_file(path: &std::path::Path, content: &[u8]) -> anyhow::Result<()> {
    let written = std::fs::File::create_new(path).and_then(|mut file| {
        file.write_all(content).inspect_err(|_| _ = std::fs::remove_file(path))
    });
    written.map_err(|cause| {
        let path = path.display();
        anyhow::anyhow!("cannot write `{path}`: {cause}\n help: name a new file with `--output`")
    })
}

/// The last line of a command that has worked.
pub fn done(what: impl Display) -> anyhow::Result<ExitCode> {
    Ok(line(what).map(|()| ExitCode::SUCCESS)?)
}

/// Asks on a terminal. Elsewhere, running the command was the answer.
pub fn confirm(question: &str) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(true);
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Asks on a terminal. `None` at the end of input.
pub fn read_line(prompt: &str) -> Option<String> {
    let _ = io::stderr().write_all(prompt.as_bytes());
    let mut line = String::new();
    io::stdin().read_line(&mut line).ok().filter(|count| *count > 0)?;
    Some(line.trim().to_owned())
}

/// Like [`read_line`], until the answer `is_moot`.
pub fn read_line_unless(prompt: &str, is_moot: &dyn Fn() -> bool) -> Option<String> {
    let _ = io::stderr().write_all(prompt.as_bytes());
    while !has_input(Duration::from_millis(100)) {
        if is_moot() {
            note("");
            return None;
        }
    }
    read_line("")
}

pub fn has_input(within: Duration) -> bool {
    let (input, within) = (io::stdin(), Timespec::try_from(within).ok());
    let polled = poll(&mut [PollFd::new(&input, PollFlags::IN)], within.as_ref());
    !matches!(polled, Ok(0) | Err(rustix::io::Errno::INTR))
}

/// Like [`read_line`] without the echo. A pipe is read with no prompt.
pub fn read_secret(prompt: &str) -> Option<String> {
    let Ok(shown) = termios::tcgetattr(io::stdin()) else { return read_line("") };
    let mut hidden = shown.clone();
    hidden.local_modes.remove(LocalModes::ECHO);
    hidden.local_modes.insert(LocalModes::ECHONL);
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &hidden).ok()?;
    let secret = read_line(prompt);
    let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &shown);
    secret
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// A reader that has seen enough, as `head` does, is no error.
fn write(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
