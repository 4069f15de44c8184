//! Reading, verifying and proving the trails.

use std::io::{BufWriter, Seek};

use jiff::Timestamp;
use schemars::JsonSchema;
use sentinel_guard::audit::{self, Period};
use sentinel_harness::HarnessError;
use sentinel_host::activity::{self, Activity};
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_trail::Trail;
use serde::Deserialize;
use serde_json::json;

use crate::call::Call;
use crate::fault::{Fault, Result};
use crate::input::{Limit, Nothing};
use crate::output::Download;
use crate::routes::Routes;

#[derive(Deserialize, JsonSchema)]
struct Entries {
    /// The `offset` of the last entry on the page before.
    before: Option<u64>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize, JsonSchema)]
struct Span {
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    until: Option<Timestamp>,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/trails",
        Viewer,
        "List the trails, each with its signed checkpoint",
        |call: &Call, Nothing| {
            let keyring = call.places().keys().keyring()?;
            let listed = |trail: &Trail| {
                let (entries, checkpoint) =
                    trail.checkpoint(&keyring)?.map(|it| (it.size, it.note)).unzip();
                Ok(json!({"name": trail.name(), "entries": entries, "checkpoint": checkpoint}))
            };
            call.places().trails()?.iter().map(listed).collect::<Result<Vec<_>>>()
        },
    );
    routes.add(
        "GET /api/trails/{trail}/entries",
        Viewer,
        "A page of entries, newest first and not verified",
        |call: &Call, Entries { before, limit }| {
            let entries =
                activity::entries(&trail(call)?, before.unwrap_or(u64::MAX), limit.0 as usize)?;
            Ok(Vec::from_iter(
                entries.iter().map(|(offset, entry)| json!({"offset": offset, "entry": entry})),
            ))
        },
    );
    routes.add(
        "GET /api/trails/{trail}/verify",
        Viewer,
        "Check every entry and signature",
        |call: &Call, Nothing| {
            let trail = trail(call)?;
            Ok(audit::as_json(
                trail.name(),
                &trail.verify(&call.places().keys().keyring()?, &[], |_| {})?,
            ))
        },
    );
    routes.add(
        "GET /api/trails/{trail}/receipts/{entry}",
        Viewer,
        "One entry, with the proof that the trail holds it",
        |call: &Call, Nothing| {
            Ok(audit::receipt(call.places(), &trail(call)?, call.parsed("entry")?)?)
        },
    );
    routes.add(
        "GET /api/runs/{id}/receipts/{call}",
        Viewer,
        "The decision about one of a run's calls, with its proof",
        |call: &Call, Nothing| {
            let id = call.run()?;
            let decision = Activity::of_run(call.places(), &id, &call.store.events(&id)?)?
                .decisions
                .remove(call.text("call"));
            let missing = || {
                Fault::new(
                    hyper::StatusCode::NOT_FOUND,
                    "the trail has no decision about that call",
                    "calls are numbered from 1, as in the run's events",
                )
            };
            let decision = decision.ok_or_else(missing)?;
            Ok(audit::receipt(call.places(), &call.places().trail(&decision.trail), decision.seq)?)
        },
    );
    routes.add(
        "GET /api/trails/{trail}/export",
        Viewer,
        "A bundle that someone else can verify with the public key",
        export,
    );
    routes.add(
        "GET /api/key",
        Viewer,
        "The public key that signs the trails",
        |call: &Call, Nothing| {
            let (key, verifier_keys) = audit::verifier_keys(call.places())?;
            Ok(json!({"id": key.id(), "key": key, "verifier_keys": verifier_keys}))
        },
    );
    routes.add("POST /api/key/rotate", Admin, "Replace the signing key, with a handover that both keys sign", |call: &Call, Nothing| {
        call.record("rotate the signing key")?;
        let ([_, key], errors) = audit::rotate_key(call.places())?;
        Ok(json!({"key": key, "unrecorded": Vec::from_iter(errors.iter().map(ToString::to_string))}))
    });
}

fn trail(call: &Call) -> Result<Trail> {
    Ok(audit::named(call.places(), call.text("trail"))?)
}

/// It is made whole first, so that a flaw is an error and never a bundle that stops short.
fn export(call: &Call, Span { since, until }: Span) -> Result<Download> {
    let (trail, state) = (trail(call)?, &call.places().state);
    let failed = |cause| HarnessError::File { path: state.clone(), cause };
    let (name, mut file) =
        (format!("{}.bundle", trail.name()), tempfile::tempfile_in(state).map_err(failed)?);
    audit::export(call.places(), vec![trail], Period { since, until }, BufWriter::new(&file))?;
    file.rewind().map_err(failed)?;
    Ok(Download { name, file })
}
