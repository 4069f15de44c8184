//! A definition's file, or the configuration, as text. Nothing invalid is saved.

use maud::html;
use sentinel_harness::datasource::Datasource;
use sentinel_harness::mcp::Server;
use sentinel_harness::{Agent, Definition, HarnessError, Job, Team, Workflow};
use sentinel_host::tokens::Role::Admin;
use sentinel_host::{ConfigFile, Endpoint};

use super::act::{self, Act};
use super::page::Page;
use crate::call::Call;
use crate::input::Nothing;
use crate::routes::Routes;

pub fn register(routes: &mut Routes) {
    editor::<Agent>(routes, "agents");
    editor::<Team>(routes, "agents");
    editor::<Workflow>(routes, "automation");
    editor::<Job>(routes, "automation");
    editor::<Endpoint>(routes, "automation");
    editor::<Datasource>(routes, "data");
    editor::<Server>(routes, "tools");
    routes.page("config", Admin, |call: &Call, Nothing| {
        let file = ConfigFile::open()?;
        let form = Act::new(call, "PUT /api/config")
            .replacing(file.text())
            .done("Saved")
            .form("Save", act::source(&file.path().to_string_lossy(), file.text()));
        Ok(Page::new("guardrails", "Configuration", html! { div.card { (form) } }))
    });
}

fn editor<T: Definition>(routes: &mut Routes, section: &'static str) {
    routes.page(&format!("edit/{}/{{name}}", T::FOLDER), Admin, move |call: &Call, Nothing| {
        let name = call.name()?;
        let text = match T::text(call.places(), &name) {
            Err(HarnessError::NotFound { .. })
                if T::FOLDER == Agent::FOLDER && name == call.settings.head() =>
            {
                String::new()
            }
            text => text?,
        };
        let save = Act::new(call, format!("PUT /api/{}/{name}/file", T::FOLDER))
            .replacing(&text)
            .done("Saved")
            .then(format!("#/{section}"));
        let form =
            save.form("Save", act::source(&T::file(call.places(), &name).to_string_lossy(), &text));
        Ok(Page::new(section, format!("The {} {name}", T::WHAT), html! { div.card { (form) } }))
    });
}
