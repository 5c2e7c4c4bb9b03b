//! A slot's calls in two bytes, so that two days of them can be held for thousands of functions.

use serde::{Deserialize, Serialize};

/// The calls of one slot on a logarithmic scale, or a gap if the slot was not watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level(u16);

impl Level {
    /// Missing data, which is not zero demand.
    pub const GAP: Self = Self(u16::MAX);
    pub(crate) const STEPS_PER_UNIT: f32 = 2048.0;

    /// The level of this many calls.
    pub fn of(calls: u32) -> Self {
        match calls {
            0 => Self(0),
            _ => Self(1 + ((calls as f32).ln() * Self::STEPS_PER_UNIT).round() as u16),
        }
    }

    /// Whether the slot was watched.
    pub fn is_known(self) -> bool {
        self != Self::GAP
    }

    /// Whether the slot is known to have had a call.
    pub fn is_active(self) -> bool {
        self.0.wrapping_sub(1) < u16::MAX - 1
    }

    /// The calls, to within a part in 2,000. A gap has none.
    pub fn calls(self) -> u32 {
        self.log_calls().map_or(0, |log_calls| log_calls.exp().round() as u32)
    }

    /// The natural logarithm of the calls, if there were any.
    pub(crate) fn log_calls(self) -> Option<f32> {
        self.is_active().then(|| f32::from(self.steps()) / Self::STEPS_PER_UNIT)
    }

    /// `log_calls` in fixed point, or zero without calls. Sums of integers can be vectorised.
    pub(crate) fn steps(self) -> u16 {
        if self.is_active() { self.0 - 1 } else { 0 }
    }
}
