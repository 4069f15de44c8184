//! `sentinel exec`: one program, confined and on the record.

mod headless;
mod preset;

use std::ffi::OsString;
use std::path::Path;

use sentinel_guard::record::Event;
use sentinel_guard::{Admission, Clearance};
use sentinel_policy::{Action, Effect, text};
pub use sentinel_sandbox::Exit;
use sentinel_sandbox::{Launch, Streams};
use serde_json::json;

pub(crate) use self::preset::{Attached, Preset};
use crate::confined::{Confined, Perimeter, Purpose, new_id};
use crate::hints::{self, Hint};
use crate::{HarnessError, Settings};

const CALL: &str = "1";

pub struct Request<'a> {
    pub perimeter: Perimeter,
    pub command: &'a [OsString],
    /// For an agent CLI: it asks nobody, and what would ask is denied.
    pub unattended: bool,
    /// Record the changes, which is always done for an agent CLI.
    pub undo: bool,
}

pub struct Finished {
    pub exit: Exit,
    /// What was refused and how to allow it, on one line.
    pub refused: Option<String>,
}

/// Runs the command with this process's streams, and returns once nothing of it is left running.
pub fn run(request: Request<'_>, mut tell: impl FnMut(&str)) -> Result<Finished, HarnessError> {
    let Request { mut perimeter, command, unattended, undo } = request;
    let launch = Launch::begin()?;
    let (settings, streams, run) = (Settings::load()?, Streams::current()?, new_id()?);
    let arguments = command.get(1..).unwrap_or_default();
    let preset = command.first().and_then(|program| Preset::of(Path::new(program), unattended));
    match &preset {
        Some(preset) => preset.widen(&mut perimeter, arguments, &settings)?,
        None if unattended => return Err(HarnessError::NoClient),
        None => {}
    }
    let purpose = Purpose {
        agent: preset.as_ref().map_or("exec", |it| it.client.name()),
        run: &run,
        streams: Some(&streams),
        preset: preset.as_ref(),
        undo: undo || preset.is_some() && settings.config.undo != Some(false),
        ..Purpose::default()
    };
    let confined = Confined::start(launch, &settings, &perimeter, &purpose)?;
    confined.warnings.iter().for_each(|warning| tell(warning));

    let attached = preset
        .as_ref()
        .map(|it| {
            let supervised = it.supervised(&confined, &settings, &run)?;
            it.attach(&confined, &settings, &run, move |message| supervised.answer(message))
        })
        .transpose();
    let supervised = attached.and_then(|attached| {
        let started = supervise(
            &confined,
            command,
            &attached.as_ref().map_or_else(|| command.to_vec(), |it| it.command(arguments)),
            &streams,
            &mut tell,
        );
        for notice in attached.iter().flat_map(|it| it.gateway.notices.try_iter()) {
            tell(&format!("Muzzle: {notice}"));
        }
        started
    });
    let closed = confined.close(&run);
    closed.warnings.iter().for_each(|warning| tell(warning));
    if closed.changes > 0 {
        tell(&format!(
            "paths changed: {}; see `sentinel diff {run}`, take back with `sentinel undo {run}`",
            closed.changes
        ));
    }
    let (exit, mut found) = supervised?;
    found.extend(closed.refusals.iter().map(Hint::from));
    Ok(Finished { exit, refused: hints::line(&found) })
}

/// `command` is what the person typed, and `actual` is that with what a preset adds.
fn supervise(
    confined: &Confined,
    command: &[OsString],
    actual: &[OsString],
    streams: &Streams,
    tell: &mut impl FnMut(&str),
) -> Result<(Exit, Vec<Hint>), HarnessError> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let line = words.iter().map(|word| text::shell_word(word)).collect::<Vec<_>>().join(" ");
    let action = Action {
        tool: "exec".to_owned(),
        arguments: json!({ "command": line }),
        effects: vec![Effect::Execute],
    };
    let exit = match confined.gate.admit(CALL, action, Clearance::Automatic)? {
        Admission::Permitted(_permit) => {
            confined.sandbox.run_in_foreground(actual.to_vec(), streams)?
        }
        Admission::Held(_, finding) | Admission::Refused(finding) => {
            return Err(HarnessError::Refused(finding));
        }
    };

    let found = match (&exit, command.first()) {
        (Exit::Code(0) | Exit::Signal { .. }, _) => confined.hints(None),
        (Exit::NotStarted(_), Some(program)) => {
            Vec::from_iter(hints::program_named(Path::new(program), confined.sandbox.plan()))
        }
        // A client's arguments are a prompt, and name nothing that it lacked.
        _ => confined.hints(Some(&if command == actual { words.join(" ") } else { String::new() })),
    };
    confined.kill();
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
        tell(&error.to_string());
    }
    Ok((exit, found))
}
