//! Decides whether a function follows its plans or falls back to keep-alive.
//!
//! Each slot's calls are played through two simulated pools, one with the plans and one without. The function falls
//! back while the pool with the plans has cost clearly more. That pool still gets the plans during a fallback, so the
//! function can return to them when they do better.

use preheat_core::{Demand, Duration, Settings, Slots, Time};

use crate::comparison::Comparison;
use crate::profile::Profile;
use crate::queueing::QueueingModel;
use crate::slot_calls::SlotResult;
use crate::timetable::{SlotPlan, Timetable};

/// The factors by which a score decays in a slot with calls and in one without. With one-minute slots, a score covers
/// about six hours of a busy function and two weeks of a quiet one, so that both are judged on enough calls.
const ACTIVE_DECAY: f64 = 1.0 - 1.0 / 360.0;
const QUIET_DECAY: f64 = 1.0 - 1.0 / 20_160.0;
/// One unlucky call must not cause a fallback, so the plans may cost this many late calls more than keep-alive.
const ALLOWED_LATE_CALLS: f64 = 2.0;
/// The plans may also cost this many times as much as keep-alive.
const ALLOWED_RATIO: f64 = 1.1;

#[derive(Default)]
pub(crate) struct Scorecard {
    /// The recent cost of idle time, starts and late calls with the plans, in dollars.
    pub(crate) plan: f64,
    /// The recent cost with keep-alive alone, in dollars.
    pub(crate) keep_alive: f64,
    /// The counts that the scaler wanted, before the warm budget cut any of them.
    timetable: Timetable,
    pools: Option<Box<Comparison>>,
}

impl Scorecard {
    /// Starts the two pools at the beginning of the open slot, unless they are running.
    pub(crate) fn start(&mut self, settings: &Settings, slots: Slots, open_slot: u64) {
        let slot_start = slots.start(open_slot);
        self.pools.take_if(|pools| pools.is_stale(slot_start));
        self.pools.get_or_insert_with(|| Box::new(Comparison::new("", settings, slots, slot_start)));
        self.timetable.forget_before(open_slot);
    }

    /// Adds a count to the plan, which reaches the simulated pool at `arrives`.
    pub(crate) fn add_plan(
        &mut self,
        entry: SlotPlan,
        settings: &Settings,
        slots: Slots,
        lead: Duration,
        arrives: Time,
    ) {
        self.timetable.add_plan(entry);
        if let Some(pools) = &mut self.pools {
            pools.advise(settings, Some(self.timetable.plan(slots, lead)), arrives);
        }
    }

    /// Plays a closed slot through both pools, and returns what happened in the one with the plans. The slot counts
    /// towards the scores only if there is a model to price it.
    pub(crate) fn play(
        &mut self,
        slot_start: Time,
        demand: &Demand,
        profile: &Profile,
        model: Option<&QueueingModel>,
        parked_share: f64,
    ) -> Option<SlotResult> {
        let pools = self.pools.as_mut().filter(|pools| !pools.is_stale(slot_start))?;
        let [without_plans, with_plans] = pools.play(slot_start, demand, profile);
        if let Some(model) = model {
            let decay = if demand.arrivals > 0 { ACTIVE_DECAY } else { QUIET_DECAY };
            self.plan = self.plan * decay + cost(with_plans, model, parked_share);
            self.keep_alive = self.keep_alive * decay + cost(without_plans, model, parked_share);
        }
        Some(with_plans)
    }

    pub(crate) fn is_losing(&self, late_price: f64) -> bool {
        self.plan > self.keep_alive * ALLOWED_RATIO + late_price * ALLOWED_LATE_CALLS
    }
}

fn cost(result: SlotResult, model: &QueueingModel, parked_share: f64) -> f64 {
    result.usage.idle_seconds(parked_share) * model.idle_price
        + result.priced_late_calls(model) * model.late_price
        + result.starts as f64 * model.start_price
}
