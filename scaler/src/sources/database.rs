//! Reads the demand records that a gateway, or the Prometheus source, has written to the database.

use std::ops::RangeInclusive;

use anyhow::Result;
use preheat_core::{Duration, SlotDemand, Slots, Time};
use preheat_planner::{KEPT_SLOTS, REMEMBERED_SLOTS};
use preheat_storage::Store;

use crate::registry::ServiceRegistry;
use crate::wall_clock;

const SLOTS_PER_READ: u32 = 32;

/// Returns the start of the oldest slot whose count of calls the planner uses.
pub(crate) fn oldest_counted(slots: Slots) -> Time {
    wall_clock() - slots.length * KEPT_SLOTS as u64
}

/// Returns the start of the oldest slot that is worth reading for a summary. With long slots, a whole summary would
/// reach back much further than any source keeps its data.
pub(crate) fn oldest_remembered(slots: Slots) -> Time {
    (wall_clock() - slots.length.min(Duration::MINUTE) * REMEMBERED_SLOTS).min(oldest_counted(slots))
}

/// Passes each slot that starts in this range to `observe`, in order. `only` limits the records to one function's.
pub(crate) async fn read(
    store: &Store,
    slots: Slots,
    registry: &ServiceRegistry,
    starts: RangeInclusive<Time>,
    only: Option<&str>,
    mut observe: impl FnMut(&SlotDemand),
) -> Result<()> {
    let (mut from, until) = starts.into_inner();
    loop {
        let mut page = match only {
            Some(function) => store.demand_of(function, slots, from, SLOTS_PER_READ).await?,
            None => store.demand(slots, from, SLOTS_PER_READ).await?,
        };
        page.retain(|slot| slot.start <= until);
        let count = page.len();
        for (at, mut slot) in page.into_iter().enumerate() {
            registry.add_platform_data(&mut slot, at + 1 == count);
            observe(&slot);
            from = slot.start;
        }
        if count < SLOTS_PER_READ as usize {
            return Ok(());
        }
    }
}
