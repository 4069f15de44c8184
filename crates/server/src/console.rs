//! The console: a static shell, and pages that it fetches with its token.
//!
//! Pages only read. Every form calls a route of the API, so the console can do nothing that a
//! program with the same token could not.

mod access;
mod act;
mod agents;
mod automation;
mod cards;
mod changes;
mod confinement;
mod conversation;
mod data;
mod editor;
mod extensions;
mod files;
mod guardrails;
mod inbox;
mod markdown;
mod memory;
mod models;
mod page;
mod parts;
mod projects;
mod review;
mod run;
mod runs;
mod trail;
mod updates;

use crate::call::Call;
use crate::input::Nothing;
use crate::output::Typed;
use crate::routes::Routes;

const ASSETS: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("../assets/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ("/console.js", SCRIPT, include_str!("../assets/console.js")),
    ("/forms.js", SCRIPT, include_str!("../assets/forms.js")),
    ("/morph.js", SCRIPT, include_str!("../assets/morph.js")),
    ("/session.js", SCRIPT, include_str!("../assets/session.js")),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";

pub fn register(routes: &mut Routes) {
    for (path, kind, content) in ASSETS {
        routes.add(&format!("GET {path}"), None, "", move |_: &Call, Nothing| {
            Ok(Typed(kind, content.into()))
        });
    }
    page::register(routes);
    inbox::register(routes);
    runs::register(routes);
    run::register(routes);
    agents::register(routes);
    automation::register(routes);
    data::register(routes);
    editor::register(routes);
    extensions::register(routes);
    memory::register(routes);
    files::register(routes);
    models::register(routes);
    projects::register(routes);
    guardrails::register(routes);
    trail::register(routes);
    access::register(routes);
}
