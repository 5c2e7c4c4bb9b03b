//! Holds demand until it is written.

use std::collections::BTreeMap;
use std::sync::Arc;

use preheat_core::{SlotDemand, Time};

/// The latest report of each unwritten slot. Over capacity, the oldest slots are dropped whole and become gaps.
pub(super) struct Backlog {
    slots: BTreeMap<Time, Arc<SlotDemand>>,
    capacity: usize,
    pub(super) records: usize,
    pub(super) dropped_slots: u64,
}

impl Backlog {
    pub(super) fn new(capacity: usize) -> Self {
        Self { slots: BTreeMap::new(), capacity, records: 0, dropped_slots: 0 }
    }

    pub(super) fn put(&mut self, slot: SlotDemand) {
        self.records += size(&slot);
        self.records -= self.slots.insert(slot.start, Arc::new(slot)).map_or(0, |earlier| size(&earlier));
        while self.records > self.capacity && self.slots.len() > 1 {
            self.records -= self.slots.pop_first().map_or(0, |(_, oldest)| size(&oldest));
            self.dropped_slots += 1;
        }
    }

    /// Returns the oldest slots, up to about this many records. Slots must be written in order, because a reader takes
    /// a later slot to mean that the earlier ones are complete.
    pub(super) fn oldest(&self, records: usize) -> Vec<Arc<SlotDemand>> {
        let mut taken = 0;
        let has_room = |slot: &&Arc<SlotDemand>| {
            let had_room = taken < records;
            taken += size(slot);
            had_room
        };
        self.slots.values().take_while(has_room).cloned().collect()
    }

    /// Removes these reports, but keeps any later report of the same slots.
    pub(super) fn remove_written(&mut self, reports: &[Arc<SlotDemand>]) {
        for report in reports {
            if self.slots.get(&report.start).is_some_and(|latest| Arc::ptr_eq(latest, report)) {
                self.slots.remove(&report.start);
                self.records -= size(report);
            }
        }
    }
}

fn size(slot: &SlotDemand) -> usize {
    1 + slot.functions.len()
}
