//! Shows a tree of runs as it happens, and asks the person when there is one.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::termios::{self, QueueSelector};
use sentinel_harness::{
    Answer, Event, Frontend, Need, PendingApproval, Reach, Request, Run, describe,
};
use sentinel_policy::text;

use crate::{approvals, output};

pub struct Terminal {
    attended: bool,
    /// A reply is known to be the answer only once it has ended. So that a pipe gets the answer
    /// alone, replies stream to standard output only when that is a terminal.
    streams_to_stdout: bool,
    /// It leaves out what every turn of a chat would repeat.
    is_brief: bool,
    mid_line: AtomicBool,
    has_replied: AtomicBool,
    /// Whoever holds it may read what is typed.
    keyboard: Mutex<()>,
    /// While a person is being asked, other runs' progress waits here, so that it cannot push the
    /// request off the screen or pass for part of it.
    withheld: Mutex<Option<Vec<String>>>,
}

impl Terminal {
    pub fn new(json: bool) -> Self {
        Self {
            attended: io::stdin().is_terminal() && io::stderr().is_terminal(),
            streams_to_stdout: !json && io::stdout().is_terminal(),
            is_brief: false,
            mid_line: AtomicBool::new(false),
            has_replied: AtomicBool::new(false),
            keyboard: Mutex::default(),
            withheld: Mutex::default(),
        }
    }

    pub fn brief(is_brief: bool) -> Self {
        Self { is_brief, ..Self::new(false) }
    }

    pub fn has_shown_answer(&self) -> bool {
        self.streams_to_stdout && self.has_replied.load(Ordering::Relaxed)
    }

    /// A line that the person has typed while nothing was asked.
    pub fn typed(&self) -> Option<String> {
        let _keyboard = self.keyboard.try_lock().ok()?;
        output::has_input(Duration::ZERO).then(|| output::read_line(""))?
    }

    fn stream(&self, text: &str) {
        let _ = if self.streams_to_stdout {
            io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
        } else {
            io::stderr().write_all(text.as_bytes())
        };
    }

    fn end_line(&self) {
        if self.mid_line.swap(false, Ordering::Relaxed) {
            self.stream("\n");
        }
    }

    fn tell(&self, run: &Run, line: &str) {
        let task = &run.state.task;
        let margin =
            task.parent.as_ref().map(|_| format!("[{}] ", task.speaker())).unwrap_or_default();
        let line = format!("{margin}{}", line.replace('\n', &format!("\n{margin}")));
        match &mut *lock(&self.withheld) {
            Some(lines) => lines.push(line),
            None => {
                self.end_line();
                output::note(line);
            }
        }
    }
}

impl Frontend for Terminal {
    fn event(&self, run: &Run, event: &Event) {
        let is_root = run.state.task.parent.is_none();
        match event {
            Event::RunStarted(_) | Event::RunResumed if is_root && !self.is_brief => {
                self.tell(run, &format!("run {}", run.id))
            }
            Event::ModelReplied(_) if is_root => {
                self.has_replied.store(true, Ordering::Relaxed);
                self.end_line();
            }
            Event::ModelChosen { source, .. }
                if (self.is_brief || !is_root) && !source.contains("fallback") => {}
            Event::ModelChosen { .. }
            | Event::Warning { .. }
            | Event::Steered { .. }
            | Event::Compacted { .. }
            | Event::IntentsFound { .. }
            | Event::StepFinished { .. }
            | Event::Delegated { .. }
            | Event::ChildEnded { .. }
            | Event::ToolStarted { .. }
            | Event::ToolFinished { .. } => {
                describe::event(event).iter().for_each(|line| self.tell(run, line))
            }
            _ => {}
        }
    }

    fn text(&self, run: &Run, piece: &str) {
        if run.state.task.parent.is_none() {
            self.stream(&text::printable(piece));
            self.mid_line.store(!piece.ends_with('\n'), Ordering::Relaxed);
        }
    }

    fn retrying(&self, run: &Run, cause: &str, wait: Duration) {
        let cause = cause.lines().next().unwrap_or_default();
        self.tell(run, &format!("{cause}; retrying in {:.1} s", wait.as_secs_f32()));
    }

    fn is_attended(&self) -> bool {
        self.attended
    }

    fn attend(&self, need: &Need, is_moot: &dyn Fn() -> bool) -> Option<Answer> {
        let _keyboard = self.attended.then(|| lock(&self.keyboard)).filter(|_| !is_moot())?;
        *lock(&self.withheld) = Some(Vec::new());
        self.end_line();
        // Keys pressed before the request was on the screen are no answer to it.
        let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
        let read = |prompt: &str| loop {
            match output::read_line_unless(prompt, is_moot)? {
                line if matches!(line.as_str(), "/cancel" | "/stop") => {
                    _ = signal_hook::low_level::raise(signal_hook::consts::SIGINT)
                }
                line if line.is_empty() => {}
                line => return Some(line),
            }
        };
        let answer = match &need.request {
            Request::Approval(pending) => approve(&approvals::asker(need), pending, read),
            Request::Question { question, .. } => {
                output::note(format_args!("{} asks: {question}", approvals::asker(need)));
                read("Answer: ").map(Answer::Reply)
            }
            Request::Budget { .. } => None,
        };
        lock(&self.withheld).take().into_iter().flatten().for_each(output::note);
        answer
    }
}

fn approve(
    asker: &str,
    pending: &PendingApproval,
    read: impl Fn(&str) -> Option<String>,
) -> Option<Answer> {
    output::note(format_args!(
        "{asker}: {}:\n{}",
        pending.finding.message,
        approvals::preview(pending)
    ));
    let prompt = match &pending.rule {
        Some(rule) => {
            let always = text::one_line(&text::shorten(&rule.to_string(), 200)).into_owned();
            output::note(format_args!(
                "`r` allows every call of {} in this run; `a` always allows {always} here.",
                rule.tool
            ));
            "Approve? [y]es, [r]un, [a]lways, [n]o, or `n` and a note: "
        }
        None => "Approve? [y]es, [n]o, or `n` and a note: ",
    };
    loop {
        let line = read(prompt)?;
        let (word, note) = line
            .split_once(' ')
            .map_or((line.as_str(), None), |(word, note)| (word, Some(note.trim())));
        match (word.trim_end_matches([',', ':']).to_lowercase().as_str(), note) {
            ("y" | "yes", None) => return Some(Answer::Approve(Reach::Once)),
            ("r" | "run", None) if pending.rule.is_some() => {
                return Some(Answer::Approve(Reach::Run));
            }
            ("a" | "always", None) if pending.rule.is_some() => {
                return Some(Answer::Approve(Reach::Always));
            }
            ("n" | "no", note) => return Some(Answer::Deny(note.map(str::to_owned))),
            _ => output::note(
                "that was not passed on; `n` and then your words declines and tells the agent",
            ),
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
