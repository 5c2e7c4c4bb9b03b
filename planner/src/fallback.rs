//! A plan earns the right to act by costing no more than plain keep-alive on the same calls.

use std::collections::VecDeque;

/// Per slot: the score remembers about six hours of one-minute slots.
const MEMORY: f64 = 1.0 - 1.0 / 360.0;
/// One unlucky call must not unseat a plan, so it has to trail by this many late calls.
const ALLOWED_LATE_CALLS: f64 = 2.0;
const ALLOWED_EXCESS: f64 = 1.1;

/// Decayed dollars of idle time and lateness.
#[derive(Default)]
pub(crate) struct Scorecard {
    pub(crate) plan: f64,
    pub(crate) keep_alive: f64,
    /// (slot, instances it needed) with falling counts, so the front is what keep-alive still holds.
    needs: VecDeque<(u64, u32)>,
}

impl Scorecard {
    /// The instances that keep-alive would have warm when `slot` begins.
    pub(crate) fn kept_alive(&mut self, slot: u64, idle_slots: u64) -> u32 {
        while self.needs.front().is_some_and(|&(at, _)| slot - at > idle_slots) {
            self.needs.pop_front();
        }
        self.needs.front().map_or(0, |&(_, count)| count)
    }

    pub(crate) fn needed(&mut self, slot: u64, count: u32) {
        while self.needs.back().is_some_and(|&(_, earlier)| earlier <= count) {
            self.needs.pop_back();
        }
        self.needs.push_back((slot, count));
    }

    pub(crate) fn score(&mut self, plan: f64, keep_alive: f64) {
        self.plan = self.plan * MEMORY + plan;
        self.keep_alive = self.keep_alive * MEMORY + keep_alive;
    }

    pub(crate) fn is_losing(&self, late_price: f64) -> bool {
        self.plan > self.keep_alive * ALLOWED_EXCESS + late_price * ALLOWED_LATE_CALLS
    }
}
