//! The files of agents and teams.

use schemars::JsonSchema;
use sentinel_harness::Scope;
use sentinel_harness::workspace::Workspace;
use sentinel_host::tokens::Role::{Operator, Viewer};
use serde::{Deserialize, Serialize};

use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::{Limit, Nothing, Upload};
use crate::output::Download;
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
struct Folder {
    #[serde(default)]
    root: Scope,
    #[serde(default)]
    path: String,
    /// The last name on the page before.
    #[serde(default)]
    after: String,
    limit: Option<Limit>,
}

#[derive(Deserialize, JsonSchema)]
struct One {
    #[serde(default)]
    root: Scope,
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Destination {
    #[serde(default)]
    root: Scope,
    /// The folder, which is made if need be.
    #[serde(default)]
    path: String,
    #[serde(default)]
    overwrite: bool,
}

#[derive(Serialize, JsonSchema)]
struct Uploaded {
    paths: Vec<String>,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/workspace/roots",
        Viewer,
        "List the workspaces",
        |call: &Call, Nothing| Ok(Workspace::roots(&call.settings)),
    );
    routes.add(
        "GET /api/workspace/list",
        Viewer,
        "List a folder by name",
        |call: &Call, Folder { root, path, after, limit }| {
            Ok(Workspace::of(&call.settings, &root)?.list(
                &path,
                &after,
                limit.map_or(1000, |it| it.0 as usize),
            )?)
        },
    );
    routes.add(
        "GET /api/workspace/file",
        Operator,
        "Download a file",
        |call: &Call, One { root, path }| {
            let file = Workspace::of(&call.settings, &root)?.read(&path)?;
            Ok(Download { name: path.rsplit('/').next().unwrap_or_default().to_owned(), file })
        },
    );
    routes.add("POST /api/workspace/upload", Operator, "Put files into a folder", upload);
}

fn upload(
    call: &Call,
    Upload { fields: Destination { root, path, overwrite }, files }: Upload<Destination>,
) -> Result<Uploaded> {
    let (workspace, mut paths) = (Workspace::of(&call.settings, &root)?, Vec::new());
    for (name, _) in &files {
        // Nothing but the last part of a sender's name is its own.
        let name = name.rsplit(['/', '\\']).next().filter(|it| !["", ".", ".."].contains(it));
        let name = name.ok_or_else(|| Fault::invalid("a file has no name", "give it one"))?;
        let path = if path.is_empty() {
            name.to_owned()
        } else {
            format!("{}/{name}", path.trim_end_matches('/'))
        };
        if paths.contains(&path) {
            return Err(Fault::invalid(
                format!("two files are called `{}`", name.escape_debug()),
                "rename one",
            ));
        }
        workspace.check_writable(&path, overwrite)?;
        paths.push(path);
    }
    for (path, (_, content)) in paths.iter().zip(&files) {
        workspace.write(&call.settings, path, content, overwrite)?;
    }
    Ok(Uploaded { paths })
}
