//! Tests of `preheat replay` and `preheat train` from the command line.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use crate::running::*;

/// Writes a four-hour trace of a timer and a steady function, and returns its path.
pub(crate) fn trace_in(site: &Site) -> PathBuf {
    let row = |cell: fn(u32) -> u32| (1..=240).map(|minute| cell(minute).to_string()).collect::<Vec<_>>().join(",");
    let [minutes, timer, steady] = [row(|minute| minute), row(|minute| (minute % 15 == 0).into()), row(|_| 20)];
    std::fs::write(site.path("trace.csv"), format!("HashFunction,{minutes}\ntimer,{timer}\nsteady,{steady}\n"))
        .unwrap();
    site.path("trace.csv")
}

pub(crate) fn replay(program: impl AsRef<Path>, trace: &Path, arguments: &str) -> Output {
    Command::new(program.as_ref()).arg("replay").arg(trace).args(arguments.split_whitespace()).output().unwrap()
}

pub(crate) fn policies(output: &Output) -> Vec<Value> {
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["policies"].as_array().unwrap().clone()
}

#[test]
fn replay_compares_three_policies_and_a_seed_fixes_the_result() {
    let site = Site::new(SQLITE, "");
    let trace = trace_in(&site);
    let [first, again, other] =
        ["1", "1", "2"].map(|seed| replay(PREHEAT, &trace, &format!("--json --score-from 2h --seed {seed}")));
    assert_eq!(first.stdout, again.stdout);
    assert_ne!(policies(&first), policies(&other));

    let results = policies(&first);
    assert_eq!(
        results.iter().map(|result| &result["policy"]).collect::<Vec<_>>(),
        ["hprl-cas", "kpa:delay=5m", "keep-alive:idle=10m"]
    );
    assert!(results.iter().all(|result| result["calls"] == 120 * 20 + 8));
    for figure in ["cost_usd", "idle_usd", "cold_starts", "late_calls"] {
        assert!(results[0][figure].as_f64() < results[2][figure].as_f64(), "{figure} in {results:#?}");
    }
    let table = text(&replay(PREHEAT, &trace, "").stdout);
    assert!(table.contains("| kpa:delay=5m ") && table.contains("hprl-cas fell back to keep-alive in "), "{table}");
}

#[test]
fn reactive_policies_need_no_libtorch_and_the_others_say_that_they_do() {
    let site = Site::new(SQLITE, "");
    let (program, trace) = (site.lone_program(), trace_in(&site));
    assert_eq!(policies(&replay(&program, &trace, "--json --policy KPA:delay=300s"))[0]["policy"], "KPA:delay=300s");
    assert!(text(&replay(&program, &trace, "").stderr).contains("forecasting needs preheat-ml"));
}

#[test]
fn bad_arguments_fail_with_their_cause_and_print_no_result() {
    let site = Site::new(SQLITE, "");
    let trace = trace_in(&site);
    for (arguments, cause) in [
        ("--policy magic", "hprl-cas, keda, keda+floor, keep-alive, kpa"),
        ("--score-from 8d", "leaves nothing of a trace of 4h"),
        ("--score-from 8", "with a unit"),
        ("--report notes.txt", "ends in .html"),
        ("--pick sample", "sample:N"),
        ("--min 3 --max 2", "--min: expected at most `max`"),
        ("--live http://127.0.0.1:1 --speed 7", "divides 60"),
        ("--policy schedule", "needs --schedule"),
        ("--schedule 8-18", "--schedule: expected"),
        ("--warm-target 0.99", "such as \"99%\""),
        ("--warm-target 99% --late-cost 1", "cannot be used with"),
        ("--time-zone Berlin", "such as Europe/Berlin"),
        ("--export out", "exactly one --policy"),
        ("--weights /no/such/file", "cannot use the weights in /no/such/file"),
    ] {
        let output = replay(PREHEAT, &trace, arguments);
        assert!(
            !output.status.success() && output.stdout.is_empty() && text(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn training_is_repeatable_and_its_weights_replay() {
    let site = Site::new(SQLITE, "");
    let trace = trace_in(&site);
    let [first, second] = ["first", "second"].map(|name| {
        let mut train = Command::new(PREHEAT);
        train.args(["train", "--steps", "20", "--device", "cpu", "--out"]).arg(site.path(name));
        assert!(train.arg(format!("{}@2h", trace.display())).output().unwrap().status.success());
        std::fs::read(site.path(name)).unwrap()
    });
    assert!(first == second);
    let with_them = format!("--json --policy hprl-cas --weights {}", site.path("first").display());
    assert_ne!(
        policies(&replay(PREHEAT, &trace, &with_them)),
        policies(&replay(PREHEAT, &trace, "--json --policy hprl-cas"))
    );
}

/// Trains on the first two hours with each set of options, and scores the last two. Returns the Brier score and the
/// pinball loss of the last value, of the shipped weights, and of each new set of weights.
fn accuracy_after(site: &Site, trainings: &[&str]) -> Vec<[f64; 2]> {
    let run = |arguments: String| {
        let mut command = Command::new(PREHEAT);
        let output = command.args(arguments.split_whitespace()).current_dir(site.path("")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    let mut weights = String::new();
    for (index, options) in trainings.iter().enumerate() {
        run(format!("train trace.csv@2h {options} --out weights{index}"));
        weights += &format!(" --weights weights{index}");
    }
    let found: Value =
        serde_json::from_slice(&run(format!("accuracy trace.csv --score-from 2h --json{weights}"))).unwrap();
    let scores = |row: &Value| ["brier", "pinball"].map(|score| row[score].as_f64().unwrap());
    found["forecasters"].as_array().unwrap().iter().map(scores).collect()
}

#[test]
fn shipped_and_fine_tuned_weights_forecast_a_timer_far_better_than_its_last_value() {
    let site = Site::new(SQLITE, "");
    trace_in(&site);
    let scores = accuracy_after(&site, &["--steps 20 --fine-tune"]);
    let [last_value, shipped, tuned] = [0, 1, 2].map(|row| scores[row][0]);
    // The timer fools the last value as it fires and just after: 16 of 240 forecasts.
    assert!((last_value - 16.0 / 240.0).abs() < 1e-9, "{scores:?}");
    assert!(shipped < last_value / 10.0 && tuned < last_value / 10.0 && tuned != shipped, "{scores:?}");
}

/// Training is repeatable, so any difference comes from the one option. Only a real trace can show
/// which model is better.
#[test]
fn with_the_same_training_the_recurrence_changes_the_forecast_and_both_models_learn() {
    let site = Site::new(SQLITE, "");
    trace_in(&site);
    let scores = accuracy_after(&site, &["--steps 200", "--steps 200 --no-recurrence"]);
    let (last_value, recurrent, flat) = (scores[0], scores[2], scores[3]);
    assert!(recurrent != flat && recurrent[0] < last_value[0] && flat[0] < last_value[0], "{scores:?}");
}

#[test]
fn every_policy_serves_every_call() {
    let site = Site::new(SQLITE, "");
    let results =
        policies(&replay(PREHEAT, &trace_in(&site), "--json --sweep --policy lstm --policy dqn --policy forecast"));
    assert!(
        results.len() > 40 && results.iter().all(|result| result["active_minutes"] == 256 && result["calls"] == 4816)
    );
}

#[test]
fn a_floor_saves_the_kpa_cold_starts_and_a_scrape_lag_raises_its_idle_cost() {
    let site = Site::new(SQLITE, "");
    let arguments = "--json --score-from 2h --policy kpa --policy kpa+floor:lag=0s --policy kpa+floor";
    let results = policies(&replay(PREHEAT, &trace_in(&site), arguments));
    let [late, idle] =
        ["late_calls", "idle_usd"].map(|figure| [0, 1, 2].map(|at| results[at][figure].as_f64().unwrap()));
    assert!(late[1] < late[0] / 2.0 && late[2] < late[0] / 2.0 && idle[1] < idle[2], "{late:?} {idle:?}");
}

#[test]
#[ignore = "needs the Azure samples: make test-traces TRACES=FOLDER"]
fn on_real_traces_the_baselines_match_an_independent_simulator_and_are_beaten_on_every_figure() {
    let trace = PathBuf::from(std::env::var("PREHEAT_TRACES").unwrap()).join("azure-day");
    let figures = |result: &Value| {
        let [cost, idle, cold, late, calls] =
            ["cost_usd", "idle_usd", "cold_starts", "late_calls", "calls"].map(|name| result[name].as_f64().unwrap());
        [cost, idle, cold, 100.0 * late / calls]
    };
    let results = policies(&replay(PREHEAT, &trace, "--score-from 12h --json"));
    let [ours, kpa, keep_alive] = [0, 1, 2].map(|index| figures(&results[index]));
    for (measured, reference) in [(kpa, [13.2, 8.3, 3079.0, 0.091]), (keep_alive, [13.7, 8.8, 2734.0, 0.074])] {
        assert!(measured.iter().zip(reference).all(|(a, b)| (a / b - 1.0).abs() <= 0.2), "{measured:?}");
        assert!(ours.iter().zip(measured).all(|(ours, theirs)| *ours < theirs), "{ours:?} against {measured:?}");
    }
}

#[test]
#[ignore = "replays a real log: make test-traces"]
fn on_real_traces_of_people_there_are_fewer_cold_starts_than_under_a_timer_that_costs_more() {
    let log = PathBuf::from(std::env::var("PREHEAT_TRACES").unwrap()).join("people/bank-steps.csv.gz");
    let arguments = "--score-from 35d --concurrency 0 --json --policy hprl-cas --policy keep-alive:idle=45m";
    let results = policies(&replay(PREHEAT, &log, arguments));
    for figure in ["idle_usd", "cold_starts"] {
        assert!(results[0][figure].as_f64() < results[1][figure].as_f64(), "{figure} in {results:#?}");
    }
}
