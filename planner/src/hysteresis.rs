//! Keeps a pool from flapping when the load is steady and only the forecast varies.

/// The pool may shrink once the planner has asked for fewer instances for this many slots, even at a steady load.
const MAX_HOLD_SLOTS: u64 = 120;
/// A drop in expected calls is ignored if it is within this fraction of the load plus one Poisson standard deviation.
const FORECAST_NOISE: f64 = 0.02;

#[derive(Default)]
pub(crate) struct Hysteresis {
    count: u32,
    /// The calls that were expected when the count last changed.
    calls: f64,
    last_needed_slot: u64,
}

impl Hysteresis {
    /// Records the number of instances chosen for a slot. `wanted` is the number without hysteresis.
    pub(crate) fn record(&mut self, slot: u64, count: u32, wanted: u32, expected_calls: f64) {
        if count != self.count {
            *self = Self { count, calls: expected_calls, last_needed_slot: slot };
        } else if wanted >= count {
            self.last_needed_slot = slot;
        }
    }

    /// Returns the minimum number of instances. It is zero if the load has fallen, if less than one call per slot is
    /// expected, or if the hold has expired.
    pub(crate) fn floor(&self, slot: u64, expected_calls: f64) -> u32 {
        let noise = self.calls.sqrt() + self.calls * FORECAST_NOISE;
        let has_fallen = expected_calls < self.calls - noise || expected_calls < 1.0;
        if has_fallen || slot > self.last_needed_slot + MAX_HOLD_SLOTS { 0 } else { self.count }
    }
}
