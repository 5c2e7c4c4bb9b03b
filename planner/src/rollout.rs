//! Prices the counts that could have been chosen for a closed slot, by playing its calls through a real pool for each.
//!
//! This shows the DQN what queueing theory leaves out: how the pool grows when calls wait, and what keeping those
//! instances costs in the following slots.

use preheat_core::{Demand, Duration, Measurements, Park, Plan, Settings, Simulator, Slots, Step, Time};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::queueing::{Outcome, QueueingModel};
use crate::slot_calls::{MAX_CALLS, SlotCalls, random_arrivals};

/// After this many further slots, a pool has stopped any instances that it added.
const SETTLING_SLOTS: u64 = 8;

/// The calls of one slot, ready to be played.
pub(crate) struct Rollout<'a> {
    settings: &'a Settings,
    slots: Slots,
    model: &'a QueueingModel,
    start: Time,
    arrivals: Vec<Time>,
}

impl<'a> Rollout<'a> {
    /// Returns `None` if one slot's calls say too little, because they are too many or outlast much of the slot.
    pub(crate) fn new(
        settings: &'a Settings,
        slots: Slots,
        model: &'a QueueingModel,
        demand: &Demand,
        seed: u64,
    ) -> Option<Self> {
        if !(1..=MAX_CALLS).contains(&demand.arrivals) || model.duration * 4.0 >= model.slot {
            return None;
        }
        let start = slots.start((model.start_time / model.slot) as u64 + 1);
        let (duration, mut random) = (Duration::from_secs_f64(model.duration), Pcg64Mcg::seed_from_u64(seed));
        let arrivals = random_arrivals(start, slots, demand, duration, &mut random);
        Some(Self { settings, slots, model, start, arrivals })
    }

    /// The outcome of having `warm` instances ready when the slot begins.
    pub(crate) fn outcome(&self, warm: u32) -> Outcome {
        let Self { settings, slots, model, start, .. } = *self;
        let start_time = Duration::from_secs_f64(model.start_time);
        let mut simulator = Simulator::new(
            Time::ZERO,
            Settings { schedule: None, park: Park::OFF, ..settings.clone() },
            slots,
            start_time,
        );
        let steps = vec![Step { from: Time::ZERO, warm, ..Step::default() }];
        simulator.send(Time::ZERO, Plan { steps, expires: Time::NEVER, outlook: None });
        let (duration, end) = (Duration::from_secs_f64(model.duration), start + slots.length * (1 + SETTLING_SLOTS));
        simulator.run_until(start, &mut SlotCalls::new(&[], duration, 1.0, settings.slo));

        let pool = simulator.pool();
        pool.remember(
            Measurements { duration: Some(duration), start_time: Some(start_time), ..Measurements::default() },
            None,
        );
        pool.assume_arrival_rate(start, model.calls_before / model.slot);

        let (before, mut calls) =
            (simulator.pool().usage(start), SlotCalls::new(&self.arrivals, duration, 1.0, settings.slo));
        simulator.run_until(end, &mut calls);
        let idle_seconds = (simulator.pool().usage(end) - before).idle.as_secs_f64();
        Outcome {
            // The planned instances of the later slots belong to later decisions.
            idle_seconds: idle_seconds - f64::from(warm) * model.slot * SETTLING_SLOTS as f64,
            late_calls: calls.result.priced_late_calls(model),
            starts: calls.result.starts as f64,
        }
    }
}

#[test]
fn a_steady_load_is_not_taken_for_a_surge() {
    let (settings, slots) = (Settings { concurrency: 1, max: 100, ..Settings::default() }, Slots::default());
    let demand = Demand { arrivals: 1200, ..Demand::default() };
    for (calls_before, grows) in [(1200.0, false), (0.0, true)] {
        let model = QueueingModel { calls_before, ..crate::queueing::tests::MODEL };
        let rollout = |seed: u64| Rollout::new(&settings, slots, &model, &demand, seed);
        let starts: f64 = (0..10).filter_map(rollout).map(|rollout| rollout.outcome(24).starts).sum();
        assert_eq!(starts > 5.0, grows, "{starts} starts after {calls_before} calls");
    }
}
