//! The `plans` and `decisions` tables.

use std::sync::Arc;

use preheat_core::{Plan, Time};

use crate::sql::{Insert, instant, to_count, to_time, with_json};
use crate::{Result, Store};

const PLANS: Insert = Insert { table: "plans", columns: &["function", "made_us", "plan"], key: 1 };
const DECISIONS: Insert =
    Insert { table: "decisions", columns: &["function", "slot_start_us", "warm", "reason", "detail"], key: 2 };

/// One of the scaler's decisions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredDecision {
    /// The function's name.
    pub function: Arc<str>,
    /// When the slot that it is for begins.
    pub slot_start: Time,
    /// The count that was chosen.
    pub warm: u32,
    /// Why, by name.
    pub reason: String,
    /// The numbers behind it, as JSON.
    pub detail: String,
}

impl Store {
    /// Stores one pass: plans in place of earlier ones, and decisions beside them. `made` must rise.
    pub async fn publish(&self, made: Time, plans: &[(Arc<str>, Plan)], decisions: &[StoredDecision]) -> Result<()> {
        let plans = with_json(plans)?;
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            PLANS
                .rows(&mut transaction, &plans, |row, (function, plan)| {
                    row.bind(&**function).bind(instant(made)).bind(&**plan)
                })
                .await?;
            DECISIONS
                .rows(&mut transaction, decisions, |row, decision| {
                    (row.bind(&*decision.function).bind(instant(decision.slot_start)))
                        .bind(i64::from(decision.warm))
                        .bind(&*decision.reason)
                        .bind(&*decision.detail)
                })
                .await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// The plans made after `since`, as (when it was made, function, plan). A damaged one is reported and left out.
    pub async fn plans(&self, since: Time) -> Result<Vec<(Time, String, Plan)>> {
        const NEWER: &str = "SELECT made_us, function, plan FROM plans WHERE made_us > $1";
        let decode = |(made, function, plan): (i64, String, String)| {
            let plan = serde_json::from_str(&plan).map_err(|error| self.report(&error.into())).ok()?;
            Some((to_time(made), function, plan))
        };
        self.with(async |pool| {
            Ok(sqlx::query_as(NEWER)
                .bind(instant(since))
                .fetch_all(pool)
                .await?
                .into_iter()
                .filter_map(decode)
                .collect())
        })
        .await
    }

    /// Each function's latest decision.
    pub async fn latest_decisions(&self) -> Result<Vec<StoredDecision>> {
        const LATEST: &str = "SELECT d.function, slot_start_us, warm, reason, detail FROM functions f \
            JOIN decisions d ON d.function = f.function \
            AND slot_start_us = (SELECT MAX(slot_start_us) FROM decisions WHERE function = f.function)";
        self.with(async |pool| Ok(sqlx::query_as(LATEST).fetch_all(pool).await?.into_iter().map(decision).collect()))
            .await
    }

    /// A function's decisions for the slots that begin in this time, in order.
    pub async fn decisions(&self, function: &str, from: Time, until: Time) -> Result<Vec<StoredDecision>> {
        const WITHIN: &str = "SELECT function, slot_start_us, warm, reason, detail FROM decisions \
            WHERE function = $1 AND slot_start_us BETWEEN $2 AND $3 ORDER BY slot_start_us";
        let query = sqlx::query_as(WITHIN).bind(function).bind(instant(from)).bind(instant(until));
        self.with(async |pool| Ok(query.fetch_all(pool).await?.into_iter().map(decision).collect())).await
    }

    /// A function's decision for the last slot that began by then.
    pub async fn decision_at(&self, function: &str, time: Time) -> Result<Option<StoredDecision>> {
        const LAST: &str = "SELECT function, slot_start_us, warm, reason, detail FROM decisions \
            WHERE function = $1 AND slot_start_us <= $2 ORDER BY slot_start_us DESC LIMIT 1";
        let query = sqlx::query_as(LAST).bind(function).bind(instant(time));
        self.with(async |pool| Ok(query.fetch_optional(pool).await?.map(decision))).await
    }
}

fn decision((function, slot_start, warm, reason, detail): (String, i64, i64, String, String)) -> StoredDecision {
    StoredDecision { function: function.into(), slot_start: to_time(slot_start), warm: to_count(warm), reason, detail }
}
