//! One counter, as read from servers that scrape it at different moments.

use std::collections::VecDeque;

use preheat_core::{Duration, Time};

/// A fall that leaves at least this share of a counter is not a restart. A restarted counter holds only one scrape's
/// calls, so it is seldom this close to its old value.
const SMALL_FALL: f64 = 7.0 / 8.0;
/// Prometheus goes on showing the last sample of a target that it cannot scrape for this long.
const LOOKBACK: Duration = Duration::from_secs(300);
/// A new process can plausibly reach any count below this between two readings.
const LARGE_COUNT: f64 = 1000.0;

/// Distinguishes a counter that has restarted from an outdated reading by a Prometheus replica.
///
/// A replica that is behind shows a value that the counter had within the last `skew`. So a fall is a restart only
/// if it goes below what the counter had reached before that.
#[derive(Debug)]
pub struct Counter {
    skew: Duration,
    /// The highest value that is at least `skew` old.
    settled: f64,
    /// The new maximums within the last `skew`, in order.
    recent: VecDeque<(Time, f64)>,
    /// After a restart, the lowest value that a replica could still show for the old process, and until when.
    old_process: Option<(f64, Time)>,
    /// The first reading in the current run of readings below the highest value.
    first_low: Option<(Time, f64)>,
}

impl Counter {
    /// Creates a counter at zero, whose readings may be out of date by up to `skew`.
    pub fn new(skew: Duration) -> Self {
        Self { skew, settled: 0.0, recent: VecDeque::new(), old_process: None, first_low: None }
    }

    /// The highest reading since the counter last restarted.
    pub fn highest(&self) -> f64 {
        self.recent.back().map_or(self.settled, |(_, high)| *high)
    }

    /// Records the next reading, and returns the increase since the previous reading.
    pub fn increase(&mut self, at: Time, value: f64) -> f64 {
        while let Some((_, high)) = self.recent.pop_front_if(|(seen, _)| *seen + self.skew <= at) {
            self.settled = high;
        }
        // If the reading is from the new process after all, its calls are counted once `old_process` expires.
        if self.is_of_old_process(at, value) {
            return 0.0;
        }
        let mut high = self.highest();
        self.first_low = (value < high).then(|| self.first_low.unwrap_or((at, value)));
        if value < self.settled.min(high * SMALL_FALL) {
            *self = Self { old_process: Some((self.settled, at + self.skew)), ..Self::new(self.skew) };
            high = 0.0;
        } else if let Some((_, low)) = self.first_low.filter(|(since, low)| at > *since + self.skew * 2 && value > *low)
        {
            // A replica would have caught up by now. This is a sum that has lost one of its parts.
            *self = Self { settled: low, ..Self::new(self.skew) };
            high = low;
        }
        if value > high {
            self.recent.push_back((at, value));
        }
        (value - high).max(0.0)
    }

    /// Whether a reading is from before the restart. A stuck replica can show a large old value for longer than `skew`.
    fn is_of_old_process(&self, at: Time, value: f64) -> bool {
        let Some((least, until)) = self.old_process else { return false };
        let is_leap =
            least >= LARGE_COUNT && value >= least * SMALL_FALL && self.highest() < least * (1.0 - SMALL_FALL);
        (at < until && value >= least) || (at < until + LOOKBACK && is_leap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The readings are 5 s apart.
    fn rises(values: &[f64]) -> Vec<f64> {
        let mut counter = Counter::new(Duration::from_secs(15));
        (0..)
            .zip(values)
            .map(|(step, value)| counter.increase(Time::ZERO + Duration::from_secs(5 * step), *value))
            .collect()
    }

    #[test]
    fn a_replica_that_is_behind_adds_nothing_to_an_old_counter_or_to_a_new_one() {
        assert_eq!(rises(&[5e6, 5e6 - 70.0, 5e6 + 150.0, 5e6 + 80.0, 5e6 + 300.0])[1..], [0.0, 150.0, 0.0, 150.0]);
        assert_eq!(rises(&[100.0, 20.0, 100.0, 170.0, 250.0]), [100.0, 0.0, 0.0, 70.0, 80.0]);
    }

    #[test]
    fn a_restart_counts_once_though_one_replica_sees_it_late() {
        let values = [5e6, 5e6, 5e6, 5e6, 30.0, 5e6, 10.0, 30.0, 180.0];
        assert_eq!(rises(&values)[4..], [30.0, 0.0, 0.0, 0.0, 150.0]);
    }

    #[test]
    fn a_stuck_replica_that_shows_the_old_process_adds_nothing() {
        let values = [5e6, 5e6, 5e6, 5e6, 10.0, 20.0, 30.0, 40.0, 50.0, 5e6 - 100.0, 70.0];
        assert_eq!(rises(&values)[4..].iter().sum::<f64>(), 70.0);
    }

    #[test]
    fn a_sum_that_loses_a_small_part_is_counted_from_where_it_fell_to() {
        let values = Vec::from_iter([5e6; 4].into_iter().chain((0..20).map(|step| 4.9e6 + 10.0 * f64::from(step))));
        assert_eq!(rises(&values)[4..].iter().sum::<f64>(), 190.0);
    }

    #[test]
    fn a_restart_of_a_small_or_young_counter_loses_no_call() {
        assert_eq!(rises(&[20.0, 20.0, 20.0, 20.0, 5.0, 15.0, 25.0, 35.0])[4..], [5.0, 10.0, 0.0, 20.0]);
        assert_eq!(rises(&[50.0, 2.0, 3.0, 4.0]), [50.0, 0.0, 0.0, 4.0]);
    }
}
