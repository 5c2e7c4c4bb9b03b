//! Turns what happens in a pool into demand records and instance time.

use std::collections::VecDeque;

use crate::{Demand, Duration, InstanceTime, Measurements, Time};

/// Limits the memory used to compute `Demand::peak`, which therefore never exceeds this number.
const MAX_OVERLAPPING: usize = 1 << 16;

/// The counts that have held since the pool last changed.
#[derive(Clone, Copy, Default)]
pub(super) struct Levels {
    pub(super) running: u32,
    pub(super) waiting: u32,
    pub(super) warm: u32,
    pub(super) parked: u32,
    /// All instances, including the parked ones.
    pub(super) instances: u32,
    pub(super) busy_instances: u32,
}

#[derive(Default)]
pub(super) struct Meter {
    slot: Duration,
    slot_ends: Time,
    counted_until: Time,
    pub(super) levels: Levels,
    open: Demand,
    /// Whether the open slot has been reported. If so, it is reported again even when its record is empty, so that the
    /// earlier report is replaced.
    open_was_reported: bool,
    closed: Vec<(Time, Demand)>,
    /// The times of the arrivals within one mean call duration of the latest arrival.
    overlapping: VecDeque<Time>,
    pub(super) usage: InstanceTime,
    pub(super) unused_starts: u64,
    pub(super) evictions: u64,
}

impl Meter {
    pub(super) fn new(now: Time, slot: Duration) -> Self {
        Self { slot, slot_ends: now.floor(slot) + slot, counted_until: now, ..Self::default() }
    }

    /// Accounts for the time up to `now` at the present levels, closing the slots that it passes.
    #[inline]
    pub(super) fn advance(&mut self, now: Time) {
        if now >= self.slot_ends {
            self.close_slots(now);
        }
        self.count_until(now);
    }

    fn close_slots(&mut self, now: Time) {
        while now >= self.slot_ends {
            self.count_until(self.slot_ends);
            self.closed.extend(self.open_record());
            (self.open, self.open_was_reported) = (Demand::default(), false);
            let empty = self.levels.instances + self.levels.running + self.levels.waiting == 0;
            self.slot_ends = if empty { now.floor(self.slot) } else { self.slot_ends } + self.slot;
        }
    }

    #[inline]
    fn count_until(&mut self, time: Time) {
        let elapsed = time - self.counted_until;
        self.counted_until = time;
        self.open.busy += elapsed * self.levels.running.into();
        self.usage.busy += elapsed * self.levels.busy_instances.into();
        self.usage.idle += elapsed * (self.levels.instances - self.levels.busy_instances - self.levels.parked).into();
        self.usage.parked += elapsed * self.levels.parked.into();
    }

    #[inline]
    pub(super) fn arrived(&mut self, now: Time, mean_duration: Duration) {
        while self.overlapping.pop_front_if(|at| *at + mean_duration <= now).is_some() {}
        if self.overlapping.len() < MAX_OVERLAPPING {
            self.overlapping.push_back(now);
        }
        self.open.arrivals = self.open.arrivals.saturating_add(1);
        self.open.peak = self.open.peak.max(self.overlapping.len() as u32);
    }

    pub(super) fn arrivals_in_slot(&self) -> u32 {
        self.open.arrivals
    }

    pub(super) fn was_late(&mut self) {
        self.open.late = self.open.late.saturating_add(1);
    }

    pub(super) fn was_cold(&mut self) {
        self.open.cold_starts = self.open.cold_starts.saturating_add(1);
    }

    pub(super) fn finished(&mut self) {
        self.open.finished = self.open.finished.saturating_add(1);
    }

    pub(super) fn start_took(&mut self, start_time: Duration) {
        self.open.start_time = self.open.start_time.max(start_time);
    }

    pub(super) fn resume_took(&mut self, resume_time: Duration) {
        self.open.resume_time = self.open.resume_time.max(resume_time);
    }

    pub(super) fn measured(&mut self, measured: &Measurements) {
        self.open.memory_mb = measured.memory_mb.unwrap_or(0);
        self.open.parked_mb = measured.parked_mb.unwrap_or(0).min(self.open.memory_mb);
    }

    /// Returns and clears the closed slots, followed by the open slot so far. Empty slots are left out.
    pub(super) fn take(&mut self) -> impl Iterator<Item = (Time, Demand)> {
        let open = self.open_record();
        self.open_was_reported = open.is_some();
        self.closed.drain(..).chain(open)
    }

    fn open_record(&self) -> Option<(Time, Demand)> {
        let Levels { running, waiting: queue, warm, parked, .. } = self.levels;
        let record = Demand { running, queue, warm, parked, ..self.open };
        (self.open_was_reported || record != Demand::default()).then_some((self.slot_ends - self.slot, record))
    }
}
