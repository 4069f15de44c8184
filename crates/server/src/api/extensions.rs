//! Skills, authored tools, and the tools of MCP servers.

use hyper::StatusCode;
use hyper::body::Bytes;
use schemars::JsonSchema;
use sentinel_harness::authored::{Authored, ToolId};
use sentinel_harness::mcp::{Server, ToolDefinition};
use sentinel_harness::workspace::Workspace;
use sentinel_harness::{Bundle, Definition, Name, Scope, Secret, Skill};
use sentinel_host::tokens::Role::{Admin, Operator, Viewer};
use sentinel_policy::{Digest, HostRule};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::definitions::items;
use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::{Nothing, Upload};
use crate::output::{DONE, Done};
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewSkill {
    /// In place of the name in its header.
    name: Option<Name>,
    #[serde(default)]
    replace: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewTool {
    name: Name,
    /// For a script that comes without a `tool.yaml`.
    description: Option<String>,
    #[serde(default)]
    replace: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Lesson {
    name: Option<Name>,
    model: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    /// Of what the person has read. Nothing else is accepted.
    #[schemars(with = "String")]
    digest: Digest,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Trial {
    #[serde(default)]
    arguments: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// The one host that is sent the real value.
    #[schemars(with = "String")]
    host: HostRule,
    /// The header in which the placeholder is replaced: `Authorization`, unless it is given.
    header: Option<String>,
    value: String,
    /// The project's directory, for a secret of a project.
    pub directory: Option<std::path::PathBuf>,
}

/// A server's tools as they are now, beside those that were approved.
pub struct Offer {
    pub server: Server,
    pub tools: Vec<ToolDefinition>,
    pub changes: String,
    pub digest: Digest,
}

pub fn register(routes: &mut Routes) {
    routes.add("GET /api/skills", Viewer, "List skills and drafts", |call: &Call, Nothing| {
        Ok(json!(items(Skill::all(call.places()))))
    });
    routes.add(
        "POST /api/skills/upload",
        Admin,
        "Add a skill from its SKILL.md and any other files",
        |call: &Call, Upload { fields: NewSkill { name, replace }, files }| {
            Ok(json!(Skill::add(&call.settings, name.as_ref(), bundle(files)?, replace)?))
        },
    );
    routes.add("GET /api/skills/{name}", Viewer, "One skill or draft", |call: &Call, Nothing| {
        Ok(json!(Skill::find(call.places(), &call.name()?)?))
    });
    routes.add(
        "POST /api/runs/{id}/learn",
        Operator,
        "Have a model draft a skill from a finished run",
        |call: &Call, Lesson { name, model }| {
            Ok(json!(Skill::learn(&call.settings, &call.run()?, name.as_ref(), model.as_deref())?))
        },
    );
    routes.add(
        "POST /api/skills/{name}/accept",
        Admin,
        "Make a skill of a draft",
        |call: &Call, Read { digest }| {
            Ok(Skill::accept(&call.settings, &call.name()?, digest).map(|()| DONE)?)
        },
    );
    routes.add(
        "DELETE /api/skills/{name}",
        Admin,
        "Delete a skill or a draft",
        |call: &Call, Nothing| Ok(Skill::remove(&call.settings, &call.name()?).map(|()| DONE)?),
    );

    routes.add("GET /api/tools", Viewer, "List authored tools", |call: &Call, Nothing| {
        Ok(json!(items(Authored::all(call.places()))))
    });
    routes.add(
        "POST /api/tools/upload",
        Admin,
        "Add a tool, as mcp__sentinel-uploads__NAME. It is not trusted yet",
        |call: &Call, Upload { fields: NewTool { name, description, replace }, files }| {
            let (id, fields) =
                (ToolId { name, is_upload: true }, json!({ "description": description }));
            Ok(json!(Authored::add(&call.settings, &id, bundle(files)?, &fields, replace)?))
        },
    );
    routes.add(
        "GET /api/tools/{tool}",
        Admin,
        "One tool, with its code",
        |call: &Call, Nothing| {
            let tool = tool(call)?;
            Ok(json!({"review": tool.review(), "tool": tool}))
        },
    );
    routes.add(
        "POST /api/tools/{tool}/trust",
        Admin,
        "Let agents run a tool until it changes",
        |call: &Call, Read { digest }| {
            let tool = tool(call)?;
            unchanged(digest, tool.digest)?;
            Ok(tool.id.trust(&call.settings, digest).map(|()| DONE)?)
        },
    );
    routes.add(
        "POST /api/tools/{tool}/test",
        Admin,
        "Run a tool once, in the head's workspace",
        |call: &Call, Trial { arguments }| {
            Ok(json!(tool(call)?.test(
                &call.settings,
                Workspace::of(&call.settings, &Scope::Head)?.root,
                &arguments
            )?))
        },
    );
    routes.add(
        "POST /api/tools/{tool}/install",
        Admin,
        "Install a tool's Python packages",
        |call: &Call, Nothing| {
            Ok(tool(call)?.install_requirements(&call.settings).map(|()| DONE)?)
        },
    );
    routes.add(
        "PUT /api/tools/{tool}/secrets/{variable}",
        Admin,
        "Bind a credential to one tool",
        |call: &Call, credential: Credential| bind(call, Some(credential.secret(call)?)),
    );
    routes.add(
        "DELETE /api/tools/{tool}/secrets/{variable}",
        Admin,
        "Take a credential from a tool",
        |call: &Call, Nothing| bind(call, None),
    );
    routes.add(
        "DELETE /api/tools/{tool}",
        Admin,
        "Delete a tool, with its trust and its credentials",
        |call: &Call, Nothing| {
            Ok(call
                .parsed::<ToolId>("tool")?
                .settled(call.places())
                .remove(&call.settings)
                .map(|()| DONE)?)
        },
    );

    routes.add(
        "POST /api/mcp/{name}/test",
        Admin,
        "Start a server, and list its tools with what has changed in them",
        |call: &Call, Nothing| {
            Offer::of(call)
                .map(|it| json!({"tools": it.tools, "changes": it.changes, "digest": it.digest}))
        },
    );
    routes.add(
        "POST /api/mcp/{name}/trust",
        Admin,
        "Approve the tools that a test has listed",
        |call: &Call, Read { digest }| {
            let offer = Offer::of(call)?;
            unchanged(digest, offer.digest)?;
            Ok(offer.server.trust(&call.settings, &offer.tools).map(|()| DONE)?)
        },
    );
    routes.add(
        "POST /api/mcp/{name}/tools/{tool}",
        Admin,
        "Call one of a server's tools",
        |call: &Call, Trial { arguments }| {
            let server = Server::load(&call.settings, &call.name()?)?;
            call.record(format!("test the tool {}", server.tool_name(call.text("tool"))))?;
            let reply = server.connect(&call.settings)?.call(call.text("tool"), arguments)?;
            Ok(json!({"output": reply.text, "error": reply.is_error}))
        },
    );
}

impl Offer {
    pub fn of(call: &Call) -> Result<Self> {
        let server = Server::load(&call.settings, &call.name()?)?;
        let tools = server.connect(&call.settings)?.tools()?.to_vec();
        let changes = server.changes(&server.approved(call.places())?, &tools);
        Ok(Self { digest: Digest::of(json!(tools).to_string()), server, tools, changes })
    }
}

impl Credential {
    pub fn secret(self, call: &Call) -> Result<Secret> {
        let header = self.header.unwrap_or("Authorization".to_owned());
        Ok(Secret::new(call.text("variable").to_owned(), self.host, header, |_| self.value)?)
    }
}

pub fn tool(call: &Call) -> Result<Authored> {
    Ok(Authored::load(call.places(), &call.parsed::<ToolId>("tool")?.settled(call.places()))?)
}

fn unchanged(read: Digest, now: Digest) -> Result<()> {
    (read == now).then_some(()).ok_or_else(|| {
        Fault::new(StatusCode::CONFLICT, "it has changed since it was read", "read it again")
    })
}

fn bind(call: &Call, secret: Option<Secret>) -> Result<Done> {
    Ok(tool(call)?.id.bind(&call.settings, call.text("variable"), secret).map(|()| DONE)?)
}

fn bundle(files: Vec<(String, Bytes)>) -> Result<Bundle> {
    let mut bundle = Bundle::default();
    files.into_iter().try_for_each(|(name, content)| bundle.insert(&name, content.into()))?;
    Ok(bundle)
}
