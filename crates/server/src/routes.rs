//! The table of routes. Dispatch, the OpenAPI document and the console's buttons all read it, so a
//! route cannot exist without a role, nor differ from its description.

use hyper::body::Incoming;
use hyper::{Method, StatusCode, header};
use percent_encoding::percent_decode_str;
use schemars::SchemaGenerator;
use sentinel_host::tokens::Role;
use serde_json::Value;

use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::Input;
use crate::output::{Output, Reply};

type Handler = dyn Fn(&Call, &Method, Incoming) -> Result<Reply> + Send + Sync;

#[derive(Default)]
pub struct Routes {
    pub all: Vec<Route>,
    paths: matchit::Router<String>,
}

pub struct Route {
    pub method: Method,
    pub path: String,
    /// The least that it takes. Without one, it is open to all.
    pub role: Option<Role>,
    pub summary: String,
    pub input: fn(&Method, &mut SchemaGenerator) -> Value,
    pub output: fn(&mut SchemaGenerator) -> Value,
    pub handler: Box<Handler>,
}

impl Routes {
    /// `address` is a method, a space and a path.
    pub fn add<I: Input, O: Output>(
        &mut self,
        address: &str,
        role: impl Into<Option<Role>>,
        summary: &str,
        handler: impl Fn(&Call, I) -> Result<O> + Send + Sync + 'static,
    ) {
        let (method, path) = address.split_once(' ').unwrap_or_default();
        if self.all.iter().all(|it| it.path != path) {
            let inserted = self.paths.insert(path, path.to_owned());
            assert!(inserted.is_ok(), "`{path}` collides with another route");
        }
        self.all.push(Route {
            method: method.parse().unwrap_or_default(),
            path: path.to_owned(),
            role: role.into(),
            summary: summary.to_owned(),
            input: I::describe,
            output: O::describe,
            handler: Box::new(move |call, method, body| {
                handler(call, I::read(call, method, body)?)?.reply(call)
            }),
        });
    }

    /// With the path's parameters.
    pub fn find(&self, method: &str, path: &str) -> Result<(&Route, Vec<(String, String)>)> {
        let found = self.paths.at(path).map_err(|_| {
            Fault::new(
                StatusCode::NOT_FOUND,
                "there is no such route",
                "`/openapi.json` describes them all",
            )
        })?;
        let here = self.all.iter().filter(|it| it.path == *found.value);
        let Some(route) = here.clone().find(|it| it.method == method) else {
            let allowed = here.map(|it| it.method.as_str()).collect::<Vec<_>>().join(", ");
            let fault = Fault::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route does not take that method",
                format!("use {allowed}"),
            );
            return Err(fault.with(header::ALLOW, allowed));
        };
        let decode = |(name, value): (&str, &str)| {
            (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        Ok((route, found.params.iter().map(decode).collect()))
    }
}
