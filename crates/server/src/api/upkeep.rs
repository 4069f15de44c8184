//! Backups, pruning, updates and add-ons. Restoring and updating stop this server, so they are commands.

use schemars::JsonSchema;
use sentinel_harness::gc;
use sentinel_host::release::Checked;
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_host::{addon, backup, preflight};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::input::Nothing;
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Backup {
    /// With one it is encrypted, and holds the secrets too.
    passphrase: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Gc {
    #[serde(default)]
    dry_run: bool,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/backups",
        Admin,
        "List the backups in the state, newest first",
        |call: &Call, Nothing| Ok(backup::list(&call.settings)),
    );
    routes.add(
        "POST /api/backups",
        Admin,
        "Make a backup in the state",
        |call: &Call, Backup { passphrase }| {
            call.record("make a backup")?;
            Ok(backup::make(&call.settings, None, passphrase).map(
                |(file, it)| json!({"file": file.to_string_lossy(), "left_out": it.left_out}),
            )?)
        },
    );
    routes.add(
        "POST /api/gc",
        Admin,
        "Remove the snapshots, outputs and caches that are past their limits",
        |call: &Call, Gc { dry_run }| Ok(gc::collect(&call.settings, dry_run)?),
    );
    routes.add(
        "POST /api/preflight",
        Admin,
        "Check the machine against its profile",
        |call: &Call, Nothing| Ok(preflight::checks(&call.settings)),
    );
    routes.add(
        "GET /api/updates",
        Viewer,
        "What the last look at the release server found",
        |call: &Call, Nothing| Ok(news(call, Checked::last(&call.settings))),
    );
    routes.add(
        "POST /api/updates/check",
        Admin,
        "Look at the release server now",
        |call: &Call, Nothing| Ok(news(call, Some(Checked::now(&call.settings)?))),
    );
    routes.add(
        "POST /api/addons/{name}",
        Admin,
        "Install or update an add-on. Its tools still need approving",
        |call: &Call, Nothing| {
            let slug = call.name()?;
            addon::fetch(&call.settings, &slug)?;
            Ok(json!(addon::register(&call.settings, &slug)?))
        },
    );
}

fn news(Call { settings, .. }: &Call, checked: Option<Checked>) -> Value {
    let manifest = checked.as_ref().and_then(|it| it.manifest.as_ref());
    json!({
        "phone_home": settings.phone_home(),
        "checked": checked.as_ref().map(|it| it.time),
        "error": checked.as_ref().map(|it| &it.error),
        "newer": manifest.and_then(|it| it.newer(settings)).map(|it| &it.version),
        "addons": addon::list(settings, manifest),
    })
}
