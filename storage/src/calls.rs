//! The `invocations` table, and the count of calls that got no row in it.

use std::collections::HashSet;
use std::sync::Arc;

use preheat_core::{Duration, Time};

use crate::sql::{Insert, instant, length, to_span, to_time};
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
    /// When it reached the gateway.
    pub arrived: Time,
    /// How long it waited for an instance.
    pub wait: Duration,
    /// From dispatch to its last byte.
    pub duration: Duration,
    /// The HTTP status that the caller got; 499 if it left before there was one.
    pub status: u16,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether it was an instance's first call, and arrived before that was ready.
    pub cold_start: bool,
    /// The instance's number within the function, if it got one.
    pub instance: Option<u32>,
}

/// As much of a stored call as replaying it takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredCall {
    /// It rises as rows are added.
    pub id: i64,
    /// The function's name.
    pub function: String,
    /// When it reached the gateway.
    pub arrived: Time,
    /// Its time on an instance, if it got one.
    pub duration: Option<Duration>,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The function's whole answer was passed on, whatever its status.
    Served,
    /// It got no instance.
    Refused,
    /// The instance broke off, or did not answer in time.
    Failed,
    /// The caller left.
    Abandoned,
}

impl Outcome {
    /// The name that it is stored under.
    pub fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::Abandoned => "abandoned",
        }
    }
}

impl Store {
    /// Up to `limit` calls that follow the one with this id.
    pub async fn calls_after(&self, id: i64, limit: u32) -> Result<Vec<StoredCall>> {
        const PAGE: &str = "SELECT id, function, arrived_us, duration_us, COALESCE(instance, -1) FROM invocations \
            WHERE id > $1 ORDER BY id LIMIT $2";
        let decode = |(id, function, arrived, duration, instance): (i64, String, i64, i64, i64)| StoredCall {
            id,
            function,
            arrived: to_time(arrived),
            duration: (instance >= 0).then(|| to_span(duration)),
        };
        let page = sqlx::query_as(PAGE).bind(id).bind(i64::from(limit));
        self.with(async |pool| Ok(page.fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    /// A function's latest calls, the newest first. The table has no index for this, so only its end is searched.
    pub async fn recent_calls(&self, function: &str, limit: u32) -> Result<Vec<Call>> {
        const LATEST: &str = "SELECT arrived_us, wait_us, duration_us, status, outcome, cold_start, \
            COALESCE(instance, -1) FROM invocations \
            WHERE id > (SELECT MAX(id) FROM invocations) - 200000 AND function = $1 ORDER BY id DESC LIMIT $2";
        let outcomes = [Outcome::Served, Outcome::Refused, Outcome::Abandoned];
        let decode =
            |(arrived, wait, duration, status, outcome, cold, instance): (_, _, _, i64, String, i64, i64)| Call {
                function: function.into(),
                arrived: to_time(arrived),
                wait: to_span(wait),
                duration: to_span(duration),
                status: status.try_into().unwrap_or_default(),
                outcome: outcomes.into_iter().find(|known| known.name() == outcome).unwrap_or(Outcome::Failed),
                cold_start: cold != 0,
                instance: instance.try_into().ok(),
            };
        let query = sqlx::query_as(LATEST).bind(function).bind(i64::from(limit));
        self.with(async |pool| Ok(query.fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    /// Those whose rows of calls are only a sample.
    pub async fn functions_with_unrecorded_calls(&self) -> Result<HashSet<String>> {
        let names = sqlx::query_scalar("SELECT DISTINCT function FROM unrecorded_calls");
        self.with(async |pool| Ok(names.fetch_all(pool).await?.into_iter().collect())).await
    }

    /// Adds rows, and counts of calls that have none. A batch number that was stored before is ignored,
    /// so a write whose reply was lost can be repeated.
    pub async fn add_calls(&self, now: Time, batch: u64, calls: &[Call], unrecorded: &[(Arc<str>, u64)]) -> Result<()> {
        const CLAIM: &str = "INSERT INTO writers (writer, last_batch, seen_us) VALUES ($1, $2, $3) \
            ON CONFLICT (writer) DO UPDATE SET last_batch = excluded.last_batch, seen_us = excluded.seen_us \
            WHERE writers.last_batch < excluded.last_batch";
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            let claim = sqlx::query(CLAIM).bind(self.writer).bind(batch.cast_signed()).bind(instant(now));
            if claim.execute(&mut *transaction).await?.rows_affected() > 0 {
                INVOCATIONS
                    .rows(&mut transaction, calls, |row, call| {
                        (row.bind(&*call.function).bind(instant(call.arrived)))
                            .bind(length(call.wait))
                            .bind(length(call.duration))
                            .bind(i64::from(call.status))
                            .bind(call.outcome.name())
                            .bind(i64::from(call.cold_start))
                            .bind(call.instance.map(i64::from))
                    })
                    .await?;
                UNRECORDED
                    .rows(&mut transaction, unrecorded, |row, (function, calls)| {
                        row.bind(instant(now)).bind(&**function).bind(calls.cast_signed())
                    })
                    .await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }
}
