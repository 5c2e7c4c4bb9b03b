//! A function's calls per slot for two days, and which slots had calls for four weeks.

use serde::{Deserialize, Serialize};

use crate::weeks::{Activity, Totals};

/// The number of slots kept. It covers the forecaster's longest lag, which is two days of one-minute slots.
pub const KEPT_SLOTS: usize = 2944;
/// A function follows plans once its history has `MIN_SLOTS` slots, of which `MIN_ACTIVE_SLOTS` had calls.
pub(crate) const MIN_SLOTS: u64 = 30;
const MIN_ACTIVE_SLOTS: u32 = 3;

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

/// A function's closed slots.
pub(crate) struct History {
    /// The latest slots, oldest first.
    pub(crate) levels: Vec<Level>,
    pub(crate) activity: Activity,
    pub(crate) last_active: Level,
    /// The slot after the latest active one.
    quiet_since: i64,
    /// The share of active slots among about the last hundred.
    pub(crate) active_share: f64,
}

impl History {
    pub(crate) fn starting_at(slot: u64) -> Self {
        Self::restored(Activity::starting_at(slot.cast_signed()), Level::of(0))
    }

    pub(crate) fn restored(activity: Activity, last_active: Level) -> Self {
        let quiet_since = activity.all().runs().next().map_or(activity.all().since, |run| run.end);
        Self { levels: Vec::new(), activity, last_active, quiet_since, active_share: 0.0 }
    }

    pub(crate) fn push(&mut self, slot: u64, level: Level) {
        const SLACK: usize = 128;
        if self.levels.len() == KEPT_SLOTS + SLACK {
            self.levels.drain(..SLACK);
        } else if self.levels.len() == self.levels.capacity() {
            self.levels.reserve_exact(SLACK);
        }
        self.levels.push(level);
        self.activity.push(slot.cast_signed(), level);
        self.activity.forget_old();
        self.active_share += (f64::from(level.is_active()) - self.active_share) / 100.0;
        if level.is_active() {
            (self.last_active, self.quiet_since) = (level, self.quiet_since.max(slot.cast_signed() + 1));
        }
    }

    /// The number of remembered slots.
    pub(crate) fn age(&self) -> u64 {
        self.activity.all().until.abs_diff(self.activity.all().since)
    }

    /// The number of slots since the last call, including gaps.
    pub(crate) fn quiet_slots(&self) -> u64 {
        self.activity.all().until.abs_diff(self.quiet_since)
    }

    pub(crate) fn missing(&self) -> MissingHistory {
        let recent = self.levels.iter().rev().take(MissingHistory::RECENT_SLOTS);
        MissingHistory {
            slots: MIN_SLOTS.saturating_sub(self.age()) as u32,
            active_slots: MIN_ACTIVE_SLOTS.saturating_sub(self.activity.all().count(i64::MIN..i64::MAX)),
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
    // Stored decisions have this field under its first name.
    #[serde(rename = "unwatched_slots")]
    pub gap_slots: u32,
}

impl MissingHistory {
    /// The number of slots in the LSTM's sequence.
    pub const RECENT_SLOTS: usize = 64;
}
