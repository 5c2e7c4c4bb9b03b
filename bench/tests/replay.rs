//! Replays small traces under the reactive policies.
#![allow(clippy::unwrap_used)]

use std::collections::HashMap;
use std::path::Path;

use preheat_bench::{ClusterModel, Figures, Replay, ReplayModel, SettingFlags};
use preheat_core::{Duration, Settings, Time};
use preheat_traces::{Durations, Function, Trace};

fn function(name: &str, calls: impl IntoIterator<Item = (u32, u32)>) -> Function {
    Function { name: name.into(), calls: calls.into_iter().collect(), ..Function::default() }
}

fn run(trace: &Trace, model: &ReplayModel, policy: &str, score_from: u64, export: Option<&Path>) -> Figures {
    let score_from = Time::ZERO + Duration::from_secs(score_from);
    Replay { score_from, export, ..Replay::new(trace, model) }.run(policy.parse().unwrap(), None).unwrap().total
}

fn on_nodes(nodes: u32) -> ReplayModel {
    ReplayModel { cluster: ClusterModel { nodes: Some(nodes), ..ClusterModel::default() }, ..ReplayModel::default() }
}

fn rows(path: &Path) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

fn number(row: &HashMap<String, String>, column: &str) -> f64 {
    row[column].parse().unwrap()
}

#[test]
fn one_call_costs_its_start_its_run_and_its_keep_alive() {
    let trace = Trace {
        functions: vec![Function { memory_mb: Some(4000.0), ..function("f", [(0, 1)]) }],
        minutes: 60,
        ..Trace::default()
    };
    let figures = run(&trace, &ReplayModel::default(), "keep-alive:idle=10m", 0, None);
    assert_eq!((figures.calls, figures.starts, figures.cold_starts, figures.late_calls), (1, 1, 1, 1));
    assert!((figures.idle_usd - 615.0 * 0.00000418).abs() < 1e-12);
    assert!((figures.cost_usd - figures.idle_usd - 0.00001667).abs() < 1e-12);
}

#[test]
fn the_figures_can_be_recomputed_from_the_export() {
    let bursts = function("bursts", (0..40).step_by(7).chain([39]).map(|minute| (minute, 90)));
    let trace =
        Trace { functions: vec![bursts, function("rare", [(3, 1), (9, 2), (39, 5)])], minutes: 40, ..Trace::default() };
    let model = ReplayModel { duration: Duration::from_secs(20), ..ReplayModel::default() };
    for policy in ["kpa", "keep-alive:idle=2m"] {
        let folder = tempfile::tempdir().unwrap();
        let figures = run(&trace, &model, policy, 570, Some(folder.path()));
        let (calls, instances) = (rows(&folder.path().join("calls.csv")), rows(&folder.path().join("instances.csv")));
        assert_eq!(calls.len(), 7 * 90 + 8, "unscored calls, and those pending at the end, are there too");

        let scored = |row: &&HashMap<String, String>, column| (570.0..2400.0).contains(&number(row, column));
        let overlap = |row, from, until| (number(row, until).min(2400.0) - number(row, from).max(570.0)).max(0.0);
        let busy: f64 = calls.iter().map(|call| overlap(call, "dispatched", "finished")).sum();
        let alive: f64 = instances.iter().map(|instance| overlap(instance, "started", "stopped")).sum();
        let cost = (busy * 0.00001667 + (alive - busy) * 0.00000418) * 0.25;
        assert!((figures.cost_usd - cost).abs() < 1e-9, "{policy}");

        let mut cold_starts = 0;
        for instance in &instances {
            let served: Vec<_> = calls.iter().filter(|call| call["instance"] == instance["instance"]).collect();
            let mut free_from = number(instance, "ready");
            for call in &served {
                assert!(
                    number(call, "dispatched") >= free_from && number(call, "finished") <= number(instance, "stopped")
                );
                free_from = number(call, "finished");
            }
            let first = served.first().filter(|first| scored(first, "arrived"));
            cold_starts +=
                u64::from(first.is_some_and(|first| number(instance, "ready") - number(first, "arrived") > 1.0));
        }
        let late = calls
            .iter()
            .filter(|call| scored(call, "arrived") && number(call, "dispatched") - number(call, "arrived") > 1.0);
        let starts = instances.iter().filter(|instance| scored(instance, "started"));
        assert_eq!(
            (figures.cold_starts, figures.late_calls, figures.starts),
            (cold_starts, late.count() as u64, starts.count() as u64)
        );
    }
}

#[test]
fn a_functions_arrivals_depend_on_no_other_function_minute_or_policy() {
    let arrivals = |functions: Vec<Function>, policy| {
        let folder = tempfile::tempdir().unwrap();
        run(
            &Trace { functions, minutes: 10, ..Trace::default() },
            &ReplayModel::default(),
            policy,
            0,
            Some(folder.path()),
        );
        let calls = rows(&folder.path().join("calls.csv"));
        let in_minute = calls.iter().filter(|call| call["function"] == "f").map(|call| number(call, "arrived"));
        in_minute.filter(|arrived| (300.0..360.0).contains(arrived)).collect::<Vec<_>>()
    };
    let alone = arrivals(vec![function("f", [(5, 20)])], "kpa");
    assert_eq!(alone.len(), 20);
    assert_eq!(arrivals(vec![function("a", [(5, 9)]), function("f", [(1, 3), (5, 20)])], "keep-alive"), alone);
}

#[test]
fn names_in_the_export_cannot_run_as_spreadsheet_formulas() {
    let folder = tempfile::tempdir().unwrap();
    let trace = Trace { functions: vec![function("=SUM(1,\"2\")", [(0, 1)])], minutes: 1, ..Trace::default() };
    run(&trace, &ReplayModel::default(), "kpa", 0, Some(folder.path()));
    assert_eq!(rows(&folder.path().join("calls.csv"))[0]["function"], "'=SUM(1,\"2\")");
}

#[test]
fn the_models_limits_and_drawn_durations_take_effect() {
    let durations = Durations {
        average: Duration::SECOND,
        percentiles: vec![(0.0, Duration::SECOND), (1.0, Duration::from_secs(5))],
    };
    let trace = Trace {
        functions: vec![Function { durations: vec![(0, durations)], ..function("f", [(0, 2000)]) }],
        minutes: 60,
        ..Trace::default()
    };
    let with = |model: ReplayModel| run(&trace, &model, "keep-alive", 0, None);
    let busy_usd = |figures: Figures| figures.cost_usd - figures.idle_usd;

    let drawn = busy_usd(with(ReplayModel { draw_durations: true, ..ReplayModel::default() }))
        / busy_usd(with(ReplayModel::default()));
    assert!((2.9..3.1).contains(&drawn), "{drawn}");
    let defaults = SettingFlags(Settings { max: 1, queue: 10, ..SettingFlags::default().0 });
    let bounded = with(ReplayModel { defaults, ..ReplayModel::default() });
    assert!(
        bounded.starts == 1 && bounded.refused_calls > 1900 && bounded.late_calls > bounded.refused_calls,
        "{bounded:?}"
    );
}

#[test]
fn the_oracle_has_no_cold_start_and_pays_only_for_its_starts_and_the_wait_for_each_call() {
    let trace = Trace {
        functions: vec![function("f", (1..=100).map(|call| (call * 10, 1)))],
        minutes: 1010,
        ..Trace::default()
    };
    let figures = run(&trace, &ReplayModel::default(), "oracle", 0, None);
    assert_eq!((figures.starts, figures.cold_starts, figures.late_calls), (100, 0, 0));
    let idle_seconds = figures.idle_usd / 0.25 / 0.00000418 / 100.0;
    assert!((40.0..50.0).contains(&idle_seconds), "{idle_seconds}");
}

#[test]
fn a_timeline_adds_up_to_the_figures_and_marks_change_nothing() {
    let trace = Trace { functions: vec![function("f", [(1, 30), (4, 200), (9, 1)])], minutes: 10, ..Trace::default() };
    let (model, marks) = (ReplayModel::default(), [180, 300].map(|second| Time::ZERO + Duration::from_secs(second)));
    let outcome = Replay { marks: &marks, ..Replay::new(&trace, &model) }.run("kpa".parse().unwrap(), None).unwrap();
    let (timeline, total) = (&outcome.functions[0].timeline, outcome.total);
    assert_eq!(total, run(&trace, &model, "kpa", 0, None));
    assert_eq!(timeline.iter().map(|interval| interval.calls).collect::<Vec<_>>(), [30.0, 200.0, 1.0]);
    let seconds = (total.idle_usd / 0.00000418 + (total.cost_usd - total.idle_usd) / 0.00001667) / 0.25;
    assert!((timeline.iter().map(|interval| f64::from(interval.instance_seconds)).sum::<f64>() - seconds).abs() < 0.01);
    assert_eq!((total.active_minutes, total.violating_minutes), (3, 3));
}

#[test]
fn the_q_tables_of_a_threshold_policy_are_exported() {
    let folder = tempfile::tempdir().unwrap();
    let trace =
        Trace { functions: vec![function("f", (0..120).map(|minute| (minute, 60)))], minutes: 120, ..Trace::default() };
    run(&trace, &ReplayModel::default(), "hpaqt", 0, Some(folder.path()));
    let cells = rows(&folder.path().join("q_tables.csv"));
    assert!((118.0..=120.0).contains(&cells.iter().map(|cell| number(cell, "visits")).sum::<f64>()));
    assert!(cells.iter().all(|cell| cell["threshold"] == "target" && cell["instances"] == "any"));
}

#[test]
fn always_on_pays_for_every_second_and_a_schedule_for_its_hours_in_the_traces_own_time() {
    // The trace begins on a Friday at 00:00 in Berlin, and has a call at 09:00 on each of its four days.
    let trace = Trace {
        functions: vec![function("f", (0..4).map(|day| (day * 1440 + 540, 1)))],
        minutes: 4 * 1440,
        first_minute: 1_709_247_600 / 60,
        time_zone: "Europe/Berlin".parse().unwrap(),
        ..Trace::default()
    };
    let hours_and_cold_starts = |policy: &str, window: &str| {
        let model = ReplayModel { schedule: vec![window.into()], ..ReplayModel::default() };
        let figures = run(&trace, &model, policy, 0, None);
        ((figures.idle_usd / 0.25 / 0.00000418 / 1800.0).round() / 2.0, figures.cold_starts)
    };
    assert_eq!(hours_and_cold_starts("always-on", "Mon-Fri 08:00-18:00"), (96.0, 0));
    // Each call outside the hours adds a ten-minute keep-alive, and the first window opens ten minutes early.
    assert_eq!(hours_and_cold_starts("schedule", "Mon-Fri 08:00-18:00"), (20.5, 2));
    assert_eq!(hours_and_cold_starts("schedule", "09:00-10:00 UTC min=2"), (8.5, 4));
    assert_eq!(hours_and_cold_starts("keep-alive", "Mon-Fri 08:00-18:00"), (0.5, 4));
}

#[test]
fn parked_time_costs_its_share_and_is_in_the_export() {
    let trace = Trace { functions: vec![function("f", [(0, 1), (20, 1), (200, 1)])], minutes: 400, ..Trace::default() };
    let (model, folder) = (ReplayModel { park: Some(0.1), ..ReplayModel::default() }, tempfile::tempdir().unwrap());
    let figures = run(&trace, &model, "keep-alive:idle=2h,park=1m", 0, Some(folder.path()));
    assert_eq!((figures.starts, figures.cold_starts, figures.resumes, figures.late_calls), (2, 2, 1, 2));

    let [calls, instances, parked] =
        ["calls", "instances", "parked"].map(|name| rows(&folder.path().join(format!("{name}.csv"))));
    let total = |rows: &[HashMap<_, _>], from, until| {
        rows.iter().map(|row| number(row, until) - number(row, from)).sum::<f64>()
    };
    let idle = total(&instances, "started", "stopped") - 3.0 - 0.9 * total(&parked, "parked", "resumed");
    assert!(parked.len() == 3 && (figures.idle_usd - idle * 0.25 * 0.00000418).abs() < 1e-9);
    assert!((number(&calls[1], "dispatched") - number(&parked[0], "resumed") - 0.2).abs() < 1e-5);
    assert!((number(&instances[0], "stopped") - number(&calls[1], "finished") - 7200.0).abs() < 1e-5);

    for policy in ["keep-alive:idle=10m", "keep-alive:idle=10m,park=10m", "kpa"] {
        let unparked = run(&trace, &ReplayModel::default(), policy.trim_end_matches(",park=10m"), 0, None);
        assert_eq!(run(&trace, &model, policy, 0, None), unparked, "{policy}");
    }
}

#[test]
fn under_a_limit_an_endless_keep_alive_evicts_the_least_recently_used() {
    let order = Vec::from_iter((0..300_u32).map(|turn| turn * turn % 17 % 6));
    let calls_of = |index| {
        (0..).step_by(3).zip(&order).filter(move |(_, called)| **called == index).map(|(minute, _)| (minute, 1))
    };
    let functions = (0..6).map(|index| function(&format!("f{index}"), calls_of(index))).collect();
    let model = ReplayModel { memory_limit_mb: Some(3 * 256), ..ReplayModel::default() };
    let figures = run(&Trace { functions, minutes: 900, ..Trace::default() }, &model, "keep-alive:idle=never", 0, None);

    let (mut loaded, mut misses) = (Vec::new(), 0);
    for called in order {
        misses += u64::from(!loaded.contains(&called));
        loaded.retain(|other| *other != called);
        loaded.insert(0, called);
        loaded.truncate(3);
    }
    assert!(misses > 50);
    assert_eq!((figures.calls, figures.cold_starts, figures.starts), (300, misses, misses));
}

#[test]
fn on_a_cluster_a_start_waits_for_a_boot_and_a_pull_and_an_empty_node_is_paid_for_until_it_goes() {
    let calls = [(0, 1), (5, 1), (40, 1)];
    let trace = Trace { functions: vec![function("f", calls)], minutes: 60, ..Trace::default() };
    let model = on_nodes(2);
    let figures = run(&trace, &model, "keep-alive:idle=1m", 0, None);
    let cluster = figures.cluster.unwrap();
    assert_eq!((figures.late_calls, cluster.boots, cluster.pulls, cluster.migrations), (3, 2, 2, 0));
    // The second call finds the node and its image. Each start also waits up to a second for the scheduler.
    assert!((0.0..=3.0).contains(&(figures.wait_seconds - (2.0 * (90.0 + 20.0 + 15.0) + 15.0))), "{figures:?}");
    // A node lasts from a call until a minute of keep-alive and ten minutes of being empty have passed.
    assert!((28.0..31.0).contains(&(cluster.node_hours * 60.0)), "{cluster:?}");
}

#[test]
fn on_a_full_cluster_calls_wait_for_room_and_all_of_them_still_finish() {
    let large = |name: &str| Function { configured_memory_mb: Some(8000), ..function(name, [(0, 1)]) };
    let trace = Trace { functions: ["a", "b", "c"].map(large).into(), minutes: 15, ..Trace::default() };
    let model = on_nodes(1);
    let figures = run(&trace, &model, "keep-alive:idle=10m", 0, None);
    assert_eq!((figures.calls, figures.late_calls, figures.cluster.unwrap().boots), (3, 3, 1));
    assert!(figures.wait_seconds > 600.0 + 800.0, "{figures:?}");
}

#[test]
fn an_instance_costs_nothing_until_it_has_a_node_and_a_call_that_never_gets_one_is_refused() {
    let large = |name: &str| Function { configured_memory_mb: Some(8192), ..function(name, [(30, 1)]) };
    let trace = Trace { functions: ["a", "b", "c"].map(large).into(), minutes: 60, ..Trace::default() };
    let model = on_nodes(1);
    for policy in ["always-on", "hpa"] {
        let figures = run(&trace, &model, policy, 600, None);
        // One instance fills the node for the 50 scored minutes, and it is busy for a second.
        assert!((figures.idle_usd - 8.0 * 2999.0 * 0.00000418).abs() < 1e-9, "{figures:?}");
        assert_eq!((figures.calls, figures.refused_calls, figures.cold_starts), (3, 2, 0));
        assert!((figures.cluster.unwrap().full_hours * 60.0 - 50.0).abs() < 0.01, "{figures:?}");
    }
}

#[test]
fn a_call_at_the_end_of_the_trace_waits_for_its_node_too() {
    let trace = Trace { functions: vec![function("f", [(0, 1)])], minutes: 1, ..Trace::default() };
    let cluster = ClusterModel { nodes: Some(1), boot_time: Duration::HOUR * 2, ..ClusterModel::default() };
    let figures = run(&trace, &ReplayModel { cluster, ..ReplayModel::default() }, "keep-alive", 0, None);
    assert!((0.0..=1.0).contains(&(figures.wait_seconds - (7200.0 + 20.0 + 15.0))), "{figures:?}");
    let cluster = figures.cluster.unwrap();
    assert!(cluster.node_hours <= 1.0 / 60.0 && cluster.full_hours == 0.0, "{cluster:?}");
}
