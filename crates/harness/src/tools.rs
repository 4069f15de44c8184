//! The built-in tools. Each works through the sandbox, and only with a permit.

mod call;
mod fetch;
mod files;
mod output;
mod shell;

use std::path::Path;

use sentinel_guard::Permit;
use sentinel_muzzle::ToolCall;
use sentinel_policy::{Access, Action, Effect, Endpoint, Finding, Reason, Target, path};
use sentinel_sandbox::{Reach, SandboxError};

pub(crate) use self::call::{Call, NAMES, specs};

use crate::HarnessError;
use crate::confined::Confined;
use crate::event::{Outcome, ToolResult};

/// Serves one call.
pub(crate) struct Toolbox<'a> {
    pub confined: &'a Confined,
    pub outputs: &'a Path,
    pub number: u32,
}

/// Why a tool gave no ordinary result.
enum Failure {
    /// The model is told, and the run goes on.
    Tool(String),
    Run(HarnessError),
}

impl Toolbox<'_> {
    /// What a call would do, or why it makes no sense.
    pub(crate) fn action(
        &self,
        request: &ToolCall,
    ) -> Result<Result<(Call, Action), Finding>, HarnessError> {
        let invalid =
            |message, remedy| Finding::new(Reason::InvalidCall, "tool call", message, remedy);
        let call = match Call::parse(request) {
            Ok(call) => call,
            Err((message, remedy)) => return Ok(Err(invalid(message, remedy))),
        };
        let action = self.effects(&call).map(|effects| Action {
            tool: call.name().to_owned(),
            arguments: call.arguments(),
            effects,
        });
        Ok(separate(action)?
            .map(|action| (call, action))
            .map_err(|message| invalid(message, "correct the arguments".to_owned())))
    }

    fn effects(&self, call: &Call) -> Result<Vec<Effect>, Failure> {
        Ok(match call {
            Call::ReadFile { path, .. }
            | Call::ListDir { path }
            | Call::SearchFiles { path, .. } => vec![Effect::Read(self.target(path)?)],
            Call::WriteFile { path, .. } if path.ends_with('/') => {
                return Err(Failure::Tool(
                    "a path that ends in `/` is a directory, not a file".to_owned(),
                ));
            }
            Call::WriteFile { path, .. } => vec![Effect::Write(self.target(path)?)],
            Call::EditFile { path, .. } => {
                let target = self.target(path)?;
                vec![Effect::Write(target.clone()), Effect::Read(target)]
            }
            Call::RunCommand { .. } => vec![Effect::Execute],
            Call::WebFetch { url } => vec![Effect::Fetch(
                Endpoint::of_url(url).map_err(|it| Failure::Tool(it.to_string()))?.0,
            )],
            Call::AskUser { .. } => vec![Effect::Invoke],
        })
    }

    fn target(&self, spelled: &str) -> Result<Target, Failure> {
        if spelled.len() > 4096 || spelled.contains('\0') {
            return Err(Failure::Tool(
                "the path is longer than 4096 bytes or holds a NUL".to_owned(),
            ));
        }
        let Confined { sandbox, gate, .. } = self.confined;
        let absolute = path::absolute(
            Path::new(spelled),
            sandbox.plan().workspace(),
            &gate.policy().locations().home,
        );
        Ok(Target { spelled: path::normalize(&absolute), resolved: sandbox.resolve(&absolute)? })
    }

    /// Names the wall that a file tool would hit, which the kernel would report as a missing file.
    pub(crate) fn out_of_reach(&self, action: &Action) -> Option<Finding> {
        let plan = self.confined.sandbox.plan();
        let (target, access, key) = match action.effects.first()? {
            Effect::Read(target) => (&target.resolved, Access::Read, "sandbox.read"),
            Effect::Write(target) => (&target.resolved, Access::Write, "sandbox.write"),
            _ => return None,
        };
        let grant = format!(
            "a person can grant it with `{key}` or `--{}`",
            key.trim_start_matches("sandbox.")
        );
        let (what, remedy) = match plan.reach(target, access) {
            Reach::Shared => return None,
            // The sandbox's own `/tmp` is for use, but a path there may well mean the host's.
            Reach::Private if self.is_scratch(target, access) => return None,
            Reach::Hidden | Reach::Frozen => (
                "is, or is another name for, a forbidden file",
                "a person can list it under `policy.forbid.except`".to_owned(),
            ),
            Reach::ReadOnly => ("is read-only in the sandbox", grant),
            Reach::Private | Reach::Outside => ("is outside the sandbox", grant),
        };
        Some(Finding::new(
            Reason::OutsideSandbox,
            key,
            format!("`{}` {what}", target.display()),
            remedy,
        ))
    }

    /// True for a private path that the sandbox really has, or a new file directly in its `/tmp`
    /// or in a directory made there. Anything else would vanish or be missing without a word.
    fn is_scratch(&self, path: &Path, access: Access) -> bool {
        let sandbox = &self.confined.sandbox;
        let exists =
            |path: &Path| sandbox.list(path).is_ok() || sandbox.read(path, 0, 0, 0).is_ok();
        let leads_to_workspace = |path: &Path| sandbox.plan().workspace().starts_with(path);
        match (access, path.parent()) {
            (Access::Read, _) => {
                exists(path) && (!leads_to_workspace(path) || path == Path::new("/tmp"))
            }
            (Access::Write, Some(parent)) => {
                let in_tmp = path.starts_with("/tmp") && !path.starts_with(sandbox.plan().home());
                in_tmp
                    && (parent == Path::new("/tmp")
                        || !parent.exists()
                        || exists(parent) && !leads_to_workspace(parent))
            }
            (Access::Write, None) => false,
        }
    }

    /// What a person is shown before approving, or the result that the call is bound to have.
    pub(crate) fn preview(
        &self,
        call: &Call,
        action: &Action,
    ) -> Result<Result<String, ToolResult>, HarnessError> {
        let preview = match call {
            Call::WriteFile { content, .. } => self.preview_write(resolved(action), content),
            Call::EditFile { edit, .. } => self.preview_edit(resolved(action), edit),
            Call::RunCommand { command, .. } => Ok(command.clone()),
            _ => Ok(action.arguments.to_string()),
        };
        Ok(separate(preview)?.map_err(failed))
    }

    pub(crate) fn execute(&self, permit: Permit) -> Result<ToolResult, HarnessError> {
        let path = resolved(permit.action());
        let done = |output| ToolResult::new(Outcome::Ok, output);
        let result = match Call::of(permit.action())? {
            Call::ReadFile { offset, limit, .. } => self.read_file(path, offset, limit).map(done),
            Call::WriteFile { content, .. } => self.write_file(path, content).map(done),
            Call::EditFile { edit, .. } => self.edit_file(path, &edit).map(done),
            Call::ListDir { .. } => {
                self.list_dir(path).and_then(|it| self.fitted(Outcome::Ok, it.as_bytes()))
            }
            Call::SearchFiles { pattern, regex, glob, .. } => {
                let search =
                    sentinel_sandbox::Search { pattern, regex: regex.unwrap_or(false), glob };
                self.search_files(path, search)
                    .and_then(|it| self.fitted(Outcome::Ok, it.as_bytes()))
            }
            Call::RunCommand { command, timeout } => self.run_command(&command, timeout),
            Call::WebFetch { url } => self.web_fetch(&url),
            Call::AskUser { .. } => {
                Err(Failure::Tool("only a person can answer a question".to_owned()))
            }
        };
        Ok(separate(result)?.unwrap_or_else(failed))
    }
}

/// The file that was judged. File tools use this, never the path as the model spelled it.
fn resolved(action: &Action) -> &Path {
    action.effects.iter().find_map(Effect::target).map_or(Path::new(""), |target| &target.resolved)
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
