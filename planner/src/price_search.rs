//! Finds the price of a late call at which a function meets its `warm_target`.
//!
//! This is an integral controller. Each late call raises the logarithm of the price, and each call lowers it by the
//! share that may be late. So the price settles where the two balance, and late calls beyond the target are made up for
//! later.

use preheat_core::{Duration, Slots, WarmTarget};
use serde::{Deserialize, Serialize};

/// The first price in dollars, for a target of 99%. A target that allows half as many late calls starts at twice this.
const FIRST_PRICE: f64 = 0.015;
/// For a rarely called function, this many late calls beyond the target raise the price by a factor of e.
const LATE_CALLS_PER_STEP: f64 = 4.0;
/// A busy function may have many late calls, so a step takes this share of a week's allowance as well.
const ALLOWANCE_PER_STEP: f64 = 0.05;
/// The price's range, in units of one idle instance for one slot. Beyond either end, no decision would change.
const PRICE_RANGE: (f64, f64) = (1e-3, 1e5);
const WEEK_OF_SLOTS: f64 = 7.0 * 1440.0;

/// The price, and the totals of about the last week.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PriceSearch {
    /// The logarithm of the price, relative to the first price.
    log_factor: f64,
    is_at_ceiling: bool,
    calls: f64,
    late_calls: f64,
    idle_usd: f64,
    slots: f64,
}

/// How a function has done against its `warm_target` in about the last week.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetStatus {
    /// The function's `warm_target`.
    pub target: WarmTarget,
    /// The share of calls that were not late, from 0 to 1.
    pub warm_share: f64,
    /// What idle instances would cost in 30 days at the recent rate, in dollars.
    pub idle_usd_per_month: f64,
    /// Whether the price is so high that a higher one would keep no more instances.
    pub is_at_ceiling: bool,
}

impl PriceSearch {
    pub(crate) fn price(&self, target: WarmTarget) -> f64 {
        first_price(target) * self.log_factor.exp()
    }

    /// Counts a closed slot. `unit` is the cost of one idle instance for one slot.
    pub(crate) fn observe(&mut self, target: WarmTarget, calls: f64, late_calls: f64, idle_usd: f64, unit: f64) {
        let recent = |total: f64, latest: f64| total * (1.0 - 1.0 / WEEK_OF_SLOTS) + latest;
        self.calls = recent(self.calls, calls);
        self.late_calls = recent(self.late_calls, late_calls);
        self.idle_usd = recent(self.idle_usd, idle_usd);
        self.slots = recent(self.slots, 1.0);
        if calls + late_calls > 0.0 {
            let step = LATE_CALLS_PER_STEP + ALLOWANCE_PER_STEP * self.calls * target.late_share();
            let [floor, ceiling] =
                [PRICE_RANGE.0, PRICE_RANGE.1].map(|units| (units * unit / first_price(target)).ln());
            self.log_factor =
                (self.log_factor + (late_calls - calls * target.late_share()) / step).clamp(floor, ceiling);
            self.is_at_ceiling = self.log_factor > ceiling - 1.0;
        }
    }

    /// Returns `None` before the first call has been counted.
    pub(crate) fn status(&self, target: WarmTarget, slots: Slots) -> Option<TargetStatus> {
        (self.calls > 0.0).then(|| TargetStatus {
            target,
            warm_share: (1.0 - self.late_calls / self.calls).max(0.0),
            idle_usd_per_month: self.idle_usd / self.slots * (Duration::DAY * 30).ratio(slots.length),
            is_at_ceiling: self.is_at_ceiling,
        })
    }
}

fn first_price(target: WarmTarget) -> f64 {
    FIRST_PRICE * 0.01 / target.late_share()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs four weeks of slots in which the late share depends on the price.
    fn settled(calls: f64, late_share: impl Fn(f64) -> f64) -> (f64, TargetStatus) {
        let (target, mut search) = ("99%".parse().unwrap(), PriceSearch::default());
        for _ in 0..40_000 {
            search.observe(target, calls, calls * late_share(search.price(target)), 1e-4, 1e-4);
        }
        (search.price(target), search.status(target, Slots::default()).unwrap())
    }

    #[test]
    fn the_price_settles_where_the_target_is_met_for_quiet_and_busy_functions() {
        for (calls, right_price) in [(0.2, 0.5), (0.2, 0.001), (5000.0, 0.5), (5000.0, 1e-5)] {
            let (price, status) = settled(calls, |price| (0.01 * right_price / price).min(1.0));
            assert!((price / right_price - 1.0).abs() < 0.01, "{price} for {calls} calls");
            assert!((status.warm_share - 0.99).abs() < 0.002 && !status.is_at_ceiling, "{status:?}");
            assert!((status.idle_usd_per_month - 4.32).abs() < 1e-6);
        }
    }

    #[test]
    fn a_target_that_no_price_meets_is_reported_and_the_price_stays_bounded() {
        let (price, status) = settled(10.0, |_| 0.05);
        assert!(status.is_at_ceiling && (status.warm_share - 0.95).abs() < 1e-9 && price < 10.1);
    }
}
