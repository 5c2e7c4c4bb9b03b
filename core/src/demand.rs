//! Demand records: all that the scaler ever sees of the traffic.

use std::sync::Arc;

use crate::{Duration, Time};

/// The slot length, and the delays that follow from it. The replay keeps the same delays as a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slots {
    /// How much time one demand record covers.
    pub length: Duration,
}

impl Slots {
    /// How often a gateway writes demand, the open slot included.
    pub fn report_interval(self) -> Duration {
        Duration::SECOND.min(self.length / 4)
    }

    /// The longest between two such writes, which with thousands of active functions are spaced out.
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

/// What one function saw in one slot, or in as much of it as has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Calls that arrived, refused ones included.
    pub arrivals: u32,
    /// Calls that ended on an instance.
    pub finished: u32,
    /// Time that calls spent on instances within the slot, summed over calls.
    pub busy: Duration,
    /// The most calls that would have run at once had none waited, so it does not depend on the pool's size.
    pub peak: u32,
    /// Calls dispatched after waiting longer than the function's `slo`.
    pub late: u32,
    /// Instances whose first call had arrived before they were ready.
    pub cold_starts: u32,
    /// Calls on instances at the end.
    pub running: u32,
    /// Calls waiting at the end.
    pub queue: u32,
    /// Instances starting or ready at the end.
    pub warm: u32,
    /// The longest start that ended in the slot; zero when none did.
    pub start_time: Duration,
    /// The part of the slot's covered time in which this function's calls could not be counted.
    pub unwatched: Duration,
}

impl Demand {
    /// The record of a slot of which only counters are known: the calls that ended in it, and their total time.
    pub fn from_counters(calls: u32, busy: Duration, slots: Slots) -> Self {
        let peak = (busy.ratio(slots.length).ceil() as u32).clamp(calls.min(1), calls);
        Self { arrivals: calls, finished: calls, busy, peak, ..Self::default() }
    }

    /// Whether most of the time that its slot has `covered` is a gap for this function.
    pub fn is_gap(&self, covered: Duration) -> bool {
        self.unwatched * 2 > covered
    }
}

/// One slot of every function's demand.
///
/// A function that is not listed had none. Time that is not `covered` is a gap, never zero demand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotDemand {
    /// When the slot begins.
    pub start: Time,
    /// How much of the slot was watched.
    pub covered: Duration,
    /// The functions that had calls or instances.
    pub functions: Vec<(Arc<str>, Demand)>,
}
