//! One tick of the KPA, which turns the stable and panic averages into a pod count.

use std::collections::VecDeque;

use crate::{Duration, Time};

pub(super) const TICK: Duration = Duration::from_secs(2);
const PANIC_THRESHOLD: u32 = 2;
const MAX_SCALE_DOWN_RATE: u32 = 2;

/// Knative's settings, with its defaults.
#[derive(Clone, Copy)]
pub(super) struct KpaSettings {
    /// The target number of concurrent calls per pod, already multiplied by the target utilisation.
    pub(super) target: f64,
    pub(super) delay: Duration,
    pub(super) window: Duration,
    max_scale_up_rate: u32,
    activation_scale: u32,
}

impl KpaSettings {
    pub(super) fn new(target: f64) -> Self {
        Self { target, delay: Duration::ZERO, window: Duration::MINUTE, max_scale_up_rate: 1000, activation_scale: 1 }
    }
}

pub(super) struct Rule {
    tuning: KpaSettings,
    panicked_at: Option<Time>,
    max_in_panic: u32,
    /// Pairs of tick and count, in descending order of count, so the front is the largest within the delay.
    delayed: VecDeque<(u64, u32)>,
}

impl Rule {
    /// An autoscaler that finds several pods begins in panic, so that it removes none before it has data.
    pub(super) fn new(tuning: KpaSettings, now: Time, ready: u32) -> Self {
        Self { tuning, panicked_at: (ready > 1).then_some(now), max_in_panic: ready, delayed: VecDeque::new() }
    }

    pub(super) fn is_panicking(&self) -> bool {
        self.panicked_at.is_some()
    }

    pub(super) fn tick(&mut self, now: Time, ready: u32, stable_average: f64, panic_average: f64) -> u32 {
        let ready = ready.max(1);
        let raw = |average: f64| (average / self.tuning.target).ceil() as u32;
        let limited = |raw: u32| {
            let count = raw.clamp(ready / MAX_SCALE_DOWN_RATE, ready.saturating_mul(self.tuning.max_scale_up_rate));
            if raw > 0 { count.max(self.tuning.activation_scale) } else { count }
        };
        let raw_panic = raw(panic_average);
        let (stable, panic) = (limited(raw(stable_average)), limited(raw_panic));

        if raw_panic >= ready * PANIC_THRESHOLD {
            self.panicked_at = Some(now);
        } else if self.panicked_at.is_some_and(|since| now > since + self.tuning.window) {
            self.panicked_at = None;
            self.max_in_panic = 0;
        }
        let wanted = if self.is_panicking() {
            self.max_in_panic = self.max_in_panic.max(stable).max(panic);
            self.max_in_panic
        } else {
            stable
        };
        self.delay(now, wanted)
    }

    fn delay(&mut self, now: Time, wanted: u32) -> u32 {
        let tick = now.index(TICK);
        let ticks = self.tuning.delay.as_micros().div_ceil(TICK.as_micros());
        while self.delayed.pop_back_if(|&mut (_, count)| count <= wanted).is_some() {}
        self.delayed.push_back((tick, wanted));
        while self.delayed.pop_front_if(|&mut (at, _)| tick - at >= ticks).is_some() {}
        self.delayed.front().map_or(wanted, |&(_, count)| count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is (second, ready pods, stable average, panic average, expected count).
    fn check(tuning: KpaSettings, ready_at_start: u32, steps: &[(u64, u32, u32, u32, u32)]) -> Rule {
        let mut rule = Rule::new(tuning, Time::ZERO, ready_at_start);
        for &(second, ready, stable, panic, expected) in steps {
            let now = Time::ZERO + Duration::from_secs(second);
            assert_eq!(rule.tick(now, ready, stable.into(), panic.into()), expected, "at {second} s");
        }
        rule
    }

    #[test]
    fn rounds_up_without_hysteresis() {
        check(KpaSettings::new(70.0), 0, &[(0, 3, 211, 211, 4), (2, 4, 210, 210, 3)]);
    }

    #[test]
    fn follows_the_stable_average() {
        check(KpaSettings::new(10.0), 0, &[(0, 8, 100, 100, 10), (2, 8, 50, 50, 5)]);
    }

    #[test]
    fn at_most_halves_per_tick() {
        check(KpaSettings::new(10.0), 0, &[(0, 10, 0, 0, 5), (2, 5, 0, 0, 2), (4, 2, 0, 0, 1), (6, 1, 0, 0, 0)]);
    }

    #[test]
    fn limits_growth_per_tick() {
        let tuning = KpaSettings { max_scale_up_rate: 10, ..KpaSettings::new(10.0) };
        check(tuning, 0, &[(0, 1, 1000, 1001, 10), (2, 10, 1000, 1001, 100)]);
    }

    #[test]
    fn growth_below_the_threshold_does_not_prolong_panic() {
        check(KpaSettings::new(1.0), 0, &[(0, 10, 11, 25, 25), (30, 40, 30, 41, 41), (62, 55, 50, 56, 50)]);
    }

    #[test]
    fn panic_holds_for_strictly_more_than_a_window() {
        let steps = [(0, 10, 100, 1000, 100), (30, 100, 1, 1, 100), (60, 100, 1, 1, 100), (62, 100, 1, 1, 50)];
        check(KpaSettings::new(10.0), 0, &steps);
    }

    #[test]
    fn the_threshold_uses_the_rounded_count() {
        check(KpaSettings::new(10.0), 0, &[(0, 10, 100, 190, 10), (2, 10, 100, 191, 20)]);
    }

    #[test]
    fn activation_scale_lifts_without_panic() {
        let tuning = KpaSettings { activation_scale: 3, ..KpaSettings::new(10.0) };
        assert!(!check(tuning, 0, &[(0, 0, 0, 0, 0), (2, 0, 1, 1, 3)]).is_panicking());
    }

    #[test]
    fn the_delay_keeps_the_recent_maximum() {
        let tuning = KpaSettings { delay: Duration::from_secs(10), ..KpaSettings::new(10.0) };
        check(tuning, 0, &[(0, 4, 40, 40, 4), (2, 4, 20, 20, 4), (8, 4, 20, 20, 4), (10, 4, 20, 20, 2)]);
    }

    #[test]
    fn starts_in_panic_among_several_pods() {
        check(KpaSettings::new(10.0), 5, &[(2, 5, 10, 10, 5), (62, 5, 10, 10, 2)]);
    }
}
