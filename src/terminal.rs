//! Shows a run as it happens, and asks the person when there is one.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use rustix::termios::{self, QueueSelector};
use sentinel_harness::{
    Answer, Event, Frontend, Interrupter, PendingApproval, Run, Settings, Status,
};
use sentinel_policy::text;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use crate::{approvals, output, runs};

const CLOSING_TIME: Duration = Duration::from_secs(10);

pub struct Terminal {
    signal: Arc<OnceLock<i32>>,
    state: PathBuf,
    attended: bool,
    /// A reply is known to be the answer only once it has ended. So that a pipe gets the answer
    /// alone, replies stream to standard output only when that is a terminal.
    streams_to_stdout: bool,
    mid_line: bool,
    has_replied: bool,
}

impl Terminal {
    pub fn new(settings: &Settings, json: bool) -> Self {
        Self {
            signal: Arc::default(),
            state: settings.places.state.clone(),
            attended: io::stdin().is_terminal() && io::stderr().is_terminal(),
            streams_to_stdout: !json && io::stdout().is_terminal(),
            mid_line: false,
            has_replied: false,
        }
    }

    pub fn has_shown_answer(&self) -> bool {
        self.streams_to_stdout && self.has_replied
    }

    fn stream(&self, text: &str) {
        let _ = if self.streams_to_stdout {
            io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
        } else {
            io::stderr().write_all(text.as_bytes())
        };
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            self.stream("\n");
        }
    }

    /// On Ctrl-C, has the run closed and marked as cancelled. If that takes too long, marks it
    /// from here and dies, and the sandbox dies with us.
    fn cancel_on_signal(&self, run: &str) -> io::Result<()> {
        let (mut signals, state, run) =
            (Signals::new([SIGINT, SIGTERM])?, self.state.clone(), run.to_owned());
        let (interrupter, caught) = (Interrupter::of_this_thread(), self.signal.clone());
        let watch = move || {
            let Some(signal) = signals.forever().next() else { return };
            let _ = caught.set(signal);
            interrupter.interrupt();
            thread::sleep(CLOSING_TIME);
            let _ = Run::cancel(&state, &run);
            let _ = low_level::emulate_default_handler(signal);
        };
        thread::Builder::new().spawn(watch).map(drop)
    }

    /// Dies of the signal that interrupted the run, if one did, so that a calling shell stops too.
    pub fn pass_signal_on(&self, run: &Run) {
        let Some(signal) = self.signal.get() else { return };
        if run.state.status == Status::Cancelled {
            output::note(format_args!(
                "\nrun {0} was cancelled; `sentinel resume {0}` carries it on",
                run.id
            ));
        }
        let _ = low_level::emulate_default_handler(*signal);
    }
}

impl Frontend for Terminal {
    fn event(&mut self, run: &str, event: &Event) {
        self.end_line();
        match event {
            Event::RunStarted(_) | Event::RunResumed => {
                // Without this the run is merely left as it stood, and can be resumed all the same.
                let _ = self.cancel_on_signal(run);
                output::note(format_args!("run {run}"));
            }
            Event::ModelReplied(_) => self.has_replied = true,
            Event::ModelChosen { .. }
            | Event::Warning { .. }
            | Event::ToolStarted { .. }
            | Event::ToolFinished { .. } => {
                runs::describe(event).into_iter().for_each(output::note);
            }
            _ => {}
        }
    }

    fn text(&mut self, piece: &str) {
        self.stream(&text::printable(piece));
        self.mid_line = !piece.ends_with('\n');
    }

    fn retrying(&mut self, cause: &str, wait: Duration) {
        self.end_line();
        output::note(format_args!(
            "{}; retrying in {:.1} s",
            cause.lines().next().unwrap_or_default(),
            wait.as_secs_f32()
        ));
    }

    fn is_attended(&self) -> bool {
        self.attended
    }

    fn approve(&mut self, pending: &PendingApproval) -> Option<Answer> {
        if !self.attended {
            return None;
        }
        // Keys pressed before the request was on the screen are no answer to it.
        let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
        output::note(format_args!("{}:\n{}", pending.finding.message, approvals::preview(pending)));
        loop {
            let line = output::read_line("Approve? [y]es, [n]o, or `n` and a note: ")?;
            let (word, note) = line
                .split_once(' ')
                .map_or((line.as_str(), None), |(word, note)| (word, Some(note.trim())));
            match (word.trim_end_matches([',', ':']).to_lowercase().as_str(), note) {
                ("y" | "yes", None) => return Some(Answer::Approve),
                ("n" | "no", note) => return Some(Answer::Deny(note.map(str::to_owned))),
                _ => {}
            }
        }
    }

    fn ask(&mut self, question: &str) -> Option<String> {
        if !self.attended {
            return None;
        }
        output::note(format_args!("The agent asks: {question}"));
        output::read_line("Answer: ")
    }
}
