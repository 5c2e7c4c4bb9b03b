//! The `gaps` and `shares` tables, which tell when demand is unknown for some functions and known for the others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use ring::digest::{SHA256, digest};
use sqlx::{AnyConnection, AnyPool};

use crate::Result;
use crate::sql::{Insert, instant, length, to_span, to_time};

const GAPS: Insert =
    Insert { table: "gaps", columns: &["slot_start_us", "writer", "function", "unwatched_us"], key: 3 };
const SHARES: Insert = Insert { table: "shares", columns: &["slot_start_us", "writer", "gateway", "owners"], key: 2 };
/// The migration that made both tables.
const MIGRATION: i64 = 6;

/// One gateway's part in watching demand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    /// The gateway's name.
    pub gateway: String,
    /// The names of all gateways that own functions, its own included.
    pub owners: Vec<String>,
}

/// A function belongs to the gateway with the highest weight for it. This is rendezvous hashing, so a gateway that
/// comes or goes moves only its own functions.
pub fn ownership_weight(gateway: &str, function: &str) -> Vec<u8> {
    digest(&SHA256, format!("{gateway} {function}").as_bytes()).as_ref().to_vec()
}

/// How far a gateway's report may trail the others' before its functions count as unwatched. It is longer than the
/// pause between two reports, and shorter than the 10 s after which the scaler stops planning.
pub(crate) fn grace(slots: Slots) -> Duration {
    (slots.length / 10).clamp(Duration::SECOND, Duration::from_secs(6)).min(slots.length)
}

/// A reader leaves the schema as it finds it, so a database of release 0.1.0 lacks the tables.
pub(crate) async fn exist(pool: &AnyPool) -> Result<bool> {
    let applied = sqlx::query("SELECT 1 FROM _sqlx_migrations WHERE version = $1").bind(MIGRATION);
    Ok(applied.fetch_optional(pool).await?.is_some())
}

pub(crate) async fn write(
    connection: &mut AnyConnection,
    writer: i64,
    reports: &[Arc<SlotDemand>],
    share: Option<&Share>,
) -> Result<()> {
    let mut gaps = Vec::new();
    for slot in reports {
        let unwatched = slot.functions.iter().filter(|(_, demand)| demand.unwatched > Duration::ZERO);
        gaps.extend(unwatched.map(|(function, demand)| (slot.start, &**function, demand.unwatched)));
    }
    GAPS.rows(connection, &gaps, |row, &(start, function, unwatched)| {
        row.bind(instant(start)).bind(writer).bind(function).bind(length(unwatched))
    })
    .await?;
    let Some(Share { gateway, owners }) = share else { return Ok(()) };
    let owners = serde_json::to_string(owners)?;
    SHARES
        .rows(connection, reports, |row, slot| {
            row.bind(instant(slot.start)).bind(writer).bind(gateway.as_str()).bind(owners.as_str())
        })
        .await
}

/// Sets `unwatched` in slots that have been read, for all functions or `only` one. The keys are the slots' starts.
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

    let stored = sqlx::query_as::<_, (i64, String, i64)>(STORED).bind(first).bind(last).bind(length(slots.length));
    for (start, function, unwatched) in stored.fetch_all(pool).await? {
        gaps.entry(start).or_default().insert(function.into(), to_span(unwatched));
    }

    let mut reports = HashMap::<i64, Vec<Report>>::new();
    let rows = sqlx::query_as::<_, (i64, String, String, i64, i64)>(REPORTS);
    for (start, gateway, owners, covered, written) in
        rows.bind(first).bind(last).bind(length(slots.length)).fetch_all(pool).await?
    {
        let share = Share { gateway, owners: serde_json::from_str(&owners)? };
        reports.entry(start).or_default().push(Report { share, covered: to_span(covered), written: to_time(written) });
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
            if let Some(&(_, unwatched)) = owner.filter(|(_, unwatched)| *unwatched > Duration::ZERO) {
                gaps.entry(start).or_default().insert(function.as_str().into(), unwatched);
            }
        }
    }

    for (start, mut gaps) in gaps {
        let Some(slot) = found.get_mut(&start) else { continue };
        gaps.retain(|function, _| only.is_none_or(|only| only == &**function));
        for (function, demand) in &mut slot.functions {
            demand.unwatched = gaps.remove(function).unwrap_or_default();
        }
        slot.functions
            .extend(gaps.into_iter().map(|(name, unwatched)| (name, Demand { unwatched, ..Demand::default() })));
    }
    Ok(())
}

/// What one run of a gateway has written of one slot.
struct Report {
    share: Share,
    /// All the time that it watched, and not only its share of that.
    covered: Duration,
    written: Time,
}

/// A slot that some gateway has not reported as far as the others.
struct Outage<'a> {
    /// How much of the slot the others watched.
    covered: Duration,
    /// How much of that each owner has missed.
    missed: Vec<(&'a str, Duration)>,
}

impl<'a> Outage<'a> {
    fn among(reports: &'a [Report], start: Time, slots: Slots) -> Option<Self> {
        // Release 0.1.0 does not give its name.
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
