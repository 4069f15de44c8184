//! The one way from a request to a handler.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode};
use sentinel_harness::Face;
use sentinel_host::tokens::{Role, Token};
use sentinel_policy::text;
use serde_json::json;

use crate::call::{App, Call};
use crate::fault::{Fault, Result};
use crate::output::{self, Reply, Response};

const SAFEGUARDS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn answer(app: Arc<App>, local: IpAddr, request: Request<Incoming>) -> Response {
    let (is_openai, shared) = (request.uri().path().starts_with("/v1/"), app.clone());
    let response = match blocking(move || handle(&shared, local, request)).await {
        Ok(Reply::Now(response)) => Ok(response),
        Ok(Reply::Later(response)) => response.await,
        Err(fault) => Err(fault),
    };
    let mut response = response.unwrap_or_else(|fault| refusal(fault, is_openai));
    for (name, value) in SAFEGUARDS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    let count = app.responses.get(usize::from(response.status().as_u16() / 100));
    count.map(|it| it.fetch_add(1, Ordering::Relaxed));
    response
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| {
        Fault::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the request broke its handler",
            "report this, with the service's log",
        )
    })?
}

fn handle(app: &Arc<App>, local: IpAddr, request: Request<Incoming>) -> Result<Reply> {
    let ((head, body), (mut settings, trouble)) = (request.into_parts(), app.settings());
    app.site.admit(&head.headers, local, settings.public_url())?;
    let (route, parameters) = app.routes.find(head.method.as_str(), head.uri.path())?;
    let secret = secret(&head.headers, app.site.face).unwrap_or_default();
    let token = route
        .role
        .map(|role| authorise(app.identify(&settings, &secret)?, role, app.site.face))
        .transpose()?;
    settings.actor = token.as_ref().map(|it| it.name.clone());
    let call = Call {
        app: app.clone(),
        store: app.lease(&settings.places)?,
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        settings,
        trouble,
        token,
        secret,
        parameters,
    };
    // No byte of the body has been read until here.
    let reply = (route.handler)(&call, &head.method, body);
    if head.method != Method::GET && reply.is_ok() {
        app.carrier.wake();
        app.pulse.beat();
    }
    reply
}

fn authorise(token: Option<Token>, needed: Role, face: Face) -> Result<Token> {
    match token {
        Some(token) if token.role >= needed => Ok(token),
        Some(Token { role, .. }) => Err(Fault::new(
            StatusCode::FORBIDDEN,
            format!(
                "this takes the role `{}`, and the token has `{}`",
                text::word(&needed),
                text::word(&role)
            ),
            "an admin can make another with `sentinel token create NAME --role ROLE`",
        )),
        None => Err(Fault::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing, wrong, expired or revoked",
            format!(
                "send `Authorization: Bearer TOKEN`; `sentinel {} NAME` makes one",
                if face == Face::Web { "token create" } else { "endpoint token" }
            ),
        )
        .with(header::WWW_AUTHENTICATE, "Bearer")),
    }
}

/// Many senders of webhooks can only put a password into the URL, which arrives as `Basic`.
fn secret(headers: &HeaderMap, face: Face) -> Option<String> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if face == Face::Api && scheme.eq_ignore_ascii_case("basic") {
        let login = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
        return Some(login.split_once(':')?.1.to_owned());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().to_owned())
}

fn refusal(fault: Fault, is_openai: bool) -> Response {
    let body = if is_openai { fault.for_openai() } else { json!(fault) };
    let mut response = output::json(fault.status, &body);
    if let Some((name, value)) = fault.header.map(|it| *it)
        && let Ok(value) = value.parse()
    {
        response.headers_mut().insert(name, value);
    }
    response
}
