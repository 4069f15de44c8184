//! `run_command`.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use sentinel_guard::Permit;
use sentinel_policy::{Action, Effect};
use sentinel_sandbox::{Captured, Ending, Limits};
use serde::{Deserialize, Serialize};

use super::{Bench, Call, Done, Failure, Nature, Tool};
use crate::event::{Outcome, ToolResult};
use crate::hints;

const DEFAULT_SECONDS: u64 = 300;
pub(super) const MAX_SECONDS: u64 = 3600;
pub(super) const MAX_OUTPUT_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
struct RunCommand {
    command: String,
    timeout: Option<u64>,
    #[serde(alias = "run_in_background")]
    background: Option<bool>,
}

pub(super) fn tools() -> Vec<Tool> {
    let fields = [
        ("command", "string", ""),
        ("timeout?", "integer", "Seconds; 300 by default"),
        ("background?", "boolean", "Return at once, with an id"),
    ];
    vec![
        Tool::of::<RunCommand>("run_command", Nature::Effect, "Run a shell command.", &fields)
            .routed_by("*"),
    ]
}

impl Call for RunCommand {
    fn subject(&self) -> &str {
        &self.command
    }

    fn effects(&self, _: &Bench<'_>) -> Result<Vec<Effect>, Failure> {
        Ok(vec![Effect::Execute])
    }

    fn preview(&self, _: &Bench<'_>, _: &Action) -> Result<String, Failure> {
        Ok(self.command.clone())
    }

    fn grant_subject(&self, _: &Action) -> Option<String> {
        Some(self.command.clone())
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        if self.background == Some(true) {
            return bench.start_in_background(&self.command).map(Done::from);
        }
        let seconds = self.timeout.unwrap_or(DEFAULT_SECONDS).clamp(1, MAX_SECONDS);
        let limits = Limits { time: Duration::from_secs(seconds), output_bytes: MAX_OUTPUT_BYTES };
        let captured = bench.confined.sandbox.capture(arguments(&self.command), &[], limits)?;
        bench.ended(&self.command, captured, seconds).map(Done::from)
    }
}

impl Bench<'_> {
    /// What the model is told of a command that was given `seconds`.
    pub(super) fn ended(
        &self,
        command: &str,
        Captured { output, ending }: Captured,
        seconds: u64,
    ) -> Result<ToolResult, Failure> {
        let succeeded = ending == Ending::Exited(0);
        let mut result =
            self.fitted(if succeeded { Outcome::Ok } else { Outcome::Error }, &output)?;
        result.refused = hints::line(&self.confined.hints((!succeeded).then_some(command)));
        let ending = match ending {
            Ending::Exited(0) => output.is_empty().then(|| "exit status 0, no output".to_owned()),
            Ending::Exited(code) => Some(format!("exit status {code}")),
            Ending::Killed(signal) => Some(format!("killed by signal {signal}")),
            Ending::TimeLimit => {
                Some(format!("stopped at the time limit of {seconds} s; `timeout` raises it"))
            }
            Ending::OutputLimit => Some("stopped at the output limit of 16 MiB".to_owned()),
        };
        let refused = result
            .refused
            .as_ref()
            .map(|line| format!("refused by the sandbox: {line}; only a person can"));
        ending.into_iter().chain(refused).for_each(|remark| result.remark(&remark));
        Ok(result)
    }
}

pub(super) fn arguments(command: &str) -> Vec<OsString> {
    // Models write for bash.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    [shell, "-c", "--", command].map(Into::into).to_vec()
}
