//! Checks that the default policy avoids problems that users of other autoscalers have met, by replaying calls.

use preheat_bench::{Figures, Replay, ReplayModel};
use preheat_core::{Duration, PolicySpec, Time};
use preheat_traces::{Function, LoggedCall, Trace};

use crate::networks::shipped;

fn counts(minutes: u32, calls: impl Fn(u32) -> u32) -> Trace {
    let calls = (0..minutes).map(|minute| (minute, calls(minute))).filter(|minute| minute.1 > 0).collect();
    Trace { functions: vec![Function { name: "f".into(), calls, ..Function::default() }], minutes, ..Trace::default() }
}

fn at(seconds: u32) -> Time {
    Time::ZERO + Duration::from_secs(seconds.into())
}

fn with_call_millis(millis: u64) -> ReplayModel {
    ReplayModel { duration: Duration::from_millis(millis), ..ReplayModel::default() }
}

fn figures(trace: &Trace, model: &ReplayModel, from_second: u32, policy: &str) -> Figures {
    let policy: PolicySpec = policy.parse().unwrap();
    let replay = Replay { score_from: at(from_second), ..Replay::new(trace, model) };
    replay.run(policy, policy.needs_scaler().then(shipped)).unwrap().total
}

/// Returns the times, in seconds, at which the pool grew after shrinking or shrank after growing.
fn reversals(trace: &Trace, model: &ReplayModel) -> Vec<f64> {
    let folder = tempfile::tempdir().unwrap();
    Replay { export: Some(folder.path()), ..Replay::new(trace, model) }
        .run(PolicySpec::HPRL_CAS, Some(shipped()))
        .unwrap();
    let mut changes: Vec<(f64, bool)> = Vec::new();
    for row in std::fs::read_to_string(folder.path().join("instances.csv")).unwrap().lines().skip(1) {
        changes.extend(
            [(3, true), (5, false)].map(|(column, up)| (row.split(',').nth(column).unwrap().parse().unwrap(), up)),
        );
    }
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    changes.dedup_by_key(|change| change.1);
    changes.into_iter().map(|change| change.0).filter(|&second| second < f64::from(trace.minutes * 60)).collect()
}

#[test]
fn constant_load_near_a_threshold_reverses_scaling_at_most_once_in_30_minutes() {
    for calls in [1, 41, 43, 59, 61, 119, 121, 299, 601, 3001] {
        let mut reversals = reversals(&counts(300, |_| calls), &with_call_millis(1000));
        // Skip the first hour, while the function is on keep-alive or its plan is still settling.
        reversals.retain(|&second| second > 3600.0);
        assert!(reversals.windows(2).all(|pair| pair[1] - pair[0] >= 1800.0), "{calls} a minute: {reversals:?}");
    }
}

#[test]
fn ten_parallel_calls_every_30_seconds_meet_no_cold_start_from_the_third_burst() {
    for (millis, start_seconds) in [(100, 2), (1000, 2), (5000, 2), (10_000, 2), (100, 15), (1000, 15), (5000, 15)] {
        let mut trace = counts(120, |_| 20);
        trace.functions[0].logged =
            (0..2400).map(|call| LoggedCall { arrived: at(call / 10 * 30), duration: None }).collect();
        let model = ReplayModel { start_time: Some(Duration::from_secs(start_seconds)), ..with_call_millis(millis) };
        let figures = figures(&trace, &model, 60, "hprl-cas");
        assert_eq!((figures.cold_starts, figures.late_calls), (0, 0), "{millis} ms with a {start_seconds} s start");
    }
}

#[test]
fn an_hourly_caller_finds_an_instance_that_is_up_under_a_tenth_of_the_time() {
    for minute_of_hour in [0, 37] {
        let trace = counts(3 * 1440, |minute| (minute % 60 == minute_of_hour).into());
        let figures = figures(&trace, &with_call_millis(1000), 86_400, "hprl-cas");
        let up_share = figures.idle_usd / (0.25 * 0.00000418 * 2.0 * 86_400.0);
        assert!(figures.calls == 48 && figures.late_calls <= 2 && up_share < 0.1, "{figures:?}");
    }
}

#[test]
fn in_a_surprise_burst_calls_wait_at_most_a_tenth_longer_than_under_the_kpa() {
    for millis in [100, 1000, 10_000] {
        for (baseline, burst) in [(0, 60), (0, 600), (6, 1200), (60, 1200), (600, 6000)] {
            let trace = counts(91, |minute| if minute >= 88 { burst } else { baseline.max((minute % 7 == 0).into()) });
            let [ours, kpa] = ["hprl-cas", "kpa"]
                .map(|policy| figures(&trace, &with_call_millis(millis), 88 * 60, policy).wait_seconds);
            assert!(ours <= 1.1 * kpa, "{baseline} to {burst} calls of {millis} ms: {ours} s against {kpa} s");
        }
    }
}

#[test]
fn empty_constant_all_zero_and_gappy_histories_are_all_served() {
    let empty = figures(&counts(200, |_| 0), &with_call_millis(1000), 0, "hprl-cas");
    assert_eq!((empty.calls, empty.starts), (0, 0));
    let all_zero = figures(&counts(200, |minute| (minute == 0).into()), &with_call_millis(1000), 1200, "hprl-cas");
    assert_eq!((all_zero.starts, all_zero.cost_usd), (0, 0.0));
    let constant = figures(&counts(200, |_| 5), &with_call_millis(100), 3600, "hprl-cas");
    assert_eq!((constant.starts, constant.late_calls, constant.fallback_share), (0, 0, Some(0.0)));

    // If the gaps were treated as zero demand, the pool would be empty after each one.
    let gaps = vec![60..100, 130..170];
    let gappy = Trace {
        gaps: gaps.clone(),
        ..counts(200, |minute| 5 * u32::from(!gaps.iter().any(|gap| gap.contains(&minute))))
    };
    assert_eq!(figures(&gappy, &with_call_millis(100), 600, "hprl-cas").cold_starts, 0);
    assert!(figures(&Trace { gaps: Vec::new(), ..gappy }, &with_call_millis(100), 600, "hprl-cas").cold_starts > 0);
}

#[test]
fn a_price_on_starts_keeps_instances_through_short_dips_only() {
    let starts = |period: u32, start_cost: f64| {
        let mut model = with_call_millis(1000);
        model.defaults.0.start_cost = start_cost;
        let figures = figures(&counts(720, |minute| (minute % period == 0).into()), &model, 360 * 60, "hprl-cas");
        assert_eq!(figures.late_calls, 0);
        figures.starts
    };
    assert!(starts(3, 0.0) >= 119 && starts(3, 0.0003) == 0);
    assert!(starts(30, 0.0003) >= 12);
}

#[test]
fn a_pool_that_one_burst_of_long_calls_raised_is_not_held_as_steady() {
    let trace = counts(180, |minute| if minute == 120 { 100 } else { 3 });
    let ours = figures(&trace, &with_call_millis(300_000), 150 * 60, "hprl-cas");
    let idle_instances = ours.idle_usd / (0.25 * 0.00000418 * 1800.0);
    assert!(idle_instances < 25.0, "{idle_instances}");
}
