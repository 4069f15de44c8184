//! What a call may cost, and what it did.

use serde::Deserialize;
use serde_json::Value;

use crate::format::at;
use crate::{MuzzleError, Usage};

/// Prose takes about four bytes a token and code about three.
const BYTES_PER_TOKEN: usize = 3;
/// Reserved for a reply whose request sets no limit.
const UNLIMITED_OUTPUT_TOKENS: u64 = 8192;

/// Keeps the accounts. Implemented above this crate, where the store is.
pub trait Ledger: Send + Sync {
    /// Sets `most` aside, or fails with [`MuzzleError::Budget`]. Gives a ticket if it kept anything.
    fn reserve(&self, most: Charge) -> Result<Option<i64>, MuzzleError>;
    /// Frees the reservation and books what was spent, in one step.
    fn settle(&self, ticket: Option<i64>, model: &str, spent: Charge) -> Result<(), MuzzleError>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Charge {
    pub usage: Usage,
    /// Zero for a model without a price.
    pub cost: f64,
}

/// Money for a million tokens, in whichever currency the budgets use.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(deserialize_with = "amount")]
    pub input: f64,
    #[serde(deserialize_with = "amount")]
    pub output: f64,
    pub cached_input: Option<f64>,
}

fn amount<'de, D: serde::Deserializer<'de>>(source: D) -> Result<f64, D::Error> {
    Some(f64::deserialize(source)?)
        .filter(|it| *it >= 0.0)
        .ok_or_else(|| serde::de::Error::custom("a price is 0 or more"))
}

impl Price {
    pub(crate) fn of(self, usage: Usage) -> Charge {
        let cached = usage.cached_tokens.min(usage.input_tokens);
        let cost = (usage.input_tokens - cached) as f64 * self.input
            + cached as f64 * self.cached_input.unwrap_or(self.input).max(0.0)
            + usage.output_tokens as f64 * self.output;
        Charge { usage, cost: cost / 1e6 }
    }
}

pub(crate) fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// The most that the request lets its model write.
pub(crate) fn output_limit(request: &Value) -> u64 {
    let first = |pointers: &[&str]| pointers.iter().find_map(|it| at(request, it).as_u64());
    let limit = first(&[
        "/max_tokens",
        "/max_completion_tokens",
        "/max_output_tokens",
        "/generationConfig/maxOutputTokens",
        "/options/num_predict",
    ]);
    limit.unwrap_or(UNLIMITED_OUTPUT_TOKENS).saturating_mul(replies(request))
}

/// How many alternative replies the request asks for.
pub(crate) fn replies(request: &Value) -> u64 {
    let counts = ["/n", "/generationConfig/candidateCount", "/generation_config/candidate_count"];
    counts.iter().find_map(|it| at(request, it).as_u64()).unwrap_or(1).max(1)
}
