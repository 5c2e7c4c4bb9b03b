//! The slots in which one function was called, at one bit for each slot. Four weeks take about 6 KB.

use serde::{Deserialize, Serialize};

use super::{REMEMBERED_SLOTS, Span, Totals, Watched};
use crate::Level;

const WORD: i64 = u64::BITS as i64;
/// The vectors grow and shrink by this many words at a time. Doubling them would waste too much memory.
const SLACK: usize = 16;

/// The slots in which a function was called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredActivity")]
pub struct Activity {
    watched: Watched,
    /// The lowest bit of the first word is the first recorded slot. The last word always has room for the next slot.
    words: Vec<u64>,
    /// The number of active slots before each word. It may wrap around, since fewer slots than that are ever counted.
    #[serde(skip)]
    totals: Vec<u16>,
}

#[derive(Deserialize)]
struct StoredActivity {
    watched: Watched,
    words: Vec<u64>,
}

impl TryFrom<StoredActivity> for Activity {
    type Error = &'static str;

    fn try_from(StoredActivity { watched, words }: StoredActivity) -> Result<Self, Self::Error> {
        let length = watched.slots.end.checked_sub(watched.slots.start).filter(|length| *length >= 0);
        if watched.slots.start < 0 || length.map(|length| length / WORD + 1) != Some(words.len() as i64) {
            return Err("a summary's slots do not match its length");
        }
        let totals = words
            .iter()
            .scan(0_u16, |total, word| Some(std::mem::replace(total, total.wrapping_add(word.count_ones() as u16))));
        Ok(Self { watched, totals: totals.collect(), words })
    }
}

impl Activity {
    /// Creates an empty record, whose first slot will be `slot`.
    pub fn starting_at(slot: i64) -> Self {
        Self { watched: Watched::starting_at(slot), words: vec![0], totals: vec![0] }
    }

    /// Records a slot. A slot that is already recorded is ignored, and any skipped slots are a gap.
    pub fn push(&mut self, slot: i64, level: Level) {
        if slot < self.watched.slots.end {
            return;
        }
        if slot - self.watched.slots.end > REMEMBERED_SLOTS as i64 {
            *self = Self::starting_at(slot);
        }
        self.watched.push(slot, level.is_known());
        let offset = slot - self.watched.slots.start;
        self.grow_to(offset);
        self.words[(offset / WORD) as usize] |= u64::from(level.is_active()) << (offset % WORD);
        self.grow_to(offset + 1);
    }

    fn grow_to(&mut self, offset: i64) {
        while self.words.len() as i64 <= offset / WORD {
            let last = self.words.len() - 1;
            if self.words.len() == self.words.capacity() {
                self.words.reserve_exact(SLACK);
                self.totals.reserve_exact(SLACK);
            }
            self.totals.push(self.totals[last].wrapping_add(self.words[last].count_ones() as u16));
            self.words.push(0);
        }
    }

    /// Drops the slots that are too old to be read.
    pub(crate) fn forget_old(&mut self) {
        let excess = self.words.len().saturating_sub(REMEMBERED_SLOTS as usize / WORD as usize + 2);
        if excess >= SLACK {
            self.words.drain(..excess);
            self.totals.drain(..excess);
            self.watched.forget_before(self.watched.slots.start + excess as i64 * WORD);
        }
    }

    /// Every recorded slot that had a call, in order.
    pub(super) fn active_slots(&self) -> impl Iterator<Item = i64> {
        (self.watched.slots.start..).step_by(WORD as usize).zip(&self.words).flat_map(|(first, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|rest| *rest != 0).map(move |rest| first + i64::from(rest.trailing_zeros()))
        })
    }

    /// The latest slot before `slot` that is active, or that is not if `is_active` is false.
    fn latest_before(&self, slot: i64, is_active: bool) -> Option<i64> {
        let offset = slot - self.watched.slots.start;
        let (last, flip) = ((offset / WORD) as usize, if is_active { 0 } else { u64::MAX });
        (0..=last).rev().find_map(|index| {
            let mask = if index == last { (1 << (offset % WORD)) - 1 } else { u64::MAX };
            let bit = ((self.words[index] ^ flip) & mask).checked_ilog2()?;
            Some(self.watched.slots.start + index as i64 * WORD + i64::from(bit))
        })
    }
}

impl Totals for Activity {
    const MAX: u32 = u16::MAX as u32;

    #[inline]
    fn before(&self, slot: i64) -> u32 {
        let offset = slot.wrapping_sub(self.watched.slots.start) as usize;
        let (index, bit) = (offset / WORD as usize, offset % WORD as usize);
        u32::from(self.totals[index]) + (self.words[index] & ((1 << bit) - 1)).count_ones()
    }

    fn watched(&self) -> &Watched {
        &self.watched
    }
}

impl Span<'_, Activity> {
    /// The runs of consecutive active slots, latest first.
    pub fn runs(&self) -> impl Iterator<Item = std::ops::Range<i64>> {
        let run_before = |slot: i64| {
            let last = self.totals.latest_before(slot, true).filter(|last| *last >= self.since)?;
            Some(self.totals.latest_before(last, false).map_or(self.since, |idle| self.since.max(idle + 1))..last + 1)
        };
        std::iter::successors(run_before(self.until), move |later| run_before(later.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_active(slot: i64) -> bool {
        slot % 61 < 3 || slot % 1000 > 900
    }

    fn recorded(slots: std::ops::Range<i64>) -> Activity {
        let mut activity = Activity::starting_at(slots.start);
        for slot in slots {
            activity.push(slot, Level::of(is_active(slot).into()));
            activity.forget_old();
        }
        activity
    }

    #[test]
    fn counts_and_runs_match_the_slots_of_the_last_four_weeks() {
        let activity = recorded(77..100_000);
        let span = activity.all();
        assert_eq!((span.since, span.until), (100_000 - REMEMBERED_SLOTS as i64, 100_000));
        assert!(activity.words.capacity() * 12 < 8500);
        for from in (55_000..101_000).step_by(997) {
            let expected = (from.max(span.since)..span.until.min(from + 700)).filter(|&slot| is_active(slot));
            assert_eq!(span.count(from..from + 700) as usize, expected.count());
        }
        let from_runs = span.runs().flat_map(Iterator::rev);
        assert!(from_runs.eq((span.since..span.until).rev().filter(|&slot| is_active(slot))));
    }

    #[test]
    fn counts_stay_right_when_the_totals_wrap_around() {
        let mut activity = Activity::starting_at(0);
        for slot in 0..70_000 {
            activity.push(slot, Level::of(1));
            activity.forget_old();
        }
        assert_eq!(u64::from(activity.all().count(0..70_000)), REMEMBERED_SLOTS);
    }

    #[test]
    fn a_stored_record_is_read_back_whole_and_a_damaged_one_is_refused() {
        let activity = recorded(5..5 + 64 * 9);
        let json = serde_json::to_string(&activity).unwrap();
        assert_eq!(serde_json::from_str::<Activity>(&json).unwrap(), activity);
        assert!(serde_json::from_str::<Activity>(&json.replace("\"end\":581", "\"end\":9581")).is_err());
    }
}
