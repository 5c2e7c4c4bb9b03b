//! Estimates what the plans save, whether they are followed or only made in shadow mode.

mod failures;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Demand, Duration, Mode, Prices, Saving, Savings, Settings, SlotDemand, Slots, Tally, Time};
use rayon::prelude::*;

use self::failures::Failures;
use crate::comparison::{Comparison, SlotResult};
use crate::planner::{Advice, Planner};

/// Estimates savings from a planner's demand and advice.
pub struct Estimator {
    slots: Slots,
    prices: Prices,
    estimates: BTreeMap<Arc<str>, Estimate>,
    open: Open,
    /// Until then, the slots are history that is only being read back.
    has_advised: bool,
}

/// The latest slot, so far.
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
    /// It begins with the planner's first advice, so history that is only read back counts for nothing.
    pub fn new(slots: Slots, prices: Prices) -> Self {
        Self { slots, prices, estimates: BTreeMap::new(), open: Open::default(), has_advised: false }
    }

    /// Begins anew, as the slots since its last may have been counted by another scaler.
    pub fn forget(&mut self) {
        self.estimates.clear();
        self.has_advised = false;
    }

    /// Takes what a planner has just decided, and the time at which that would reach a pool.
    pub fn advise(&mut self, planner: &Planner, advice: &Advice, arrives: Time) {
        let Some(tracker) = planner.tracker(&advice.function) else { return };
        self.has_advised = true;
        self.estimate(&advice.function, &tracker.settings).pools.advise(
            &tracker.settings,
            advice.plan.clone(),
            arrives,
        );
    }

    /// Takes in one slot, as the planner does. If that closes the one before, returns what was saved in it.
    pub fn observe(&mut self, planner: &Planner, demand: &SlotDemand) -> Vec<(Arc<str>, Savings)> {
        if demand.start < self.open.start {
            return Vec::new();
        }
        let next = || Open { start: demand.start, ..Open::default() };
        let closed = (demand.start > self.open.start).then(|| std::mem::replace(&mut self.open, next()));
        self.open.covered = demand.covered;
        self.open.records.values_mut().for_each(|record| record.unwatched = Duration::ZERO);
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
            let is_watched = (closed.covered - demand.unwatched) * 2 >= slots.length;
            // A call that no instance takes costs nothing under either policy, so the pools do not get it.
            let is_failing = estimate.failures.observe(&demand);
            let demand = if is_failing { Demand::default() } else { demand };
            let results = estimate.pools.play(closed.start, &demand, &tracker.profile);
            let [without, with] = results.map(|result| tally(result, prices, tracker.settings.memory_mb));
            let saving = Saving { since: closed.start, calls: demand.arrivals.into(), without, with };
            let in_mode = |mode: Mode| Some(saving).filter(|_| tracker.settings.mode.unwrap_or_default() == mode);
            let counts = is_watched && !is_failing && without.cost_usd + with.cost_usd > 0.0;
            let saved = counts.then(|| Savings { on: in_mode(Mode::On), shadow: in_mode(Mode::Shadow) });
            Some((name.clone(), estimate.failures.confirm(saved)?))
        };
        self.estimates.par_iter_mut().filter_map(play).collect()
    }
}

fn tally(result: SlotResult, prices: Prices, memory_mb: u32) -> Tally {
    let SlotResult { usage, cold_starts, late_calls, wait_seconds, .. } = result;
    let (cost_usd, idle_usd) = prices.of(usage, memory_mb);
    Tally { cost_usd, idle_usd, cold_starts, late_calls: late_calls.round() as u64, wait_seconds }
}
