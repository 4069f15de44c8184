//! Whether the release server is contacted, and what it offers.

use maud::{Markup, html};
use sentinel_harness::{PhoneHome, Profile};
use sentinel_host::addon;
use sentinel_host::release::Checked;
use sentinel_policy::text;

use super::act::Act;
use super::parts::{self, pill, plain, quoted};
use crate::call::Call;

const MODES: [(PhoneHome, &str); 3] = [
    (PhoneHome::Automatic, "Once a day"),
    (PhoneHome::OnDemand, "Only when asked"),
    (PhoneHome::Disabled, "Never"),
];

pub fn section(call: &Call) -> Markup {
    let (settings, checked) = (&call.settings, Checked::last(&call.settings));
    let (mode, manifest) =
        (settings.phone_home(), checked.as_ref().and_then(|it| it.manifest.as_ref()));
    let (addons, may_look) = (
        addon::list(settings, manifest),
        mode != PhoneHome::Disabled && settings.release_url().is_some(),
    );
    parts::section(
        "updates",
        "Updates",
        html! {
            div.card {
                (parts::facts([
                    ("Version", html! { (env!("CARGO_PKG_VERSION")) }),
                    ("Release server", settings.release_url().map_or_else(|| quoted("None is set, so nothing is contacted. `release_url` and `release_key` name one."), |it| parts::codes([sentinel_harness::models::origin(it)]))),
                    ("Contacted", html! { (MODES.iter().find(|it| it.0 == mode).map_or("", |it| it.1)) @if settings.profile() == Profile::Airgapped { ", as the airgapped profile demands" } }),
                    ("Last look", checked.as_ref().map(|it| parts::ago(it.time)).unwrap_or_default()),
                ]))
                @if let Some(error) = checked.as_ref().and_then(|it| it.error.as_ref()) { div.notice.bad { (parts::problem(error)) } }
                @if let Some(newer) = manifest.and_then(|it| it.newer(settings)) { div.notice.good { (quoted(&format!("Version {} is out. `sentinel update` installs it.", newer.version))) } }
                div.actions {
                    @if settings.profile() != Profile::Airgapped { (Act::new(call, "PUT /api/config/phone_home").done("Saved").around("inline", html! {
                        select name="value" aria-label="When to contact the release server" { @for (value, name) in MODES { option value=(text::word(&value)) selected[value == mode] { (name) } } }
                        button { "Save" }
                    })) }
                    @if may_look { (Act::new(call, "POST /api/updates/check").button("Check now")) }
                }
            }
            @if !addons.is_empty() { ul.rows { @for it in &addons { (parts::row(None, html! { (it.slug) }, plain(&it.description), html! {
                @if it.installed && !it.outdated { (pill("good", "Installed")) }
                @else if may_look { (Act::new(call, format!("POST /api/addons/{}", it.slug)).then("#/tools").done("Installed. Now review its tools").button(if it.outdated { "Update" } else { "Install" })) }
            })) } } }
        },
    )
}
