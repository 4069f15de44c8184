//! What handlers take: a query, a JSON object, a form with files, or plain text.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Method, StatusCode, header};
use schemars::{JsonSchema, SchemaGenerator};
use sentinel_policy::text;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;

use crate::call::Call;
use crate::fault::{Fault, Result};

const MAX_BODY_MIB: usize = 2;
const MAX_UPLOAD_MIB: usize = 64;
const MAX_PARTS: usize = 1000;
const BODY_TIME: Duration = Duration::from_secs(300);
const MAX_PAGE: u32 = 1000;

pub trait Input: Sized + 'static {
    fn read(call: &Call, method: &Method, body: Incoming) -> Result<Self>;
    /// Its part of an OpenAPI operation.
    fn describe(method: &Method, schemas: &mut SchemaGenerator) -> Value;
}

/// Any body is left unread, so a stranger cannot hold an open route up by sending one slowly.
pub struct Nothing;

/// How many items a page holds.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "u32")]
#[schemars(inline, extend("minimum" = 1, "maximum" = MAX_PAGE))]
pub struct Limit(pub u32);

/// A multipart form. `F` is its text fields.
pub struct Upload<F> {
    pub fields: F,
    /// Each under the name that its sender gave it, which is not to be trusted.
    pub files: Vec<(String, Bytes)>,
}

/// Whatever was sent, with `Q` from the query.
pub struct Text<Q>(pub String, pub Q);

impl<T: DeserializeOwned + JsonSchema + 'static> Input for T {
    fn read(call: &Call, method: &Method, body: Incoming) -> Result<Self> {
        if has_no_body(method) { of_query(&call.query) } else { typed(object(body)?) }
    }

    fn describe(method: &Method, schemas: &mut SchemaGenerator) -> Value {
        let schema = T::json_schema(schemas).to_value();
        if has_no_body(method) {
            return json!({ "parameters": parameters(&schema) });
        }
        request(schema.get("required").is_some(), "application/json", &schema)
    }
}

impl Input for Nothing {
    fn read(_: &Call, _: &Method, _: Incoming) -> Result<Self> {
        Ok(Self)
    }

    fn describe(_: &Method, _: &mut SchemaGenerator) -> Value {
        json!({})
    }
}

impl<F: DeserializeOwned + JsonSchema + 'static> Input for Upload<F> {
    fn read(call: &Call, _: &Method, body: Incoming) -> Result<Self> {
        let malformed = |cause: multer::Error| {
            Fault::new(
                StatusCode::BAD_REQUEST,
                format!("the form cannot be read: {cause}"),
                "send `multipart/form-data`, as `curl -F file=@PATH` does",
            )
        };
        let kind = call.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        // Given a `Content-Type` of JSON for all its calls, curl keeps it for a form and adds the boundary.
        let parameters = kind.and_then(|it| it.split_once(';')).unwrap_or_default().1;
        let boundary = multer::parse_boundary(format!("multipart/form-data;{parameters}"))
            .map_err(malformed)?;
        let bytes = futures::stream::iter([Ok::<_, Infallible>(collect(body, MAX_UPLOAD_MIB)?)]);
        let (mut form, mut fields, mut files) =
            (multer::Multipart::new(bytes, boundary), BTreeMap::new(), Vec::new());
        let parts = async {
            while let Some(part) = form.next_field().await?.filter(|it| it.index() <= MAX_PARTS) {
                match (part.name().map(str::to_owned), part.file_name().map(str::to_owned)) {
                    (_, Some(name)) => files.push((name, part.bytes().await?)),
                    (name, None) => _ = fields.insert(name.unwrap_or_default(), part.text().await?),
                }
            }
            Ok(())
        };
        parts.now_or_never().unwrap_or(Err(multer::Error::IncompleteStream)).map_err(malformed)?;
        if files.is_empty() || files.len() + fields.len() > MAX_PARTS {
            return Err(Fault::invalid(
                format!("the form must hold a file, and at most {MAX_PARTS} parts"),
                "add one, as `curl -F file=@PATH` does",
            ));
        }
        Ok(Self {
            fields: of_query(&serde_urlencoded::to_string(fields).unwrap_or_default())?,
            files,
        })
    }

    fn describe(_: &Method, schemas: &mut SchemaGenerator) -> Value {
        let fields = parameters(&F::json_schema(schemas).to_value());
        let field =
            |it: &Value| Some((it.get("name")?.as_str()?.to_owned(), it.get("schema")?.clone()));
        let file = ("file".to_owned(), json!({"type": "string", "format": "binary"}));
        let properties: Map<_, _> = fields.iter().filter_map(field).chain([file]).collect();
        request(
            true,
            "multipart/form-data",
            &json!({"type": "object", "properties": properties, "required": ["file"], "additionalProperties": false}),
        )
    }
}

impl<Q: DeserializeOwned + JsonSchema + 'static> Input for Text<Q> {
    fn read(call: &Call, _: &Method, body: Incoming) -> Result<Self> {
        let query = of_query(&call.query)?;
        let text = String::from_utf8(collect(body, MAX_BODY_MIB)?.into());
        Ok(Self(text.map_err(|_| Fault::invalid("the body is not text", "send UTF-8"))?, query))
    }

    fn describe(_: &Method, schemas: &mut SchemaGenerator) -> Value {
        let content = json!({"application/json": {"schema": {}}, "text/plain": {"schema": {}}});
        json!({"parameters": parameters(&Q::json_schema(schemas).to_value()), "requestBody": {"content": content}})
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self(100)
    }
}

impl TryFrom<u32> for Limit {
    type Error = String;

    fn try_from(limit: u32) -> std::result::Result<Self, String> {
        (1..=MAX_PAGE)
            .contains(&limit)
            .then_some(Self(limit))
            .ok_or(format!("a page holds 1 to {MAX_PAGE} items"))
    }
}

/// An empty body counts as an empty object.
pub fn object(body: Incoming) -> Result<Map<String, Value>> {
    let bytes = collect(body, MAX_BODY_MIB)?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes }).map_err(|cause| {
        let cause = if cause.is_data() {
            "it is another kind of value".to_owned()
        } else {
            cause.to_string()
        };
        Fault::new(
            StatusCode::BAD_REQUEST,
            format!("the body is not a JSON object: {cause}"),
            "send one, like `{\"message\": \"hello\"}`",
        )
    })
}

pub fn typed<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(unusable)
}

pub fn request(is_required: bool, kind: &str, schema: &Value) -> Value {
    json!({"requestBody": {"required": is_required, "content": {kind: {"schema": schema}}}})
}

fn has_no_body(method: &Method) -> bool {
    [Method::GET, Method::DELETE].contains(method)
}

fn of_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    let pairs = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(unusable)
}

fn unusable<E: std::fmt::Display>(cause: serde_path_to_error::Error<E>) -> Fault {
    let (place, cause) = (cause.path().to_string(), cause.into_inner().to_string());
    let (cause, remedy) = cause
        .split_once("\n help: ")
        .unwrap_or((&cause, "`/openapi.json` describes this route's fields"));
    let place = if place == "." {
        "the request".to_owned()
    } else {
        format!("`{}`", text::shorten(&place, 100))
    };
    Fault::invalid(format!("{place} is unusable: {}", text::shorten(cause, 500)), remedy)
}

fn collect(body: Incoming, mebibytes: usize) -> Result<Bytes> {
    let too_large = || {
        Fault::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than {mebibytes} MiB"),
            "send less, or copy the file into the workspace",
        )
    };
    if body.size_hint().lower() > (mebibytes << 20) as u64 {
        return Err(too_large());
    }
    let whole = async {
        tokio::time::timeout(BODY_TIME, Limited::new(body, mebibytes << 20).collect()).await
    };
    match Handle::current().block_on(whole) {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_large()),
        _ => Err(Fault::new(
            StatusCode::BAD_REQUEST,
            "the body did not arrive whole",
            "send it again",
        )),
    }
}

/// A query has no null: a parameter is given or it is not.
fn parameters(object: &Value) -> Vec<Value> {
    let required = |name: &str| {
        object.get("required").and_then(Value::as_array).is_some_and(|it| it.contains(&name.into()))
    };
    let parameter = |(name, schema): (&String, &Value)| {
        let mut schema = schema.pointer("/anyOf/0").unwrap_or(schema).clone();
        if let Some(kind) = schema.get_mut("type") {
            *kind = kind.get(0).unwrap_or(kind).clone();
        }
        schema.as_object_mut().map(|it| it.shift_remove("default"));
        json!({"name": name, "in": "query", "required": required(name), "schema": schema})
    };
    object
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .map(parameter)
        .collect()
}
