//! What model calls have used, and what calls in flight have reserved.

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{TransactionBehavior, params};
use sentinel_muzzle::{Charge, Usage};
use sentinel_policy::text;
use serde::Serialize;

use super::Store;
use crate::HarnessError;
use crate::budget::Account;

pub(super) const SCHEMA: &str = "
    CREATE TABLE usage (
        day TEXT NOT NULL,
        agent TEXT NOT NULL,
        run TEXT NOT NULL,
        model TEXT NOT NULL,
        calls INTEGER NOT NULL,
        input INTEGER NOT NULL,
        cached INTEGER NOT NULL,
        output INTEGER NOT NULL,
        cost REAL NOT NULL,
        PRIMARY KEY (day, agent, run, model)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX usage_of_runs ON usage (run);
    CREATE TABLE reservations (
        ticket INTEGER PRIMARY KEY,
        agent TEXT NOT NULL,
        run TEXT NOT NULL,
        tokens INTEGER NOT NULL,
        cost REAL NOT NULL,
        expires INTEGER NOT NULL
    ) STRICT;
";

/// Longer than any call can last. After it, the reservation of a process that died is void.
const RESERVATION_TIME: SignedDuration = SignedDuration::from_mins(75);
/// Keeps sums within SQLite's integers, whatever a server reports.
const MAX_TOKENS: u64 = 1 << 36;

#[derive(Clone, Copy)]
pub(crate) enum Period {
    Run,
    Agent,
    Day,
}

#[derive(Clone, Copy)]
pub(crate) struct Spent {
    pub tokens: u64,
    pub cost: f64,
}

#[derive(Clone, Copy, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    Day,
    Agent,
    Run,
    #[default]
    Model,
}

#[derive(Debug, Serialize)]
pub struct UsageSummary {
    /// The day, agent, run or model.
    pub name: String,
    pub calls: u64,
    #[serde(flatten)]
    pub usage: Usage,
    pub cost: f64,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Spending {
    pub tokens: u64,
    pub cost: f64,
    pub budget: u64,
}

impl Spent {
    pub(crate) fn of(Charge { usage, cost }: Charge) -> Self {
        Self { tokens: usage.input_tokens.saturating_add(usage.output_tokens), cost }
    }
}

impl Store {
    /// Reserves `most` if `fits` agrees, which is told how often the run's budget was extended.
    /// No other process can reserve in between.
    pub(crate) fn reserve(
        &mut self,
        account: &Account,
        most: Spent,
        fits: impl FnOnce(
            u32,
            &dyn Fn(Period) -> Result<Spent, HarnessError>,
        ) -> Result<(), HarnessError>,
    ) -> Result<i64, HarnessError> {
        let now = Timestamp::now();
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction
            .prepare_cached("DELETE FROM reservations WHERE expires < ?")?
            .execute([now.as_second()])?;
        let sql = "SELECT ifnull(max(extensions), 0) FROM runs WHERE id = ?";
        let extensions =
            transaction.prepare_cached(sql)?.query_row([&account.run], |row| row.get(0))?;
        fits(extensions, &|period| {
            let (booked, reserved, name) = match period {
                Period::Run => ("run = ?2 AND ?1 = ?1", "run = ?2", &account.run),
                Period::Agent => ("day = ?1 AND agent = ?2", "agent = ?2", &account.agent),
                Period::Day => ("day = ?1", "?2 = ?2", &account.agent),
            };
            let sql = format!(
                "SELECT total(tokens), total(cost) FROM (SELECT input + output AS tokens, cost FROM usage WHERE {booked} \
                 UNION ALL SELECT tokens, cost FROM reservations WHERE {reserved})"
            );
            let (tokens, cost): (f64, f64) = transaction
                .prepare_cached(&sql)?
                .query_row([&day(now), name], |row| row.try_into())?;
            Ok(Spent { tokens: tokens as u64, cost })
        })?;
        // Tickets are random, so that one which was voided can never free another call's.
        let sql = "INSERT INTO reservations VALUES (random(), ?, ?, ?, ?, ?)";
        let expires = now.as_second() + RESERVATION_TIME.as_secs();
        let ticket = transaction.prepare_cached(sql)?.insert(params![
            account.agent,
            account.run,
            bounded(most.tokens),
            most.cost,
            expires
        ])?;
        transaction.commit()?;
        Ok(ticket)
    }

    pub(crate) fn settle(
        &mut self,
        account: &Account,
        ticket: Option<i64>,
        model: &str,
        Charge { usage, cost }: Charge,
    ) -> Result<(), HarnessError> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if let Some(ticket) = ticket {
            transaction
                .prepare_cached("DELETE FROM reservations WHERE ticket = ?")?
                .execute([ticket])?;
        }
        if usage != Usage::default() {
            let sql = "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, 1, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET \
                calls = calls + 1, input = input + ?5, cached = cached + ?6, output = output + ?7, cost = cost + ?8";
            let [input, cached, output] =
                [usage.input_tokens, usage.cached_tokens, usage.output_tokens].map(bounded);
            let (today, model) = (day(Timestamp::now()), text::shorten(model, 200));
            transaction.prepare_cached(sql)?.execute(params![
                today,
                account.agent,
                account.run,
                model,
                input,
                cached,
                output,
                cost
            ])?;
        }
        Ok(transaction.commit()?)
    }

    /// Frees what an interrupted run had reserved. The caller holds the run's lock.
    pub(crate) fn release(&self, run: &str) -> Result<(), HarnessError> {
        Ok(self.connection.execute("DELETE FROM reservations WHERE run = ?", [run]).map(drop)?)
    }

    /// What the whole tree of a run has used, and the tokens that it may use.
    pub fn spending(
        &self,
        settings: &crate::Settings,
        run: &str,
    ) -> Result<Spending, HarnessError> {
        let sql = "WITH top AS (SELECT id, extensions FROM runs WHERE id = (SELECT root FROM runs WHERE id = ?)) \
            SELECT total(input + output), total(cost), (SELECT extensions FROM top) FROM usage WHERE run = (SELECT id FROM top)";
        let (tokens, cost, extensions): (f64, f64, u32) =
            self.connection.prepare_cached(sql)?.query_row([run], |row| row.try_into())?;
        Ok(Spending {
            tokens: tokens as u64,
            cost,
            budget: settings.config.budgets.run_tokens(extensions),
        })
    }

    /// The usage of today and the days before it: days in order, anything else by its tokens.
    pub fn usage(&self, grouping: Grouping, days: u16) -> Result<Vec<UsageSummary>, HarnessError> {
        let (column, order) = match grouping {
            Grouping::Day => ("day", "day"),
            Grouping::Agent => ("agent", "sum(input + output)"),
            Grouping::Run => ("run", "sum(input + output)"),
            Grouping::Model => ("model", "sum(input + output)"),
        };
        let sql = format!(
            "SELECT {column}, sum(calls), sum(input), sum(cached), sum(output), total(cost) FROM usage \
             WHERE day > date('now', ?) GROUP BY 1 ORDER BY {order} DESC"
        );
        self.rows(&sql, [format!("-{days} days")], |row| {
            let count = |column| row.get(column).map(i64::unsigned_abs);
            let usage = Usage {
                input_tokens: count(2)?,
                cached_tokens: count(3)?,
                output_tokens: count(4)?,
            };
            Ok(UsageSummary { name: row.get(0)?, calls: count(1)?, usage, cost: row.get(5)? })
        })
    }
}

fn day(time: Timestamp) -> String {
    Offset::UTC.to_datetime(time).date().to_string()
}

fn bounded(tokens: u64) -> i64 {
    tokens.min(MAX_TOKENS).cast_signed()
}
