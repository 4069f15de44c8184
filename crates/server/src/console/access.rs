//! Tokens, logins, and pairing a phone.

use maud::html;
use sentinel_harness::HarnessError;
use sentinel_host::tokens::{self, Role};
use sentinel_policy::text;

use super::act::{self, Act};
use super::page::{Fragment, Page};
use super::parts::{self, pill};
use crate::call::Call;
use crate::input::Nothing;
use crate::link;
use crate::routes::Routes;

pub fn register(routes: &mut Routes) {
    routes.page("access", Role::Admin, |call: &Call, Nothing| {
        let all = tokens::list(&call.settings)?;
        Ok(Page::new("access", "Access", html! {
            (parts::section("tokens", "Tokens and logins", html! {
                p.quiet { "A viewer reads. An operator also starts, steers and answers runs. An admin also changes agents, policy and tokens. The trail names the token behind each change." }
                @if all.is_empty() { (parts::empty("No stored tokens", html! { "Make one for each person or program, so that you can revoke it alone." })) }
                @else { ul.rows { @for it in &all { (parts::row(
                    None,
                    html! { (it.name) " " (pill("", text::word(&it.role))) @if call.settings.actor.as_ref() == Some(&it.name) { " " (pill("busy", "You")) } },
                    html! { "Made " (parts::ago(it.created)) @if let Some(end) = it.expires { " · ends " (parts::ago(end)) } },
                    Act::new(call, format!("DELETE /api/tokens/{}", parts::encode(&it.name))).confirm(format!("Revoke {}?", it.name)).done("Revoked").danger().button("Revoke"),
                )) } } }
                (parts::drawer("New token", Act::new(call, "POST /api/tokens").show("token").form("Create, and show it once", html! {
                    (act::required("Name", "name", "dashboard")) (act::choice("Role", "role", ["viewer", "operator", "admin"], "viewer"))
                })))
            }))
            (parts::section("pair", "Approve from a phone", Act::new(call, "POST /ui/pair").around("stack", html! { div.actions { button { "Show a code to scan" } } })))
        }))
    });
    routes.add("POST /ui/pair", Role::Admin, "", |call: &Call, Nothing| {
        let link = link::pair(&call.settings, &"phone".parse().map_err(HarnessError::from)?, Role::Operator)?;
        let (width, path) = link::as_path(&link).unwrap_or_default();
        Ok(Fragment(html! {
            svg.qr viewBox={ "-4 -4 " (width + 8) " " (width + 8) } role="img" aria-label="A code that logs a phone in" { path d=(path) {} }
            p.quiet { "It works once, within 15 minutes, and logs in as an operator." }
        }))
    });
}
