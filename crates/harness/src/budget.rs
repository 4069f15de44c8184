//! Limits on tokens and money, and the ledger that holds model calls to them.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use sentinel_muzzle::{Charge, Ledger, MuzzleError};
use serde::Deserialize;

use crate::store::{Period, Spent};
use crate::{HarnessError, Settings, Store};

/// Every step sends the whole conversation again, so long runs use tens of millions.
const DEFAULT_RUN_TOKENS: u64 = 50_000_000;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Budgets {
    run: Limit,
    /// For each agent, in a day.
    agent: Limit,
    day: Limit,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Limit {
    tokens: Option<NonZeroU64>,
    cost: Option<f64>,
}

/// Whom calls are booked to. A child run is booked to the run that started it.
pub(crate) struct Account {
    /// Empty for calls that belong to no run.
    pub run: String,
    pub agent: String,
    pub has_default_limit: bool,
}

pub(crate) struct Accounts {
    account: Account,
    limits: Vec<(Period, Limit)>,
    state: PathBuf,
    /// Opened by the first call, which a confined program may never make.
    store: Mutex<Option<Store>>,
}

impl Budgets {
    pub(crate) fn run_tokens(&self, extensions: u32) -> u64 {
        let tokens = self.run.tokens.or(NonZeroU64::new(DEFAULT_RUN_TOKENS));
        Limit { tokens, cost: None }.extended(extensions).tokens.map_or(0, Into::into)
    }
}

impl Limit {
    fn extended(self, extensions: u32) -> Self {
        let times = NonZeroU64::MIN.saturating_add(extensions.into());
        Self {
            tokens: self.tokens.map(|it| it.saturating_mul(times)),
            cost: self.cost.map(|it| it * times.get() as f64),
        }
    }
}

impl Account {
    pub(crate) fn of(run: &str, agent: &str) -> Self {
        Self { run: run.to_owned(), agent: agent.to_owned(), has_default_limit: true }
    }
}

impl Accounts {
    pub(crate) fn new(settings: &Settings, account: Account) -> Self {
        let Budgets { run, agent, day } = settings.config.budgets;
        let default = NonZeroU64::new(DEFAULT_RUN_TOKENS).filter(|_| account.has_default_limit);
        let run = Limit { tokens: run.tokens.or(default), ..run };
        let run = (!account.run.is_empty()).then_some((Period::Run, run));
        let mut limits: Vec<_> =
            [(Period::Day, day), (Period::Agent, agent)].into_iter().chain(run).collect();
        limits.retain(|(_, limit)| limit.tokens.is_some() || limit.cost.is_some());
        Self { account, limits, state: settings.places.state.clone(), store: Mutex::new(None) }
    }

    fn with_store<T>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, HarnessError>,
    ) -> Result<T, MuzzleError> {
        let mut slot = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let store = slot.take().map_or_else(|| Store::open(&self.state), Ok);
        store.and_then(|store| work(slot.insert(store))).map_err(|error| match error {
            HarnessError::Muzzle(error) => error,
            error => MuzzleError::Record(error.to_string()),
        })
    }

    fn check(
        &self,
        period: Period,
        limit: Limit,
        used: Spent,
        most: Spent,
    ) -> Result<(), MuzzleError> {
        let (key, figures) = match limit {
            Limit { tokens: Some(limit), .. }
                if used.tokens.saturating_add(most.tokens) > limit.get() =>
            {
                (
                    "tokens",
                    format!(
                        "{limit} tokens: {} are used or reserved, and the next call may take {}",
                        used.tokens, most.tokens
                    ),
                )
            }
            Limit { cost: Some(limit), .. } if limit.is_nan() || used.cost + most.cost > limit => (
                "cost",
                format!(
                    "{limit:.2}: {:.4} is used or reserved, and the next call may cost {:.4}",
                    used.cost, most.cost
                ),
            ),
            _ => return Ok(()),
        };
        let (whose, section, wait) = match period {
            Period::Run => ("this run".to_owned(), "run", ""),
            Period::Agent => {
                (format!("agent `{}`", self.account.agent), "agent", ", or wait until midnight UTC")
            }
            Period::Day => ("today".to_owned(), "day", ", or wait until midnight UTC"),
        };
        Err(MuzzleError::Budget(format!(
            "{whose} has reached its budget of {figures}\n help: raise `budgets.{section}.{key}` with `sentinel config set`{wait}"
        )))
    }
}

impl Ledger for Accounts {
    fn reserve(&self, most: Charge) -> Result<Option<i64>, MuzzleError> {
        if self.limits.is_empty() {
            return Ok(None);
        }
        let most = Spent::of(most);
        self.with_store(|store| {
            let fits = |extensions: u32, used: &dyn Fn(Period) -> Result<Spent, HarnessError>| {
                let check = |&(period, limit): &(Period, Limit)| {
                    let limit = if matches!(period, Period::Run) {
                        limit.extended(extensions)
                    } else {
                        limit
                    };
                    Ok(self.check(period, limit, used(period)?, most)?)
                };
                self.limits.iter().try_for_each(check)
            };
            store.reserve(&self.account, most, fits).map(Some)
        })
    }

    fn settle(&self, ticket: Option<i64>, model: &str, spent: Charge) -> Result<(), MuzzleError> {
        self.with_store(|store| store.settle(&self.account, ticket, model, spent))
    }
}
