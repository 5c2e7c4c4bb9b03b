//! Keeps a pool from flapping when the load is steady and only the forecast varies.

/// A held count is released once it has not been wanted for this many slots, even if the load has not fallen.
const MAX_HOLD: u64 = 120;
/// The share of the load that counts as forecast noise, on top of random variation.
const FORECAST_NOISE: f64 = 0.02;

#[derive(Default)]
pub(crate) struct Hysteresis {
    count: u32,
    /// The calls that were expected when the count last changed.
    calls: f64,
    last_wanted: u64,
}

impl Hysteresis {
    /// Records the count chosen for a slot. `wanted` is the count that the slot would have had on its own.
    pub(crate) fn record(&mut self, slot: u64, count: u32, wanted: u32, expected_calls: f64) {
        if count != self.count {
            *self = Self { count, calls: expected_calls, last_wanted: slot };
        } else if wanted >= count {
            self.last_wanted = slot;
        }
    }

    /// The count to hold, or zero once the load has fallen. Nothing is held below one call per slot.
    pub(crate) fn floor(&self, slot: u64, expected_calls: f64) -> u32 {
        let noise = self.calls.sqrt() + self.calls * FORECAST_NOISE;
        let has_fallen = expected_calls < self.calls - noise || expected_calls < 1.0;
        if has_fallen || slot > self.last_wanted + MAX_HOLD { 0 } else { self.count }
    }
}
