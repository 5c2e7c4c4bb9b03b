//! The last four weeks of demand, reduced to which slots had calls.
//!
//! Slots are recorded in absolute time. Local time comes in only when they are read, through a [`Calendar`], so a
//! change of the clocks or of the `time_zone` setting loses nothing.

mod activity;
mod calendar;
mod fleet;
mod habit;
mod watched;

use std::ops::Range;

pub use self::activity::Activity;
pub use self::calendar::{Calendar, Clock};
pub use self::fleet::Fleet;
pub use self::habit::Habit;
use self::watched::Watched;

/// The number of earlier days that are compared with today.
pub(crate) const DAYS: usize = 28;
pub(crate) const MINUTES_PER_DAY: i64 = 1440;
/// The number of slots that are remembered. The extra day covers the windows around the oldest day's time.
pub const REMEMBERED_SLOTS: u64 = (DAYS as u64 + 1) * MINUTES_PER_DAY as u64;

/// A running total of active slots.
pub trait Totals {
    /// The largest total, after which it wraps around to zero.
    const MAX: u32;

    /// The total over the recorded slots before `slot`. It may wrap around, so only differences are meaningful.
    fn before(&self, slot: i64) -> u32;

    /// The slots that have been recorded.
    fn watched(&self) -> &Watched;

    /// The record as it was before the slot `until`, for a function that was first called in the slot `since` or later.
    fn span(&self, since: i64, until: i64) -> Span<'_, Self> {
        let recorded = &self.watched().slots;
        let until = until.clamp(recorded.start, recorded.end);
        Span { totals: self, since: since.max(until - REMEMBERED_SLOTS as i64).clamp(recorded.start, until), until }
    }

    /// Everything that is remembered.
    fn all(&self) -> Span<'_, Self> {
        self.span(i64::MIN, i64::MAX)
    }
}

/// The part of a record that a forecast may see.
pub struct Span<'a, T: ?Sized> {
    totals: &'a T,
    pub(crate) since: i64,
    pub(crate) until: i64,
}

impl<T: Totals> Span<'_, T> {
    /// The number of active slots among `slots`.
    pub(crate) fn count(&self, slots: Range<i64>) -> u32 {
        let before = |slot: i64| self.totals.before(slot.clamp(self.since, self.until));
        before(slots.end).wrapping_sub(before(slots.start)) & T::MAX
    }

    /// The number of active slots among the latest `slots`, and how many of those were watched.
    pub(crate) fn latest(&self, slots: i64) -> (u32, i64) {
        let latest = (self.until - slots).max(self.since)..self.until;
        (self.count(latest.clone()), self.totals.watched().count(latest))
    }

    pub(crate) fn is_gap(&self, slot: i64) -> bool {
        self.totals.watched().is_gap(slot)
    }
}
