//! Compares a run's log with the trail. Only the trail is synced before an effect, so after a loss
//! of power it may know of calls that the log does not.

use std::ops::ControlFlow;

use sentinel_guard::record::{Call, Decision, Entry, Event};
use sentinel_trail::{Trail, TrailError};

use crate::State;
use crate::event::Intent;
use crate::state::Stage;

/// The calls that were permitted since the run was last taken up, and that its log does not show.
pub(super) fn unaccounted(
    trail: &Trail,
    run: &str,
    state: &State,
) -> Result<Vec<Intent>, TrailError> {
    let (mark, mut intents) = (memchr::memmem::Finder::new(run), Vec::<Intent>::new());
    trail.browse_from(state.trail_bytes.unwrap_or(0), |line| {
        let entry =
            mark.find(line).and_then(|_| Entry::parse(line)).filter(|it| it.record.run == run);
        let Some(Event::Decision(call)) = entry.map(|it| it.record.event) else {
            return ControlFlow::Continue(());
        };
        if let Some(number) =
            call.call.parse().ok().filter(|number| is_unaccounted(*number, &call, state))
        {
            intents.push(Intent {
                call: number,
                subject: call.subject().to_owned(),
                tool: call.tool,
                digest: call.digest,
            });
        }
        ControlFlow::Continue(())
    })?;
    Ok(intents)
}

fn is_unaccounted(number: u32, call: &Call, state: &State) -> bool {
    let open = state.open.iter().find(|open| open.number == number);
    call.decision == Decision::Allowed
        && match open
            .filter(|open| open.request().name == call.tool)
            .map(|open| (&open.stage, open.attempted))
        {
            None => number > state.calls,
            Some((Stage::New, attempted)) => !attempted,
            Some((Stage::Approved(pending) | Stage::Asking(pending), _)) => {
                call.approval.as_ref() == Some(&pending.id)
            }
            Some(_) => false,
        }
}
