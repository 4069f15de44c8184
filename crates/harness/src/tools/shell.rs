//! `run_command`.

use std::path::Path;
use std::time::Duration;

use sentinel_sandbox::{Captured, Ending, Limits};

use super::{Failure, Toolbox};
use crate::event::{Outcome, ToolResult};
use crate::hints;

const DEFAULT_SECONDS: u64 = 300;
const MAX_SECONDS: u64 = 3600;
const MAX_OUTPUT_BYTES: usize = 16 << 20;

impl Toolbox<'_> {
    pub(super) fn run_command(
        &self,
        command: &str,
        timeout: Option<u64>,
    ) -> Result<ToolResult, Failure> {
        let seconds = timeout.unwrap_or(DEFAULT_SECONDS).clamp(1, MAX_SECONDS);
        let limits = Limits { time: Duration::from_secs(seconds), output_bytes: MAX_OUTPUT_BYTES };
        // Models write for bash.
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let arguments = [shell, "-c", "--", command].map(Into::into).to_vec();
        let Captured { output, ending } = self.confined.sandbox.capture(arguments, &[], limits)?;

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
        for note in ending.into_iter().chain(refused) {
            let separator =
                if result.output.is_empty() || result.output.ends_with('\n') { "" } else { "\n" };
            result.output += &format!("{separator}[{note}]");
        }
        Ok(result)
    }
}
