//! Keeps a pool from flapping where the load stands still and only the forecast wavers.

/// A count is given up all the same once it has not been wanted for this many slots.
const MAX_HOLD: u64 = 120;
/// Of the load, besides what chance makes it vary by.
const FORECAST_NOISE: f64 = 0.02;

#[derive(Default)]
pub(crate) struct Hysteresis {
    count: u32,
    /// Those that were expected when the count last changed.
    calls: f64,
    last_wanted: u64,
}

impl Hysteresis {
    /// `wanted` is the count that the slot would have had by itself.
    pub(crate) fn chosen(&mut self, slot: u64, count: u32, wanted: u32, expected_calls: f64) {
        if count != self.count {
            *self = Self { count, calls: expected_calls, last_wanted: slot };
        } else if wanted >= count {
            self.last_wanted = slot;
        }
    }

    /// A count is lowered only once the load has fallen. With less than a call a slot, none is held.
    pub(crate) fn floor(&self, slot: u64, expected_calls: f64) -> u32 {
        let noise = self.calls.sqrt() + self.calls * FORECAST_NOISE;
        let has_fallen = expected_calls < self.calls - noise || expected_calls < 1.0;
        if has_fallen || slot > self.last_wanted + MAX_HOLD { 0 } else { self.count }
    }
}
