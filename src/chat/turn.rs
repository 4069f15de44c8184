//! One turn of a chat. While it runs, a typed line steers it and Ctrl-C cancels it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use anyhow::bail;
use sentinel_harness::{
    Answer, Frontend, HarnessError, Interrupter, Kind, Run, Session, Settings, Status, Store, Task,
    control,
};
use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;

use super::Chat;
use crate::terminal::{Terminal, lock};
use crate::{output, run};

const GLANCE: Duration = Duration::from_millis(50);

/// Holds the interrupter of the latest turn.
pub(super) struct Cancel(Arc<Mutex<Interrupter>>);

impl Cancel {
    pub(super) fn on_ctrl_c() -> io::Result<Self> {
        let (mut signals, current) =
            (Signals::new([SIGINT])?, Arc::<Mutex<Interrupter>>::default());
        let cancel = Self(current.clone());
        thread::Builder::new()
            .spawn(move || signals.forever().for_each(|_| lock(&current).interrupt()))?;
        Ok(cancel)
    }
}

impl Chat {
    /// Without a message, the last turn goes on.
    pub(super) fn turn(&mut self, message: Option<&str>) -> anyhow::Result<()> {
        self.turn_with(message, None)
    }

    pub(super) fn turn_with(
        &mut self,
        message: Option<&str>,
        answer: Option<Answer>,
    ) -> anyhow::Result<()> {
        let (settings, terminal) =
            (Settings::load()?, Terminal::brief(std::mem::replace(&mut self.has_spoken, true)));
        let mut run = match (&self.current.run, message) {
            (Some(id), _) => {
                // Holding the run first keeps a service from taking the turn.
                let run = Run::open(&settings, id);
                message.map(|text| control::say(&settings, &self.store, id, text)).transpose()?;
                answer.map(|answer| answer.give(&settings, &self.store, id)).transpose()?;
                match run {
                    Err(HarnessError::Busy(_)) if message.is_some() => bail!(
                        "another process is driving this chat, and has been given your message\n help: `sentinel show {id}` shows its progress"
                    ),
                    run => run?,
                }
            }
            (None, Some(text)) => {
                let (task, attended) = (text.to_owned(), terminal.is_attended());
                Run::new(
                    &settings,
                    Task {
                        task,
                        attended,
                        kind: Kind::Chat,
                        model: self.model.clone(),
                        ..self.current.template.clone()
                    },
                )?
            }
            (None, None) => bail!("nothing has been said yet\n help: type a message"),
        };
        let session = Session {
            model: self.model.as_deref(),
            revives: message.is_none(),
            ..Session::new(&settings, &terminal)
        };
        *lock(&self.cancel.0) = session.interrupter.clone();
        let (id, (running, ended)) = (run.id.clone(), mpsc::channel::<()>());
        let driven = thread::scope(|scope| {
            let listener = terminal.is_attended().then(|| {
                let (settings, terminal, id, session) = (&settings, &terminal, &id, &session);
                scope.spawn(move || {
                    let mut late = Vec::new();
                    while ended.recv_timeout(GLANCE) == Err(RecvTimeoutError::Timeout) {
                        late.extend(terminal.typed().filter(|line| {
                            !line.is_empty() && !steer(settings, session, id, line)
                        }));
                    }
                    late
                })
            });
            let driven = run.drive(&session);
            drop(running);
            self.overflow.extend(listener.and_then(|it| it.join().ok()).unwrap_or_default());
            driven
        });
        driven?;
        (self.current.run, self.is_parked) = (Some(id.clone()), !run.state.status().has_ended());
        match (run.state.status(), &run.state.answer, &run.state.error) {
            (_, _, Some(error)) => bail!("{error}\n/resume tries again"),
            (_, Some(answer), _) if !terminal.has_shown_answer() => {
                output::line(answer.trim_end())?
            }
            (Status::Cancelled, ..) => output::note("\ncancelled; /resume carries it on"),
            _ => self
                .store
                .needs_of(&id)?
                .iter()
                .for_each(|need| output::note(run::parked(&id, need))),
        }
        Ok(())
    }
}

/// False when the line must wait for the turn's end.
fn steer(settings: &Settings, session: &Session<'_>, run: &str, line: &str) -> bool {
    if matches!(line, "/cancel" | "/stop") {
        session.interrupter.interrupt();
        return true;
    }
    let send = || control::steer(settings, &Store::open(&settings.places.state)?, run, line);
    let is_queued = !line.starts_with(['/', '@']) && send().is_ok_and(|it| it.queued);
    if is_queued {
        output::note("queued for the next step");
    }
    is_queued
}
