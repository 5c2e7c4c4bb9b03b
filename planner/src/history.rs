//! A function's calls per slot, kept small enough to hold two days of it for thousands of functions.

use serde::{Deserialize, Serialize};

/// The number of slots kept. It covers the forecaster's longest lag, which is two days of one-minute slots.
pub const KEPT_SLOTS: usize = 2944;
/// A function follows plans once its history has `MIN_SLOTS` slots, of which `MIN_ACTIVE_SLOTS` had calls.
pub(crate) const MIN_SLOTS: usize = 30;
const MIN_ACTIVE_SLOTS: u32 = 3;

/// The calls of one slot on a logarithmic scale, or a gap if the slot was not watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(crate) fn is_active(self) -> bool {
        self.0.wrapping_sub(1) < u16::MAX - 1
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

/// Closed slots, oldest first.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) levels: Vec<Level>,
    /// The number of active slots since the function was first seen.
    active_slots: u32,
    /// The number of slots since the last call, including gaps.
    pub(crate) quiet_slots: usize,
    /// The share of active slots among about the last hundred.
    pub(crate) active_share: f64,
}

impl History {
    pub(crate) fn push(&mut self, level: Level) {
        const SLACK: usize = 128;
        if self.levels.len() == KEPT_SLOTS + SLACK {
            self.levels.drain(..SLACK);
        } else if self.levels.len() == self.levels.capacity() {
            self.levels.reserve_exact(SLACK);
        }
        self.levels.push(level);
        self.active_slots = self.active_slots.saturating_add(level.is_active().into());
        self.active_share += (f64::from(level.is_active()) - self.active_share) / 100.0;
        self.quiet_slots = if level.is_active() { 0 } else { self.quiet_slots + 1 };
    }

    pub(crate) fn missing(&self) -> MissingHistory {
        let recent = self.levels.iter().rev().take(MissingHistory::RECENT_SLOTS);
        MissingHistory {
            slots: MIN_SLOTS.saturating_sub(self.levels.len()) as u32,
            active_slots: MIN_ACTIVE_SLOTS.saturating_sub(self.active_slots),
            gap_slots: recent.filter(|level| !level.is_known()).count() as u32,
        }
    }
}

/// What a function's history lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingHistory {
    /// The number of slots that must still pass before the function follows plans.
    pub slots: u32,
    /// The number of slots with calls that the function still needs.
    pub active_slots: u32,
    /// The number of gaps among the last [`MissingHistory::RECENT_SLOTS`] slots.
    #[serde(rename = "unwatched_slots")]
    pub gap_slots: u32,
}

impl MissingHistory {
    /// The number of slots in the LSTM's sequence.
    pub const RECENT_SLOTS: usize = 64;
}
