//! The `plans` and `decisions` tables.

use std::sync::Arc;

use preheat_core::{Plan, Time};

use crate::sql::{Insert, time_micros, to_count, to_time, with_json};
use crate::{Result, Store};

const PLANS: Insert = Insert { table: "plans", columns: &["function", "made_us", "plan"], key: 1 };
const DECISIONS: Insert =
    Insert { table: "decisions", columns: &["function", "slot_start_us", "warm", "reason", "detail"], key: 2 };

/// One of the scaler's decisions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredDecision {
    /// The function's name.
    pub function: Arc<str>,
    /// The start of the slot that the decision is for.
    pub slot_start: Time,
    /// The number of warm instances that the scaler chose.
    pub warm: u32,
    /// The name of the reason for the decision.
    pub reason: String,
    /// The numbers behind the decision, as JSON.
    pub detail: String,
}

impl Store {
    /// Stores the results of one planning pass. Plans replace earlier plans, and decisions are added. `made` must
    /// increase from call to call.
    pub async fn publish(&self, made: Time, plans: &[(Arc<str>, Plan)], decisions: &[StoredDecision]) -> Result<()> {
        let plans = with_json(plans)?;
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            PLANS
                .rows(&mut transaction, &plans, |row, (function, plan)| {
                    row.bind(&**function).bind(time_micros(made)).bind(&**plan)
                })
                .await?;
            DECISIONS
                .rows(&mut transaction, decisions, |row, decision| {
                    (row.bind(&*decision.function).bind(time_micros(decision.slot_start)))
                        .bind(i64::from(decision.warm))
                        .bind(&*decision.reason)
                        .bind(&*decision.detail)
                })
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns the plans made after `since`, as (time made, function, plan). A damaged plan is reported and skipped.
    pub async fn plans(&self, since: Time) -> Result<Vec<(Time, String, Plan)>> {
        const NEWER: &str = "SELECT made_us, function, plan FROM plans WHERE made_us > $1";
        let decode = |(made, function, plan): (i64, String, String)| {
            let plan = serde_json::from_str(&plan).map_err(|error| self.report(&error.into())).ok()?;
            Some((to_time(made), function, plan))
        };
        self.with(async |pool| {
            Ok(sqlx::query_as(NEWER)
                .bind(time_micros(since))
                .fetch_all(pool)
                .await?
                .into_iter()
                .filter_map(decode)
                .collect())
        })
        .await
    }

    /// Returns each function's latest decision.
    pub async fn latest_decisions(&self) -> Result<Vec<StoredDecision>> {
        const LATEST: &str = "SELECT d.function, slot_start_us, warm, reason, detail FROM functions f \
            JOIN decisions d ON d.function = f.function \
            AND slot_start_us = (SELECT MAX(slot_start_us) FROM decisions WHERE function = f.function)";
        self.with(async |pool| Ok(sqlx::query_as(LATEST).fetch_all(pool).await?.into_iter().map(decision).collect()))
            .await
    }

    /// Returns a function's decisions for the slots that start between `from` and `until` inclusive, in order.
    pub async fn decisions(&self, function: &str, from: Time, until: Time) -> Result<Vec<StoredDecision>> {
        const WITHIN: &str = "SELECT function, slot_start_us, warm, reason, detail FROM decisions \
            WHERE function = $1 AND slot_start_us BETWEEN $2 AND $3 ORDER BY slot_start_us";
        let query = sqlx::query_as(WITHIN).bind(function).bind(time_micros(from)).bind(time_micros(until));
        self.with(async |pool| Ok(query.fetch_all(pool).await?.into_iter().map(decision).collect())).await
    }

    /// Returns a function's latest decision for a slot that started at or before `time`.
    pub async fn decision_at(&self, function: &str, time: Time) -> Result<Option<StoredDecision>> {
        const LAST: &str = "SELECT function, slot_start_us, warm, reason, detail FROM decisions \
            WHERE function = $1 AND slot_start_us <= $2 ORDER BY slot_start_us DESC LIMIT 1";
        let query = sqlx::query_as(LAST).bind(function).bind(time_micros(time));
        self.with(async |pool| Ok(query.fetch_optional(pool).await?.map(decision))).await
    }
}

fn decision((function, slot_start, warm, reason, detail): (String, i64, i64, String, String)) -> StoredDecision {
    StoredDecision { function: function.into(), slot_start: to_time(slot_start), warm: to_count(warm), reason, detail }
}
