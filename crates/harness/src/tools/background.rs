//! Commands that run on while the agent works: `command_output` and `stop_command`.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sentinel_guard::Permit;
use sentinel_sandbox::{Captured, Ending, Job, SandboxError};
use serde::{Deserialize, Serialize};

use super::shell::{self, MAX_OUTPUT_BYTES, MAX_SECONDS};
use super::{Asks, Bench, Call, Done, Failure, Nature, Tool};
use crate::event::{Outcome, ToolResult};
use crate::interrupt::lock;
use crate::tail::Tail;

const MAX_COMMANDS: usize = 16;

/// Each command is known by the number of the call that started it, until its end is reported.
#[derive(Default)]
pub(crate) struct Background(Mutex<BTreeMap<u32, Command>>);

struct Command {
    text: String,
    job: Job,
    output: Arc<Tail>,
}

#[derive(Serialize, Deserialize)]
struct CommandOutput {
    id: u32,
    wait: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct StopCommand {
    id: u32,
}

pub(super) fn tools() -> Vec<Tool> {
    let (id, keywords) = (("id", "integer", ""), "background server watch");
    let wait = ("wait?", "integer", "Seconds to wait for its end");
    vec![
        Tool::of::<CommandOutput>(
            "command_output",
            Nature::Read,
            "Get a background command's new output.",
            &[id, wait],
        )
        .repeatable()
        .routed_by(keywords),
        Tool::of::<StopCommand>(
            "stop_command",
            Nature::Effect,
            "Stop a background command.",
            &[id],
        )
        .asking(Asks::IfConfigured)
        .routed_by(keywords),
    ]
}

impl Bench<'_> {
    pub(super) fn start_in_background(&self, text: &str) -> Result<String, Failure> {
        if lock(&self.background.0).len() >= MAX_COMMANDS {
            return Err(Failure::Tool(format!(
                "{MAX_COMMANDS} commands are in the background; stop one, or get the output of one that has ended"
            )));
        }
        let start = || {
            let ((pipe, writer), nothing) = (io::pipe()?, io::pipe()?.0);
            let output = Tail::follow(pipe, MAX_OUTPUT_BYTES)?;
            let job = self
                .confined
                .sandbox
                .start(shell::arguments(text), [nothing.as_fd(), writer.as_fd(), writer.as_fd()])?;
            Ok::<_, SandboxError>(Command { text: text.to_owned(), job, output })
        };
        let command = start()?;
        lock(&self.background.0).insert(self.number, command);
        Ok(format!("started in the background with id {}", self.number))
    }

    fn attend(
        &self,
        id: u32,
        end: impl FnOnce(&Job) -> Result<Option<Ending>, SandboxError>,
    ) -> Result<Done, Failure> {
        let command = lock(&self.background.0).remove(&id).ok_or_else(|| {
            Failure::Tool(format!("no background command has the id {id}: its end was reported, or it was ended when the run paused"))
        })?;
        let ending = end(&command.job)?;
        let (output, is_cut) = command.output.take();
        let mut result: ToolResult = match ending {
            Some(ending) => self.ended(&command.text, Captured { output, ending }, 0)?,
            None => self.fitted(Outcome::Ok, &output)?,
        };
        let remarks = [
            (is_cut, "output before the last 16 MiB was dropped"),
            (ending.is_none(), "still running"),
            (ending == Some(Ending::Exited(0)), "it has ended"),
        ];
        remarks.into_iter().filter(|it| it.0).for_each(|(_, remark)| result.remark(remark));
        lock(&self.background.0).extend(ending.is_none().then_some((id, command)));
        Ok(result.into())
    }
}

impl Call for CommandOutput {
    fn subject(&self) -> &str {
        ""
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        bench.attend(self.id, |job| {
            job.wait(Duration::from_secs(self.wait.unwrap_or(0).min(MAX_SECONDS)))
        })
    }
}

impl Call for StopCommand {
    fn subject(&self) -> &str {
        ""
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        match bench.attend(self.id, |job| job.kill().map(Some))? {
            Done::Result(result) => Ok(ToolResult { outcome: Outcome::Ok, ..result }.into()),
            other => Ok(other),
        }
    }
}
