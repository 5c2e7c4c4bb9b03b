//! Demand records, which are the scaler's only view of the traffic.

use std::sync::Arc;

use crate::{Duration, Time};

/// The slot length, and the delays that follow from it. The replay uses the same delays as a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slots {
    /// How much time one demand record covers.
    pub length: Duration,
}

impl Default for Slots {
    fn default() -> Self {
        Self { length: Duration::MINUTE }
    }
}

impl Slots {
    /// How often a gateway writes demand records, including that of the current slot.
    pub fn report_interval(self) -> Duration {
        Duration::SECOND.min(self.length / 4)
    }

    /// The longest time between two demand writes. A gateway with thousands of active functions writes
    /// less often than `report_interval`.
    pub fn longest_report_interval(self) -> Duration {
        self.length / 12
    }

    /// The time allowed for a plan to be made, stored and picked up by a gateway.
    pub fn delivery(self) -> Duration {
        Duration::SECOND.min(self.length / 2)
    }

    /// When the slot with this index begins.
    pub fn start(self, index: u64) -> Time {
        Time::ZERO + self.length * index
    }
}

/// One function's demand in one slot, or in the part of the slot that has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Calls that arrived, including those that were refused.
    pub arrivals: u32,
    /// Calls that ended on an instance.
    pub finished: u32,
    /// Time that calls spent on instances within the slot, summed over calls.
    pub busy: Duration,
    /// The number of calls that would have run at once if none had waited. It does not depend on the pool's size.
    pub peak: u32,
    /// Calls dispatched after waiting longer than the function's `slo`.
    pub late: u32,
    /// Instances whose first call had arrived before they were ready.
    pub cold_starts: u32,
    /// Calls that were running at the end of the slot.
    pub running: u32,
    /// Calls that were waiting at the end of the slot.
    pub queue: u32,
    /// Instances that were starting or ready at the end of the slot.
    pub warm: u32,
    /// The duration of the longest start that ended in the slot, or zero if none did.
    pub start_time: Duration,
    /// Instances that were parked at the end of the slot.
    pub parked: u32,
    /// The duration of the longest resume that ended in the slot, or zero if none did.
    pub resume_time: Duration,
    /// The memory of a running instance, or zero if none was measured in the slot.
    pub memory_mb: u32,
    /// The memory of a parked instance, or zero if that is not known or nothing was measured in the slot.
    pub parked_mb: u32,
    /// The part of the slot's covered time in which this function's calls could not be counted.
    pub gap_time: Duration,
}

impl Demand {
    /// Builds a slot's record from two counters: the number of calls that ended in the slot, and their total time.
    pub fn from_counters(calls: u32, busy: Duration, slots: Slots) -> Self {
        let peak = (busy.ratio(slots.length).ceil() as u32).clamp(calls.min(1), calls);
        Self { arrivals: calls, finished: calls, busy, peak, ..Self::default() }
    }

    /// Whether this function's calls went uncounted for more than half of the slot's `covered` time.
    pub fn is_gap(&self, covered: Duration) -> bool {
        self.gap_time * 2 > covered
    }
}

/// The demand of every function in one slot.
///
/// A function that is not listed had no demand. Time that is not `covered` is a gap in the data, not zero demand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotDemand {
    /// When the slot begins.
    pub start: Time,
    /// The part of the slot for which demand was recorded.
    pub covered: Duration,
    /// The functions that had calls or instances.
    pub functions: Vec<(Arc<str>, Demand)>,
}
