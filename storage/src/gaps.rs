//! The `gaps` and `shares` tables, which record when demand is unknown for some functions but known for the others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use ring::digest::{SHA256, digest};
use sqlx::{AnyConnection, AnyPool};

use crate::Result;
use crate::schema;
use crate::sql::{Insert, duration_micros, time_micros, to_duration, to_time};

const GAPS: Insert =
    Insert { table: "gaps", columns: &["slot_start_us", "writer", "function", "unwatched_us"], key: 3 };
const SHARES: Insert = Insert { table: "shares", columns: &["slot_start_us", "writer", "gateway", "owners"], key: 2 };
/// The migration that created both tables.
const MIGRATION: i64 = 6;

/// Identifies one gateway among those that share the functions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    /// The gateway's name.
    pub gateway: String,
    /// The names of all gateways that own functions, including this one.
    pub owners: Vec<String>,
}

/// Returns a gateway's weight for a function. The gateway with the highest weight owns the function. This is rendezvous
/// hashing, so a gateway that joins or leaves moves only its own functions.
pub fn ownership_weight(gateway: &str, function: &str) -> Vec<u8> {
    digest(&SHA256, format!("{gateway} {function}").as_bytes()).as_ref().to_vec()
}

/// Returns how far a gateway's report may lag the others' before its functions count as having a gap. This is longer
/// than the interval between reports, and shorter than the 10 s after which the scaler stops planning.
pub(crate) fn grace(slots: Slots) -> Duration {
    (slots.length / 10).clamp(Duration::SECOND, Duration::from_secs(6)).min(slots.length)
}

/// Returns whether the two tables exist. Readers do not migrate, so a database from release 0.1.0 lacks them.
pub(crate) async fn exist(pool: &AnyPool) -> Result<bool> {
    schema::is_applied(pool, MIGRATION).await
}

pub(crate) async fn write(
    connection: &mut AnyConnection,
    writer: i64,
    reports: &[Arc<SlotDemand>],
    share: Option<&Share>,
) -> Result<()> {
    let mut gaps = Vec::new();
    for slot in reports {
        let gap_time = slot.functions.iter().filter(|(_, demand)| demand.gap_time > Duration::ZERO);
        gaps.extend(gap_time.map(|(function, demand)| (slot.start, &**function, demand.gap_time)));
    }
    GAPS.rows(connection, &gaps, |row, &(start, function, gap_time)| {
        row.bind(time_micros(start)).bind(writer).bind(function).bind(duration_micros(gap_time))
    })
    .await?;
    let Some(Share { gateway, owners }) = share else { return Ok(()) };
    let owners = serde_json::to_string(owners)?;
    SHARES
        .rows(connection, reports, |row, slot| {
            row.bind(time_micros(slot.start)).bind(writer).bind(gateway.as_str()).bind(owners.as_str())
        })
        .await
}

/// Sets `gap_time` in the slots of `found`, which are keyed by start time, for all functions or `only` one.
pub(crate) async fn mark(
    pool: &AnyPool,
    slots: Slots,
    found: &mut BTreeMap<i64, SlotDemand>,
    only: Option<&str>,
) -> Result<()> {
    const STORED: &str = "SELECT g.slot_start_us, function, CAST(SUM(unwatched_us) AS BIGINT) FROM gaps g \
        JOIN coverage c ON c.slot_start_us = g.slot_start_us AND c.writer = g.writer \
        WHERE g.slot_start_us BETWEEN $1 AND $2 AND slot_us = $3 GROUP BY g.slot_start_us, function";
    const REPORTS: &str = "SELECT c.slot_start_us, COALESCE(gateway, ''), COALESCE(owners, '[]'), \
        covered_us * gateways, written_us FROM coverage c \
        LEFT JOIN shares s ON c.slot_start_us = s.slot_start_us AND c.writer = s.writer \
        WHERE c.slot_start_us BETWEEN $1 AND $2 AND slot_us = $3 AND (gateways > 1 OR gateway IS NOT NULL)";
    let (Some(&first), Some(&last)) = (found.keys().next(), found.keys().next_back()) else { return Ok(()) };
    let mut gaps = HashMap::<i64, HashMap<Arc<str>, Duration>>::new();

    let stored =
        sqlx::query_as::<_, (i64, String, i64)>(STORED).bind(first).bind(last).bind(duration_micros(slots.length));
    for (start, function, gap_time) in stored.fetch_all(pool).await? {
        gaps.entry(start).or_default().insert(function.into(), to_duration(gap_time));
    }

    let mut reports = HashMap::<i64, Vec<Report>>::new();
    let rows = sqlx::query_as::<_, (i64, String, String, i64, i64)>(REPORTS);
    for (start, gateway, owners, covered, written) in
        rows.bind(first).bind(last).bind(duration_micros(slots.length)).fetch_all(pool).await?
    {
        let share = Share { gateway, owners: serde_json::from_str(&owners)? };
        reports.entry(start).or_default().push(Report {
            share,
            covered: to_duration(covered),
            written: to_time(written),
        });
    }
    let mut functions: Option<Vec<String>> = only.map(|name| vec![name.to_owned()]);
    for (start, reports) in reports {
        let Some(slot) = found.get_mut(&start) else { continue };
        let Some(Outage { covered, missed }) = Outage::among(&reports, slot.start, slots) else { continue };
        if functions.is_none() {
            functions = Some(sqlx::query_scalar("SELECT function FROM functions").fetch_all(pool).await?);
        }
        slot.covered = covered;
        for function in functions.iter().flatten() {
            let owner = missed.iter().max_by_key(|(gateway, _)| ownership_weight(gateway, function));
            if let Some(&(_, gap_time)) = owner.filter(|(_, gap_time)| *gap_time > Duration::ZERO) {
                gaps.entry(start).or_default().insert(function.as_str().into(), gap_time);
            }
        }
    }

    for (start, mut gaps) in gaps {
        let Some(slot) = found.get_mut(&start) else { continue };
        gaps.retain(|function, _| only.is_none_or(|only| only == &**function));
        for (function, demand) in &mut slot.functions {
            demand.gap_time = gaps.remove(function).unwrap_or_default();
        }
        slot.functions
            .extend(gaps.into_iter().map(|(name, gap_time)| (name, Demand { gap_time, ..Demand::default() })));
    }
    Ok(())
}

/// The report that one run of a gateway wrote for one slot.
struct Report {
    share: Share,
    /// The whole time that the gateway watched, not divided by the number of gateways.
    covered: Duration,
    written: Time,
}

/// A slot in which some gateway's report lags the others'.
struct Outage<'a> {
    /// How much of the slot the other gateways watched.
    covered: Duration,
    /// How much of `covered` each owner missed.
    missed: Vec<(&'a str, Duration)>,
}

impl<'a> Outage<'a> {
    fn among(reports: &'a [Report], start: Time, slots: Slots) -> Option<Self> {
        // A gateway of release 0.1.0 does not store its name.
        if reports.iter().any(|report| report.share.gateway.is_empty()) {
            return None;
        }
        let latest =
            reports.iter().filter(|report| report.covered > Duration::ZERO).max_by_key(|report| report.written)?;
        let covered = reports.iter().map(|report| report.covered).max()?.min(slots.length);
        let missed_by = |owner: &str| {
            let own = reports.iter().filter(|report| report.share.gateway == owner);
            let Some(written) = own.map(|report| report.written).max() else { return covered };
            let behind = latest.written.min(start + slots.length) - written;
            if behind > grace(slots) { behind.min(covered) } else { Duration::ZERO }
        };
        let missed = Vec::from_iter(latest.share.owners.iter().map(|owner| (owner.as_str(), missed_by(owner))));
        missed.iter().any(|(_, missed)| *missed > Duration::ZERO).then_some(Self { covered, missed })
    }
}
