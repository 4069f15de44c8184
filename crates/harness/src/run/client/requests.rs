//! Answers a client's hook, and its calls of Sentinel's own tools over MCP.
//! Any program in the sandbox can send these, and gains by it only what the agent may do anyway.

use std::thread;

use sentinel_guard::hook::{Message, Reply};
use sentinel_leash::client::GLANCE;
use sentinel_muzzle::ToolCall;
use serde_json::{Value, json};

use crate::HarnessError;
use crate::event::{Event, Outcome, ToolResult};
use crate::exec::Preset;
use crate::run::drive::Driver;
use crate::state::{Stage, Step};
use crate::tools::native;

/// How the clients' hooks name the tools that we serve. Those are gated when the call arrives.
const SERVED: &str = "mcp__sentinel__";
const PROTOCOL: &str = "2025-06-18";

impl Driver<'_> {
    pub(super) fn answer(
        &mut self,
        preset: &Preset,
        bytes: &[u8],
    ) -> Result<Vec<u8>, HarnessError> {
        if let Some(request) =
            serde_json::from_slice::<Value>(bytes).ok().filter(|it| it.get("jsonrpc").is_some())
        {
            return Ok(self
                .serve_mcp(&request)?
                .map(|it| format!("{it}\n").into_bytes())
                .unwrap_or_default());
        }
        let reply = match Message::parse(bytes) {
            Ok(message) => Ok(self.serve_hook(preset, message)?),
            Err(error) => Err(error.to_string()),
        };
        Ok(serde_json::to_vec(&reply)?)
    }

    fn serve_hook(&mut self, preset: &Preset, message: Message) -> Result<Reply, HarnessError> {
        Ok(match message {
            Message::Before { tool, .. } if tool.starts_with(SERVED) => Reply::Silence,
            Message::Before { id, tool, input, cwd } => {
                match self.settle(native::call(preset.client, id, &tool, input, &cwd))? {
                    None => Reply::Silence,
                    Some(refusal) => Reply::denial(&refusal.output),
                }
            }
            Message::After { id, event, is_ok, output } => {
                let running = self
                    .run
                    .state
                    .open
                    .iter()
                    .find(|it| it.call.id == id && matches!(it.stage, Stage::Outside))
                    .cloned();
                if let Some(open) = running {
                    let bench = crate::tools::Bench { number: open.number, ..self.bench };
                    let result = bench.fitted(
                        if is_ok { Outcome::Ok } else { Outcome::Error },
                        output.as_bytes(),
                    )?;
                    // The client looks after its own loops.
                    self.finish_call(&open, ToolResult { repeatable: true, ..result });
                }
                self.pass_steering_on(&event)
            }
            Message::Other => Reply::Silence,
        })
    }

    fn pass_steering_on(&mut self, event: &str) -> Reply {
        let state = &self.run.state;
        let Some((client, session)) =
            state.client_session.clone().filter(|_| !state.unheard.is_empty())
        else {
            return Reply::Silence;
        };
        let context = format!("The user has just said:\n{}", state.unheard.join("\n\n"));
        self.note(Event::ClientHeard { client, session, messages: state.unheard.len() });
        Reply::Json(
            json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": context}})
                .to_string(),
        )
    }

    /// Nothing for a notification.
    fn serve_mcp(&mut self, request: &Value) -> Result<Option<Value>, HarnessError> {
        let (Some(id), at) =
            (request.get("id"), |pointer| request.pointer(pointer).and_then(Value::as_str))
        else {
            return Ok(None);
        };
        let result = match at("/method").unwrap_or_default() {
            "initialize" => json!({
                "protocolVersion": PROTOCOL,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "sentinel", "version": env!("CARGO_PKG_VERSION")},
            }),
            "ping" => json!({}),
            "tools/list" => {
                let tools = self.bench.tools.usable().filter(|tool| native::is_served(tool));
                json!({"tools": Vec::from_iter(tools.map(|it| json!({"name": it.spec.name, "description": it.spec.description, "inputSchema": it.spec.parameters})))})
            }
            "tools/call" => {
                let name = at("/params/name").unwrap_or_default().to_owned();
                let arguments =
                    request.pointer("/params/arguments").map(Value::to_string).unwrap_or_default();
                let result = match self.bench.tools.named(&name).is_some_and(native::is_served) {
                    true => self.settle(ToolCall {
                        id: format!("mcp-{}", self.run.state.calls + 1),
                        name,
                        arguments,
                    })?,
                    false => None,
                };
                let result = result
                    .unwrap_or_else(|| ToolResult::new(Outcome::Invalid, "there is no such tool"));
                json!({"content": [{"type": "text", "text": result.output}], "isError": result.outcome != Outcome::Ok})
            }
            _ => {
                return Ok(Some(
                    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "method not found"}}),
                ));
            }
        };
        Ok(Some(json!({"jsonrpc": "2.0", "id": id, "result": result})))
    }

    /// Takes a call as far as it goes here, waiting for a person if need be. Gives its result, or
    /// nothing if the client may now carry it out.
    fn settle(&mut self, call: ToolCall) -> Result<Option<ToolResult>, HarnessError> {
        self.note(Event::Called(call));
        let (number, mut has_said) = (self.run.state.calls, false);
        while self.goes_on()? {
            let stage = self
                .run
                .state
                .open
                .iter()
                .find(|it| it.number == number)
                .map(|it| it.stage.clone());
            match (stage, self.run.state.next(u32::MAX)) {
                (Some(Stage::Outside), _) => return self.run.store_events().map(|()| None),
                (Some(Stage::Finished(_)) | None, _) => return Ok(self.last_result.take()),
                (_, Step::AwaitPerson(need)) if self.run.await_person(self.session, &need)? => {}
                (_, Step::AwaitPerson(need)) => {
                    if !std::mem::replace(&mut has_said, true) {
                        self.note(Event::Warning {
                            text: format!(
                                "waiting for a person to answer {need}; see `sentinel approvals`"
                            ),
                        });
                    }
                    thread::sleep(GLANCE);
                }
                _ => self.call_tools()?,
            }
        }
        Ok(Some(ToolResult::new(Outcome::Denied, "the run was stopped")))
    }
}

/// True when it is safe to forget that this call began.
pub(super) fn only_reads(call: &ToolCall) -> bool {
    ["Read", "Grep", "Glob", "view_image", "ToolSearch"].contains(&call.name.as_str())
}
