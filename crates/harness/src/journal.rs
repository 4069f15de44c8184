//! What a service writes to its log: how runs begin and end, and nothing that an agent wrote.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use sentinel_policy::text;

use crate::{Answer, Event, Frontend, Need, Observer, Run};

pub struct Journal;

impl Frontend for Journal {
    fn event(&self, run: &Run, event: &Event) {
        let is_change = matches!(
            event,
            Event::FsSandbox(_)
                | Event::ApprovalRequested(_)
                | Event::QuestionAsked { .. }
                | Event::BudgetReached { .. }
                | Event::RunDone { .. }
                | Event::RunFailed { .. }
                | Event::RunCancelled
        );
        if is_change {
            note(format_args!(
                "run {} of {}: {}",
                run.id,
                run.state.task.speaker(),
                text::word(&run.state.status())
            ));
        }
    }

    fn text(&self, _: &Run, _: &str) {}

    fn retrying(&self, _: &Run, _: &str, _: Duration) {}

    fn is_attended(&self) -> bool {
        false
    }

    fn attend(&self, _: &Need, _: &dyn Fn() -> bool) -> Option<Answer> {
        None
    }
}

impl Observer for Journal {
    fn trouble(&self, text: &str) {
        note(format_args!("warning: {text}"));
    }
}

fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", text::printable(&line.to_string()));
}
