//! Answers one message from Claude Code or Codex.

mod message;
mod payload;
mod supervised;

use std::path::{Path, PathBuf};

use sentinel_policy::inspect::{self, ToolUse};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Action, Finding, Policy, Reason, Verdict, text};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::message::Message;
pub use self::payload::MAX_BYTES;
use self::payload::{Kind, Payload};
pub use self::supervised::{PATIENTLY, SUPERVISED, SUPERVISOR, Supervised, ask_supervisor, relay};
use crate::install::{self, Health};
use crate::places::variable;
use crate::record::{Decision, Event, Ran};
use crate::{
    Admission, Clearance, Client, DiskFacts, Extra, Gate, GuardError, Identity, Places, Project,
    Recorder, gate,
};

/// The event with which `sentinel doctor` checks that the hook can decide and record.
pub const PROBE_EVENT: &str = "SentinelProbe";
/// A reason is cut to this, because it may quote the call.
const MAX_REASON_BYTES: usize = 2000;

pub struct Hook {
    pub client: Client,
    pub places: Places,
    /// This is a copy that `init` made, so its state is where it lies.
    installed: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// No objection. Answering `allow` would skip the user's own permission prompts.
    Silence,
    /// For standard output.
    Json(String),
    /// For standard error, with the exit status that blocks.
    Block(String),
}

impl Hook {
    /// `program` is the path of the running hook.
    pub fn at(program: &Path) -> Result<Self, GuardError> {
        let mut places = Places::discover()?;
        let Some((client, state)) = Client::of_hook(program) else {
            return Ok(Self { client: Client::ClaudeCode, places, installed: false });
        };
        places.state = state.to_owned();
        Ok(Self { client, places, installed: true })
    }

    pub fn answer(&mut self, message: &[u8]) -> Result<Reply, GuardError> {
        let payload = Payload::parse(message)?;
        // `cwd` follows the agent's `cd`, which must not choose the policy.
        let started_in =
            variable("CLAUDE_PROJECT_DIR").filter(|_| self.client == Client::ClaudeCode);
        let project = Project::containing(started_in.as_ref().unwrap_or(&payload.cwd))?;
        let is_ours =
            self.client != Client::Codex || install::is_wanted(&self.places, self.client, &project);
        if payload.kind == Kind::Other || !is_ours {
            return Ok(Reply::Silence);
        }
        let policy = self.policy(&project);
        let identity = Identity {
            agent: self.client.name().to_owned(),
            run: payload.session.clone(),
            policy: policy.as_ref().ok().map(Policy::digest),
            masker: masker(),
            ..Identity::default()
        };
        let recorder = Recorder::open(&self.places, &project.id()?, identity)?;
        match &payload.kind {
            Kind::Before(tool) => return self.judge(tool, &payload, policy, recorder),
            Kind::Settings(file) => return self.watch_settings(file, &project, &recorder),
            Kind::Probe => {
                policy?;
                let scratch = self.places.state.join("trails/.probe");
                crate::files::replace(&scratch, [0; 8192])
                    .map(|()| _ = std::fs::remove_file(scratch))?;
                let level = recorder
                    .transact(|standing| (Vec::new(), standing.level(self.client.name())))?;
                return Ok(Reply::Json(json!({ "level": level }).to_string()));
            }
            Kind::After { .. } | Kind::Session(_) | Kind::Other => {}
        }
        event(self.client, &payload, &project, policy.as_ref().ok())
            .into_iter()
            .try_for_each(|event| recorder.record(event))?;
        Ok(Reply::Silence)
    }

    fn policy(&mut self, project: &Project) -> Result<Policy, GuardError> {
        let state = self.places.state.clone();
        let operator = self.places.configure();
        if self.installed {
            self.places.state = state;
        }
        project.policy(&self.places, operator?, Extra::None)
    }

    fn judge(
        &self,
        tool: &str,
        payload: &Payload,
        policy: Result<Policy, GuardError>,
        recorder: Recorder,
    ) -> Result<Reply, GuardError> {
        let policy = match policy {
            Ok(policy) => policy,
            Err(error) => {
                let error = error.to_string();
                let (cause, help) =
                    error.split_once("\n help: ").unwrap_or((&error, "correct the file"));
                let finding = Finding::new(
                    Reason::NotUnderstood,
                    "a broken policy denies",
                    format!("the policy is broken: {cause}"),
                    format!("a person must fix it: {help}"),
                );
                let action = Action {
                    tool: tool.to_owned(),
                    arguments: json!({"data": payload.input}),
                    effects: Vec::new(),
                };
                let call = gate::describe(
                    &payload.call,
                    &action,
                    action.digest(),
                    &Verdict::Deny(finding.clone()),
                );
                recorder.record(Event::Decision(call))?;
                return Ok(verdict("deny", &finding));
            }
        };
        let action = action(self.client, tool, payload, &policy);
        admit(&Gate::for_client(policy, recorder, self.client, &payload.cwd), payload, action)
    }

    /// A running client reloads its settings, so a change that would unhook it is kept from loading.
    fn watch_settings(
        &self,
        file: &Option<PathBuf>,
        project: &Project,
        recorder: &Recorder,
    ) -> Result<Reply, GuardError> {
        let is_harmless = matches!(
            install::health(&self.places, self.client, project),
            Ok(Health::Active | Health::Absent | Health::OtherState(_))
        );
        let decision = if is_harmless { Decision::Allowed } else { Decision::Denied };
        let file = file.as_deref().unwrap_or(Path::new("")).display().to_string();
        recorder.record(Event::Settings { file, decision })?;
        let client = self.client;
        Ok(match is_harmless {
            true => Reply::Silence,
            false => Reply::Block(format!(
                "this change of settings would switch Sentinel off, so this session ignores it\n help: `sentinel init {client}` restores the hook, and `sentinel disable {client}` removes it"
            )),
        })
    }
}

fn action(client: Client, tool: &str, payload: &Payload, policy: &Policy) -> Action {
    let call = ToolUse {
        tool,
        input: &payload.input,
        cwd: &payload.cwd,
        provider_host: client.provider_host(),
    };
    inspect::action(&call, policy, &DiskFacts)
}

fn admit(gate: &Gate, payload: &Payload, action: Action) -> Result<Reply, GuardError> {
    Ok(match gate.admit(&payload.call, action, Clearance::Automatic)? {
        Admission::Permitted(_) => Reply::Silence,
        Admission::Held(_, finding) => verdict("ask", &finding),
        Admission::Refused(finding) => verdict("deny", &finding),
    })
}

/// The entry for a message that only tells us something.
fn event(
    client: Client,
    payload: &Payload,
    project: &Project,
    policy: Option<&Policy>,
) -> Option<Event> {
    match &payload.kind {
        Kind::After { tool, status, output } => {
            let arguments = policy.map_or_else(
                || json!({"data": payload.input}),
                |it| action(client, tool, payload, it).arguments,
            );
            let ran = Some(Ran { tool: tool.clone(), arguments });
            Some(Event::Outcome {
                call: payload.call.clone(),
                status: (*status).to_owned(),
                output: *output,
                ran,
            })
        }
        Kind::Session(source) => Some(Event::Session {
            source: source.clone(),
            directory: project.workspace.display().to_string(),
        }),
        Kind::Before(_) | Kind::Settings(_) | Kind::Probe | Kind::Other => None,
    }
}

/// The client shows a denial to the model as a hook's error, so the reason says that it is policy.
fn verdict(decision: &str, finding: &Finding) -> Reply {
    let opening =
        if decision == "ask" { "Sentinel asks" } else { "Sentinel's policy denied this call" };
    let (message, rule, remedy) =
        (text::shorten(&finding.message, MAX_REASON_BYTES), &finding.rule, &finding.remedy);
    let reason = format!(
        "{opening}: {message} (rule: {rule})\n help: {}",
        text::shorten(remedy, MAX_REASON_BYTES)
    );
    Reply::deciding(decision, &reason)
}

impl Reply {
    pub fn denial(reason: &str) -> Self {
        Self::deciding(
            "deny",
            &format!(
                "Sentinel did not let this call run: {}",
                text::shorten(reason, 2 * MAX_REASON_BYTES)
            ),
        )
    }

    fn deciding(decision: &str, reason: &str) -> Self {
        let output = json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": text::printable(reason)});
        Self::Json(json!({ "hookSpecificOutput": output }).to_string())
    }
}

/// The client's environment holds the user's keys, and a command may spell one out.
fn masker() -> Masker {
    let mut masker = Masker::default();
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
            masker.learn_variable(name, value);
        }
    }
    masker
}
