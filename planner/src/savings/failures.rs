//! Detects from demand records that a function's instances fail to start. Such a function has no cost and no saving.

use preheat_core::{Demand, Duration, Savings};

#[derive(Default)]
pub(super) struct Failures {
    /// The calls that were waiting or running when the last slot ended.
    pending: u32,
    is_failing: bool,
    has_had_instance: bool,
    /// The savings estimated while the function's first calls wait for a start that may still fail.
    unconfirmed: Option<Savings>,
}

impl Failures {
    /// Returns whether the function is failing. It fails from a slot in which calls were dropped and none was served,
    /// until it has an instance.
    pub(super) fn observe(&mut self, demand: &Demand) -> bool {
        let offered = self.pending.saturating_add(demand.arrivals);
        let has_instance = demand.finished > 0 || demand.running > 0 || demand.start_time > Duration::ZERO;
        self.pending = demand.queue.saturating_add(demand.running);
        self.is_failing = !has_instance && (self.is_failing || offered > demand.queue);
        self.has_had_instance |= has_instance;
        self.is_failing
    }

    /// Takes the estimate for the slot that has just been observed, and returns what can be counted now.
    pub(super) fn confirm(&mut self, saved: Option<Savings>) -> Option<Savings> {
        if let Some(saved) = saved {
            *self.unconfirmed.get_or_insert_default() += saved;
        }
        let is_waiting = self.pending > 0 && !self.has_had_instance;
        self.unconfirmed.take_if(|_| self.is_failing || !is_waiting).filter(|_| !self.is_failing)
    }
}
