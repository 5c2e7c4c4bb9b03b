//! Keeps instances through a dip in demand if that costs less than starting them again.

use std::collections::VecDeque;

const REMEMBERED_DIPS: usize = 16;

#[derive(Default)]
pub(crate) struct ScaleDownDelay {
    /// Pairs of a slot and the count wanted in it. The counts fall from front to back.
    wanted: VecDeque<(u64, u32)>,
    /// The lengths of recent dips in slots, latest first.
    lengths: VecDeque<u64>,
}

impl ScaleDownDelay {
    /// Records the count that a slot would have if starts were free.
    pub(crate) fn record(&mut self, slot: u64, count: u32) {
        while self.wanted.pop_back_if(|earlier| earlier.1 < count).is_some() {}
        if let Some(length) = self.wanted.back().map(|earlier| slot - earlier.0 - 1).filter(|&n| n > 0) {
            self.lengths.truncate(REMEMBERED_DIPS - 1);
            self.lengths.push_front(length);
        }
        self.wanted.pop_back_if(|earlier| earlier.1 == count);
        self.wanted.push_back((slot, count));
    }

    /// The count to keep in a slot, given that a start costs as much as `start_slots` idle slots.
    pub(crate) fn floor(&self, slot: u64, start_slots: f64) -> u32 {
        let cost = |hold: u64| -> f64 {
            self.lengths.iter().map(|&dip| if dip <= hold { dip as f64 } else { hold as f64 + start_slots }).sum()
        };
        let worthwhile = self.lengths.iter().copied().filter(|&dip| (dip as f64) < start_slots);
        let hold = worthwhile.fold(0, |best, hold| if cost(hold) < cost(best) { hold } else { best });
        self.wanted.iter().find(|earlier| slot - earlier.0 <= hold).map_or(0, |earlier| earlier.1)
    }
}

#[test]
fn a_dip_is_bridged_only_if_that_is_cheaper_than_a_start() {
    for (period, start_slots, kept) in [(4, 3.5, 2), (4, 2.5, 0), (60, 3.5, 0)] {
        let mut delay = ScaleDownDelay::default();
        (0..=5 * period).for_each(|slot| delay.record(slot, if slot % period == 0 { 2 } else { 0 }));
        assert_eq!(delay.floor(5 * period + 1, start_slots), kept, "every {period} at {start_slots}");
    }
}
