//! Checks what the shipped weights make of weeks of history, by replaying made-up calls.

use preheat_bench::{Outcome, Replay, ReplayModel};
use preheat_core::{PolicySpec, Prices, gigabytes};
use preheat_traces::{Function, Trace, minute_start};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::networks::shipped;

const DAY: u32 = 1440;
const WEEK: u32 = 7 * DAY;
/// Two Mondays at 00:00 UTC, in minutes since 1970. In Europe, the clocks change in the sixth week after each.
const MONDAYS: [i64; 2] = [29_520_000, 29_822_400];

/// Makes a function that is called in the minutes for which `is_called` holds. It gets the day of the week from 0 for
/// Monday, and the minute of the day, both in local time.
fn function(trace: &Trace, name: &str, mut is_called: impl FnMut(u32, u32) -> bool) -> Function {
    let is_due = |minute: &u32| {
        let local = trace.local_minute(*minute).rem_euclid(WEEK.into()) as u32;
        is_called(local / DAY, local % DAY)
    };
    let calls = (0..trace.minutes).filter(is_due).map(|minute| (minute, 1)).collect();
    Function { name: name.into(), calls, ..Function::default() }
}

fn empty_trace(first_minute: i64, weeks: u32) -> Trace {
    Trace { minutes: weeks * WEEK, first_minute, time_zone: "Europe/Berlin".parse().unwrap(), ..Trace::default() }
}

fn after_four_weeks(trace: &Trace, model: &ReplayModel, policy: PolicySpec) -> Outcome {
    let replay = Replay { score_from: minute_start(4 * WEEK), ..Replay::new(trace, model) };
    replay.run(policy, policy.needs_scaler().then(shipped)).unwrap()
}

#[test]
fn after_four_weeks_timers_are_warm_for_nine_calls_in_ten_across_a_change_of_the_clocks() {
    let timers: [(&str, &[u32], u32); 6] = [
        ("nightly", &[0, 1, 2, 3, 4, 5, 6], 4 * 60),
        ("nightly-odd", &[0, 1, 2, 3, 4, 5, 6], 23 * 60 + 47),
        ("twice-a-week", &[1, 4], 14 * 60 + 30),
        ("weekdays", &[0, 1, 2, 3, 4], 9 * 60),
        ("weekly", &[0], 6 * 60),
        ("weekly-odd", &[6], 17 * 60 + 23),
    ];
    for (first_minute, is_alone) in [(MONDAYS[0], false), (MONDAYS[1], true)] {
        let empty = empty_trace(first_minute, 9);
        let offsets = [4 * WEEK, 8 * WEEK].map(|minute| empty.local_minute(minute) - i64::from(minute));
        assert_ne!(offsets[0], offsets[1], "the clocks must change in the scored weeks");
        let functions =
            timers.map(|(name, days, at)| function(&empty, name, |day, minute| days.contains(&day) && minute == at));
        for fleet in functions.chunks(if is_alone { 1 } else { functions.len() }) {
            let trace = Trace { functions: fleet.to_vec(), ..empty.clone() };
            let outcome = after_four_weeks(&trace, &ReplayModel::default(), PolicySpec::HPRL_CAS);
            for (function, outcome) in fleet.iter().zip(outcome.functions) {
                let always_on = Prices::default().idle * gigabytes(256) * f64::from(5 * WEEK * 60);
                let (figures, name) = (outcome.figures, &function.name);
                assert!(figures.calls >= 5 && figures.late_calls * 10 <= figures.calls, "{name}: {figures:?}");
                assert!(figures.idle_usd < 0.02 * always_on, "{name}: {figures:?}");
            }
        }
    }
}

/// Eight apps that people use at random in office hours, each for a part of the day.
fn office(weeks: u32) -> Trace {
    let (empty, mut random) = (empty_trace(MONDAYS[1], weeks), Pcg64Mcg::seed_from_u64(0));
    let app = |index: u32| {
        let (hours, chance) = (480 + index * 30..780 + index * 40, 0.04 + f64::from(index) * 0.03);
        let is_called =
            |day, minute| random.random_bool(if day < 5 && hours.contains(&minute) { chance } else { 1e-4 });
        function(&empty, &format!("app{index}"), is_called)
    };
    Trace { functions: (0..8).map(app).collect(), ..empty }
}

#[test]
fn in_an_office_the_scaler_is_both_cheaper_and_warmer_than_a_timer() {
    let (trace, model) = (office(6), ReplayModel { concurrency: Some(0), ..ReplayModel::default() });
    let [ours, timer] = ["hprl-cas", "keep-alive:idle=1h"]
        .map(|policy| after_four_weeks(&trace, &model, policy.parse().unwrap()).total);
    assert!(ours.idle_usd < timer.idle_usd && ours.cold_starts < timer.cold_starts, "{ours:?} against {timer:?}");
    assert!(ours.fallback_share.unwrap() < 0.05);
}

#[test]
fn a_warm_target_is_met_and_a_lower_one_costs_less() {
    let trace = office(7);
    let [low, high] = [("90%", 0.1), ("98%", 0.02)].map(|(target, late_share)| {
        let mut model = ReplayModel { concurrency: Some(0), ..ReplayModel::default() };
        model.defaults.0.set_from_text("warm_target", target).unwrap();
        let figures = after_four_weeks(&trace, &model, PolicySpec::HPRL_CAS).total;
        assert!((figures.late_calls as f64 / figures.calls as f64 - late_share).abs() < 0.005, "{target}: {figures:?}");
        figures.idle_usd
    });
    assert!(low < high);
}
