//! The slots that a record covers, and the gaps among them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// With more gaps than this, the two nearest are merged, which bounds the size of a record.
const MAX_GAPS: usize = 64;

/// A range of slots with gaps in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    pub(crate) slots: Range<i64>,
    /// The gaps in order of time.
    gaps: Vec<Range<i64>>,
}

impl Watched {
    pub(super) fn starting_at(slot: i64) -> Self {
        Self { slots: slot..slot, gaps: Vec::new() }
    }

    /// Extends the range over `slot`, which must come after it. Any slots in between are a gap.
    pub(super) fn push(&mut self, slot: i64, is_known: bool) {
        let gap = self.slots.end..slot + i64::from(!is_known);
        self.slots.end = slot + 1;
        if gap.is_empty() {
            return;
        }
        let start = self.gaps.pop_if(|last| last.end == gap.start).map_or(gap.start, |last| last.start);
        self.gaps.push(start..gap.end);
        if self.gaps.len() > MAX_GAPS
            && let Some(at) = (1..self.gaps.len()).min_by_key(|&at| self.gaps[at].start - self.gaps[at - 1].end)
        {
            self.gaps[at - 1].end = self.gaps.remove(at).end;
        }
    }

    pub(super) fn forget_before(&mut self, slot: i64) {
        self.slots.start = slot;
        self.gaps.retain(|gap| gap.end > slot);
    }

    pub(super) fn is_gap(&self, slot: i64) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| gap.end <= slot)).is_some_and(|gap| gap.start <= slot)
    }

    /// The number of `slots` that are not in a gap.
    pub(super) fn count(&self, slots: Range<i64>) -> i64 {
        let overlap = |gap: &Range<i64>| (gap.end.min(slots.end) - gap.start.max(slots.start)).max(0);
        slots.end - slots.start - self.gaps.iter().map(overlap).sum::<i64>()
    }
}

#[test]
fn skipped_and_unknown_slots_are_gaps_and_their_number_is_bounded() {
    let mut watched = Watched::starting_at(10);
    [(10, true), (13, false), (14, true)].into_iter().for_each(|(slot, is_known)| watched.push(slot, is_known));
    assert_eq!(Vec::from_iter((10..15).filter(|&slot| watched.is_gap(slot))), [11, 12, 13]);
    assert_eq!((watched.count(10..15), watched.count(13..15)), (2, 1));

    (15..1000).for_each(|slot| watched.push(slot, slot % 3 > 0));
    assert_eq!(watched.gaps.len(), MAX_GAPS);
    assert!((15..1000).step_by(3).all(|slot| watched.is_gap(slot)));
}
