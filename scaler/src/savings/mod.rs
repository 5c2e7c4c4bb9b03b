//! What plans save, whether they are followed or not: each function's demand is played through two modelled pools,
//! of which only one gets the plans.

mod failures;
mod twin;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use preheat_core::{Demand, Mode, Prices, Saving, Savings, Settings, SlotDemand, Slots, Span, Time};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use self::failures::Failures;
use self::twin::{Traffic, Twin};
use crate::pool_model::MOST_INSTANCES;
use crate::tracker::Tracker;
use crate::{Advice, Planner};

/// Of one function in one slot. More are played as so many longer ones, which keeps the load.
const MOST_CALLS: u32 = 5000;
/// After a longer gap the modelled pools say nothing of the real ones.
const LONGEST_GAP_SLOTS: u64 = 60;

/// Estimates savings from a planner's demand and advice.
pub struct Estimator {
    slots: Slots,
    prices: Prices,
    pairs: BTreeMap<Arc<str>, Pair>,
    open: Open,
    /// Until then, the slots are history that is only being read back.
    has_advised: bool,
}

/// The latest slot, so far.
#[derive(Default)]
struct Open {
    start: Time,
    covered: Span,
    records: HashMap<Arc<str>, Demand>,
}

struct Pair {
    without: Twin,
    with: Twin,
    settings: Settings,
    start_time: Span,
    duration: Span,
    /// How far both have been run.
    now: Time,
    random: Pcg64Mcg,
    failures: Failures,
}

impl Estimator {
    /// It begins with the planner's first advice, so history that is only read back counts for nothing.
    pub fn new(slots: Slots, prices: Prices) -> Self {
        Self { slots, prices, pairs: BTreeMap::new(), open: Open::default(), has_advised: false }
    }

    /// Begins anew, as the slots since its last may have been counted by another scaler.
    pub(crate) fn forget(&mut self) {
        self.pairs.clear();
        self.has_advised = false;
    }

    /// Takes what a planner has just decided, and the time at which that would reach a pool.
    pub fn advise(&mut self, planner: &Planner, advice: &Advice, arrives: Time) {
        let Some(tracker) = planner.tracker(&advice.function) else { return };
        self.has_advised = true;
        let (settings, pair) = (&tracker.settings, self.pair(&advice.function, tracker));
        (pair.start_time, pair.duration) = tracker.pace();
        pair.settings.clone_from(settings);
        pair.without.configure(pair.now, modelled(settings, false));
        pair.with.configure(pair.now, modelled(settings, advice.plan.is_some()));
        advice.plan.iter().for_each(|plan| pair.with.advise(arrives, plan.clone()));
    }

    /// Takes in one slot, as the planner does. If that closes the one before, returns what was saved in it.
    pub fn observe(&mut self, planner: &Planner, demand: &SlotDemand) -> Vec<(Arc<str>, Savings)> {
        if demand.start < self.open.start {
            return Vec::new();
        }
        let next = || Open { start: demand.start, ..Open::default() };
        let closed = (demand.start > self.open.start).then(|| std::mem::replace(&mut self.open, next()));
        self.open.covered = demand.covered;
        self.open.records.values_mut().for_each(|record| record.unwatched = Span::ZERO);
        self.open.records.extend(demand.functions.iter().cloned());
        let saved = closed.map(|closed| self.close(planner, &closed)).unwrap_or_default();
        // The slot of a function's first call may close before any advice for it.
        for (name, _) in &demand.functions {
            if let Some(tracker) = planner.tracker(name).filter(|one| self.has_advised && one.is_planned_for()) {
                self.pair(name, tracker);
            }
        }
        saved
    }

    fn pair(&mut self, function: &Arc<str>, tracker: &Tracker) -> &mut Pair {
        self.pairs.entry(function.clone()).or_insert_with(|| Pair::new(function, tracker, self.open.start, self.slots))
    }

    fn close(&mut self, planner: &Planner, closed: &Open) -> Vec<(Arc<str>, Savings)> {
        let (slots, prices) = (self.slots, self.prices);
        self.pairs.retain(|name, pair| {
            let is_planned = planner.tracker(name).is_some_and(|tracker| tracker.is_planned_for());
            is_planned && closed.start - delay(&pair.settings) - pair.now <= slots.length * LONGEST_GAP_SLOTS
        });
        let play = |(name, pair): (&Arc<str>, &mut Pair)| {
            let demand = closed.records.get(name).copied().unwrap_or_default();
            let is_watched = (closed.covered - demand.unwatched) * 2 >= slots.length;
            // Calls that no instance takes cost nothing under either policy, so the modelled pools do not get them.
            let is_failing = pair.failures.observe(&demand);
            let demand = if is_failing { Demand::default() } else { demand };
            let saving = pair.play(closed.start, &demand, slots, prices);
            let in_mode = |mode: Mode| Some(saving).filter(|_| pair.settings.mode.unwrap_or_default() == mode);
            let is_news = is_watched && !is_failing && saving.without.cost_usd + saving.with.cost_usd > 0.0;
            let saved = is_news.then(|| Savings { on: in_mode(Mode::On), shadow: in_mode(Mode::Shadow) });
            Some((name.clone(), pair.failures.confirm(saved)?))
        };
        self.pairs.par_iter_mut().filter_map(play).collect()
    }
}

impl Pair {
    fn new(function: &str, tracker: &Tracker, slot_start: Time, slots: Slots) -> Self {
        let (settings, (start_time, duration)) = (tracker.settings.clone(), tracker.pace());
        let now = slot_start - delay(&settings);
        let [without, with] = [(); 2].map(|()| Twin::new(now, modelled(&settings, false), slots));
        let seed = function.bytes().fold(0, |seed: u64, byte| seed.rotate_left(7) ^ u64::from(byte));
        Self {
            without,
            with,
            settings,
            start_time,
            duration,
            now,
            random: Pcg64Mcg::seed_from_u64(seed),
            failures: Failures::default(),
        }
    }

    fn play(&mut self, slot_start: Time, demand: &Demand, slots: Slots, prices: Prices) -> Saving {
        let from = (slot_start - delay(&self.settings)).max(self.now);
        let start_time = if demand.start_time > Span::ZERO { demand.start_time } else { self.start_time };
        let quiet = Traffic { arrivals: Vec::new(), duration: self.duration, weight: 1.0, start_time, until: from };
        let traffic = self.traffic(from, demand, slots, start_time);
        let [without, with] = [&mut self.without, &mut self.with].map(|twin| {
            // Time that nobody watched passes, and is not counted.
            twin.run(self.now, &quiet, prices);
            twin.run(from, &traffic, prices)
        });
        self.now = traffic.until;
        Saving { since: slot_start, calls: demand.arrivals.into(), without, with }
    }

    /// Calls come at random, but for a peak that chance would hardly explain.
    fn traffic(&mut self, from: Time, demand: &Demand, slots: Slots, start_time: Span) -> Traffic {
        let have_ended = demand.finished >= demand.arrivals.max(1);
        let duration = if have_ended { demand.busy / demand.finished.into() } else { self.duration };
        let calls = demand.arrivals.min(MOST_CALLS);
        let weight = f64::from(demand.arrivals.max(1)) / f64::from(calls.max(1));
        let load = f64::from(demand.arrivals) * duration.ratio(slots.length);
        // Lower than the planner's bar, since even two calls together take a second instance.
        let together = if f64::from(demand.peak) > load + 5.0 * load.sqrt() + 1.0 { demand.peak } else { 0 };

        let mut moment = || from + Span::from_micros(self.random.random_range(0..slots.length.as_micros()));
        let burst = moment();
        let mut arrivals = Vec::from_iter((0..calls).map(|call| if call < together { burst } else { moment() }));
        arrivals.sort_unstable();
        let duration = Span::from_secs_f64(duration.as_secs_f64() * weight);
        Traffic { arrivals, duration, weight, start_time, until: from + slots.length }
    }
}

/// How long, on average, before it is counted a call has come.
fn delay(settings: &Settings) -> Span {
    settings.policy.kept_and_lag().map_or(Span::ZERO, |(_, lag)| lag / 2)
}

/// On another platform the saving comes from the standing settings that a pre-warmed service can do without.
fn modelled(settings: &Settings, is_prewarmed: bool) -> Settings {
    let Some((kept, _)) = settings.policy.kept_and_lag() else { return settings.clone() };
    let (queue, queue_timeout, start_timeout) = (u32::MAX, Span::FOREVER, Span::FOREVER);
    let free = Settings { max: MOST_INSTANCES, idle: kept, queue, queue_timeout, start_timeout, ..settings.clone() };
    if is_prewarmed {
        Settings { policy: settings.policy.without_delay(), ..free }
    } else {
        Settings { min: settings.standing.unwrap_or(0), schedule: None, ..free }
    }
}
