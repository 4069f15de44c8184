//! What surrounds every page: the navigation, the count of what waits, and the way to stop it all.

use maud::{Markup, html};
use schemars::SchemaGenerator;
use sentinel_host::tokens::Role;
use sentinel_policy::text;
use serde_json::{Value, json};

use super::act::Act;
use super::{inbox, parts};
use crate::call::Call;
use crate::fault::Result;
use crate::input::{Input, Nothing};
use crate::output::{Output, Reply, Typed};
use crate::routes::Routes;

/// Each group's pages, by path, name and icon.
const NAVIGATION: &[&[(&str, &str, &str)]] = &[
    &[
        ("inbox", "Needs you", "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5"),
        ("chat", "Chat", "M4 5h16v11H10l-4 4v-4H4z"),
        ("runs", "Runs", "M3 12h4l3-7 4 14 3-7h4"),
    ],
    &[
        (
            "agents",
            "Agents and teams",
            "M9 11a3 3 0 100-6 3 3 0 000 6zM3 19a6 6 0 0112 0M16 5a3 3 0 010 6M18 14a6 6 0 013 5",
        ),
        ("automation", "Workflows and jobs", "M12 21a9 9 0 100-18 9 9 0 000 18zM12 7v5l3 2"),
        ("tools", "Tools and skills", "M4 4h6v6H4zM4 14h6v6H4zM14 14h6v6h-6zM17 3v8M13 7h8"),
        ("memory", "Memory", "M6 3h13v18H6a2 2 0 010-4h13M4 19V5a2 2 0 012-2M9 8h6"),
        (
            "data",
            "Datasources",
            "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
        ),
        ("files", "Files", "M3 6h6l2 2h10v11H3z"),
        ("models", "Models and usage", "M5 20v-8M12 20V4M19 20V9"),
    ],
    &[
        ("projects", "Guarded projects", "M8 8l-4 4 4 4M16 8l4 4-4 4M13 6l-2 12"),
        ("guardrails", "Guardrails", SHIELD),
        ("trail", "Trail", "M6 3h12v18l-3-2-3 2-3-2-3 2zM9 10l2 2 4-4"),
        ("access", "Access", "M8 16a4 4 0 100-8 4 4 0 000 8zM12 12h9M18 12v3"),
    ],
];
const SHIELD: &str = "M12 3l8 3v6c0 4-3 8-8 9-5-1-8-5-8-9V6z";

pub struct Page {
    /// The path of its place in the navigation.
    pub section: &'static str,
    pub title: String,
    pub body: Markup,
    /// It is fetched again whenever anything changes, so it must be cheap.
    pub is_live: bool,
}

/// Part of a page.
pub struct Fragment(pub Markup);

pub fn register(routes: &mut Routes) {
    routes.add("GET /ui/count", Role::Viewer, "", |call: &Call, Nothing| inbox::count(call));
}

impl Routes {
    /// What goes wrong in `render` is shown as a page too.
    pub(super) fn page<I: Input>(
        &mut self,
        path: &str,
        role: Role,
        render: impl Fn(&Call, I) -> Result<Page> + Send + Sync + 'static,
    ) {
        self.add(&format!("GET /ui/{path}"), role, "", move |call, input| {
            Ok(render(call, input).unwrap_or_else(|fault| {
                Page::new(
                    "",
                    "This page cannot be shown",
                    parts::problem(&format!("{}\n help: {}", fault.error, fault.remedy)),
                )
            }))
        });
    }
}

impl Page {
    pub fn new(section: &'static str, title: impl Into<String>, body: Markup) -> Self {
        Self { section, title: title.into(), body, is_live: false }
    }

    pub fn live(self) -> Self {
        Self { is_live: true, ..self }
    }
}

impl Output for Page {
    fn reply(self, call: &Call) -> Result<Reply> {
        let (Self { section, title, body, is_live }, count) = (self, inbox::count(call)?);
        let title = text::one_line(&title);
        let badge = html! { span.count data-count hidden[count == 0] { (count) } };
        let stop = Act::new(call, "POST /api/stop").confirm("Stop every run and every sandbox?");
        Fragment(html! {
            header.bar {
                button.icon.menu type="button" data-menu aria-label="Menu" { (icon("M4 6h16M4 12h16M4 18h16")) }
                a.brand href="#/inbox" { (icon(SHIELD)) "Sentinel" (badge) }
                span.stale role="status" { "Offline. What you see may be stale." }
                (stop.danger().button("Stop all"))
            }
            nav aria-label="Pages" {
                @for group in NAVIGATION { ul { @for (path, name, shape) in *group {
                    @if *path != "access" || call.may(Role::Admin) {
                        li { a href={ "#/" (path) } aria-current=[(*path == section).then_some("page")] {
                            (icon(shape)) (name) @if *path == "inbox" { (badge) }
                        } }
                    }
                } } }
                @if let Some(token) = &call.token { footer {
                    span { b { (token.name) } (text::word(&token.role)) }
                    button.icon type="button" data-theme-switch aria-label="Switch between light and dark" title="Light or dark" { (icon("M20 14A8 8 0 1110 4a7 7 0 0010 10z")) }
                    button.icon type="button" data-logout aria-label="Log out" title="Log out" { (icon("M10 4H5v16h5M15 8l4 4-4 4M19 12H9")) }
                } }
            }
            main data-title=(title) data-live[is_live] tabindex="-1" {
                @if let Some(trouble) = &call.trouble {
                    div.notice.bad { b { "The configuration is broken, so no run can start. " } a href="#/config" { "Repair it" } (parts::problem(trouble)) }
                }
                h1 { (title) }
                (body)
            }
        })
        .reply(call)
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({})
    }
}

impl Output for Fragment {
    fn reply(self, call: &Call) -> Result<Reply> {
        Typed("text/html; charset=utf-8", self.0.into_string().into()).reply(call)
    }

    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({})
    }
}

fn icon(shape: &str) -> Markup {
    html! { svg.glyph viewBox="0 0 24 24" aria-hidden="true" { path d=(shape) {} } }
}
