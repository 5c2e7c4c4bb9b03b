//! The `demand` and `coverage` tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use crate::sql::{Insert, duration_micros, time_micros, to_count, to_duration, to_time};
use crate::{Result, Share, Store, gaps, schema};

const PARKING_MIGRATION: i64 = 10;

const COVERAGE: Insert = Insert {
    table: "coverage",
    columns: &["slot_start_us", "writer", "slot_us", "covered_us", "written_us", "gateways"],
    key: 2,
};
const DEMAND: Insert = Insert {
    table: "demand",
    columns: &[
        "slot_start_us",
        "writer",
        "function",
        "arrivals",
        "finished",
        "busy_us",
        "peak",
        "late",
        "running",
        "queue",
        "warm",
        "start_time_us",
        "cold_starts",
        "parked",
        "resume_time_us",
        "memory_mb",
        "parked_mb",
    ],
    key: 3,
};

/// One function's demand over a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DemandTotal {
    /// When the period begins.
    pub start: Time,
    /// The slots in it that were watched.
    pub watched_slots: u32,
    /// The slots that had calls, or ended with a warm instance.
    pub awake_slots: u32,
    /// The calls that arrived.
    pub calls: u64,
}

impl Store {
    /// Stores slots, replacing this run's earlier reports of them, so repeating a write changes nothing.
    pub async fn put_demand(&self, now: Time, slots: Slots, reports: &[Arc<SlotDemand>]) -> Result<()> {
        self.put_share_of_demand(now, slots, reports, None).await
    }

    /// Like [`put_demand`](Self::put_demand), for one of several gateways. A slot becomes readable once every gateway
    /// has written it. After a few seconds it is readable anyway, with a gap for the functions of the missing gateways.
    pub async fn put_share_of_demand(
        &self,
        now: Time,
        slots: Slots,
        reports: &[Arc<SlotDemand>],
        share: Option<&Share>,
    ) -> Result<()> {
        let gateways = share.map_or(1, |share| share.owners.len() as i64);
        let records: Vec<(Time, &str, Demand)> = (reports.iter())
            .flat_map(|slot| slot.functions.iter().map(|(function, demand)| (slot.start, &**function, *demand)))
            // A row of zeros would claim that a function had no calls, when its calls are in fact unknown.
            .filter(|(.., demand)| {
                demand.gap_time == Duration::ZERO
                    || *demand != Demand { gap_time: demand.gap_time, ..Demand::default() }
            })
            .collect();
        self.with(async |pool| {
            let mut transaction = pool.begin().await?;
            COVERAGE
                .rows(&mut transaction, reports, |row, slot| {
                    row.bind(time_micros(slot.start))
                        .bind(self.writer)
                        .bind(duration_micros(slots.length))
                        .bind(duration_micros(slot.covered))
                        .bind(time_micros(now))
                        .bind(gateways)
                })
                .await?;
            DEMAND
                .rows(&mut transaction, &records, |row, &(start, function, demand)| {
                    (row.bind(time_micros(start)).bind(self.writer).bind(function))
                        .bind(i64::from(demand.arrivals))
                        .bind(i64::from(demand.finished))
                        .bind(duration_micros(demand.busy))
                        .bind(i64::from(demand.peak))
                        .bind(i64::from(demand.late))
                        .bind(i64::from(demand.running))
                        .bind(i64::from(demand.queue))
                        .bind(i64::from(demand.warm))
                        .bind(duration_micros(demand.start_time))
                        .bind(i64::from(demand.cold_starts))
                        .bind(i64::from(demand.parked))
                        .bind(duration_micros(demand.resume_time))
                        .bind(i64::from(demand.memory_mb))
                        .bind(i64::from(demand.parked_mb))
                })
                .await?;
            gaps::write(&mut transaction, self.writer, reports, share).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Returns the time up to which demand has been counted in slots of this length.
    pub async fn counted_through(&self, slots: Slots) -> Result<Option<Time>> {
        const LAST: &str = "SELECT slot_start_us + CAST(SUM(covered_us) AS BIGINT) FROM coverage WHERE slot_us = $1 \
            GROUP BY slot_start_us ORDER BY slot_start_us DESC LIMIT 1";
        self.with(async |pool| {
            Ok(sqlx::query_scalar(LAST).bind(duration_micros(slots.length)).fetch_optional(pool).await?.map(to_time))
        })
        .await
    }

    /// Returns every slot length that demand has been counted in.
    pub async fn slot_lengths(&self) -> Result<Vec<Slots>> {
        let lengths = sqlx::query_scalar("SELECT DISTINCT slot_us FROM coverage WHERE slot_us > 0 ORDER BY slot_us");
        let slots = |micros: i64| Slots { length: to_duration(micros) };
        self.with(async |pool| Ok(lengths.fetch_all(pool).await?.into_iter().map(slots).collect())).await
    }

    /// Returns up to `limit` watched slots of this length that start at or after `from`, in order. The reports of all
    /// runs are summed.
    pub async fn demand(&self, slots: Slots, from: Time, limit: u32) -> Result<Vec<SlotDemand>> {
        self.demand_where(slots, from, limit, None).await
    }

    /// Like [`demand`](Self::demand), but returns only one function's records.
    pub async fn demand_of(&self, function: &str, slots: Slots, from: Time, limit: u32) -> Result<Vec<SlotDemand>> {
        self.demand_where(slots, from, limit, Some(function)).await
    }

    /// Sums one function's demand over each `period` since `from`. Periods that nobody watched are left out.
    pub async fn demand_totals(
        &self,
        function: &str,
        slots: Slots,
        from: Time,
        period: Duration,
    ) -> Result<Vec<DemandTotal>> {
        const TOTALS: &str = "SELECT period, COUNT(*), CAST(SUM(awake) AS BIGINT), CAST(SUM(calls) AS BIGINT) FROM (\
            SELECT c.slot_start_us / $1 AS period, MAX(CASE WHEN warm + arrivals > 0 THEN 1 ELSE 0 END) AS awake, \
            COALESCE(SUM(arrivals), 0) AS calls FROM coverage c LEFT JOIN demand d \
            ON d.slot_start_us = c.slot_start_us AND d.writer = c.writer AND d.function = $2 \
            WHERE c.slot_start_us >= $3 AND slot_us = $4 GROUP BY c.slot_start_us) AS slots \
            GROUP BY period ORDER BY period";
        let query = sqlx::query_as(TOTALS).bind(duration_micros(period)).bind(function).bind(time_micros(from));
        let query = query.bind(duration_micros(slots.length));
        let decode = |(index, watched, awake, calls): (i64, i64, i64, i64)| DemandTotal {
            start: Time::ZERO + period * index.unsigned_abs(),
            watched_slots: to_count(watched),
            awake_slots: to_count(awake),
            calls: calls.unsigned_abs(),
        };
        self.with(async |pool| Ok(query.fetch_all(pool).await?.into_iter().map(decode).collect())).await
    }

    async fn demand_where(&self, slots: Slots, from: Time, limit: u32, only: Option<&str>) -> Result<Vec<SlotDemand>> {
        const COVERED: &str = "SELECT slot_start_us, CAST(SUM(covered_us) AS BIGINT) FROM coverage \
            WHERE slot_start_us >= $1 AND slot_us = $2 GROUP BY slot_start_us \
            HAVING MAX(gateways) = 1 OR SUM(CASE WHEN covered_us > 0 THEN 1 ELSE 0 END) \
            >= MIN(CASE WHEN covered_us > 0 THEN gateways END)";
        const OR_OVERDUE: &str = "OR (MAX(written_us) - slot_start_us >= $4 \
            AND COUNT(*) = (SELECT COUNT(*) FROM shares WHERE shares.slot_start_us = coverage.slot_start_us))";
        const RECORDS: &str = "SELECT d.slot_start_us, function, CAST(SUM(arrivals) AS BIGINT), \
            CAST(SUM(finished) AS BIGINT), CAST(SUM(busy_us) AS BIGINT), MAX(peak), CAST(SUM(late) AS BIGINT), \
            MAX(running), MAX(queue), MAX(warm), MAX(start_time_us), CAST(SUM(cold_starts) AS BIGINT)";
        const PARKING: &str = "MAX(parked), MAX(resume_time_us), MAX(memory_mb), MAX(parked_mb)";
        // The CROSS JOIN makes SQLite scan the slots first and look up their records, as it must for one function.
        let records = |parking: &str| {
            AssertSqlSafe(format!(
                "{RECORDS}, {parking} FROM coverage CROSS JOIN demand d WHERE d.slot_start_us = coverage.slot_start_us \
            AND d.writer = coverage.writer AND coverage.slot_start_us BETWEEN $1 AND $2 AND slot_us = $3 {} \
            GROUP BY d.slot_start_us, function",
                if only.is_some() { "AND function = $4" } else { "" }
            ))
        };
        self.with(async |pool| {
            // Read coverage first, so that the records read after it are at least as recent.
            let has_gaps = gaps::exist(pool).await?;
            let covered =
                format!("{COVERED} {} ORDER BY slot_start_us LIMIT $3", if has_gaps { OR_OVERDUE } else { "" });
            let covered = sqlx::query_as(AssertSqlSafe(covered))
                .bind(time_micros(from))
                .bind(duration_micros(slots.length))
                .bind(i64::from(limit));
            let covered = if has_gaps { covered.bind(duration_micros(gaps::grace(slots))) } else { covered };
            let covered: Vec<(i64, i64)> = covered.fetch_all(pool).await?;
            let Some(&(last, _)) = covered.last() else { return Ok(Vec::new()) };
            let slot = |(start, covered): (i64, i64)| {
                (
                    start,
                    SlotDemand {
                        start: to_time(start),
                        covered: to_duration(covered).min(slots.length),
                        functions: Vec::new(),
                    },
                )
            };
            let mut found: BTreeMap<i64, SlotDemand> = covered.into_iter().map(slot).collect();
            let has_parking = schema::is_applied(pool, PARKING_MIGRATION).await?;
            let records = sqlx::query(records(if has_parking { PARKING } else { "0, 0, 0, 0" }))
                .bind(time_micros(from))
                .bind(last)
                .bind(duration_micros(slots.length));
            for row in only.into_iter().fold(records, |query, name| query.bind(name)).fetch_all(pool).await? {
                let record = (row.try_get::<String, _>(1)?.into(), read_demand(&row)?);
                found.entry(row.try_get(0)?).and_modify(|slot| slot.functions.push(record));
            }
            if has_gaps {
                gaps::mark(pool, slots, &mut found, only).await?;
            }
            Ok(found.into_values().collect())
        })
        .await
    }
}

fn read_demand(row: &AnyRow) -> Result<Demand> {
    Ok(Demand {
        arrivals: to_count(row.try_get(2)?),
        finished: to_count(row.try_get(3)?),
        busy: to_duration(row.try_get(4)?),
        peak: to_count(row.try_get(5)?),
        late: to_count(row.try_get(6)?),
        running: to_count(row.try_get(7)?),
        queue: to_count(row.try_get(8)?),
        warm: to_count(row.try_get(9)?),
        start_time: to_duration(row.try_get(10)?),
        cold_starts: to_count(row.try_get(11)?),
        parked: to_count(row.try_get(12)?),
        resume_time: to_duration(row.try_get(13)?),
        memory_mb: to_count(row.try_get(14)?),
        parked_mb: to_count(row.try_get(15)?),
        gap_time: Duration::ZERO,
    })
}
