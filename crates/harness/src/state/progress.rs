//! Notices a model that is getting nowhere.

use std::collections::HashSet;

use sentinel_muzzle::ToolCall;
use sentinel_policy::Digest;

use crate::event::{Outcome, ToolResult};

/// A call that has brought nothing new this many times, with nothing new in between, is refused.
const MAX_REPEATS: usize = 2;
/// This many unusable or looping calls in a row end the run.
const MAX_INVALID: u32 = 5;
/// So does this many calls in a row that each gave an earlier result again.
const MAX_STALE: usize = 40;

/// A person who resumes a stopped run, or speaks to it, starts these counts afresh.
#[derive(Default)]
pub(crate) struct Progress {
    pub replies: u32,
    invalid: u32,
    results: HashSet<(Digest, Digest)>,
    stale: Vec<Digest>,
}

impl Progress {
    pub(super) fn count(&mut self, call: &ToolCall, result: &ToolResult) {
        if result.outcome == Outcome::Invalid {
            self.invalid += 1;
        } else if self.results.insert((identity(call), Digest::of(&result.output))) {
            (self.invalid, self.stale) = (0, Vec::new());
        } else if !result.repeatable {
            self.stale.push(identity(call));
        }
    }

    pub(crate) fn is_looping(&self, call: &ToolCall) -> bool {
        let this = identity(call);
        self.stale.iter().filter(|earlier| **earlier == this).count() >= MAX_REPEATS
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.invalid >= MAX_INVALID || self.stale.len() >= MAX_STALE
    }
}

fn identity(call: &ToolCall) -> Digest {
    Digest::of([call.name.as_str(), &call.arguments].join("\n"))
}
