//! The tools. Each acts only with a permit, and touches an agent's files only through the sandbox.

mod ask;
mod authored;
mod background;
mod datasource;
mod delegate;
mod fetch;
mod files;
mod introspect;
mod manage;
mod mcp;
mod memory;
pub(crate) mod native;
mod output;
mod reach;
mod review;
mod search;
mod set;
mod shell;
mod skill;
mod soul;
mod tool;

use std::path::Path;

use sentinel_guard::Permit;
use sentinel_policy::{Action, Finding, Reason, text};
use sentinel_sandbox::SandboxError;

pub(crate) use self::background::Background;
pub(crate) use self::delegate::follow_up;
pub(crate) use self::set::{NAMES, Toolset, usual};
pub(crate) use self::skill::LOAD_SKILL;
pub(crate) use self::tool::{Asks, Call, Done, Nature, Tool};
use crate::cast::Cast;
use crate::confined::Confined;
use crate::event::{Outcome, ToolResult};
use crate::state::Open;
use crate::{Agent, HarnessError, Interrupter, Settings};

/// What a call has to work with.
#[derive(Clone, Copy)]
pub(crate) struct Bench<'a> {
    pub settings: &'a Settings,
    pub confined: &'a Confined,
    pub cast: &'a Cast,
    pub agent: &'a Agent,
    pub tools: &'a Toolset,
    pub background: &'a Background,
    pub interrupter: &'a Interrupter,
    pub run: &'a str,
    /// Where outputs that are too large for the model are kept.
    pub outputs: &'a Path,
    /// The call's number within the run.
    pub number: u32,
}

/// A call that was understood, and what it would do.
pub(crate) struct Prepared<'a> {
    pub tool: &'a Tool,
    pub call: Box<dyn Call>,
    pub action: Action,
}

/// Why a tool gave no ordinary result.
pub(crate) enum Failure {
    /// The model is told, and the run goes on.
    Tool(String),
    Run(HarnessError),
}

impl<'a> Bench<'a> {
    /// What a call would do, or why it makes no sense.
    pub(crate) fn prepare(
        &self,
        open: &Open,
    ) -> Result<Result<Prepared<'a>, Finding>, HarnessError> {
        if let Some(prepared) = open.is_called.then(|| native::prepare(self, &open.call)).flatten()
        {
            return Ok(Ok(prepared));
        }
        let Some(tool) = self.tools.find(open) else {
            return Ok(Err(self.tools.absence(&open.request().name, self.cast)));
        };
        let (call, arguments) = match tool.parse(&open.request().arguments) {
            Ok(parsed) => parsed,
            Err(finding) => return Ok(Err(finding)),
        };
        Ok(match separate(call.effects(self))? {
            Ok(effects) => Ok(Prepared {
                tool,
                call,
                action: Action { tool: tool.spec.name.clone(), arguments, effects },
            }),
            Err(message) => Err(invalid(message, "correct the arguments")),
        })
    }

    /// What a person is shown before approving, or the result that the call is bound to have.
    pub(crate) fn preview(
        &self,
        prepared: &Prepared<'_>,
    ) -> Result<Result<String, ToolResult>, HarnessError> {
        Ok(separate(prepared.call.preview(self, &prepared.action))?.map_err(failed))
    }

    pub(crate) fn execute(
        &self,
        prepared: &Prepared<'_>,
        permit: Permit,
    ) -> Result<Done, HarnessError> {
        Ok(
            match separate(prepared.call.run(self, permit))?.unwrap_or_else(|it| failed(it).into())
            {
                Done::Result(result) => ToolResult {
                    repeatable: prepared.tool.is_repeatable && result.outcome == Outcome::Ok,
                    ..result
                }
                .into(),
                handover => handover,
            },
        )
    }
}

impl Prepared<'_> {
    /// What the call is about, briefly.
    pub(crate) fn subject(&self) -> String {
        text::shorten(self.call.subject(), 200).into_owned()
    }
}

impl Failure {
    /// For work whose errors are the model's to deal with, such as a name that does not exist.
    fn told(error: impl ToString) -> Self {
        Self::Tool(error.to_string())
    }
}

fn invalid(message: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding::new(Reason::InvalidCall, "tool call", message, remedy)
}

fn failed(message: String) -> ToolResult {
    ToolResult::new(Outcome::Error, format!("error: {message}"))
}

fn separate<T>(result: Result<T, Failure>) -> Result<Result<T, String>, HarnessError> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Failure::Tool(message)) => Ok(Err(message)),
        Err(Failure::Run(error)) => Err(error),
    }
}

impl<E: Into<HarnessError>> From<E> for Failure {
    fn from(error: E) -> Self {
        match error.into() {
            HarnessError::Sandbox(SandboxError::Request(message)) => Self::Tool(message),
            error => Self::Run(error),
        }
    }
}
