//! Tests that a replay reads a user's log correctly, or asks for what it cannot infer.

use std::process::Output;

use crate::replay::{policies, replay};
use crate::running::*;

const NOON: u64 = 1_709_294_400;

fn replayed(log: &str, arguments: &str) -> Output {
    let site = Site::new(SQLITE, "");
    std::fs::write(site.path("log"), log).unwrap();
    replay(PREHEAT, &site.path("log"), &format!("--json --policy keep-alive {arguments}"))
}

fn cost(output: &Output) -> f64 {
    policies(output)[0]["cost_usd"].as_f64().unwrap()
}

/// Builds a log with a line every two seconds for ten minutes. `line` gets the time in milliseconds.
fn lines(line: impl Fn(u64) -> String) -> String {
    (0..300).map(|call| line((NOON + 2 * call) * 1000) + "\n").collect()
}

#[test]
fn envoys_and_pinos_durations_are_milliseconds() {
    let plain = replayed(&lines(|at| format!(r#"{{"time":{at},"duration_ms":120}}"#)), "");
    let envoy = lines(|at| format!(r#"{{"start_time":{at},"duration":120,"response_flags":"-"}}"#));
    let pino = lines(|at| format!(r#"{{"level":30,"time":{},"responseTime":120}}"#, at + 120));
    assert_eq!([envoy, pino].map(|log| cost(&replayed(&log, ""))), [cost(&plain); 2]);
}

#[test]
fn a_duration_whose_unit_cannot_be_known_is_asked_about() {
    let log = format!("time,duration\n{}", lines(|at| format!("{at},120")));
    let output = replayed(&log, "");
    assert!(!output.status.success() && text(&output.stderr).contains("pass --duration-unit"), "{output:?}");
    assert_eq!(cost(&replayed(&log, "--duration-unit ms")), cost(&replayed(&log.replace("ion", "ion_ms"), "")));
}

#[test]
fn counts_for_each_hour_cost_what_the_same_counts_for_each_minute_do() {
    let [by_hour, by_minute] = [60, 1].map(|minutes| {
        let rows = (0..360 / minutes).map(|row| format!("{},{}\n", NOON + row * minutes * 60, minutes * 60));
        cost(&replayed(&format!("time,calls\n{}", String::from_iter(rows)), ""))
    });
    assert_eq!(by_hour, by_minute);
}

#[test]
fn a_stray_row_is_named_and_adds_nothing_to_the_cost() {
    let log = format!("time\n{}", lines(|at| at.to_string()));
    let with_stray = replayed(&format!("{log}{}\n", (NOON + 365 * 86_400) * 1000), "");
    assert!(text(&with_stray.stderr).contains("line 302, 365 days after the rest"), "{with_stray:?}");
    assert_eq!(cost(&with_stray), cost(&replayed(&log, "")));
    let after_a_pause = replayed(&format!("{log}{}\n", (NOON + 30 * 86_400) * 1000), "");
    assert!(text(&after_a_pause.stderr).contains("a silence of 30 days"), "{after_a_pause:?}");
}

#[test]
fn an_azure_average_below_zero_costs_what_its_median_does() {
    let [negative, median] = [-7, 20_000].map(|average| {
        let site = Site::new(SQLITE, "");
        let durations = format!("HashFunction,Average,percentile_Average_50\nf,{average},20000\n");
        std::fs::create_dir(site.path("trace")).unwrap();
        std::fs::write(site.path("trace/invocations.csv"), "HashFunction,1,2,3\nf,9,9,9\n").unwrap();
        std::fs::write(site.path("trace/durations.csv"), durations).unwrap();
        cost(&replay(PREHEAT, &site.path("trace"), "--json --policy keep-alive"))
    });
    assert_eq!(negative, median);
}
