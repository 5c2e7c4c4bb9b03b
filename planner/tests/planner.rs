//! Tests of the planner's rules, with scripted networks.
#![allow(clippy::unwrap_used)]

use std::sync::{Arc, Mutex};

use preheat_core::*;
use preheat_planner::{
    Advice, Corrector, Estimator, Example, Forecast, Forecaster, Inputs, Models, Planner, State, Transition, Verdict,
};

const SLOTS: Slots = Slots { length: Duration::MINUTE };

fn one_at_a_time() -> Settings {
    Settings { concurrency: 1, ..Settings::default() }
}

#[derive(Default)]
struct Script {
    chance: f32,
    action: usize,
    examples: Vec<Example>,
    transitions: Vec<Transition>,
}

struct Scripted(Arc<Mutex<Script>>);

impl Forecaster for Scripted {
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast> {
        vec![Forecast { chance: self.0.lock().unwrap().chance, calls: [1.0; 4] }; inputs.len()]
    }
    fn learn(&mut self, examples: Vec<Example>) {
        self.0.lock().unwrap().examples.extend(examples);
    }
}

impl Corrector for Scripted {
    fn correct(&mut self, states: &[&State]) -> Vec<usize> {
        vec![self.0.lock().unwrap().action; states.len()]
    }
    fn learn(&mut self, transitions: Vec<Transition>) {
        self.0.lock().unwrap().transitions.extend(transitions);
    }
}

impl Models for Scripted {
    fn trained_slot_length(&self) -> Duration {
        Duration::MINUTE
    }
    fn checkpoint(&self) -> anyhow::Result<Vec<u8>> {
        anyhow::bail!("a script has no weights")
    }
    fn restore(&mut self, _: &[u8]) -> anyhow::Result<()> {
        anyhow::bail!("a script has no weights")
    }
}

struct Harness {
    planner: Planner,
    script: Arc<Mutex<Script>>,
    slot: u64,
    start_time: Duration,
}

impl Harness {
    fn new(settings: Settings, chance: f32) -> Self {
        let script = Arc::new(Mutex::new(Script { chance, action: 2, ..Script::default() }));
        let mut planner = Planner::new(SLOTS, Prices::default(), Box::new(Scripted(script.clone())));
        planner.set_functions([("f".into(), settings)]);
        Self { planner, script, slot: 0, start_time: Duration::from_secs(15) }
    }

    /// Reports `slots` slots with `arrivals` one-second calls in each, and returns the last advice.
    fn run(&mut self, slots: u64, arrivals: u32) -> Option<Advice> {
        let busy = Duration::SECOND * arrivals.into();
        let demand = Demand {
            arrivals,
            finished: arrivals,
            busy,
            peak: arrivals.min(1),
            start_time: self.start_time,
            ..Demand::default()
        };
        let mut advice = None;
        for _ in 0..slots {
            let start = SLOTS.start(self.slot);
            self.planner.observe(&SlotDemand { start, covered: SLOTS.length, functions: vec![("f".into(), demand)] });
            advice = self.planner.plan(self.planner.next_due().max(start)).pop();
            self.planner.learn();
            self.slot += 1;
        }
        advice
    }
}

#[test]
fn a_function_falls_back_until_it_has_enough_history() {
    let mut harness = Harness::new(one_at_a_time(), 0.9);
    assert_eq!(harness.run(100, 0), None, "never called, so it costs nothing");
    let early = harness.run(20, 1).unwrap();
    assert_eq!((early.decision.verdict, early.plan), (Verdict::TooLittleHistory, None));
    let later = harness.run(20, 1).unwrap();
    assert_eq!(
        (later.decision.verdict, later.plan.unwrap().at(later.slot_start).0.map(|step| step.warm)),
        (Verdict::Forecast, Some(1))
    );
}

#[test]
fn an_instance_is_kept_when_it_costs_less_than_the_lateness_that_it_prevents() {
    // 75 idle seconds of 256 MB cost $0.000078.
    for (chance, late_cost, warm) in [(0.05, 0.01, 1), (0.005, 0.01, 0), (0.05, 0.001, 0)] {
        let mut harness = Harness::new(Settings { late_cost: Some(late_cost), ..one_at_a_time() }, chance);
        assert_eq!(harness.run(3, 1).unwrap().decision.warm, warm, "{chance} at {late_cost}");
    }
}

#[test]
fn a_count_is_due_one_start_time_ahead_even_if_that_exceeds_a_slot() {
    for (start_time, notice) in [(15, 17), (150, 152)] {
        let mut harness = Harness::new(one_at_a_time(), 0.9);
        harness.start_time = Duration::from_secs(start_time);
        let next_slot = harness.run(40, 1).unwrap().slot_start + SLOTS.length;
        assert_eq!(next_slot - harness.planner.next_due(), Duration::from_secs(notice));
    }
}

#[test]
fn a_plan_that_loses_to_keep_alive_is_not_followed_until_it_wins_again() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    let losing = harness.run(40, 1).unwrap();
    assert_eq!((losing.decision.verdict, losing.plan), (Verdict::LosingToKeepAlive, None));
    harness.script.lock().unwrap().chance = 1.0;
    assert_eq!(harness.run(1000, 1).unwrap().decision.verdict, Verdict::Forecast);
}

#[test]
fn bad_forecasts_in_a_functions_first_slots_do_not_cause_a_fallback() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    harness.run(15, 1);
    harness.script.lock().unwrap().chance = 1.0;
    assert_eq!(harness.run(20, 1).unwrap().decision.verdict, Verdict::Forecast);
}

#[test]
fn a_correction_stays_within_max_and_applies_only_to_hprl_cas() {
    for (policy, max, warm) in
        [(PolicySpec::HPRL_CAS, 20, 3), (PolicySpec::HPRL_CAS, 2, 2), (PolicySpec::FORECAST, 20, 1)]
    {
        let mut harness = Harness::new(Settings { policy, max, ..one_at_a_time() }, 0.9);
        harness.script.lock().unwrap().action = 4;
        let decision = harness.run(5, 1).unwrap().decision;
        assert_eq!((decision.baseline, decision.warm), (1, warm));
    }
}

#[test]
fn every_correction_is_priced_afterwards_though_only_one_was_taken() {
    let mut harness = Harness::new(one_at_a_time(), 0.9);
    harness.run(10, 1);
    let transition = harness.script.lock().unwrap().transitions.pop().unwrap();
    assert_eq!(transition.state.allowed, [false, true, true, true, true]);
    let [_, none, one, two, three] = transition.rewards;
    assert!(none < -40.0 && one == 0.0 && two == -1.25 && three == -2.5, "{:?}", transition.rewards);
    assert_ne!(transition.next[1], transition.next[2]);
}

#[test]
fn missing_data_yields_no_plan_and_no_training_example() {
    let mut harness = Harness::new(one_at_a_time(), 0.9);
    harness.run(40, 1);
    assert_eq!(harness.planner.plan(SLOTS.start(45)), []);
    harness.slot += 30;
    assert!(harness.run(5, 1).unwrap().plan.is_some());
    let examples = &harness.script.lock().unwrap().examples;
    assert!(examples.len() > 35 && examples.iter().all(|example| example.outcome.is_some()));
}

#[test]
fn the_first_plan_after_a_restart_holds_the_pool_until_its_slot() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    let demand = Demand { arrivals: 1, warm: 5, start_time: harness.start_time, ..Demand::default() };
    for start in (0..40).map(|slot| SLOTS.start(slot)) {
        harness.planner.observe(&SlotDemand { start, covered: SLOTS.length, functions: vec![("f".into(), demand)] });
    }
    let advice = harness.planner.plan(harness.planner.next_due()).remove(0);
    let plan = advice.plan.unwrap();
    assert_eq!(
        [advice.slot_start - Duration::SECOND, advice.slot_start].map(|time| plan.at(time).0.map(|step| step.warm)),
        [Some(5), Some(0)]
    );
}

#[test]
fn a_function_that_has_been_quiet_for_days_is_forgotten() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    harness.run(1, 1);
    assert!(harness.run(2900, 0).is_some());
    assert_eq!((harness.run(100, 0), harness.planner.next_due()), (None, Time::NEVER));
}

#[test]
fn a_timers_instance_is_released_after_its_call_unless_lateness_or_starts_are_expensive() {
    let expensive =
        [Settings { late_cost: Some(1.0), ..one_at_a_time() }, Settings { start_cost: 1e-4, ..one_at_a_time() }];
    let cases = [(one_at_a_time(), 4, true), (one_at_a_time(), 0, false)];
    for (settings, quiet_slots, is_released) in cases.into_iter().chain(expensive.map(|settings| (settings, 4, false)))
    {
        let mut harness = Harness::new(settings, 0.9);
        let mut advice = None;
        for _ in 0..40 {
            harness.run(quiet_slots, 0);
            advice = harness.run(1, 1);
        }
        let Advice { slot_start, plan, .. } = advice.unwrap();
        assert_eq!(plan.unwrap().at(slot_start).0.unwrap().until_calls, is_released.then_some(1));
    }
}

#[test]
fn the_ablations_go_without_the_forecast_or_without_the_prices() {
    for (policy, warm, examples_are_kept) in
        [(PolicySpec::FORECAST, 1, true), (PolicySpec::LSTM, 0, true), (PolicySpec::DQN, 1, false)]
    {
        let mut harness = Harness::new(Settings { policy, ..one_at_a_time() }, 0.3);
        let decision = harness.run(5, 2).unwrap().decision;
        assert_eq!((decision.warm, !harness.script.lock().unwrap().examples.is_empty()), (warm, examples_are_kept));
        assert_eq!(decision.forecast == Forecast::certain(2), policy == PolicySpec::DQN);
    }
}

#[test]
fn the_estimate_counts_a_first_call_that_comes_before_its_advice_but_no_history() {
    let Harness { mut planner, .. } = Harness::new(one_at_a_time(), 0.9);
    planner.set_functions(["f", "g"].map(|name| (name.into(), one_at_a_time())));
    let (mut estimator, mut counted) = (Estimator::new(SLOTS, Prices::default()), Vec::new());
    for (slot, (name, arrivals)) in (0..).zip([("f", 1), ("f", 2), ("g", 3), ("f", 0)]) {
        let (start, demand) =
            (SLOTS.start(slot), Demand { arrivals, finished: arrivals, peak: 1, ..Demand::default() });
        let report = SlotDemand { start, covered: SLOTS.length, functions: vec![(name.into(), demand)] };
        planner.observe(&report);
        counted.extend(
            estimator.observe(&planner, &report).iter().map(|(name, saved)| format!("{name} {}", saved.calls())),
        );
        if slot == 1 {
            let now = start + Duration::from_secs(59);
            planner.plan(now).iter().for_each(|advice| estimator.advise(&planner, advice, now));
        }
    }
    assert_eq!(counted, ["f 2", "f 0", "g 3"]);
}

#[test]
fn a_function_whose_starts_all_fail_has_no_cost_and_no_saving_until_it_serves_again() {
    let Harness { mut planner, .. } = Harness::new(one_at_a_time(), 0.9);
    let mut estimator = Estimator::new(SLOTS, Prices::default());
    let mut counted_slots = |slots: std::ops::Range<u64>, finished: u32| {
        let mut counted = 0;
        for slot in slots {
            let calls = u32::from(slot.is_multiple_of(3));
            let (start, demand) = (
                SLOTS.start(slot),
                Demand { arrivals: calls, finished: finished * calls, peak: calls, ..Demand::default() },
            );
            let report = SlotDemand { start, covered: SLOTS.length, functions: vec![("f".into(), demand)] };
            planner.observe(&report);
            counted += estimator.observe(&planner, &report).len();
            let now = start + Duration::from_secs(59);
            planner.plan(now).iter().for_each(|advice| estimator.advise(&planner, advice, now));
        }
        counted
    };
    assert_eq!(counted_slots(0..60, 0), 0);
    assert_eq!(counted_slots(60..70, 1), 9);
}

#[test]
fn one_functions_gap_stops_only_its_own_plans_and_is_not_learnt_as_zero() {
    let Harness { mut planner, script, .. } = Harness::new(one_at_a_time(), 0.9);
    planner.set_functions(["f", "g"].map(|name| (name.into(), one_at_a_time())));
    let called = Demand { arrivals: 1, finished: 1, peak: 1, ..Demand::default() };
    let mut planned_after = |slots: std::ops::Range<u64>, of_g: Demand| {
        let mut advice = Vec::new();
        for start in slots.map(|slot| SLOTS.start(slot)) {
            planner.observe(&SlotDemand {
                start,
                covered: SLOTS.length,
                functions: vec![("f".into(), called), ("g".into(), of_g)],
            });
            advice = planner.plan(start + Duration::from_secs(59));
            planner.learn();
        }
        Vec::from_iter(advice.iter().map(|one| format!("{} {}", one.function, one.decision.missing.gap_slots)))
    };
    assert_eq!(planned_after(0..40, called), ["f 0", "g 0"]);
    assert_eq!(planned_after(40..50, Demand { gap_time: SLOTS.length, ..Demand::default() }), ["f 0"]);
    assert_eq!(planned_after(50..52, called), ["f 0", "g 10"]);
    assert!(script.lock().unwrap().examples.iter().all(|example| example.outcome.is_some()));
}
