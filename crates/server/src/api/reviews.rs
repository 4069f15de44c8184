//! The branches that runs make in codebases.

use schemars::JsonSchema;
use sentinel_harness::review::{Changes, Review};
use sentinel_host::tokens::Role::{Operator, Viewer};
use serde::{Deserialize, Serialize};

use crate::call::Call;
use crate::fault::Result;
use crate::input::Nothing;
use crate::output::Typed;
use crate::routes::Routes;

#[derive(Serialize, JsonSchema)]
struct ReviewInFull {
    #[serde(flatten)]
    review: Review,
    #[serde(flatten)]
    changes: Changes,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Push {
    /// The whole id of the commit that the person has read. No other is pushed.
    commit: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Comments {
    comments: String,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/reviews",
        Viewer,
        "List the branches that runs have made",
        |call: &Call, Nothing| Ok(Review::list(&call.settings, &call.store)?),
    );
    routes.add(
        "GET /api/reviews/{id}",
        Operator,
        "A run's branch, with its commits, diffstat and diff",
        |call: &Call, Nothing| {
            let review = find(call)?;
            Ok(ReviewInFull { changes: review.changes(&call.store)?, review })
        },
    );
    routes.add(
        "GET /api/reviews/{id}/recover",
        Operator,
        "All of a run's work, committed or not, as a patch",
        |call: &Call, Nothing| {
            let patch = find(call)?.recover(&call.settings, &call.store)?;
            Ok(Typed("text/plain; charset=utf-8", patch.into()))
        },
    );
    routes.add(
        "POST /api/reviews/{id}/push",
        Operator,
        "Push the reviewed commit to the run's branch",
        |call: &Call, Push { commit }| {
            Ok(find(call)?.push(&call.settings, &call.store, &commit)?)
        },
    );
    routes.add(
        "POST /api/reviews/{id}/reject",
        Operator,
        "Close a review without pushing",
        |call: &Call, Nothing| Ok(find(call)?.reject(&call.settings, &call.store)?),
    );
    routes.add(
        "POST /api/reviews/{id}/comment",
        Operator,
        "Send comments back to the run, which goes on",
        |call: &Call, Comments { comments }| {
            Ok(find(call)?.comment(&call.settings, &call.store, &comments)?)
        },
    );
}

fn find(call: &Call) -> Result<Review> {
    Ok(Review::find(&call.store, call.text("id"))?)
}
