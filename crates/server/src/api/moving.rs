//! Packages, and imports from other assistants.

use std::fs::File;
use std::io::{self, Seek, Write};

use hyper::StatusCode;
use rustix::fs::{MemfdFlags, memfd_create};
use schemars::JsonSchema;
use sentinel_harness::Scope;
use sentinel_host::moving::{Import, package};
use sentinel_host::tokens::Role::Admin;
use serde::Deserialize;

use crate::call::Call;
use crate::fault::Fault;
use crate::input::Upload;
use crate::output::Download;
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Packed {
    /// `agent:NAME` or `team:NAME`.
    scope: Scope,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Unpacked {
    /// Overwrite agents, teams, skills and tools of the same names.
    #[serde(default)]
    replace: bool,
    #[serde(default)]
    dry_run: bool,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "POST /api/packages/export",
        Admin,
        "Pack an agent or a team with its skills and tools",
        |call: &Call, Packed { scope }| {
            let package = package::export(&call.settings, &scope)?;
            let file = memfd_create("package", MemfdFlags::CLOEXEC)
                .map(File::from)
                .map_err(io::Error::from)
                .and_then(|mut it| {
                    it.write_all(&package.bytes).and_then(|()| it.rewind()).map(|()| it)
                })
                .map_err(|cause| Fault::of(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
            Ok(Download { name: package.name, file })
        },
    );
    routes.add(
        "POST /api/packages/import",
        Admin,
        "Add what a package holds, without any grant that it asks for",
        |call: &Call, Upload { fields: Unpacked { replace, dry_run }, files }| match &*files {
            [(_, bytes)] => Ok(package::import(&call.settings, &**bytes, replace, dry_run)?),
            _ => Err(Fault::invalid("the form holds several files", "send one package at a time")),
        },
    );
    routes.add(
        "POST /api/import",
        Admin,
        "Bring in the state of OpenClaw or Hermes, from a folder on this machine",
        |call: &Call, import: Import| Ok(import.run(&call.settings)?),
    );
}
