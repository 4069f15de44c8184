//! The things that are a YAML file each. All have the same routes.

use std::borrow::Cow;
use std::marker::PhantomData;

use hyper::Method;
use hyper::body::Incoming;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use sentinel_harness::datasource::{Datasource, NewDatasource};
use sentinel_harness::mcp::Server;
use sentinel_harness::{
    Agent, Broken, Definition, Draft, HarnessError, Job, Listing, Name, Settings, Team, Workflow,
};
use sentinel_host::Endpoint;
use sentinel_host::tokens::Role::{Admin, Operator, Viewer};
use sentinel_policy::mask::Masker;
use sentinel_policy::{Digest, HostRule};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::call::Call;
use crate::fault::{Fault, Result, unedited};
use crate::input::{self, Input, Limit, Nothing};
use crate::output::DONE;
use crate::routes::Routes;

/// How one kind departs from the usual.
trait Served: Definition + JsonSchema + 'static {
    fn list(settings: &Settings) -> Listing<Self> {
        Self::all(settings)
    }

    fn get(settings: &Settings, name: &Name) -> Result<Self> {
        Ok(Self::load(settings, name)?)
    }

    /// With whatever else its maker must be told.
    fn make(settings: &Settings, name: &Name, fields: Value) -> Result<(Self, Extras)> {
        Ok((Self::keep(settings, Draft::create(settings, name, fields)?)?, Extras::default()))
    }

    fn edit(settings: &Settings, name: &Name, fields: Value) -> Result<Draft<Self>> {
        Ok(Draft::change(settings, name, fields)?)
    }

    fn keep(settings: &Settings, draft: Draft<Self>) -> Result<Self> {
        Ok(draft.save(settings)?)
    }

    fn delete(settings: &Settings, name: &Name) -> Result<()> {
        Ok(Self::remove(settings, name)?)
    }

    /// Takes out what only an admin sees, beyond what looks like a credential.
    fn conceal(_: &mut Value) {}
}

/// Some of a definition's fields. A null stands for one that is not given.
struct Fields<T>(Map<String, Value>, PhantomData<T>);

/// It is described as a `T`. All but admins see credentials masked.
#[derive(Serialize)]
#[serde(transparent)]
struct Shown<T>(Value, #[serde(skip)] PhantomData<T>);

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Made<T> {
    #[serde(flatten)]
    definition: Shown<T>,
    #[serde(flatten)]
    more: Extras,
}

#[derive(Default, Serialize, JsonSchema)]
struct Extras {
    /// What would keep a job from running unattended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    /// An endpoint's, shown this once.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Item<T> {
    Found(T),
    Broken(Broken),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Text {
    text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Whole {
    pub text: String,
    /// Of the text as it was read. Sent back, it refuses to replace any other.
    #[schemars(with = "Option<String>")]
    pub digest: Option<Digest>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    text: String,
    /// Of the text as it was read. Refuse to replace any other.
    #[schemars(with = "Option<String>")]
    digest: Option<Digest>,
    /// Refuse to replace one.
    #[serde(default)]
    new: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Host {
    #[schemars(with = "String")]
    host: HostRule,
    /// For `web_fetch`, and not for the agent's programs.
    #[serde(default)]
    fetch: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Few {
    #[serde(default)]
    limit: Limit,
}

pub fn register(routes: &mut Routes) {
    serve::<Agent>(routes);
    serve::<Team>(routes);
    serve::<Workflow>(routes);
    serve::<Job>(routes);
    serve::<Server>(routes);
    serve::<Endpoint>(routes);
    serve_existing::<Datasource>(routes);
    routes.add(
        "POST /api/datasources",
        Admin,
        "Add a datasource, once it has been read by a user who can do no more",
        |call: &Call, new: NewDatasource| Ok(Datasource::add(&call.settings, new)?),
    );
    routes.add(
        "POST /api/datasources/{name}/test",
        Operator,
        "Reach a datasource, and give its schema",
        |call: &Call, Nothing| {
            Ok(Text {
                text: Datasource::load(&call.settings, &call.name()?)?.test(&call.settings)?,
            })
        },
    );
    routes.add(
        "POST /api/datasources/{name}/sync",
        Operator,
        "Fetch a git datasource",
        |call: &Call, Nothing| {
            Ok(json!(Datasource::load(&call.settings, &call.name()?)?.sync(&call.settings)?))
        },
    );
    routes.add(
        "POST /api/agents/{name}/hosts",
        Admin,
        "Let one agent reach a host, from its next run on",
        |call: &Call, Host { host, fetch }| {
            change_hosts(call, fetch, |hosts| {
                hosts.extend((!hosts.contains(&host)).then_some(host));
                Ok(())
            })
        },
    );
    routes.add(
        "DELETE /api/agents/{name}/hosts",
        Admin,
        "Take a host from one agent, from its next run on",
        |call: &Call, Host { host, fetch }| {
            change_hosts(call, fetch, |hosts| {
                match hosts.extract_if(.., |it| *it == host).count() {
                    0 => Err(Fault::invalid(
                        format!("`{host}` is not granted"),
                        "name it as the agent's file does",
                    )),
                    _ => Ok(()),
                }
            })
        },
    );
    routes.add(
        "GET /api/teams/{name}/guidelines",
        Viewer,
        "The text that every member is given",
        |call: &Call, Nothing| {
            Ok(Whole::of(Team::load(&call.settings, &call.name()?)?.guidelines(call.places())?))
        },
    );
    routes.add(
        "PUT /api/teams/{name}/guidelines",
        Admin,
        "Replace a team's guidelines",
        |call: &Call, Whole { text, digest }| {
            let team = Team::load(&call.settings, &call.name()?)?;
            unedited("the text of the guidelines", digest, &team.guidelines(call.places())?)?;
            Ok(team.set_guidelines(&call.settings, &text).map(|()| DONE)?)
        },
    );
    routes.add(
        "GET /api/cron/{name}/firings",
        Viewer,
        "What came of a job's due times, newest first",
        |call: &Call, Few { limit }| Ok(call.store.firings(&call.name()?, limit.0)?),
    );
    routes.add(
        "POST /api/cron/{name}/dismiss",
        Operator,
        "Take a job's last failure out of the inbox",
        |call: &Call, Nothing| Ok(call.store.dismiss_failure(&call.name()?).map(|()| DONE)?),
    );
    routes.add(
        "POST /api/endpoints/{name}/token",
        Admin,
        "Replace an endpoint's token",
        |call: &Call, Nothing| Ok(Endpoint::renew_token(&call.settings, &call.name()?)?),
    );
}

fn change_hosts(
    call: &Call,
    fetch: bool,
    change: impl FnOnce(&mut Vec<HostRule>) -> Result<()>,
) -> Result<Agent> {
    let Agent { name, mut policy, mut sandbox, .. } = Agent::find(&call.settings, &call.name()?)?;
    change(if fetch { &mut policy.allow.network_hosts } else { &mut sandbox.hosts })?;
    let fields = if fetch { json!({ "policy": policy }) } else { json!({ "sandbox": sandbox }) };
    Ok(Agent::change(&call.settings, &name, fields)?.save(&call.settings)?)
}

fn serve<T: Served>(routes: &mut Routes) {
    let (all, what) = (format!("/api/{}", T::FOLDER), T::WHAT);
    routes.add(
        &format!("POST {all}"),
        Admin,
        &format!("Add one {what}"),
        |call: &Call, Fields::<T>(mut fields, _)| {
            let name = fields.shift_remove("name").and_then(|it| it.as_str()?.parse().ok());
            let name = name.ok_or_else(|| {
                Fault::invalid(format!("the {} has no `name`", T::WHAT), "give it one")
            })?;
            let (made, more) = T::make(&call.settings, &name, fields.into())?;
            Ok(Made { definition: shown(call, &made), more })
        },
    );
    serve_existing::<T>(routes);
}

fn serve_existing<T: Served>(routes: &mut Routes) {
    let (all, what) = (format!("/api/{}", T::FOLDER), T::WHAT);
    routes.add(
        &format!("GET {all}"),
        Viewer,
        &format!("List every {what}, and each broken file with its error"),
        |call: &Call, Nothing| {
            let Listing { found, broken } = T::list(&call.settings);
            Ok(items(Listing { found: found.iter().map(|it| shown(call, it)).collect(), broken }))
        },
    );
    routes.add(
        &format!("GET {all}/{{name}}"),
        Viewer,
        &format!("One {what}"),
        |call: &Call, Nothing| Ok(shown(call, &T::get(&call.settings, &call.name()?)?)),
    );
    routes.add(
        &format!("PUT {all}/{{name}}"),
        Admin,
        &format!("Change the fields given of one {what}"),
        |call: &Call, Fields::<T>(fields, _)| {
            Ok(shown(
                call,
                &T::keep(&call.settings, T::edit(&call.settings, &call.name()?, fields.into())?)?,
            ))
        },
    );
    routes.add(
        &format!("DELETE {all}/{{name}}"),
        Admin,
        &format!("Remove one {what}"),
        |call: &Call, Nothing| T::delete(&call.settings, &call.name()?).map(|()| DONE),
    );
    routes.add(
        &format!("GET {all}/{{name}}/file"),
        Admin,
        &format!("The file of one {what}, even if it is broken"),
        |call: &Call, Nothing| Ok(Whole::of(T::text(call.places(), &call.name()?)?)),
    );
    routes.add(
        &format!("PUT {all}/{{name}}/file"),
        Admin,
        &format!("Write the whole file of one {what}"),
        |call: &Call, File { text, digest, new }| {
            let name = call.name()?;
            // The draft comes first, since saving it refuses any change that follows this check.
            let draft = Draft::of_text(&call.settings, &name, &text, None)?;
            let now = match T::text(call.places(), &name) {
                Err(HarnessError::NotFound { .. }) => String::new(),
                now => now?,
            };
            unedited(&format!("the {} `{name}`", T::WHAT), digest, &now)?;
            Ok(shown(
                call,
                &T::keep(&call.settings, if new { draft.must_be_new()? } else { draft })?,
            ))
        },
    );
}

pub fn items<T>(Listing { found, broken }: Listing<T>) -> Vec<Item<T>> {
    found.into_iter().map(Item::Found).chain(broken.into_iter().map(Item::Broken)).collect()
}

fn shown<T: Served>(call: &Call, value: &T) -> Shown<T> {
    let mut value = json!(value);
    if !call.may(Admin) {
        T::conceal(&mut value);
        Masker::default().strings(&mut value);
    }
    Shown(value, PhantomData)
}

impl Whole {
    pub fn of(text: String) -> Self {
        Self { digest: Some(Digest::of(&text)), text }
    }
}

impl<T: JsonSchema> JsonSchema for Shown<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Stored{}", T::schema_name()).into()
    }

    /// Only what comes in must hold nothing else.
    fn json_schema(schemas: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(schemas);
        schema.remove("additionalProperties");
        schema
    }
}

impl<T: Served> Input for Fields<T> {
    fn read(_: &Call, _: &Method, body: Incoming) -> Result<Self> {
        let (mut fields, known) = (input::object(body)?, json!(T::default()));
        fields.retain(|key, value| !value.is_null() || known.get(key).is_none());
        input::typed::<T>(fields.clone()).map(|_| Self(fields, PhantomData))
    }

    fn describe(_: &Method, schemas: &mut SchemaGenerator) -> Value {
        let mut schema = T::json_schema(schemas).to_value();
        for field in schema
            .get_mut("properties")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(Map::values_mut)
        {
            field.as_object_mut().map(|it| it.shift_remove("default"));
            *field = json!({"anyOf": [field, {"type": "null"}]});
        }
        input::request(false, "application/json", &schema)
    }
}

impl Served for Datasource {}

impl Served for Team {}

impl Served for Workflow {}

impl Served for Agent {
    fn list(settings: &Settings) -> Listing<Self> {
        Self::roster(settings)
    }

    fn get(settings: &Settings, name: &Name) -> Result<Self> {
        Ok(Self::find(settings, name)?)
    }

    fn edit(settings: &Settings, name: &Name, fields: Value) -> Result<Draft<Self>> {
        Ok(Self::change(settings, name, fields)?)
    }

    fn delete(settings: &Settings, name: &Name) -> Result<()> {
        Ok(Self::dismiss(settings, name)?)
    }
}

impl Served for Job {
    fn make(settings: &Settings, name: &Name, fields: Value) -> Result<(Self, Extras)> {
        let job = Self::create(settings, name, fields)?.save(settings)?;
        let warnings = job.warnings(settings)?;
        Ok((job, Extras { warnings, token: None }))
    }
}

impl Served for Server {
    fn keep(settings: &Settings, draft: Draft<Self>) -> Result<Self> {
        Ok(Self::save(settings, draft)?)
    }

    /// Any argument may be a password.
    fn conceal(server: &mut Value) {
        if let Some(command) = server.get_mut("command").and_then(Value::as_array_mut) {
            command.truncate(1);
        }
    }
}

impl Served for Endpoint {
    fn make(settings: &Settings, name: &Name, fields: Value) -> Result<(Self, Extras)> {
        let (endpoint, issued) = Self::create(settings, name, fields)?;
        Ok((endpoint, Extras { token: Some(issued.token), warnings: Vec::new() }))
    }

    fn delete(settings: &Settings, name: &Name) -> Result<()> {
        Ok(Self::close(settings, name)?)
    }
}
