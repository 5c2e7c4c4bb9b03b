//! The `invocations` table, and the counts of calls that have no row in it.

use std::collections::HashSet;
use std::sync::Arc;

use preheat_core::{Duration, Time};

use crate::sql::{Insert, duration_micros, time_micros, to_duration, to_time};
use crate::{Result, Store};

const INVOCATIONS: Insert = Insert {
    table: "invocations",
    columns: &["function", "arrived_us", "wait_us", "duration_us", "status", "outcome", "cold_start", "instance"],
    key: 0,
};
const UNRECORDED: Insert = Insert { table: "unrecorded_calls", columns: &["counted_us", "function", "calls"], key: 0 };

/// One call that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function's name.
    pub function: Arc<str>,
    /// When the call reached the gateway.
    pub arrived: Time,
    /// How long the call waited for an instance.
    pub wait: Duration,
    /// The time from dispatch to the last byte of the response.
    pub duration: Duration,
    /// The HTTP status that the caller got, or 499 if the caller disconnected first.
    pub status: u16,
    /// How the call ended.
    pub outcome: Outcome,
    /// Whether this was an instance's first call, and arrived before the instance was ready.
    pub cold_start: bool,
    /// The instance's number within the function. `None` if the call got no instance.
    pub instance: Option<u32>,
}

/// The fields of a stored call that a replay needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredCall {
    /// The row's id, which increases as rows are added.
    pub id: i64,
    /// The function's name.
    pub function: String,
    /// When the call reached the gateway.
    pub arrived: Time,
    /// The time spent on an instance. `None` if the call got no instance.
    pub duration: Option<Duration>,
}

/// How a call ended. The `outcome` column holds its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// The function's whole response was forwarded, whatever its status.
    Served,
    /// The call got no instance.
    Refused,
    /// The instance dropped the connection, or did not answer in time.
    Failed,
    /// The caller disconnected.
    Abandoned,
    /// The caller was shown the waiting page, and the call stood in for them until the function was ready.
    Deferred,
}

impl Store {
    /// Returns up to `limit` calls with ids above `id`, in order of id.
    pub async fn calls_after(&self, id: i64, limit: u32) -> Result<Vec<StoredCall>> {
        const PAGE: &str = "SELECT id, function, arrived_us, duration_us, COALESCE(instance, -1) FROM invocations \
            WHERE id > $1 ORDER BY id LIMIT $2";
        let decode = |(id, function, arrived, duration, instance): (i64, String, i64, i64, i64)| StoredCall {
            id,
            function,
            arrived: to_time(arrived),
            duration: (instance >= 0).then(|| to_duration(duration)),
        };
        let page = sqlx::query_as(PAGE).bind(id).bind(i64::from(limit));
        self.with(async |pool| Ok(page.fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    /// Returns a function's latest calls, newest first. The table has no index by function, so only its last 200,000
    /// rows are searched.
    pub async fn recent_calls(&self, function: &str, limit: u32) -> Result<Vec<Call>> {
        const LATEST: &str = "SELECT arrived_us, wait_us, duration_us, status, outcome, cold_start, \
            COALESCE(instance, -1) FROM invocations \
            WHERE id > (SELECT MAX(id) FROM invocations) - 200000 AND function = $1 ORDER BY id DESC LIMIT $2";
        let decode =
            |(arrived, wait, duration, status, outcome, cold, instance): (_, _, _, i64, String, i64, i64)| Call {
                function: function.into(),
                arrived: to_time(arrived),
                wait: to_duration(wait),
                duration: to_duration(duration),
                status: status.try_into().unwrap_or_default(),
                outcome: outcome.parse().unwrap_or(Outcome::Failed),
                cold_start: cold != 0,
                instance: instance.try_into().ok(),
            };
        let query = sqlx::query_as(LATEST).bind(function).bind(i64::from(limit));
        self.with(async |pool| Ok(query.fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    /// Returns the functions whose stored calls are only a sample.
    pub async fn functions_with_unrecorded_calls(&self) -> Result<HashSet<String>> {
        let names = sqlx::query_scalar("SELECT DISTINCT function FROM unrecorded_calls");
        self.with(async |pool| Ok(names.fetch_all(pool).await?.into_iter().collect())).await
    }

    /// Stores calls, and the counts of calls that get no row. A batch number that was stored before is ignored, so a
    /// write can safely be repeated if its reply was lost.
    pub async fn add_calls(&self, now: Time, batch: u64, calls: &[Call], unrecorded: &[(Arc<str>, u64)]) -> Result<()> {
        const CLAIM: &str = "INSERT INTO writers (writer, last_batch, seen_us) VALUES ($1, $2, $3) \
            ON CONFLICT (writer) DO UPDATE SET last_batch = excluded.last_batch, seen_us = excluded.seen_us \
            WHERE writers.last_batch < excluded.last_batch";
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            let claim = sqlx::query(CLAIM).bind(self.writer).bind(batch.cast_signed()).bind(time_micros(now));
            if claim.execute(&mut *transaction).await?.rows_affected() > 0 {
                INVOCATIONS
                    .rows(&mut transaction, calls, |row, call| {
                        (row.bind(&*call.function).bind(time_micros(call.arrived)))
                            .bind(duration_micros(call.wait))
                            .bind(duration_micros(call.duration))
                            .bind(i64::from(call.status))
                            .bind(<&str>::from(call.outcome))
                            .bind(i64::from(call.cold_start))
                            .bind(call.instance.map(i64::from))
                    })
                    .await?;
                UNRECORDED
                    .rows(&mut transaction, unrecorded, |row, (function, calls)| {
                        row.bind(time_micros(now)).bind(&**function).bind(calls.cast_signed())
                    })
                    .await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }
}
