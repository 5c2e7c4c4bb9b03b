//! Estimates how many instances a function will have in each of the coming slots, which is what the placer needs.
//!
//! Plans are made only a slot or two ahead, and the forecast says only when the next call will come. What fills a
//! cluster is timers that fire together, and nearly all of those repeat within the hour. So a later slot is expected to
//! be as it was in the last hours, unless the function's plan is to sleep through it.

use std::collections::VecDeque;

const PERIOD: usize = 60;
const PERIODS: usize = 3;

/// A function's instances at the end of each closed slot, latest last.
#[derive(Default)]
pub(crate) struct PastInstances(VecDeque<u16>);

impl PastInstances {
    pub(crate) fn push(&mut self, instances: u32) {
        if self.0.len() == PERIOD * PERIODS {
            self.0.pop_front();
        }
        self.0.push_back(instances.try_into().unwrap_or(u16::MAX));
    }

    /// Returns the median count of the slots that are whole periods before the one that is `ahead` of the open slot, or
    /// `None` if none of them is known.
    pub(crate) fn usual(&self, ahead: usize) -> Option<u32> {
        let count = |periods: usize| self.0.get((self.0.len() + ahead).checked_sub(periods * PERIOD)?).copied();
        let mut counts = Vec::from_iter((1..=PERIODS).filter_map(count));
        counts.sort_unstable();
        counts.get(counts.len() / 2).map(|count| u32::from(*count))
    }
}

#[test]
fn an_hourly_peak_is_expected_again_and_a_single_burst_is_not() {
    let mut past = PastInstances::default();
    assert_eq!(past.usual(5), None);
    (0..230).for_each(|slot| past.push(4 * u32::from(slot % 60 == 0) + 9 * u32::from(slot == 175)));
    assert_eq!([5, 9, 10, 11].map(|ahead| past.usual(ahead)), [0, 0, 4, 0].map(Some));
}
