//! Estimates what the plans save, whether they are followed or only made in shadow mode.

mod failures;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Demand, Duration, Memory, Mode, Prices, Saving, Savings, Settings, SlotDemand, Slots, Tally, Time};
use rayon::prelude::*;

use self::failures::Failures;
use crate::comparison::Comparison;
use crate::planner::{Advice, Planner};
use crate::slot_calls::SlotResult;

/// Estimates savings from a planner's demand and advice.
pub struct Estimator {
    slots: Slots,
    prices: Prices,
    estimates: BTreeMap<Arc<str>, Estimate>,
    open: Open,
    /// Whether the planner has given any advice. Earlier slots are only stored history that is being reloaded.
    has_advised: bool,
}

/// The demand of the open slot so far.
#[derive(Default)]
struct Open {
    start: Time,
    covered: Duration,
    records: HashMap<Arc<str>, Demand>,
}

struct Estimate {
    pools: Comparison,
    failures: Failures,
}

impl Estimator {
    /// Creates an estimator. It counts from the planner's first advice, so reloaded history adds no savings.
    pub fn new(slots: Slots, prices: Prices) -> Self {
        Self { slots, prices, estimates: BTreeMap::new(), open: Open::default(), has_advised: false }
    }

    /// Resets the estimator, because another scaler may have counted the slots since the last one seen here.
    pub fn forget(&mut self) {
        self.estimates.clear();
        self.has_advised = false;
    }

    /// Records a planner's latest advice, which would reach the pool at `arrives`.
    pub fn advise(&mut self, planner: &Planner, advice: &Advice, arrives: Time) {
        let Some(tracker) = planner.tracker(&advice.function) else { return };
        self.has_advised = true;
        self.estimate(&advice.function, &tracker.settings).pools.advise(
            &tracker.settings,
            advice.plan.clone(),
            arrives,
        );
    }

    /// Records the demand of one slot. If that closes the previous slot, returns the savings in the closed slot.
    pub fn observe(&mut self, planner: &Planner, demand: &SlotDemand) -> Vec<(Arc<str>, Savings)> {
        if demand.start < self.open.start {
            return Vec::new();
        }
        let next = || Open { start: demand.start, ..Open::default() };
        let closed = (demand.start > self.open.start).then(|| std::mem::replace(&mut self.open, next()));
        self.open.covered = demand.covered;
        self.open.records.values_mut().for_each(|record| record.gap_time = Duration::ZERO);
        self.open.records.extend(demand.functions.iter().cloned());
        let saved = closed.map(|closed| self.close(planner, &closed)).unwrap_or_default();
        // The slot of a function's first call may close before any advice for it.
        for (name, _) in &demand.functions {
            if let Some(tracker) = planner.tracker(name).filter(|one| self.has_advised && one.is_planned_for()) {
                self.estimate(name, &tracker.settings);
            }
        }
        saved
    }

    fn estimate(&mut self, function: &Arc<str>, settings: &Settings) -> &mut Estimate {
        self.estimates.entry(function.clone()).or_insert_with(|| Estimate {
            pools: Comparison::new(function, settings, self.slots, self.open.start),
            failures: Failures::default(),
        })
    }

    fn close(&mut self, planner: &Planner, closed: &Open) -> Vec<(Arc<str>, Savings)> {
        let (slots, prices, trackers) = (self.slots, self.prices, &planner.trackers.by_name);
        self.estimates.retain(|name, estimate| {
            trackers.get(name).is_some_and(|tracker| tracker.is_planned_for()) && !estimate.pools.is_stale(closed.start)
        });
        let play = |(name, estimate): (&Arc<str>, &mut Estimate)| {
            let (tracker, demand) = (trackers.get(name)?, closed.records.get(name).copied().unwrap_or_default());
            let is_watched = (closed.covered - demand.gap_time) * 2 >= slots.length;
            // A call that no instance takes costs nothing under either policy, so the pools do not get it.
            let is_failing = estimate.failures.observe(&demand);
            let demand = if is_failing { Demand::default() } else { demand };
            let results = estimate.pools.play(closed.start, &demand, &tracker.profile);
            let [without, with] = results.map(|result| tally(result, prices, tracker.memory()));
            let saving = Saving { since: closed.start, calls: demand.arrivals.into(), without, with };
            let in_mode = |mode: Mode| Some(saving).filter(|_| tracker.settings.mode.unwrap_or_default() == mode);
            let counts = is_watched && !is_failing && without.cost_usd + with.cost_usd > 0.0;
            let saved = counts.then(|| Savings { on: in_mode(Mode::On), shadow: in_mode(Mode::Shadow) });
            Some((name.clone(), estimate.failures.confirm(saved)?))
        };
        self.estimates.par_iter_mut().filter_map(play).collect()
    }
}

fn tally(result: SlotResult, prices: Prices, memory: Memory) -> Tally {
    let SlotResult { usage, cold_starts, late_calls, wait_seconds, .. } = result;
    let (cost_usd, idle_usd) = prices.total_and_idle_cost(usage, memory);
    Tally { cost_usd, idle_usd, cold_starts, late_calls: late_calls.round() as u64, wait_seconds }
}
