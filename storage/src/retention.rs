//! Deletes old rows in small batches, so that writers are never blocked for long.

use preheat_core::Time;
use sqlx::AssertSqlSafe;

use crate::sql::time_micros;
use crate::summaries::KEEP_SUMMARIES;
use crate::{RecordingConfig, Result, Store};

const ROWS_PER_ROUND: i64 = 20_000;

impl Store {
    /// Deletes one batch of the rows that exceed the limits. Returns whether more may be left.
    pub async fn prune(&self, now: Time, limits: &RecordingConfig) -> Result<bool> {
        // Calls are scanned by id, which increases with time, so that the busiest table needs no second index.
        const CALLS: &str = "DELETE FROM invocations WHERE id IN (\
            SELECT id FROM (SELECT id, arrived_us FROM invocations ORDER BY id LIMIT $1) AS oldest \
            WHERE arrived_us < $2 OR id <= (SELECT MAX(id) FROM invocations) - $3)";
        let (calls_from, demand_from) = (time_micros(now - limits.keep_calls), time_micros(now - limits.keep_demand));
        self.with(async |pool| {
            let max_rows = i64::try_from(limits.max_call_rows).unwrap_or(i64::MAX);
            let calls = sqlx::query(CALLS).bind(ROWS_PER_ROUND).bind(calls_from).bind(max_rows);
            let mut deleted = calls.execute(pool).await?.rows_affected();
            // Coverage is deleted before demand. Otherwise a slot would briefly appear to have had no calls.
            for (table, time, kept_from) in [
                ("unrecorded_calls", "counted_us", calls_from),
                ("decisions", "slot_start_us", calls_from),
                ("wakes", "woke_us", calls_from),
                ("coverage", "slot_start_us", demand_from),
                ("demand", "slot_start_us", demand_from),
                ("gaps", "slot_start_us", demand_from),
                ("shares", "slot_start_us", demand_from),
                ("summaries", "saved_us", time_micros(now - KEEP_SUMMARIES)),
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
