//! Tests of the planner's rules, with scripted networks.
#![allow(clippy::unwrap_used)]

use std::sync::{Arc, Mutex};

use preheat_core::*;
use preheat_planner::{
    Advice, Corrector, Estimator, Example, Forecast, Forecaster, Inputs, Models, Planner, REMEMBERED_SLOTS, State,
    Trackers, Transition, Verdict, Wait,
};

const SLOTS: Slots = Slots { length: Duration::MINUTE };

fn one_at_a_time() -> Settings {
    Settings { concurrency: 1, ..Settings::default() }
}

#[derive(Default)]
struct Script {
    chance: f32,
    later: Option<[f32; 5]>,
    forecasts: usize,
    action: usize,
    examples: Vec<Example>,
    transitions: Vec<Transition>,
}

struct Scripted(Arc<Mutex<Script>>);

impl Forecaster for Scripted {
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast> {
        let mut script = self.0.lock().unwrap();
        script.forecasts += inputs.len();
        vec![Forecast { chance: script.chance, calls: [1.0; 4], later: script.later }; inputs.len()]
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
    harness.run(100, 1);
    let transition = harness.script.lock().unwrap().transitions.pop().unwrap();
    assert_eq!(transition.state.allowed, [false, false, true, true, true]);
    assert_eq!(transition.rewards[2..], [0.0, -1.25, -2.5]);
    assert_ne!(transition.next[2], transition.next[3]);
}

#[test]
fn a_count_that_is_too_low_is_priced_by_what_a_real_pool_would_have_done() {
    // The forecast says one call, and 100 come. One instance can serve 60, so the pool grows and keeps what it added.
    let mut harness = Harness::new(Settings { late_cost: Some(0.0), min: 1, ..one_at_a_time() }, 0.9);
    harness.run(100, 100);
    let [.., one, _, three] = harness.script.lock().unwrap().transitions.pop().unwrap().rewards;
    assert!(three > one + 1.0, "even with free lateness, three planned instances cost less: {three} against {one}");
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
fn a_function_is_forgotten_only_after_four_quiet_weeks() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    harness.run(1, 1);
    assert!(harness.run(REMEMBERED_SLOTS - 50, 0).is_some());
    assert_eq!((harness.run(100, 0), harness.planner.next_due()), (None, Time::NEVER));
}

#[test]
fn a_quiet_function_sleeps_without_forecasts_under_a_live_plan_until_a_call_wakes_it() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    harness.script.lock().unwrap().later = Some([0.0; 5]);
    harness.run(3, 1);
    harness.run(60, 0);
    let Advice { slot_start, until, plan, .. } = harness.run(1, 0).unwrap();
    assert_eq!((slot_start, until), (SLOTS.start(64), SLOTS.start(96)));
    let step = plan.unwrap().at(until).0.unwrap();
    assert!(step.warm == 0 && step.if_called_since < Some(slot_start) && step.if_called_since.is_some());

    let before = harness.script.lock().unwrap().forecasts;
    harness.run(330, 0);
    assert_eq!(harness.script.lock().unwrap().forecasts - before, 10);
    assert_eq!(harness.run(1, 1).unwrap().slot_start, SLOTS.start(harness.slot));
}

#[test]
fn a_fallback_ends_the_long_plan_of_a_sleep() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    harness.script.lock().unwrap().later = Some([0.0; 5]);
    harness.run(3, 1);
    harness.run(60, 0);
    let mut advice = (0..200).filter_map(|slot| harness.run(1, u32::from(slot % 4 == 0)));
    let Advice { slot_start, plan, .. } =
        advice.find(|one| one.decision.verdict == Verdict::LosingToKeepAlive).unwrap();
    assert_eq!(plan.unwrap().expires, slot_start);
    assert_eq!(advice.next().unwrap().plan, None);
}

#[test]
fn an_example_waits_for_the_next_call_so_that_the_horizons_can_be_learnt() {
    let mut harness = Harness::new(one_at_a_time(), 0.0);
    for (slots, arrivals) in [(2, 1), (5, 0), (1, 1), (1, 0)] {
        harness.run(slots, arrivals);
    }
    let examples = &harness.script.lock().unwrap().examples;
    let waits = Vec::from_iter(examples.iter().map(|example| example.wait).filter(|wait| wait.quiet_slots > 0));
    assert_eq!(waits, [Wait { quiet_slots: 5, ends_in_call: true }]);
    assert_eq!(waits[0].outcomes(), [Some(false), Some(false), Some(true), None, None]);
}

#[test]
fn a_stored_summary_and_the_latest_demand_give_a_restarted_planner_the_same_inputs() {
    let calls = |slot: u64| u32::from(slot % 10_080 == 500 || slot % 1440 == 7) * 3;
    let run =
        |harness: &mut Harness, until: u64| (harness.slot..until).for_each(|slot| drop(harness.run(1, calls(slot))));
    let mut running = Harness::new(one_at_a_time(), 0.0);
    run(&mut running, 20_000);
    let stored = serde_json::to_string(&running.planner.summary("f").unwrap()).unwrap();

    let [mut restored, mut forgetful] =
        [(); 2].map(|()| Harness { slot: 17_000, ..Harness::new(one_at_a_time(), 0.0) });
    let mut trackers = Trackers::new(SLOTS);
    trackers.set_functions([("f".into(), one_at_a_time())]);
    let mut restore_at =
        |slot| trackers.restore(&"f".into(), serde_json::from_str(&stored).unwrap(), SLOTS.start(slot));
    assert_eq!(restore_at(19_000), None, "a summary from the future was saved by a wrong clock");
    assert_eq!(restore_at(20_500), Some(SLOTS.start(19_999)));
    restored.planner.adopt(trackers);
    let [running, restored, forgetful] = [&mut running, &mut restored, &mut forgetful].map(|harness| {
        run(harness, 20_662);
        let mut examples = std::mem::take(&mut harness.script.lock().unwrap().examples);
        examples.retain(|example| example.outcome.is_some());
        examples.pop().unwrap().inputs
    });
    assert!(restored == running && forgetful != running);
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
