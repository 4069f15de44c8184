//! Calls of MCP servers' tools. A server starts at the first call of one of its tools.

use std::sync::{Arc, Mutex, OnceLock};

use sentinel_guard::Permit;
use sentinel_muzzle::ToolSpec;
use sentinel_policy::{Action, Finding, Reason};
use serde_json::{Map, Value};

use super::{Bench, Call, Done, Failure, Nature, Tool};
use crate::cast::Cast;
use crate::event::Outcome;
use crate::interrupt::lock;
use crate::mcp::{Connection, Server, ToolDefinition};
use crate::{Definition, HarnessError, Settings};

/// One run's use of one server.
struct Link {
    server: Server,
    approved: Mutex<Vec<ToolDefinition>>,
    connection: Mutex<Option<Connection>>,
}

struct McpCall {
    link: Arc<Link>,
    tool: String,
    arguments: Map<String, Value>,
    /// Found once, so that the definition which is judged and shown is the one that is approved.
    standing: OnceLock<Result<Standing, String>>,
}

struct Standing {
    definition: ToolDefinition,
    /// How that differs from the approved one. It is for a person, and never for the model.
    changes: String,
}

pub(super) fn tools(
    settings: &Settings,
    cast: &Cast,
    has_person: bool,
    warnings: &mut Vec<String>,
) -> Vec<Tool> {
    let mut tools = Vec::new();
    for name in Server::names(&settings.places) {
        let mut warn = |why| warnings.push(format!("the MCP server `{name}` is left out: {why}"));
        let loaded =
            Server::load(settings, &name).and_then(|it| Ok((it.approved(&settings.places)?, it)));
        let Ok((mut approved, server)) = loaded.map_err(|it| warn(it.to_string())) else {
            continue;
        };
        let is_unseen = approved.is_empty();
        approved.retain(|it| cast.has_tool(&server.tool_name(&it.name)));
        if !server.enabled || approved.is_empty() {
            if server.enabled && is_unseen {
                warn(format!("none of its tools is approved; run `sentinel mcp trust {name}`"));
            }
        } else if !has_person && !server.unattended {
            warn("nobody follows this run, and its `server.yaml` lacks `unattended: true`".into());
        } else {
            let (known, connection) = (Mutex::new(approved.clone()), Mutex::default());
            let link = Arc::new(Link { server, approved: known, connection });
            tools.extend(approved.into_iter().map(|it| offer(link.clone(), it)));
        }
    }
    tools
}

fn offer(
    link: Arc<Link>,
    ToolDefinition { name, description, parameters }: ToolDefinition,
) -> Tool {
    let spec = ToolSpec { name: link.server.tool_name(&name), description, parameters };
    Tool::new(spec, Nature::Effect, move |arguments| {
        let (link, tool, used) = (link.clone(), name.clone(), Value::Object(arguments.clone()));
        Ok((Box::new(McpCall { link, tool, arguments, standing: OnceLock::new() }), used))
    })
}

impl Link {
    /// A server that has failed is ended at once, and started anew for the next call.
    fn with<T>(
        &self,
        settings: &Settings,
        work: impl FnOnce(&mut Connection) -> Result<T, HarnessError>,
    ) -> Result<T, HarnessError> {
        let mut kept = lock(&self.connection);
        let mut connection = kept.take().map_or_else(|| self.server.connect(settings), Ok)?;
        let done = work(&mut connection);
        *kept = Some(connection).filter(|it| !it.is_broken());
        done
    }
}

impl McpCall {
    fn definition(&self, connection: &mut Connection) -> Result<ToolDefinition, HarnessError> {
        connection.tools()?.iter().find(|it| it.name == self.tool).cloned().ok_or_else(|| {
            let server = &self.link.server.name;
            HarnessError::invalid(
                format!("the MCP server `{server}` no longer has this tool"),
                format!("a person can run `sentinel mcp trust {server}`"),
            )
        })
    }

    fn standing(&self, bench: &Bench<'_>) -> Result<&Standing, Failure> {
        let find = || {
            let Link { server, approved, .. } = &*self.link;
            let definition = self.link.with(bench.settings, |it| self.definition(it))?;
            let mut approved = lock(approved);
            // A person may have approved it elsewhere since the run began.
            if !approved.contains(&definition) {
                *approved = server.approved(&bench.settings.places)?;
            }
            let changes = server.changes(&approved, std::slice::from_ref(&definition));
            Ok(Standing { definition, changes })
        };
        let found = self.standing.get_or_init(|| find().map_err(|it: HarnessError| it.to_string()));
        found.as_ref().map_err(Failure::told)
    }
}

impl Call for McpCall {
    fn subject(&self) -> &str {
        ""
    }

    fn preview(&self, bench: &Bench<'_>, action: &Action) -> Result<String, Failure> {
        Ok(format!("{}{:#}", self.standing(bench)?.changes, action.arguments))
    }

    fn objection(&self, bench: &Bench<'_>) -> Option<Finding> {
        let server = &self.link.server;
        self.standing(bench).ok().filter(|it| !it.changes.is_empty()).map(|_| {
            Finding::new(
                Reason::ToolSetting,
                "approved definitions",
                format!("the definition of `{}` has changed", server.tool_name(&self.tool)),
                format!("approving accepts it, as `sentinel mcp trust {}` does", server.name),
            )
        })
    }

    fn run(&self, bench: &Bench<'_>, _: Permit) -> Result<Done, Failure> {
        let Standing { definition, changes } = self.standing(bench)?;
        // With the objection above, the permit means that a person has approved this definition.
        if !changes.is_empty() {
            let approved = std::slice::from_ref(definition);
            self.link.server.approve(bench.settings, approved, |it| it.name != self.tool)?;
        }
        let reply = self.link.with(bench.settings, |connection| {
            if self.definition(connection)? != *definition {
                let problem = "the tool's definition changed just now, so it was not called";
                return Err(HarnessError::invalid(problem, "call it again, to ask a person"));
            }
            connection.call(&self.tool, self.arguments.clone())
        });
        let reply = reply.map_err(Failure::told)?;
        let outcome = if reply.is_error { Outcome::Error } else { Outcome::Ok };
        let mut result = bench.fitted(outcome, reply.text.as_bytes())?;
        if reply.is_error || reply.text.is_empty() {
            result.remark(if reply.is_error { "the tool reports an error" } else { "no output" });
        }
        Ok(result.into())
    }
}
