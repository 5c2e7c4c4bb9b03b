//! Keeps the database bounded, a little at a time, so that writers are never held up for long.

use preheat_core::Time;
use sqlx::AssertSqlSafe;

use crate::sql::instant;
use crate::{Recording, Result, Store};

const ROWS_PER_ROUND: i64 = 20_000;

impl Store {
    /// Deletes some of what is beyond the limits. Returns whether more may be left.
    pub async fn prune(&self, now: Time, limits: &Recording) -> Result<bool> {
        // By id, which rises with time, so that the busiest table needs no second index.
        const CALLS: &str = "DELETE FROM invocations WHERE id IN (\
            SELECT id FROM (SELECT id, arrived_us FROM invocations ORDER BY id LIMIT $1) AS oldest \
            WHERE arrived_us < $2 OR id <= (SELECT MAX(id) FROM invocations) - $3)";
        let (calls_from, demand_from) = (instant(now - limits.keep_calls), instant(now - limits.keep_demand));
        self.with(async |pool| {
            let most_rows = i64::try_from(limits.max_call_rows).unwrap_or(i64::MAX);
            let calls = sqlx::query(CALLS).bind(ROWS_PER_ROUND).bind(calls_from).bind(most_rows);
            let mut deleted = calls.execute(pool).await?.rows_affected();
            // Coverage before demand: the other way round, a slot would for a moment read as having had no calls.
            for (table, time, kept_from) in [
                ("unrecorded_calls", "counted_us", calls_from),
                ("decisions", "slot_start_us", calls_from),
                ("coverage", "slot_start_us", demand_from),
                ("demand", "slot_start_us", demand_from),
                ("gaps", "slot_start_us", demand_from),
                ("shares", "slot_start_us", demand_from),
                ("writers", "seen_us", demand_from),
            ] {
                let oldest = format!("SELECT {time} FROM {table} WHERE {time} < $1 ORDER BY {time} LIMIT $2");
                let delete = AssertSqlSafe(format!("DELETE FROM {table} WHERE {time} IN ({oldest})"));
                deleted +=
                    sqlx::query(delete).bind(kept_from).bind(ROWS_PER_ROUND).execute(pool).await?.rows_affected();
            }
            Ok(deleted >= ROWS_PER_ROUND.unsigned_abs())
        })
        .await
    }
}
