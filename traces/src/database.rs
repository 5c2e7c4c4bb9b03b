//! Reads a trace from Preheat's database. It uses the call rows, and the demand records where calls were sampled or
//! pruned.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use preheat_core::{Duration, Time};
use preheat_storage::{Database, Store};

use super::Trace;
use super::collector::{Collector, micros};

const CALLS_PER_READ: u32 = 50_000;
const SLOTS_PER_READ: u32 = 256;

#[tokio::main(flavor = "current_thread")]
pub(super) async fn read(database: Database) -> Result<Trace> {
    if let Database::Sqlite(path) = &database {
        ensure!(path.exists(), "{} does not exist", path.display());
    }
    let store = Store::read_only(database)?;
    let trace = collect(&store).await.and_then(Collector::finish);
    store.close().await;
    trace.with_context(|| format!("cannot use {}", store.database()))
}

async fn collect(store: &Store) -> Result<Collector> {
    store.open().await?;
    let mut collector = Collector::default();
    let (mut after, mut oldest_row) = (0, Time::NEVER);
    loop {
        let calls = store.calls_after(after, CALLS_PER_READ).await?;
        let Some(last) = calls.last() else { break };
        after = last.id;
        for call in calls {
            oldest_row = oldest_row.min(call.arrived);
            collector.add_call("", &call.function, micros(call.arrived), call.duration);
        }
    }

    let sampled = store.functions_with_unrecorded_calls().await?;
    let mut work: HashMap<Arc<str>, (Duration, u64)> = HashMap::new();
    for slots in store.slot_lengths().await? {
        let mut from = Time::ZERO;
        loop {
            let page = store.demand(slots, from, SLOTS_PER_READ).await?;
            let Some(last) = page.last() else { break };
            from = last.start + slots.length;
            for slot in page {
                let (begins, ends) = (micros(slot.start), micros(slot.start + slots.length));
                collector.watch(begins, micros(slot.start + slot.covered.max(Duration::from_micros(1))));
                // Rows are pruned oldest first, so the minute of the oldest row may be incomplete.
                let lacks_rows = slot.start < oldest_row.floor(Duration::MINUTE) + Duration::MINUTE;
                for (name, demand) in slot.functions {
                    if demand.is_gap(slot.covered) {
                        collector.function("", &name).miss(begins, ends);
                    }
                    if lacks_rows || sampled.contains(&*name) {
                        collector.function("", &name).count(begins, ends, demand.arrivals.into());
                    }
                    let (busy, finished) = work.entry(name).or_default();
                    (*busy, *finished) = (*busy + demand.busy, *finished + u64::from(demand.finished));
                }
            }
        }
    }

    for (name, (busy, finished)) in work {
        collector.function("", &name).known.set_mean_duration((finished > 0).then(|| busy / finished));
    }
    for function in store.functions().await? {
        let measured = function.status.map(|status| status.measured).unwrap_or_default();
        let known = &mut collector.function("", &function.name).known;
        known.configured_memory_mb = Some(function.settings.priced_memory(&measured).mb);
        known.concurrency = Some(function.settings.concurrency);
        known.start_time = measured.start_time;
    }
    Ok(collector)
}
