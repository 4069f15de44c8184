//! `sentinel exec`: one program, confined and on the record.

use std::ffi::OsString;
use std::path::Path;

use sentinel_guard::record::Event;
use sentinel_guard::{Admission, Clearance, Permit};
use sentinel_policy::{Action, Effect, text};
pub use sentinel_sandbox::Exit;
use sentinel_sandbox::{Launch, Streams};
use serde_json::json;

use crate::confined::{Confined, Purpose, Scope, new_id};
use crate::hints::{self, Hint};
use crate::{HarnessError, Settings};

const CALL: &str = "1";

pub struct Finished {
    pub exit: Exit,
    /// What was refused and how to allow it, on one line.
    pub refused: Option<String>,
}

/// Runs `command` with this process's streams, and returns once nothing of it is left running.
pub fn run(
    scope: &Scope,
    command: &[OsString],
    mut warn: impl FnMut(&str),
) -> Result<Finished, HarnessError> {
    let launch = Launch::begin()?;
    let (settings, streams, run) = (Settings::load()?, Streams::current()?, new_id()?);
    let purpose =
        Purpose { agent: "exec", run: &run, trail: None, streams: Some(&streams), lent: None };
    let confined = Confined::start(launch, &settings, scope, &purpose)?;
    confined.warnings.iter().for_each(|warning| warn(warning));

    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let line = words.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" ");
    let action = Action {
        tool: "exec".to_owned(),
        arguments: json!({ "command": line }),
        effects: vec![Effect::Execute],
    };
    let exit = match confined.gate.admit(CALL, action, Clearance::Automatic)? {
        Admission::Permitted(permit) => start(permit, &confined, command, &streams)?,
        Admission::Held(_, finding) | Admission::Refused(finding) => {
            return Err(HarnessError::Refused(finding));
        }
    };

    let mut found = match (&exit, command.first()) {
        (Exit::Code(0) | Exit::Signal { .. }, _) => confined.hints(None),
        (Exit::NotStarted(_), Some(program)) => {
            Vec::from_iter(hints::program_named(Path::new(program), confined.sandbox.plan()))
        }
        _ => confined.hints(Some(&words.join(" "))),
    };
    confined.sandbox.kill();
    let status = match &exit {
        Exit::Code(code) => format!("exit {code}"),
        Exit::Signal { number, .. } => format!("signal {number}"),
        Exit::NotStarted(_) => "not started".to_owned(),
    };
    // The program has run, so its status must reach the caller even if this entry cannot be written.
    if let Err(error) = confined.gate.recorder().record(Event::Outcome {
        call: CALL.to_owned(),
        status,
        output: None,
        ran: None,
    }) {
        warn(&error.to_string());
    }
    let closed = confined.close(&run);
    found.extend(closed.refusals.iter().map(Hint::from));
    closed.warning.as_deref().map(&mut warn);
    Ok(Finished { exit, refused: hints::line(&found) })
}

fn start(
    _: Permit,
    confined: &Confined,
    command: &[OsString],
    streams: &Streams,
) -> Result<Exit, HarnessError> {
    Ok(confined.sandbox.run_in_foreground(command.to_vec(), streams)?)
}
