//! A function's calls per slot for two days, and which slots had calls for four weeks.

use serde::{Deserialize, Serialize};

use crate::Level;
use crate::weeks::{Activity, Totals};

/// The number of slots kept. It covers the forecaster's longest lag, which is two days of one-minute slots.
pub const KEPT_SLOTS: usize = 2944;
/// A function follows plans once its history has `MIN_SLOTS` slots, of which `MIN_ACTIVE_SLOTS` had calls.
pub(crate) const MIN_SLOTS: u64 = 30;
const MIN_ACTIVE_SLOTS: u32 = 3;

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
