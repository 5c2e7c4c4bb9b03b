//! One sync of the HPA: a recommendation, then its stabilisation and rate limit.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::{Duration, Time};

const TOLERANCE: RangeInclusive<f64> = 0.9..=1.1;
const DOWN_STABILISATION: Duration = Duration::from_secs(300);

/// The replicas, grouped by whether they are ready and have a sample.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pods {
    pub(super) measured: u32,
    /// The utilisation of the measured pods.
    pub(super) percent: u32,
    /// Pods that are ready but have no sample yet.
    pub(super) missing: u32,
    pub(super) unready: u32,
}

pub(crate) fn by_utilisation(pods: Pods, target_percent: u32) -> u32 {
    let Pods { measured, percent, missing, unready } = pods;
    let current = measured + missing + unready;
    if measured == 0 {
        return current;
    }
    // Pods without a sample are assumed to have whichever utilisation dampens the change.
    let is_rising = percent > target_percent;
    let (counted, assumed) = if is_rising { (current, 0) } else { (measured + missing, missing * 100) };
    let filled_in = (u64::from(measured) * u64::from(percent) + u64::from(assumed)) / u64::from(counted);
    let ratio = filled_in as f64 / f64::from(target_percent);
    let wanted = (filled_in * u64::from(counted)).div_ceil(target_percent.into()) as u32;
    let reverses_direction = counted > measured && (is_rising != (ratio > 1.0) || is_rising != (wanted > current));
    if TOLERANCE.contains(&ratio) || reverses_direction { current } else { wanted }
}

pub(crate) fn by_average_value(value: f64, target: f64, replicas: u32) -> u32 {
    if TOLERANCE.contains(&(value / (target * f64::from(replicas)))) {
        replicas
    } else {
        (value / target).ceil() as u32
    }
}

pub(crate) struct Stabiliser {
    /// The scale-down stabilisation window, if the HPA has a `spec.behavior`.
    behavior_window: Option<Duration>,
    /// Pairs of time and recommendation, in descending order of count, so the front is the largest in the window.
    recent: VecDeque<(Time, u32)>,
}

impl Stabiliser {
    pub(crate) fn new(behavior_window: Option<Duration>) -> Self {
        Self { behavior_window, recent: VecDeque::new() }
    }

    /// Stabilises and rate-limits a recommendation. The sync period equals the period of the HPA's default scaling
    /// policies, so each limit is relative to the current count.
    pub(crate) fn apply(&mut self, now: Time, current: u32, recommended: u32) -> u32 {
        let window = self.behavior_window.unwrap_or(DOWN_STABILISATION);
        while self.recent.pop_front_if(|earlier| earlier.0 + window <= now).is_some() {}
        while self.recent.pop_back_if(|earlier| earlier.1 <= recommended).is_some() {}
        self.recent.push_back((now, recommended));
        let (largest, doubled) = (self.recent[0].1, current.saturating_mul(2));
        match self.behavior_window {
            None => largest.min(doubled.max(4)),
            Some(_) => current.clamp(recommended, largest).min(doubled.max(current.saturating_add(4))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_at(measured: u32, percent: u32) -> Pods {
        Pods { measured, percent, ..Pods::default() }
    }

    fn at(seconds: u64) -> Time {
        Time::ZERO + Duration::from_secs(seconds)
    }

    #[test]
    fn the_count_follows_the_ratio() {
        assert_eq!(Stabiliser::new(None).apply(at(0), 4, by_utilisation(all_at(4, 90), 50)), 8);
    }

    #[test]
    fn the_tolerance_includes_its_edge() {
        assert_eq!([54, 55, 56].map(|percent| by_utilisation(all_at(10, percent), 50)), [10, 10, 12]);
    }

    #[test]
    fn the_scale_up_limit_depends_on_whether_a_behavior_is_set() {
        for (behavior, expected) in [(None, [4, 8, 10]), (Some(DOWN_STABILISATION), [5, 10, 10])] {
            let (mut stabiliser, mut current) = (Stabiliser::new(behavior), 1);
            let counts = [0, 15, 30].map(|second| {
                current = stabiliser.apply(at(second), current, by_average_value(100.0, 10.0, current));
                current
            });
            assert_eq!(counts, expected);
        }
    }

    #[test]
    fn pending_pods_count_as_idle_on_the_way_up() {
        assert_eq!([40, 50].map(|target| by_utilisation(Pods { unready: 2, ..all_at(2, 100) }, target)), [5, 4]);
    }

    #[test]
    fn scaling_down_counts_a_missing_pod_as_full_and_waits_for_the_window() {
        let recommended = by_utilisation(Pods { missing: 1, ..all_at(4, 10) }, 50);
        assert_eq!(recommended, 3);
        let mut stabiliser = Stabiliser::new(None);
        stabiliser.apply(at(0), 5, 5);
        assert_eq!([15, 285, 300].map(|second| stabiliser.apply(at(second), 5, recommended)), [5, 5, 3]);
    }
}
