//! The OpenAPI document, made from the table of routes and the types of their handlers.

use schemars::generate::SchemaSettings;
use sentinel_harness::{Face, Name};
use serde_json::{Map, Value, json};

use crate::call::Call;
use crate::fault::Fault;
use crate::input::Nothing;
use crate::routes::{Route, Routes};

pub fn register(routes: &mut Routes, face: Face) {
    routes.add("GET /openapi.json", None, "This document", move |call: &Call, Nothing| {
        Ok(document(&call.app.routes, face))
    });
}

fn document(routes: &Routes, face: Face) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    // What a request may leave out, a response always has.
    let mut inputs = settings
        .clone()
        .with(|it| it.definitions_path = "/components/schemas/Inputs/$defs".into())
        .into_generator();
    let (mut outputs, mut paths) = (settings.for_serialize().into_generator(), Map::new());
    let fault = json!({"application/json": {"schema": outputs.subschema_for::<Fault>()}});
    for Route { method, path, role, summary, input, output, .. } in
        routes.all.iter().filter(|it| !it.summary.is_empty())
    {
        let mut operation = input(method, &mut inputs).as_object().cloned().unwrap_or_default();
        let in_path = path.split(['{', '}']).skip(1).step_by(2).map(|name| {
            let schema = if name == "name" {
                inputs.subschema_for::<Name>().to_value()
            } else {
                json!({"type": "string", "minLength": 1})
            };
            json!({"name": name, "in": "path", "required": true, "schema": schema})
        });
        let in_query = operation.shift_remove("parameters").and_then(|it| it.as_array().cloned());
        let words =
            path.split(|it: char| !it.is_alphanumeric()).filter(|it| !["", "api"].contains(it));
        let fault =
            if path.starts_with("/v1/") { json!({"application/json": {}}) } else { fault.clone() };
        let rest = json!({
            "operationId": format!("{}_{}", method.as_str().to_lowercase(), Vec::from_iter(words.clone()).join("_")),
            "summary": summary,
            "tags": Vec::from_iter(words.take(1)),
            "x-role": role,
            "security": Vec::from_iter(role.map(|_| json!({"token": []}))),
            "parameters": Vec::from_iter(in_path.chain(in_query.into_iter().flatten())),
            "responses": {
                "2XX": {"description": "It worked", "content": output(&mut outputs)},
                "default": {"description": "It failed", "content": fault},
            },
        });
        operation.extend(rest.as_object().cloned().unwrap_or_default());
        let methods = paths.entry(path).or_insert(json!({})).as_object_mut();
        methods.map(|it| it.insert(method.as_str().to_lowercase(), operation.into()));
    }
    let mut schemas = outputs.take_definitions(true);
    schemas.insert("Inputs".to_owned(), json!({"$defs": inputs.take_definitions(true)}));
    json!({
        "openapi": "3.1.0",
        "info": {"title": if face == Face::Web { "Sentinel" } else { "Sentinel's endpoints" }, "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}
